"""Redacts a run for MLflow: makes data paths relative, and removes text from the data."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

from attrs import evolve

from robustqa.experiment.layers import get_builtin_directory
from robustqa.experiment.schema import Experiment
from robustqa.files import digest_json, read_json
from robustqa.serialization import structure, unstructure
from robustqa.store.runs import Run

_EMBEDDED_PATH = re.compile(r"(?<![\w.:/~])(?:[A-Za-z]:)?(?:[/\\]+[^\s/\\\"',]+){2,}")


def find_data_directory(run: Run) -> Path | None:
    """Return the run's `--data-dir`: the root of a built-in suite's layout, or the common parent.

    None if the files share only an ancestor of the user's home directory, such as the root.
    """
    paths = {
        (group, name): Path(file.path)
        for group, files in run.experiment.data.items()
        for name, file in files.items()
    }
    ancestors = set.intersection(*(set(path.parents) for path in paths.values()))
    if (suite_file := get_builtin_directory() / "suites" / f"{run.suite}.json").is_file():
        layout = read_json(suite_file)["data"]
        for candidate in ancestors:
            if all(
                path == candidate / layout.get(group, {}).get(name, "")
                for (group, name), path in paths.items()
            ):
                return candidate
    return max(ancestors - set(Path.home().parents), key=lambda path: len(path.parts), default=None)


def make_data_paths_relative(run: Run, directory: Path | None) -> Run:
    """Make the run's data paths relative to `directory`, so that `--data-dir` can relocate them."""

    def make_relative(path: Path) -> str:
        if directory is None:
            return f"{digest_json(str(path.parent))[:8]}/{path.name}"
        return path.relative_to(directory).as_posix()

    data = {
        group: {
            name: evolve(file, path=make_relative(Path(file.path))) for name, file in files.items()
        }
        for group, files in run.experiment.data.items()
    }
    return evolve(run, experiment=evolve(run.experiment, data=data))


def remove_private_data(run: Run) -> Run:
    """Return the run without its predictions, its error message and its absolute paths."""
    paths: list[str] = []

    def shorten_setting(value: str) -> str:
        path = Path(value)
        # A separator such as "/" or "/sep" is not a path: changing it would change the experiment.
        if not (path.is_absolute() and path.name and (len(path.parts) > 2 or path.exists())):
            return value
        paths.append(value)
        # With "./", a missing model directory is never looked up on the hub.
        return f"./{path.name}"

    def shorten_label(text: str) -> str:
        # Match by value first, since a path may contain spaces.
        for path in sorted(paths, key=len, reverse=True):
            text = text.replace(path, _format_path_label(path))
        return _EMBEDDED_PATH.sub(lambda match: _format_path_label(match[0]), text)

    settings = _map_strings(unstructure(evolve(run.experiment, description="")), shorten_setting)
    _map_strings(run.choices, shorten_setting)
    return evolve(
        run,
        study=shorten_label(run.study),
        variant=shorten_label(run.variant),
        choices=_map_strings(run.choices, shorten_label),
        experiment=evolve(
            structure(settings, Experiment), description=shorten_label(run.experiment.description)
        ),
        versions={shorten_label(package): version for package, version in run.versions.items()},
        # An error message can quote a passage, a gold answer or a path.
        error=None if run.error is None else f"See `robustqa runs {run.id} --json`.",
        evaluations={},
    )


def _format_path_label(path: str) -> str:
    """The digest distinguishes sweep values that differ only in their directory."""
    return f"{Path(path).name}-{digest_json(path)[:6]}"


def _map_strings(value: Any, convert: Callable[[str], str]) -> Any:
    if isinstance(value, dict):
        return {key: _map_strings(item, convert) for key, item in value.items()}
    if isinstance(value, list):
        return [_map_strings(item, convert) for item in value]
    return convert(value) if isinstance(value, str) else value
