"""JSON input and output, atomic writes, and content digests."""

import codecs
import errno
import hashlib
import os
import re
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache
from pathlib import Path
from typing import Any

import orjson
from filelock import FileLock

from robustqa.errors import UserError

PathLike = str | os.PathLike[str]
STAGING_PREFIX = ".staging-"

_STAGING_LOCK = "robustqa.lock"
_STAGING_CONTENT = "robustqa-content"
_RUST_OS_ERROR = re.compile(r"\(os error (\d+)\)$")


def read_json(path: Path) -> Any:
    try:
        return orjson.loads(path.read_bytes().removeprefix(codecs.BOM_UTF8))
    except OSError as error:
        raise UserError(f"{path}: cannot be read ({error.strerror}). Check the path.") from None
    except orjson.JSONDecodeError as error:
        raise UserError(
            f"{path}, line {error.lineno}, column {error.colno}: not valid JSON ({error.msg}). "
            "Check for a stray comma or quote, or a truncated file."
        ) from None


def read_json_or_none(path: Path) -> Any:
    """Return None if the file is missing or corrupt. For content that can be recomputed."""
    with suppress(FileNotFoundError, orjson.JSONDecodeError):
        return orjson.loads(path.read_bytes())
    return None


def write_json(path: Path, value: Any) -> None:
    with atomic_write(path) as temp_path:
        temp_path.write_bytes(orjson.dumps(value, option=orjson.OPT_INDENT_2) + b"\n")


@contextmanager
def atomic_write(path: Path) -> Iterator[Path]:
    """Yield a temporary path for a file or directory, and rename it to `path` on success.

    A directory at `path` is deleted, so a user's output directory needs `write_output_directory`.
    """
    with create_staging_directory(path.parent) as staging_directory:
        temp_path = staging_directory / path.name
        yield temp_path
        flush_files(temp_path)
        if temp_path.is_dir() and path.is_dir():
            # rename(2) cannot replace a non-empty directory.
            path.rename(staging_directory / f"{path.name}.replaced")
        try:
            temp_path.replace(path)
        except OSError as error:
            if error.errno != errno.EBUSY:
                raise
            # A bind-mounted file cannot be replaced, only written in place.
            shutil.copyfile(temp_path, path)


@contextmanager
def create_staging_directory(parent: Path) -> Iterator[Path]:
    """Yield a temporary directory under `parent`, and delete those of killed processes."""
    with _translate_write_errors(parent):
        parent.mkdir(parents=True, exist_ok=True)
        _delete_stale_staging_directories(parent)
        with (
            tempfile.TemporaryDirectory(prefix=STAGING_PREFIX, dir=parent) as directory,
            FileLock(Path(directory, _STAGING_LOCK)),
        ):
            # Created under the lock, so that a directory not yet locked is never seen as stale.
            (content := Path(directory, _STAGING_CONTENT)).mkdir()
            yield content


def _delete_stale_staging_directories(parent: Path) -> None:
    for content in parent.glob(f"{STAGING_PREFIX}*/{_STAGING_CONTENT}"):
        with suppress(OSError), FileLock(content.parent / _STAGING_LOCK, blocking=False):
            shutil.rmtree(content.parent)


@contextmanager
def _translate_write_errors(directory: Path) -> Iterator[None]:
    try:
        try:
            yield
        except Exception as error:
            # safetensors and tokenizers report a failed system call only in their message.
            if isinstance(error, OSError) or not (match := _RUST_OS_ERROR.search(str(error))):
                raise
            raise OSError(int(match[1]), os.strerror(int(match[1]))) from None
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise
        raise OSError(
            f"{directory}: cannot be written ({error.strerror}). Is the disk full? Free some "
            "space, for example with `robustqa gc`, and repeat the command."
        ) from None


def flush_files(path: Path) -> None:
    """Sync a file, or every file under a directory, to the disk."""
    for file in path.rglob("*") if path.is_dir() else [path]:
        if file.is_file():
            # Windows syncs only files that are open for writing.
            with file.open("rb+" if os.name == "nt" else "rb") as handle:
                os.fsync(handle.fileno())


def digest_json(value: Any) -> str:
    """Return a 16-character digest that ignores the order of keys, but not of list items."""
    return hashlib.sha256(orjson.dumps(value, option=orjson.OPT_SORT_KEYS)).hexdigest()[:16]


def get_file_version(path: Path) -> tuple[int, int, int]:
    """Return (inode, size, ctime), which changes on every write and is equal for hard links."""
    stat = path.stat()
    return stat.st_ino, stat.st_size, stat.st_ctime_ns


def digest_file(path: Path) -> str:
    """Return the file's SHA-256, cached until `get_file_version` changes."""
    return _compute_file_digest(path, get_file_version(path))


@lru_cache(maxsize=4096)
def _compute_file_digest(path: Path, version: tuple[int, int, int]) -> str:
    with path.open("rb") as handle:
        return hashlib.file_digest(handle, "sha256").hexdigest()
