"""The Hugging Face hub and its cache. The client is slow to import, so each function imports it."""

from collections.abc import Iterator
from contextlib import contextmanager
from fnmatch import fnmatchcase
from pathlib import Path

from attrs import frozen

from robustqa.errors import UserError
from robustqa.model.library_errors import summarize_error

MAX_TIMEOUT_SECONDS = 24 * 60 * 60


@contextmanager
def _limit_timeouts() -> Iterator[None]:
    """Users disable the client's timeouts with a huge value, which overflows in httpx2.

    The client reads these constants in preference to its parameters.
    """
    from huggingface_hub import constants

    timeouts = constants.HF_HUB_ETAG_TIMEOUT, constants.HF_HUB_DOWNLOAD_TIMEOUT
    constants.HF_HUB_ETAG_TIMEOUT, constants.HF_HUB_DOWNLOAD_TIMEOUT = (
        min(timeout, MAX_TIMEOUT_SECONDS) for timeout in timeouts
    )
    try:
        yield
    finally:
        constants.HF_HUB_ETAG_TIMEOUT, constants.HF_HUB_DOWNLOAD_TIMEOUT = timeouts


@frozen
class HubModel:
    name: str
    revision: str | None
    """A branch, tag or commit hash. None means the default branch."""

    @classmethod
    def parse(cls, model: str) -> HubModel:
        """From NAME or NAME@REVISION."""
        name, _, revision = model.partition("@")
        return cls(name, revision or None)

    def __str__(self) -> str:
        return f"{self.name}@{self.revision}" if self.revision else self.name

    def find_snapshot(self) -> Path | None:
        """This revision's directory in the cache. Its name is the commit hash."""
        from huggingface_hub import try_to_load_from_cache

        try:
            config = try_to_load_from_cache(self.name, "config.json", revision=self.revision)
        except (OSError, ValueError) as error:
            raise self._convert_error(error) from None
        return Path(config).parent if isinstance(config, str) else None

    def list_missing_files(self, snapshot: Path, patterns: list[str]) -> list[str] | None:
        """The commit's files that the snapshot lacks, or None if its listing is not cached."""
        from huggingface_hub import errors, get_cached_repo_tree

        try:
            listing = get_cached_repo_tree(self.name, revision=snapshot.name)
        except errors.CachedRepoTreeNotFoundError:
            return None
        return [
            file.path
            for file in listing
            if any(fnmatchcase(file.path, pattern) for pattern in patterns)
            and not (snapshot / file.path).exists()
        ]

    @_limit_timeouts()
    def get_access_error(self, snapshot: Path) -> str | None:
        """Why the hub does not serve the snapshot's commit. One request, with no retries."""
        from huggingface_hub import constants, model_info

        try:
            model_info(self.name, revision=snapshot.name, timeout=constants.HF_HUB_ETAG_TIMEOUT)
        except Exception as error:
            return summarize_error(error)
        return None

    @_limit_timeouts()
    def download_snapshot(self, patterns: list[str], *, commit: str | None = None) -> Path:
        from huggingface_hub import snapshot_download

        try:
            revision = commit or self.revision
            return Path(snapshot_download(self.name, revision=revision, allow_patterns=patterns))
        except Exception as error:
            raise self._convert_error(error) from None

    def _convert_error(self, error: Exception) -> UserError:
        from huggingface_hub import errors

        login_hint = "log in with `hf auth login`, or set HF_TOKEN"
        match error:
            case errors.GatedRepoError():
                return UserError(
                    f"the model '{self}' is gated. Request access on the hub, then {login_hint}."
                )
            case errors.RepositoryNotFoundError():
                return UserError(
                    f"the model '{self}' is not a directory, and on the hub it is private or "
                    f"does not exist. Check the name. For a private model, {login_hint}."
                )
            case errors.RevisionNotFoundError():
                return UserError(
                    f"the model '{self.name}' has no revision '{self.revision}' on the hub. "
                    "After the @, specify a branch, a tag or a commit hash."
                )
        return UserError(
            f"the model '{self}' is not a directory, and its download from the hub failed "
            f"({summarize_error(error)}). Check the name and the network connection."
        )
