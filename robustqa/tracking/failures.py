"""Turns an MLflow failure into a message with its cause and its fix."""

import sqlite3
import textwrap
from collections.abc import Iterator
from socket import gaierror

from robustqa.tracking.backend import TrackingBackend
from robustqa.tracking.database import SchemaError

MAX_CAUSE_LENGTH = 400
CORRUPTION_CODES = {sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB}
UNAVAILABLE_STATUSES = {429, 502, 503, 504}
_RETRY_ADVICE = "Then repeat `robustqa run`, which reuses the stored stages and sends their runs."


class DeletedExperimentError(Exception):
    """The MLflow experiment is soft-deleted, which blocks its name."""


class AmbiguousUriError(Exception):
    """The URI's host cannot be distinguished from its credentials."""


def describe_cause(error: BaseException, backend: TrackingBackend) -> str:
    cause = backend.redact_credentials(str(error) or type(error).__name__)
    return textwrap.shorten(cause, MAX_CAUSE_LENGTH)


def suggest_fix(error: BaseException, backend: TrackingBackend) -> str:
    chain = list(_iter_causes(error))
    statuses = set(map(_get_http_status, chain))
    sqlite_codes = {getattr(cause, "sqlite_errorcode", 0) & 0xFF for cause in chain}
    rebuild_advice = (
        "move it out of the home: the next `robustqa runs` rebuilds it from the store, without "
        "the notes and tags that were added in MLflow."
    )
    if isinstance(error, AmbiguousUriError):
        return (
            "Percent-encode '/', '?', '#' and '@' in MLFLOW_TRACKING_URI, or move the credentials "
            f"to MLFLOW_TRACKING_USERNAME and MLFLOW_TRACKING_PASSWORD. {_RETRY_ADVICE}"
        )
    if isinstance(error, DeletedExperimentError):
        return (
            "Restore it with `mlflow experiments restore`, or set MLFLOW_EXPERIMENT_NAME to "
            "another name. The next `robustqa runs` then sends the queued runs."
        )
    if isinstance(error, SchemaError) and not backend.is_missing:
        return (
            f"{backend.database_path} could not be migrated, and is unchanged. If a newer MLflow "
            f"wrote it, upgrade MLflow. If the disk is full, free space. Otherwise {rebuild_advice}"
        )
    if sqlite_codes & CORRUPTION_CODES and not backend.external_uri:
        return f"{backend.database_path} is corrupt. Restore it from a backup, or {rebuild_advice}"
    if 401 in statuses:
        return (
            "The server needs valid credentials. Set MLFLOW_TRACKING_USERNAME and "
            f"MLFLOW_TRACKING_PASSWORD, or MLFLOW_TRACKING_TOKEN. {_RETRY_ADVICE}"
        )
    if 403 in statuses:
        return (
            f"The server denies access to the experiment '{backend.experiment_name}'. Get "
            f"permission, or set MLFLOW_EXPERIMENT_NAME to a writable experiment. {_RETRY_ADVICE}"
        )
    if (
        statuses & UNAVAILABLE_STATUSES
        or sqlite3.SQLITE_BUSY in sqlite_codes
        or any(isinstance(cause, ConnectionError | TimeoutError | gaierror) for cause in chain)
    ):
        return (
            "It is unreachable or busy. The first `robustqa run`, `runs` or `ui` that reaches it "
            "sends the queued runs."
        )
    return f"Fix that cause, or every update will fail the same way. {_RETRY_ADVICE}"


def _iter_causes(error: BaseException | None) -> Iterator[BaseException]:
    """MLflow wraps the errors of requests and SQLAlchemy, mostly as INTERNAL_ERROR."""
    while error is not None:
        yield error
        error = error.__cause__ or error.__context__


def _get_http_status(error: BaseException) -> int | None:
    if hasattr(error, "get_http_status_code"):
        return int(error.get_http_status_code())
    # An artifact upload raises requests' HTTPError.
    if (response := getattr(error, "response", None)) is not None:
        return getattr(response, "status_code", None)
    # With retries off, urllib3 reports a retryable status in its message alone.
    return next((code for code in UNAVAILABLE_STATUSES if f"too many {code}" in str(error)), None)
