"""Each option type is parsed strictly, round-trips, and agrees with the JSON Schema."""

import enum
import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

import attrs
import jsonschema
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import robustqa
from robustqa.plugin.registry import Registry
from robustqa.serialization import ConfigError


@attrs.frozen
class Range:
    low: int = 0


def create_plugin(annotation, **field_options):
    members = {"value": attrs.field(type=annotation, **field_options), "format": None}
    cls = attrs.frozen(type("Custom", (), members))

    @robustqa.hookimpl
    def robustqa_formatters():
        return {"custom": cls}

    return robustqa_formatters


def create_component(registry, value):
    return registry.create("formatter", "custom", {"value": value})


VALID_CASES = [
    (float, 1, 1.0),
    (float | int, 1, 1),
    (str | float, 1, 1.0),
    (None | float, 1, 1.0),
    (int | Literal["auto"], "auto", "auto"),
    (Literal["auto"] | int, 3, 3),
    (str | tuple[str, ...], ["a"], ("a",)),
    (tuple[int, str], [1, "a"], (1, "a")),
    (Sequence[float], [1], (1.0,)),
    (list[Range], [{"low": 2}], [Range(2)]),
    (Mapping[str, float], {"a": 1}, {"a": 1.0}),
    (Range | None, {}, Range()),
    (list, [1, "a"], [1, "a"]),
    (dict, {"a": [1]}, {"a": [1]}),
    (Any, {"a": 1}, {"a": 1}),
]


@pytest.mark.parametrize(("annotation", "value", "expected"), VALID_CASES, ids=str)
def test_valid_value_is_parsed_and_round_trips(annotation, value, expected):
    registry = Registry([create_plugin(annotation)])
    component = create_component(registry, value)
    assert repr(component.instance.value) == repr(expected)
    assert create_component(registry, component.options["value"]).instance == component.instance


@pytest.mark.parametrize(
    ("annotation", "value", "message"),
    [
        (bool, "false", 'value: expected true or false, but got "false"'),
        (int, 1.5, "value: expected an integer"),
        (int, True, "value: expected an integer"),
        (Literal[1, 2], True, "value: True is not allowed"),
        (int | Literal["auto"], "atuo", "Did you mean 'auto'?"),
        (int | None, "1", "value: expected an integer, but"),
        (int | str, [], "value: expected an integer or a string"),
        (Sequence[str], "abc", "value: expected a list"),
        (list, "abc", "value: expected a list"),
        (tuple[float, float], [1], "value: expected a list of 2 items"),
        (tuple[int, str], [1, 2], "value.1: expected a string"),
        (Mapping[str, list[int]], {"a": [1, "2"]}, "value.a.1: expected an integer"),
        (Range, "low", "value: expected an object"),
        (Range | None, {"lo": 1}, "value.lo: unknown key. Did you mean 'low'?"),
    ],
    ids=str,
)
def test_invalid_value_error_has_the_json_path(annotation, value, message):
    with pytest.raises(ConfigError, match=re.escape(message)):
        create_component(Registry([create_plugin(annotation)]), value)


@attrs.frozen
class Tree:
    children: list[Tree]


@pytest.mark.parametrize(
    "annotation",
    [Path, bytes, set[str], dict[int, str], Callable, list[Path | None], enum.Enum("E", "a"), Tree],
    ids=str,
)
def test_type_without_json_equivalent_is_rejected(annotation):
    with pytest.raises(robustqa.UserError, match=r"the option \w+\.\w+ has the type .* cannot"):
        Registry([create_plugin(annotation)])


@pytest.mark.parametrize("default", [None, float("inf"), "1", object()])
def test_default_must_match_its_type(default):
    with pytest.raises(
        robustqa.UserError, match=r"default of the option Custom\.value does not match"
    ):
        Registry([create_plugin(float, default=default)])


SCALARS = st.sampled_from([True, 0, 1, 0.5, "auto", "a"])
JSON_VALUES = st.recursive(
    SCALARS,
    lambda child: st.lists(child, max_size=2) | st.dictionaries(st.just("low"), child),
    max_leaves=3,
)


@pytest.mark.parametrize("annotation", [row[0] for row in VALID_CASES], ids=str)
def test_schema_and_parser_accept_the_same_values(annotation):
    plugins = [create_plugin(annotation)]
    registry = Registry(plugins)
    validator = jsonschema.Draft202012Validator(robustqa.schema(plugins))

    @settings(max_examples=25)
    @given(JSON_VALUES)
    def check_agreement(value):
        try:
            accepted = bool(create_component(registry, value))
        except ConfigError:
            accepted = False
        assert validator.is_valid({"formatters": {"custom": {"value": value}}}) == accepted

    check_agreement()
