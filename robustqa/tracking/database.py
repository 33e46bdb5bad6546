"""The home's SQLite database: its creation, its schema migration and its artifact paths."""

import sqlite3
import subprocess
import sys
from collections.abc import Iterator
from contextlib import closing, contextmanager
from functools import cache
from pathlib import Path

from robustqa.files import atomic_write, create_staging_directory
from robustqa.tracking.library import get_subprocess_environment, import_mlflow

LOCK_TIMEOUT_SECONDS = 60


class SchemaError(Exception):
    """`mlflow db upgrade` failed."""


def format_sqlite_uri(path: Path) -> str:
    return f"sqlite:///{path.as_posix().replace('%', '%25').replace('?', '%3F')}"


def create_database(path: Path) -> None:
    """Create the database atomically, since MLflow cannot open a partially created one."""
    with atomic_write(path) as temp_path:
        _upgrade_schema(temp_path)


def migrate_database(path: Path) -> None:
    """Upgrade the schema to the installed MLflow's.

    MLflow's migrations are not transactional, so they run on a copy. The copy is written back in
    one transaction: a rename would leave open connections on the old file.
    """
    with _connect(path) as connection:
        revisions = connection.execute("SELECT version_num FROM alembic_version").fetchall()
        if revisions == [(_get_latest_revision(),)]:
            return
        # Keeps the lock until the connection closes, so that no write falls between the copies.
        connection.executescript("PRAGMA locking_mode = EXCLUSIVE; BEGIN EXCLUSIVE; COMMIT;")
        with create_staging_directory(path.parent) as directory:
            copy_path = directory / path.name
            with _connect(copy_path) as copy:
                connection.backup(copy)
                _upgrade_schema(copy_path)
                copy.backup(connection)


def contains_run(path: Path, mlflow_id: str) -> bool:
    """Query SQLite directly to avoid importing MLflow, which takes seconds."""
    with _connect(path) as connection:
        rows = connection.execute("SELECT 1 FROM runs WHERE run_uuid = ?", (mlflow_id,))
        return rows.fetchone() is not None


def relocate_artifacts(path: Path, artifact_location: str) -> None:
    """MLflow stores absolute artifact paths, which become stale when the home is moved."""
    with _connect(path) as connection:
        stale_locations = connection.execute(
            "SELECT artifact_location FROM experiments "
            "WHERE artifact_location LIKE ? AND artifact_location != ?",
            (f"file://%/{artifact_location.rpartition('/')[2]}", artifact_location),
        ).fetchall()
        for (stale_location,) in stale_locations:
            for table, column in [("experiments", "artifact_location"), ("runs", "artifact_uri")]:
                update = f"UPDATE {table} SET {column} = replace({column}, ?, ?)"
                connection.execute(update, (stale_location, artifact_location))


@contextmanager
def _connect(path: Path) -> Iterator[sqlite3.Connection]:
    with closing(sqlite3.connect(path, timeout=LOCK_TIMEOUT_SECONDS)) as connection, connection:
        yield connection


@cache
def _get_latest_revision() -> str:
    import_mlflow()
    from mlflow.store.db.utils import _get_latest_schema_revision

    return str(_get_latest_schema_revision())


def _upgrade_schema(path: Path) -> None:
    """Run `mlflow db upgrade` in a subprocess, which leaves no connection to `path` open."""
    result = subprocess.run(
        [sys.executable, "-c", "import mlflow.db; mlflow.db.upgrade()", format_sqlite_uri(path)],
        cwd=path.parent,
        env=get_subprocess_environment(),
        capture_output=True,
        text=True,
    )
    if result.returncode:
        # SQLAlchemy prints the statement and a link after the line with the exception.
        causes = [line for line in result.stderr.splitlines() if "Error: " in line]
        raise SchemaError(causes[-1] if causes else f"exit code {result.returncode}")
