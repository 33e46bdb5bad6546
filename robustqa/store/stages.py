"""Trained stages, each in a directory named after its key.

A stage is built under `work/` and renamed into `stages/`, so every stage there is complete.
"""

import logging
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from attrs import frozen
from filelock import FileLock, Timeout

from robustqa.files import (
    STAGING_PREFIX,
    atomic_write,
    digest_json,
    get_file_version,
    read_json_or_none,
    write_json,
)
from robustqa.model.card import write_model_directory
from robustqa.model.pretrained import SETTINGS_FILE, digest_checkpoint, list_checkpoint_files
from robustqa.model.settings import ModelSettings
from robustqa.serialization import structure, unstructure
from robustqa.store.home import Home
from robustqa.store.keys import StageManifest

_COMPLETE_DIRECTORY = "whole"
"""Under `work/KEY/`: a complete stage that has not been renamed into `stages/` yet."""

log = logging.getLogger(__name__)


class StageLockedError(Exception):
    """Another process holds the stage's lock, or a lease on it."""


@frozen(kw_only=True)
class StageMetadata:
    """The content of a finished stage's `training.json`."""

    id: str
    """Distinguishes this training from a retraining of the same key."""
    run: str
    """The id of the run that trained the stage."""
    finished: float
    weights_digest: str
    steps: int
    kept_step: int
    last_scores: dict[str, float] | None
    tokens_per_second: float
    domains: tuple[str, ...]
    saw_unanswerable: bool


@frozen
class StoredStage:
    home: Home
    key: str

    @classmethod
    def list_stages(cls, home: Home, parent: Path) -> list[StoredStage]:
        """List the stages in `parent`: the home's stages directory or work directory."""
        return [cls(home, path.name) for path in sorted(parent.glob("[!.]*")) if path.is_dir()]

    @classmethod
    def from_model_directory(cls, home: Home, directory: Path) -> StoredStage | None:
        """Return the stage that contains the model directory, if any."""
        is_stored = directory.parent.parent == home.stages_directory
        return cls(home, directory.parent.name) if is_stored else None

    @property
    def directory(self) -> Path:
        return self.home.stages_directory / self.key

    @property
    def weights_directory(self) -> Path:
        return self.directory / "weights"

    @property
    def work_directory(self) -> Path:
        return self.home.work_directory / self.key

    @property
    def checkpoint_path(self) -> Path:
        return self.work_directory / "checkpoint.safetensors"

    @property
    def has_progress(self) -> bool:
        """Whether the work directory contains any file other than the training id."""
        return any(path != self._id_path for path in self.work_directory.glob("*"))

    @property
    def _id_path(self) -> Path:
        return self.work_directory / "id.json"

    def read_metadata(self) -> StageMetadata | None:
        document = read_json_or_none(self.directory / "training.json")
        return None if document is None else structure(document, StageMetadata)

    def read_manifest(self) -> StageManifest | None:
        """Read the manifest, which `gc` archives so that runs remain distinguishable."""
        document = read_json_or_none(self._manifest_path)
        document = document or read_json_or_none(self._archived_manifest_path)
        return StageManifest.from_json(document) if document else None

    @property
    def _manifest_path(self) -> Path:
        return self.directory / "manifest.json"

    @property
    def _archived_manifest_path(self) -> Path:
        return self.home.manifests_directory / f"{self.key}.json"

    def verify(self, directory: Path, *, cache_result: bool = False) -> bool:
        """Return whether the weights directory, or a model directory, is unmodified."""
        if (metadata := self.read_metadata()) is None:
            return False
        if directory != self.weights_directory:
            settings = read_json_or_none(directory / SETTINGS_FILE)
            if not directory.name.startswith(_get_model_prefix(settings)):
                return False
        # Cached by file version: hashing every stage of a large sweep would take minutes.
        cache_path = self.directory / "verified.json"
        verified = read_json_or_none(cache_path) or {}
        paths = list_checkpoint_files(directory)
        version = digest_json({path.name: get_file_version(path) for path in paths})
        if verified.get(directory.name) == version:
            return True
        is_intact = digest_checkpoint(directory) == metadata.weights_digest
        if is_intact and cache_result:
            with suppress(OSError):
                write_json(cache_path, verified | {directory.name: version})
        return is_intact

    def repair(self, manifest: StageManifest) -> None:
        """Restore a missing manifest, and quarantine modified weights. Requires `lock`."""
        if not self.directory.exists():
            return
        if self.read_manifest() is None:
            write_json(self._manifest_path, manifest.to_json())
        if not self.verify(self.weights_directory, cache_result=True):
            self._archive_manifest()
            self._quarantine_directory(self.directory)

    def save_model(self, settings: ModelSettings, card: str) -> Path:
        """Return a model directory for the weights, one per distinct `settings` and `card`."""
        prefix = _get_model_prefix(unstructure(settings))
        directory = self.directory / f"{prefix}-{digest_json(card)[:8]}"
        if directory.exists() and not self.verify(directory):
            self._quarantine_directory(directory)
        if not directory.exists():
            with atomic_write(directory) as temp_path:
                write_model_directory(temp_path, self.weights_directory, settings, card)
        return directory

    def _quarantine_directory(self, directory: Path) -> None:
        """Move `directory` to `modified/`: it may hold a user's only copy of a model."""
        target = self.home.modified_directory / f"{directory.name}-{uuid.uuid4().hex[:6]}"
        target.parent.mkdir(exist_ok=True)
        directory.rename(target)
        log.warning(
            "%s: was modified or damaged after it was stored, so it is computed again. Its files "
            "are now in %s. Delete them if you do not need them.",
            directory,
            target,
        )

    def _archive_manifest(self) -> None:
        # A rename needs no free space, which `gc` may not have.
        if self._manifest_path.exists():
            self.home.manifests_directory.mkdir(exist_ok=True)
            self._manifest_path.replace(self._archived_manifest_path)

    @contextmanager
    def lock(self) -> Iterator[None]:
        """Take the exclusive lock, or raise `StageLockedError`. Process exit releases it."""
        with _acquire_lock(self.home.locks_directory / f"{self.key}.lock"):
            self._commit()
            for staging_directory in self.work_directory.glob(f"{STAGING_PREFIX}*"):
                shutil.rmtree(staging_directory)
            yield

    @contextmanager
    def lease(self) -> Iterator[None]:
        """Block `gc`, but not other runs. Acquire the lease while holding `lock`."""
        path = self.home.locks_directory / f"{self.key}.{uuid.uuid4().hex}.lease"
        try:
            with _acquire_lock(path):
                yield
        finally:
            path.unlink(missing_ok=True)

    @contextmanager
    def lock_if_unused(self) -> Iterator[None]:
        """Take the lock, or raise `StageLockedError` if the stage is locked or leased."""
        with self.lock():
            for lease_path in self.home.locks_directory.glob(f"{self.key}.*.lease"):
                with _acquire_lock(lease_path):
                    lease_path.unlink(missing_ok=True)
            yield

    def begin_training(self) -> str:
        """Return a new training id, or the existing one if the training is being resumed."""
        if (training_id := read_json_or_none(self._id_path)) is None:
            write_json(self._id_path, training_id := uuid.uuid4().hex)
        return str(training_id)

    @contextmanager
    def publish(self, manifest: StageManifest) -> Iterator[Path]:
        """Yield a directory for the weights and metadata, which becomes the stage on success."""
        with atomic_write(self.work_directory / _COMPLETE_DIRECTORY) as temp_path:
            write_json(temp_path / "manifest.json", manifest.to_json())
            yield temp_path
        self._commit()

    @staticmethod
    def write_metadata(temp_path: Path, metadata: StageMetadata) -> None:
        write_json(temp_path / "training.json", unstructure(metadata))

    def delete(self) -> None:
        if self.directory.exists():
            self._archive_manifest()
            self.work_directory.mkdir(parents=True, exist_ok=True)
            self.directory.rename(self.work_directory / f"{STAGING_PREFIX}deleted")
        shutil.rmtree(self.work_directory, ignore_errors=True)

    def _commit(self) -> None:
        """Finish publishing. If the process is killed at any point, the next `lock` resumes."""
        complete_directory = self.work_directory / _COMPLETE_DIRECTORY
        published_marker = self.work_directory / "published"
        if complete_directory.exists():
            published_marker.touch()
            self.home.stages_directory.mkdir(exist_ok=True)
            if self.directory.exists():
                self.directory.rename(self.work_directory / "replaced")
            complete_directory.rename(self.directory)
        if published_marker.exists():
            # The marker is deleted last, so that a stale checkpoint is never resumed.
            shutil.rmtree(self.work_directory / "replaced", ignore_errors=True)
            self.checkpoint_path.unlink(missing_ok=True)
            self._id_path.unlink(missing_ok=True)
            shutil.rmtree(self.work_directory)


def _get_model_prefix(settings: object) -> str:
    return f"model-{digest_json(settings)[:8]}"


@contextmanager
def _acquire_lock(path: Path) -> Iterator[None]:
    path.parent.mkdir(parents=True, exist_ok=True)
    lock = FileLock(path)
    try:
        lock.acquire(blocking=False)
    except Timeout:
        raise StageLockedError from None
    try:
        yield
    finally:
        lock.release()
