"""A variant: one point of a sweep, as a resolved and validated experiment."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from attrs import evolve, frozen

from robustqa.errors import UserError, format_suggestion
from robustqa.experiment.groups import DataGroup, GroupReader
from robustqa.experiment.layers import Layer, find_source_layer, format_missing_file_error
from robustqa.experiment.merge import build_user_error
from robustqa.experiment.schema import HELD_OUT, DataFile, Experiment
from robustqa.experiment.sweeps import format_variant_name
from robustqa.plugin.component import Component
from robustqa.plugin.hookspecs import COMPONENT_KINDS, ComponentKind, Kind
from robustqa.plugin.registry import Registry
from robustqa.serialization import ConfigError, JsonPath


@frozen(kw_only=True)
class Variant:
    study: str
    """The name of the experiment whose sweep contains this variant."""
    suite: str | None
    choices: dict[str, Any]
    """The value of each sweep axis."""
    experiment: Experiment
    """With absolute paths, and every component's defaults filled in."""
    layers: Sequence[Layer]
    registry: Registry
    groups: GroupReader
    """Shared by the variants of one command."""

    @property
    def name(self) -> str:
        return format_variant_name(self.study, self.choices)

    def identify_group(self, name: str) -> dict[str, Any]:
        return self.groups.identify(DataGroup.from_experiment(self.experiment, name))

    def get_data_digests(self, group: str) -> dict[str, str]:
        return self.groups.get_digests(DataGroup.from_experiment(self.experiment, group))

    @property
    def formatters(self) -> list[Component]:
        return self.create_components("formatter", next(iter(self.experiment.stages)))

    def create_components(self, kind_name: Kind, stage: str) -> list[Component]:
        """Instantiate the components of one kind for `stage`. Raises `ConfigError`."""
        kind = COMPONENT_KINDS[kind_name]
        json_path = ("stages", stage, kind.field) if kind.is_per_stage else (kind.field,)
        return [
            self.registry.create(kind_name, name, options, (*json_path, name))
            for name, options in self.experiment.get_components(kind, stage).items()
        ]

    def create_all_components(self, stage: str) -> dict[ComponentKind, list[Component]]:
        return {kind: self.create_components(kind.name, stage) for kind in COMPONENT_KINDS.values()}

    def build_error(self, json_path: JsonPath, cause: str) -> UserError:
        return build_user_error(ConfigError(json_path, cause), self.layers)


def resolve_variant(variant: Variant, data_dir: Path | None) -> Variant:
    """Validate the settings without reading data, and resolve paths and component defaults."""
    experiment = variant.experiment
    try:
        _check_groups(experiment)
        stages = {
            name: evolve(stage, **_resolve_options(variant, name, per_stage=True))
            for name, stage in experiment.stages.items()
        }
        shared_options = _resolve_options(variant, next(iter(stages)), per_stage=False)
        data = {
            group: _resolve_data_files(variant, group, data_dir)
            for group in _list_used_groups(experiment)
        }
    except ConfigError as error:
        raise build_user_error(error, variant.layers) from None
    model_layer = find_source_layer(variant.layers, ("model",))
    directory = model_layer.directory / Path(experiment.model).expanduser()
    model = str(directory.resolve()) if directory.is_dir() else experiment.model
    limits = {group: limit for group, limit in experiment.max_questions.items() if group in data}
    resolved = evolve(
        experiment, model=model, data=data, max_questions=limits, stages=stages, **shared_options
    )
    return evolve(variant, experiment=resolved)


def _resolve_options(variant: Variant, stage: str, *, per_stage: bool) -> dict[str, Any]:
    """Return the component fields of a stage or of the experiment, with defaults filled in."""
    return {
        kind.field: {c.spec.name: c.options for c in variant.create_components(kind.name, stage)}
        for kind in COMPONENT_KINDS.values()
        if kind.is_per_stage == per_stage
    }


def _list_used_groups(experiment: Experiment) -> list[str]:
    used_groups = {
        group for s in experiment.stages.values() for group in (*s.train, *s.scored_groups)
    }
    if experiment.holdout:
        used_groups.add(experiment.holdout.group)
    return [group for group in experiment.data if group in used_groups]


def _check_groups(experiment: Experiment) -> None:
    if not experiment.stages:
        raise ConfigError(("stages",), "is empty. Add a stage.")
    known_groups = {*experiment.data, *([HELD_OUT] if experiment.holdout else [])}
    references: list[tuple[JsonPath, str]] = [
        (("max_questions", g), g) for g in experiment.max_questions
    ]
    if experiment.holdout:
        references.append((("holdout", "group"), experiment.holdout.group))
        if HELD_OUT in {*experiment.data, experiment.holdout.group}:
            raise ConfigError(
                ("holdout",), f"creates the group '{HELD_OUT}'. Rename the group in data."
            )
    for name, stage in experiment.stages.items():
        references += [(("stages", name, "train"), group) for group in stage.train]
        references += [(("stages", name, "evaluate"), group) for group in stage.evaluate]
        references += [(("stages", name, "keep_best"), stage.keep_best)] if stage.keep_best else []
    for json_path, group in references:
        if group not in known_groups:
            raise ConfigError(
                json_path, f"unknown data group '{group}'. {format_suggestion(group, known_groups)}"
            )
    for group, limit in experiment.max_questions.items():
        if limit < 1:
            raise ConfigError(("max_questions", group), f"must be >= 1, but is {limit}.")
        if group not in experiment.data:
            raise ConfigError(
                ("max_questions", group), "cannot be limited. Limit holdout.group instead."
            )


def _resolve_data_files(variant: Variant, group: str, data_dir: Path | None) -> dict[str, DataFile]:
    if not variant.experiment.data[group]:
        raise ConfigError(("data", group), "is empty. Add a file.")
    files = {}
    for name, file in variant.experiment.data[group].items():
        json_path = ("data", group, name)
        directory = data_dir or find_source_layer(variant.layers, (*json_path, "path")).directory
        path = directory / Path(file.path).expanduser()
        if not path.is_file():
            raise ConfigError(
                json_path, format_missing_file_error(path, "Check the path, and --data-dir.")
            )
        files[name] = evolve(file, path=str(path.resolve()))
    return files
