"""Merges layers into an experiment, and attributes each error to the layer that caused it."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from attrs import fields_dict

from robustqa.data.formats import get_default_name
from robustqa.errors import UserError, format_suggestion
from robustqa.experiment.layers import (
    Document,
    Layer,
    find_closest_match,
    find_source_layer,
    merge_patch,
)
from robustqa.experiment.schema import Experiment
from robustqa.plugin.hookspecs import COMPONENT_KINDS
from robustqa.serialization import ConfigError, JsonPath, structure

TOP_LEVEL_KEYS = {*fields_dict(Experiment), "$schema", "extends", "sweep"}
FIELDS_KEYED_BY_NAME = {"stages", *(kind.field for kind in COMPONENT_KINDS.values())}


def build_user_error(error: ConfigError, layers: Sequence[Layer]) -> UserError:
    """Prefix `error` with the origin of the layer that set the invalid value."""
    origin = find_source_layer(layers, error.json_path).origin
    origin_has_path = origin == f"--set {'.'.join(error.json_path)}"
    return UserError(f"{origin}: {error.cause if origin_has_path else error}")


def build_experiment(layers: Sequence[Layer]) -> Experiment:
    document: Document = {}
    for layer in layers:
        try:
            _check_top_level_keys(layer.content)
            _check_misspelt_names(document, layer.content, ())
            document = _normalize_data(merge_patch(document, layer.content))
        except ConfigError as error:
            raise build_user_error(error, [layer]) from None
    document.pop("$schema", None)
    try:
        return structure(document, Experiment)
    except ConfigError as error:
        raise build_user_error(error, layers) from None


def _check_top_level_keys(patch: Document) -> None:
    """Runs first, since a misspelt `extends` would otherwise be reported as missing fields."""
    for key in patch:
        if key not in TOP_LEVEL_KEYS:
            raise ConfigError((key,), f"unknown key. {format_suggestion(key, TOP_LEVEL_KEYS)}")


def _check_misspelt_names(target: Any, patch: Any, json_path: JsonPath) -> None:
    """Reject a patch that changes or removes a stage or component under a misspelt name."""
    if not (isinstance(target, dict) and isinstance(patch, dict)):
        return
    for name, value in patch.items():
        if name in target:
            _check_misspelt_names(target[name], value, (*json_path, name))
        elif (
            json_path
            and json_path[-1] in FIELDS_KEYED_BY_NAME
            and (closest := find_closest_match(name, target))
        ):
            is_partial = (
                json_path == ("stages",) and isinstance(value, dict) and "train" not in value
            )
            if value is None or is_partial:
                raise ConfigError((*json_path, name), f"unknown name. Did you mean '{closest}'?")


def _normalize_data(document: Document) -> Document:
    """Expand the shorthands in `data`, so that the next layer can patch one option of one file."""
    if not isinstance(groups := document.get("data"), dict):
        return document
    return {
        **document,
        "data": {name: _normalize_group(name, files) for name, files in groups.items()},
    }


def _normalize_group(name: str, group: Any) -> Any:
    """Expand a path or a list of paths to `{name: {"path": path}}`, using the file names."""
    paths = [group] if isinstance(group, str) else group
    if isinstance(paths, list) and all(isinstance(path, str) for path in paths):
        group = {get_default_name(Path(path)): path for path in paths}
        if len(group) < len(paths):
            raise ConfigError(
                ("data", name), 'two files have the same name. Name each: {"NAME": "PATH"}.'
            )
    if not isinstance(group, dict):
        return group
    return {key: {"path": file} if isinstance(file, str) else file for key, file in group.items()}
