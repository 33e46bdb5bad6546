"""Suites bind data groups to files, supply a base model, and limit questions and epochs."""

from pathlib import Path
from typing import Any, Literal

from attrs import field, frozen

from robustqa.errors import UserError, format_suggestion
from robustqa.experiment.layers import (
    Document,
    Layer,
    get_builtin_directory,
    merge_patch,
    read_layer,
)
from robustqa.experiment.schema import Experiment
from robustqa.files import PathLike
from robustqa.serialization import ConfigError, structure

DEFAULT_SUITE = "sample"


@frozen(kw_only=True)
class SuiteFile:
    format: Literal[1] = 1
    description: str = ""
    model: str | None = None
    data: dict[str, Any]
    max_questions: dict[str, int] = field(factory=dict)
    max_epochs: dict[str, int] = field(factory=dict)
    """By group. A stage that trains on several groups gets the highest of their limits."""

    def __attrs_post_init__(self) -> None:
        for field_name in ("max_questions", "max_epochs"):
            for group, limit in getattr(self, field_name).items():
                if group not in self.data:
                    cause = f"unknown data group. {format_suggestion(group, self.data)}"
                    raise ConfigError((field_name, group), cause)
                if limit < 1:
                    raise ConfigError((field_name, group), f"must be >= 1, but is {limit}.")


@frozen
class Suite:
    name: str
    path: Path
    file: SuiteFile

    @classmethod
    def load(cls, reference: PathLike, data_dir: Path | None) -> Suite:
        builtin_paths = {
            path.stem: path for path in (get_builtin_directory() / "suites").glob("*.json")
        }
        path = builtin_paths.get(str(reference), Path(reference))
        if not path.suffix and not path.is_file():
            raise UserError(
                f"--suite {reference}: no such suite. {format_suggestion(path.name, builtin_paths)}"
            )
        if str(reference) == DEFAULT_SUITE and data_dir is not None:
            raise UserError(
                f"--data-dir has no effect on the suite '{DEFAULT_SUITE}', whose data is bundled. "
                "Add --suite small or --suite full, or remove --data-dir."
            )
        if str(reference) in builtin_paths.keys() - {DEFAULT_SUITE} and data_dir is None:
            raise UserError(
                f"--suite {reference} needs --data-dir, the directory that contains "
                "indomain_train/ and the other splits. `robustqa data fetch` creates it."
            )
        try:
            return cls(path.stem, path, structure(read_layer(path).content, SuiteFile))
        except ConfigError as error:
            raise UserError(f"{path}: {error}") from None

    def build_default_layer(self) -> Layer:
        content = {"model": self.file.model, "data": self.file.data}
        return Layer(str(self.path), self.path.parent, content, from_suite=True)

    def build_limit_layer(self, experiment: Experiment) -> Layer:
        """Build the patch that lowers `max_questions` and `epochs` to this suite's limits."""
        patch: Document = {}
        for group, limit in self.file.max_questions.items():
            if limit < experiment.max_questions.get(group, limit + 1):
                patch = merge_patch(patch, {"max_questions": {group: limit}})
        for name, stage in experiment.stages.items():
            limit = max(self.file.max_epochs.get(group, 0) for group in stage.train)
            if 0 < limit < stage.epochs:
                patch = merge_patch(patch, {"stages": {name: {"epochs": limit}}})
        return Layer(str(self.path), self.path.parent, patch, from_suite=True)
