"""Selects the settings that determine a result.

Each function excludes the fields that have no effect, so a new field is included by default.
"""

from collections.abc import Mapping
from typing import Any

from robustqa.experiment.schema import Experiment
from robustqa.plugin.hookspecs import COMPONENT_KINDS
from robustqa.serialization import unstructure

Settings = dict[str, Any]

_NO_EFFECT = ("format", "description", "search", "log_every")
_SCORING_ONLY = ("decoding", "scoring_rule", "evaluate")
_MODEL_SELECTION = ("eval_every", "keep_best")
# A manifest identifies these by their content, or by their resolved values.
_RESOLVED = ("model", "data", "max_questions", "holdout", "compute", "stages", "train")
_COMPONENTS = tuple(kind.field for kind in COMPONENT_KINDS.values())


def omit_keys(settings: Mapping[str, Any], *keys: str) -> Settings:
    return {key: value for key, value in settings.items() if key not in keys}


def select_training_settings(experiment: Experiment, stage: str) -> Settings:
    """Return the JSON values that determine the weights of `stage`."""
    settings = {**unstructure(experiment), **unstructure(experiment.stages[stage])}
    excluded = (*_NO_EFFECT, *_SCORING_ONLY, *_MODEL_SELECTION, *_RESOLVED, *_COMPONENTS)
    return omit_keys(settings, *excluded)


def identify_experiment(experiment: Experiment) -> Settings:
    """Return every setting, with the order of components, which a digest of JSON would ignore."""
    return {**unstructure(experiment), "component_order": _list_component_order(experiment)}


def identify_method(
    experiment: Experiment, last_stage: str, data_digests: Mapping[str, Mapping[str, str]]
) -> Settings:
    """Return the settings and data that determine the predictions of `last_stage`.

    `data_digests` has the SHA-256 of each data set, for each group that is used up to that stage.
    """
    settings = identify_experiment(experiment.truncate_after(last_stage))
    return omit_keys(settings, *_NO_EFFECT, "compute") | {
        "stages": {
            name: omit_keys(stage, *_NO_EFFECT, *([] if stage["keep_best"] else _MODEL_SELECTION))
            for name, stage in settings["stages"].items()
        },
        "data": {
            group: {name: omit_keys(file, "path") for name, file in files.items()}
            for group, files in settings["data"].items()
            if group in data_digests
        },
        "max_questions": {g: n for g, n in experiment.max_questions.items() if g in data_digests},
        "sha256": dict(data_digests),
    }


def _list_component_order(experiment: Experiment) -> list[list[str]]:
    return [
        list(experiment.get_components(kind, stage))
        for stage in experiment.stages
        for kind in COMPONENT_KINDS.values()
        if kind.is_ordered
    ]
