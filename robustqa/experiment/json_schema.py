"""Generates the JSON Schema of experiment files."""

from collections.abc import Iterable
from types import NoneType
from typing import Any, get_args

import attrs

from robustqa.experiment.schema import Components, DataFile, Experiment
from robustqa.plugin.hookspecs import COMPONENT_KINDS
from robustqa.plugin.options import (
    Field,
    get_default,
    get_description,
    get_option_descriptions,
    get_option_fields,
)
from robustqa.plugin.registry import Registry
from robustqa.serialization import get_json_type, get_tuple_item_types, is_literal, is_union

JsonSchema = dict[str, Any]

_SCALAR_TYPES = {bool: "boolean", int: "integer", float: "number", str: "string", NoneType: "null"}
_BOUND_KEYWORDS = {
    ">=": "minimum",
    ">": "exclusiveMinimum",
    "<=": "maximum",
    "<": "exclusiveMaximum",
}
_AND_VALIDATOR: Any = type(attrs.validators.and_())
_OPTIONAL_VALIDATOR: Any = type(attrs.validators.optional([]))
_KIND_BY_FIELD = {kind.field: kind.name for kind in COMPONENT_KINDS.values()}


def schema(plugins: Iterable[object] = ()) -> JsonSchema:
    """Generate the JSON Schema of experiment files, including the options of all components.

    Args:
        plugins: Plugins to load in addition to the installed ones, as in `robustqa.plugins`.

    Returns:
        A draft 2020-12 schema. Any key may be absent or null, since a file is a merge patch.

    Raises:
        UserError: An item of `plugins` fails to load.
    """
    root = _build_type_schema(Experiment, Registry(plugins))
    named_patches = {"type": "object", "additionalProperties": {"$ref": "#"}, "minProperties": 1}
    root["properties"] |= {
        "$schema": {
            "type": "string",
            "description": "The path or URL of this schema, for editors.",
        },
        "extends": {
            "type": ["string", "null"],
            "description": "The parent experiment: a file, or builtin:NAME.",
        },
        "sweep": {
            "type": ["object", "null"],
            "description": "A grid. Each axis is a dotted path with values, or has named patches.",
            "additionalProperties": {
                "anyOf": [{"type": ["array", "null"], "minItems": 1}, named_patches]
            },
        },
    }
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **root}


def _build_type_schema(annotation: Any, registry: Registry) -> JsonSchema:
    json_type, arguments = get_json_type(annotation), get_args(annotation)
    if annotation in _SCALAR_TYPES:
        return {"type": _SCALAR_TYPES[annotation]}
    if is_literal(annotation):
        return {"enum": list(arguments)}
    if is_union(annotation):
        return {"anyOf": [_build_type_schema(member, registry) for member in arguments]}
    if attrs.has(annotation):
        return _build_class_schema(annotation, registry)
    if item_schemas := [
        _build_type_schema(item, registry) for item in get_tuple_item_types(annotation)
    ]:
        return {
            "type": "array",
            "prefixItems": item_schemas,
            "items": False,
            "minItems": len(item_schemas),
        }
    if json_type is list:
        return {
            "type": "array",
            "items": _build_type_schema(arguments[0], registry) if arguments else {},
        }
    if json_type is dict:
        values = _make_nullable(_build_type_schema(arguments[1], registry)) if arguments else {}
        mapping = {"type": "object", "additionalProperties": values}
        paths = {"type": ["string", "array"], "items": {"type": "string"}}
        return {"anyOf": [mapping, paths]} if DataFile in arguments else mapping
    return {}


def _build_class_schema(cls: type, registry: Registry) -> JsonSchema:
    descriptions = get_option_descriptions(cls)
    properties = {
        field.name: _add_description(
            _build_field_schema(field, registry), descriptions.get(field.name)
        )
        for field in get_option_fields(cls)
    }
    schema = _add_description(_build_object_schema(properties), get_description(cls))
    return {"anyOf": [schema, {"type": "string"}]} if cls is DataFile else schema


def _build_field_schema(field: Field, registry: Registry) -> JsonSchema:
    if field.name in _KIND_BY_FIELD and field.type == Components:
        specs = [spec for spec in registry.specs if spec.kind == _KIND_BY_FIELD[field.name]]
        properties = {
            spec.name: _make_nullable(_build_type_schema(spec.cls, registry)) for spec in specs
        }
        return _make_nullable(_build_object_schema(properties))
    default = get_default(field)
    schema = _make_nullable(_build_type_schema(field.type, registry)) | _get_bounds(field.validator)
    return schema if default is attrs.NOTHING else {**schema, "default": default}


def _build_object_schema(properties: JsonSchema) -> JsonSchema:
    return {"type": "object", "properties": properties, "additionalProperties": False}


def _add_description(schema: JsonSchema, text: str | None) -> JsonSchema:
    return {**schema, "description": text} if text else schema


def _make_nullable(schema: JsonSchema) -> JsonSchema:
    if schema.get("type", "null") != "null":
        return {**schema, "type": [schema["type"], "null"]}
    choices = schema.get("anyOf", [schema])
    return schema if {"type": "null"} in choices else {"anyOf": [*choices, {"type": "null"}]}


def _get_bounds(validator: Any) -> JsonSchema:
    """Translate attrs' ge, gt, le and lt validators, also inside `optional` and `and_`."""
    if hasattr(validator, "compare_op"):
        return {_BOUND_KEYWORDS[validator.compare_op]: validator.bound}
    # A bound inside `or_` or `not_` does not always apply, so those are skipped.
    if type(validator) is _AND_VALIDATOR:
        return dict(item for part in validator._validators for item in _get_bounds(part).items())
    return _get_bounds(validator.validator) if type(validator) is _OPTIONAL_VALIDATOR else {}
