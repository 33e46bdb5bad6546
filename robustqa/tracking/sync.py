"""Syncs runs from the store to MLflow. An MLflow failure never interrupts a run."""

import logging
import re
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING

from filelock import FileLock

from robustqa.errors import UserError
from robustqa.progress import track_progress
from robustqa.store.home import Home
from robustqa.store.runs import Run, RunRepository
from robustqa.tracking import database
from robustqa.tracking.backend import TrackingBackend
from robustqa.tracking.failures import AmbiguousUriError, describe_cause, suggest_fix
from robustqa.tracking.library import configure_mlflow

if TYPE_CHECKING:
    from robustqa.tracking.client import TrackingClient

RETRY_DELAY_SECONDS = 300
LOCK_TIMEOUT_SECONDS = 300
WITH_DATA, WITHOUT_DATA = "with data\n", "without data\n"
"""A receipt's content. An empty receipt marks a run that was logged with absolute data paths."""

log = logging.getLogger(__name__)


class MlflowSync:
    """Queues each changed run in an outbox until MLflow has received its final state."""

    def __init__(self, home: Home) -> None:
        self.backend = TrackingBackend.from_home(home)
        self._home, self._runs = home, RunRepository(home)
        self._outbox = home.path / "outbox" / self.backend.name
        self._client: TrackingClient | None = None
        self._next_retry_time = 0.0
        self._suggested_fixes: set[str] = set()

    @contextmanager
    def sync_after_write(self, run_id: str) -> Iterator[None]:
        """Sync a run that the block saves. It is enqueued first, in case the process is killed."""
        self._enqueue(run_id)
        yield
        self._sync_run(run_id)

    def sync_if_missing(self, run: Run) -> None:
        """Sync a stored run that MLflow never received, or has purged."""
        with self._log_failure():
            if not self._is_logged(run.id):
                self._enqueue(run.id)
                self._sync_run(run.id)

    def get_mlflow_id(self, run_id: str) -> str | None:
        return next((path.name.rpartition("-")[2] for path in self._find_receipts(run_id)), None)

    def flush_outbox(self) -> None:
        """Mark the runs of dead processes as killed, and sync every queued run."""
        if not self._home.exists:
            return
        backend = self.backend
        if backend.is_missing:
            self._enqueue_all_runs()
        elif not backend.external_uri:
            with self._log_failure():
                location = str(backend.artifact_location)
                database.relocate_artifacts(backend.database_path, location)
        ids = {path.name for path in self._outbox.glob("*")}
        ids |= {path.parent.name for path in self._find_receipts("*") if _is_empty(path)}
        if pending := sorted(filter(None, map(self._runs.get, ids)), key=lambda run: run.started):
            for run in track_progress(pending, "Updating MLflow", len(pending)):
                if run.status != "running" or self._runs.mark_killed_if_dead(run):
                    self._sync_run(run.id)

    def check_backend(self) -> None:
        """Migrate the home's database if it is outdated. Raises UserError if it is unusable."""
        try:
            with configure_mlflow():
                self._connect()
        except Exception as error:
            cause = describe_cause(error, self.backend)
            fix = suggest_fix(error, self.backend)
            raise UserError(f"MLflow cannot be opened ({cause}). {fix}") from None

    def _enqueue(self, run_id: str) -> None:
        self._outbox.mkdir(parents=True, exist_ok=True)
        (self._outbox / run_id).touch()

    def _enqueue_all_runs(self) -> None:
        for run in self._runs.list_runs():
            self._enqueue(run.id)

    def _find_receipts(self, id_pattern: str) -> Iterator[Path]:
        return self._home.runs_directory.glob(f"{id_pattern}/{self.backend.receipt_prefix}*")

    def _is_logged(self, run_id: str) -> bool:
        backend = self.backend
        if (mlflow_id := self.get_mlflow_id(run_id)) is None or backend.is_missing:
            return False
        if backend.receives_data and any(
            receipt.read_text() != WITH_DATA for receipt in self._find_receipts(run_id)
        ):
            return False
        if not backend.external_uri:
            return database.contains_run(backend.database_path, mlflow_id)
        if time.monotonic() < self._next_retry_time:
            return True
        with self._lock_mlflow():
            return self._get_client().contains_run(mlflow_id)

    def _sync_run(self, run_id: str) -> None:
        if time.monotonic() < self._next_retry_time:
            return
        with self._log_failure(), self._lock_mlflow():
            client = self._get_client()
            if run := self._runs.get(run_id):
                self._write_receipt(run, client.update_run(run))

    @contextmanager
    def _lock_mlflow(self) -> Iterator[None]:
        lock_path = self._home.locks_directory / "mlflow.lock"
        with configure_mlflow(), FileLock(lock_path, LOCK_TIMEOUT_SECONDS):
            yield

    def _get_client(self) -> TrackingClient:
        if self._client is None:
            client = self._connect()
            client.open_experiment()
            self._client = client
        return self._client

    def _connect(self) -> TrackingClient:
        from robustqa.tracking.client import TrackingClient

        backend = self.backend
        if re.match(r"https?://.*[/?#].*@", backend.uri, re.DOTALL):
            # An HTTP client would take part of the credentials for the host, and connect to it.
            raise AmbiguousUriError("MLFLOW_TRACKING_URI has an '@' after a '/', '?' or '#'")
        if backend.is_missing:
            self._enqueue_all_runs()
            backend.create_database()
        elif not backend.external_uri:
            database.migrate_database(backend.database_path)
        return TrackingClient(backend)

    def _write_receipt(self, run: Run, mlflow_id: str) -> None:
        receipt = self._home.runs_directory / run.id / f"{self.backend.receipt_prefix}{mlflow_id}"
        receipt.write_text(WITH_DATA if self.backend.receives_data else WITHOUT_DATA)
        for stale_receipt in set(self._find_receipts(run.id)) - {receipt}:
            stale_receipt.unlink()
        if run.status != "running" and self._runs.get(run.id) == run:
            (self._outbox / run.id).unlink(missing_ok=True)

    @contextmanager
    def _log_failure(self) -> Iterator[None]:
        """Suppress any exception, and warn once for each kind of failure."""
        try:
            yield
        except Exception as error:
            if (fix := suggest_fix(error, self.backend)) not in self._suggested_fixes:
                self._suggested_fixes.add(fix)
                cause = describe_cause(error, self.backend)
                log.warning("MLflow could not be updated (%s). %s No run is lost.", cause, fix)
            # Back off only if connecting failed, so that a rejected run does not block others.
            if self._client is None:
                self._next_retry_time = time.monotonic() + RETRY_DELAY_SECONDS
            self._client = None


def _is_empty(path: Path) -> bool:
    # Another worker may have replaced the receipt since it was listed.
    with suppress(FileNotFoundError):
        return path.stat().st_size == 0
    return False
