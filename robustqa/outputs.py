"""Checks and writes user-specified output paths. Only an earlier output is ever overwritten."""

import os
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path, PurePath

from robustqa.errors import UserError, format_truncated_list
from robustqa.files import create_staging_directory, flush_files, read_json, write_json

HOME_MARKER = "home.json"
FILE_LIST = "robustqa_files.json"
"""The name of the file that lists what robustqa wrote to an output directory."""

_MODEL_PATTERNS = (
    *("robustqa*.json", "README.md", "config.json", "model*.safetensors*", "model.onnx*"),
    *("tokenizer*.json", "special_tokens_map.json", "added_tokens.json"),
    *("vocab.txt", "vocab.json", "merges.txt", "*.model"),
)
_MLFLOW_PATTERNS = (
    *("MLmodel", "served_reader.py", "artifacts/reader/**", "*input_example.json"),
    *("conda.yaml", "python_env.yaml", "requirements.txt"),
)
_OUTPUT_HINT = "Choose another output."
_LOAD_ENTRY_FILES = ("config.json", "MLmodel")


def check_output_file(path: Path, *, overwrite: bool, inputs: Iterable[object] = ()) -> None:
    """Raise `UserError` unless a file may be written at `path`. Call it before any slow work.

    `inputs` are the files and directories that the command reads, and its home. Items that are
    not paths are ignored.
    """
    _check_location(path, inputs)
    if path.is_dir():
        raise UserError(f"{path}: is a directory. Pass a file path as the output.")
    if path.exists() and not overwrite:
        raise UserError(f"{path}: already exists. Choose another output, or pass --overwrite.")


def check_output_directory(path: Path, *, overwrite: bool, inputs: Iterable[object] = ()) -> None:
    """Like `check_output_file`, for a directory that is new, empty or an earlier output."""
    _check_location(path, inputs)
    if not path.exists():
        return
    if not path.is_dir():
        raise UserError(f"{path}: already exists as a file. Pass a directory path.")
    written = _list_written_files(path)
    if written:
        matches = _match_files(path, _MODEL_PATTERNS + _MLFLOW_PATTERNS)
        conflicts = sorted(map(str, matches - written))
    else:
        # A new volume has a lost+found, and a directory in a repository may have a .gitkeep.
        conflicts = sorted(file.name for file in path.glob("[!.]*") if file.name != "lost+found")
    if conflicts:
        raise UserError(
            f"{path}: already exists, with files that robustqa did not write and never replaces: "
            f"{format_truncated_list(conflicts)}. Choose a new or empty directory, or move those "
            "files."
        )
    if written and not overwrite:
        raise UserError(f"{path}: already exists. Choose another output, or pass --overwrite.")


@contextmanager
def write_output_directory(path: Path, *, overwrite: bool) -> Iterator[Path]:
    """Yield a path at which to create a directory, whose files then replace the earlier output.

    An existing directory is kept, with the user's other files, so it may be a mount point.
    """
    with create_staging_directory(path if path.is_dir() else path.parent) as staging_directory:
        temp_path = staging_directory / "new"
        yield temp_path
        write_json(temp_path / FILE_LIST, sorted(map(str, _match_files(temp_path, ["**"]))))
        flush_files(temp_path)
        # The directory may have changed since the caller checked it.
        check_output_directory(path, overwrite=overwrite)
        if path.exists():
            _replace_files(temp_path, path, staging_directory / "old")
        else:
            temp_path.rename(path)


def _check_location(path: Path, inputs: Iterable[object]) -> None:
    # For a symbolic link, check both the link and its target.
    locations = {path.resolve(), path.parent.resolve() / path.name if path.is_symlink() else None}
    sources = [Path(item).expanduser() for item in inputs if isinstance(item, str | os.PathLike)]
    for location in filter(None, locations):
        for directory in filter(_is_home, [location, *location.parents]):
            raise UserError(f"{path}: would replace part of the home {directory}. {_OUTPUT_HINT}")
        for source in sources:
            is_same = source.exists() and location.exists() and source.samefile(location)
            if is_same or (source.exists() and source.resolve().is_relative_to(location)):
                raise UserError(f"{path}: would replace the input {source}. {_OUTPUT_HINT}")
            if source.is_dir() and location.is_relative_to(source.resolve()):
                raise UserError(f"{path}: would replace the input {source} in part. {_OUTPUT_HINT}")
    directory = next(filter(Path.exists, (path if path.is_dir() else path.parent, *path.parents)))
    if not (directory.is_dir() and os.access(directory, os.W_OK)):
        raise UserError(f"{path}: {directory} is not a writable directory. {_OUTPUT_HINT}")


def _is_home(directory: Path) -> bool:
    with suppress(UserError):
        marker = read_json(directory / HOME_MARKER)
        return isinstance(marker, dict) and marker.keys() == {"format"}
    return False


def _match_files(directory: Path, patterns: Iterable[str]) -> set[PurePath]:
    matches = (path for pattern in patterns for path in directory.glob(pattern))
    return {path.relative_to(directory) for path in matches if not path.is_dir()}


def _list_written_files(directory: Path) -> set[PurePath]:
    if (directory / FILE_LIST).exists():
        listed = {FILE_LIST, *map(str, read_json(directory / FILE_LIST))}
        # Ignore entries that point outside the directory.
        return {file for file in _match_files(directory, ["**"]) if str(file) in listed}
    # Without a list, as in a copy of a run's model, the model card identifies the output.
    for model_directory, patterns in [
        (".", _MODEL_PATTERNS),
        ("artifacts/reader", _MLFLOW_PATTERNS),
    ]:
        with suppress(OSError):
            card = (directory / model_directory / "README.md").read_bytes()
            if b"`robustqa.Reader.load(" in card and (
                (directory / model_directory / "robustqa.json").exists()
            ):
                return _match_files(directory, patterns)
    return set()


def _replace_files(source: Path, target: Path, backup: Path) -> None:
    """Order the renames so that a crash leaves `target` unloadable, never a mix of two models."""

    def sort_files(files: Iterable[PurePath]) -> list[PurePath]:
        return sorted(
            files, key=lambda file: (str(file) != FILE_LIST, str(file) in _LOAD_ENTRY_FILES)
        )

    old_files = sort_files(_list_written_files(target))[::-1]
    moves = [(target / file, backup / file) for file in old_files]
    moves += [(source / file, target / file) for file in sort_files(_match_files(source, ["**"]))]
    with ExitStack() as rollback:
        for old_path, new_path in moves:
            new_path.parent.mkdir(parents=True, exist_ok=True)
            if new_path.exists():
                raise UserError(f"{new_path}: was not written by robustqa. Move it and retry.")
            old_path.rename(new_path)
            rollback.callback(new_path.rename, old_path)
        rollback.pop_all()
    for directory in sorted({parent for file in old_files for parent in file.parents[:-1]})[::-1]:
        with suppress(OSError):
            (target / directory).rmdir()
