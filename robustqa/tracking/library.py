"""Configures the MLflow library for robustqa's calls, and for no other call in the process."""

import logging
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from importlib import import_module
from typing import Any

IMPORT_ENVIRONMENT = {"MLFLOW_DISABLE_TELEMETRY": "true", "MLFLOW_DISABLE_AGENT_HINT": "true"}
"""MLflow reads these while it is imported."""
DEFAULTS = {
    "MLFLOW_DISABLE_TELEMETRY": True,
    # MLflow's defaults retry an unreachable server for four minutes per call.
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": 0,
    "MLFLOW_HTTP_REQUEST_TIMEOUT": 10,
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": True,
    "MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": False,
}

_defaults_enabled = ContextVar("robustqa_mlflow_defaults_enabled", default=False)


@contextmanager
def configure_mlflow() -> Iterator[None]:
    """Import MLflow, and apply `DEFAULTS` to this thread's calls until the block exits.

    A variable that is set in the environment takes precedence.
    """
    import_mlflow()
    with _defaults_enabled.set(True):
        yield


@cache
def import_mlflow() -> None:
    """Import MLflow without starting its telemetry client."""
    if "mlflow" not in sys.modules:
        added = {key: value for key, value in IMPORT_ENVIRONMENT.items() if key not in os.environ}
        os.environ.update(added)
        try:
            import_module("mlflow")
        finally:
            for key in added:
                os.environ.pop(key, None)
    from mlflow import environment_variables

    for name, value in DEFAULTS.items():
        _add_context_default(getattr(environment_variables, name), value)
    # It logs a traceback for each database error, which robustqa reports in one line.
    logging.getLogger("mlflow.store.db.utils").addFilter(lambda _: not _defaults_enabled.get())


def _add_context_default(variable: Any, value: object) -> None:
    # MlflowClient has no parameters for these settings, and os.environ is shared by all threads.
    get_value = variable.get
    variable.get = lambda: (
        value if _defaults_enabled.get() and not variable.is_set() else get_value()
    )


def get_subprocess_environment() -> dict[str, str]:
    """Return the environment for an MLflow subprocess."""
    return IMPORT_ENVIRONMENT | dict(os.environ)
