"""A sweep is a grid. Each axis lists values for a path, or names alternative patches."""

import itertools
import math
from collections.abc import Mapping, Sequence
from typing import Any

import orjson
from attrs import frozen

from robustqa.errors import UserError
from robustqa.experiment.layers import Layer, build_patch

MAX_VARIANTS = 10_000


@frozen
class SweepChoice:
    """One value of one axis, and the layer that applies it."""

    axis: str
    value: Any
    layer: Layer


def extract_sweep(
    file_layers: Sequence[Layer], overrides: Sequence[Layer]
) -> list[tuple[SweepChoice, ...]]:
    """Remove `sweep` from the layers, and return each variant's choices.

    A later axis replaces an earlier one of the same name. Merging would drop its patches' nulls.
    """
    axes: dict[str, list[SweepChoice]] = {}
    for layer in [*file_layers, *overrides]:
        sweep = layer.content.pop("sweep", {})
        if sweep is None:
            axes.clear()
        elif not isinstance(sweep, dict):
            raise UserError(f'{layer.origin}: sweep: expected an object, such as {{"seed": [1]}}.')
        else:
            axes |= {axis: _parse_axis(axis, values, layer) for axis, values in sweep.items()}
    grid = [
        choices for axis, choices in axes.items() if choices and not _is_overridden(axis, overrides)
    ]
    if (variant_count := math.prod(map(len, grid))) > MAX_VARIANTS:
        raise UserError(
            f"{file_layers[-1].origin}: sweep: {variant_count:,} variants exceed the limit of "
            f"{MAX_VARIANTS:,}. Split the study into several files."
        )
    return list(itertools.product(*grid))


def _is_overridden(axis: str, overrides: Sequence[Layer]) -> bool:
    json_path = tuple(axis.split("."))
    return any(layer.count_matching_keys(json_path) == len(json_path) for layer in overrides)


def _parse_axis(axis: str, values: Any, layer: Layer) -> list[SweepChoice]:
    origin = f"{layer.origin}: sweep.{axis}"
    if values is None:
        return []
    if isinstance(values, list) and values:
        pairs = [(value, build_patch(axis, value)) for value in values]
    elif isinstance(values, dict) and values and all(isinstance(v, dict) for v in values.values()):
        pairs = list(values.items())
    else:
        raise UserError(
            f"{origin}: expected a non-empty list of values or object of named patches."
        )
    return [
        SweepChoice(axis, value, Layer(origin, layer.directory, patch)) for value, patch in pairs
    ]


def shorten_axes(choices: Mapping[str, Any]) -> dict[str, Any]:
    """Rename each axis to its last key, such as "alpha", unless two axes have that key."""
    last_keys = [axis.rpartition(".")[2] for axis in choices]
    return {
        key if last_keys.count(key) == 1 else axis: value
        for key, (axis, value) in zip(last_keys, choices.items(), strict=True)
    }


def format_choices(choices: Mapping[str, Any]) -> str:
    """Format the choices as in "alpha=0.05, seed=1"."""
    return ", ".join(f"{axis}={format_value(v)}" for axis, v in shorten_axes(choices).items())


def format_variant_name(study: str, choices: Mapping[str, Any]) -> str:
    return f"{study} {format_choices(choices)}".strip()


def format_value(value: Any) -> str:
    return str(value) if isinstance(value, str | float) else orjson.dumps(value).decode()
