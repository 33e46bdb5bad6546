"""Strict conversion between JSON and attrs classes, with errors that give the JSON path."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from types import NoneType
from typing import Any, Literal, Union, get_args, get_origin

import attrs
import cattrs
import orjson
from cattrs.errors import (
    AttributeValidationNote,
    BaseValidationError,
    ForbiddenExtraKeysError,
    IterableValidationNote,
)

from robustqa.errors import UserError, format_suggestion

JsonPath = tuple[str, ...]

_TYPE_NAMES = {
    bool: "true or false",
    int: "an integer",
    float: "a number",
    str: "a string",
    list: "a list",
    dict: "an object",
    NoneType: "null",
}
_CONTAINER_TYPES: dict[Any, type] = {tuple: list, Sequence: list, Mapping: dict}


class ConfigError(Exception):
    """An invalid value at `json_path` in a JSON document. The caller adds the file name."""

    def __init__(self, json_path: JsonPath, cause: str) -> None:
        super().__init__(f"{'.'.join(json_path)}: {cause}" if json_path else cause)
        self.json_path = json_path
        self.cause = cause


def structure[T](value: Any, target: type[T], json_path: JsonPath = ()) -> T:
    """Build `target` from the JSON value at `json_path`, or raise `ConfigError`.

    A class rejects a value with `ValueError`. Any other exception is a bug, and propagates.
    """
    try:
        return _converter.structure(value, target)
    except (BaseValidationError, ConfigError, ValueError) as error:
        raise next(_flatten_errors(error, json_path)) from None


def unstructure(value: Any) -> Any:
    return orjson.loads(orjson.dumps(_converter.unstructure(value)))


def get_json_type(annotation: Any) -> type | None:
    """Return the type of JSON value that represents `annotation`, if there is exactly one."""
    origin = get_origin(annotation) or annotation
    if attrs.has(annotation):
        return dict
    return origin if origin in _TYPE_NAMES else _CONTAINER_TYPES.get(origin)


def is_literal(annotation: Any) -> bool:
    return get_origin(annotation) is Literal


def is_union(annotation: Any) -> bool:
    return get_origin(annotation) is Union


def get_tuple_item_types(annotation: Any) -> tuple[Any, ...]:
    """Return the item types of a fixed-length tuple such as `tuple[int, str]`, or else ()."""
    arguments = get_args(annotation)
    return arguments if get_origin(annotation) is tuple and ... not in arguments else ()


def _flatten_errors(error: BaseException, json_path: JsonPath) -> Iterator[ConfigError]:
    notes = getattr(error, "__notes__", ())
    for note in notes:
        if isinstance(note, AttributeValidationNote):
            json_path = (*json_path, note.name)
        elif isinstance(note, IterableValidationNote):
            json_path = (*json_path, str(note.index))
    if isinstance(error, BaseValidationError):
        # A misspelt key also causes a missing key, so report missing keys last.
        for inner in sorted(error.exceptions, key=lambda inner: isinstance(inner, KeyError)):
            yield from _flatten_errors(inner, json_path)
    elif isinstance(error, ForbiddenExtraKeysError):
        key = min(error.extra_fields)
        yield ConfigError(
            (*json_path, key), f"unknown key. {format_suggestion(key, attrs.fields_dict(error.cl))}"
        )
    elif isinstance(error, KeyError) and notes:
        yield ConfigError(json_path, "is required but missing. Add it.")
    elif isinstance(error, ConfigError):
        yield ConfigError((*json_path, *error.json_path), error.cause)
    elif isinstance(error, ValueError | UserError):
        yield _parse_validator_error(str(error.args[0] if error.args else error), json_path)
    else:
        raise error from None


def _parse_validator_error(message: str, json_path: JsonPath) -> ConfigError:
    """Parse an attrs message such as "'lr' must be > 0: -1", moving the name into the path."""
    name, separator, rule = message.partition("' must ")
    if separator and name.startswith("'"):
        return ConfigError((*json_path, name[1:]), f"must {rule.replace(': ', ', but is ', 1)}.")
    return ConfigError(json_path, message if message.endswith((".", "?")) else f"{message}.")


def _check_type(value: Any, json_type: type) -> Any:
    if json_type is float and type(value) is int:
        return float(value)
    if type(value) is not json_type or (type(value) is float and not math.isfinite(value)):
        raise _build_type_error(value, _TYPE_NAMES[json_type])
    return value


def _build_type_error(value: Any, expected: str) -> ValueError:
    actual = orjson.dumps(value, default=repr).decode()[:60]
    return ValueError(f"expected {expected}, but got {actual}")


def _structure_literal(value: Any, literal: Any) -> Any:
    choices = get_args(literal)
    # Compare types too, since True == 1.
    if not any(type(choice) is type(value) and choice == value for choice in choices):
        raise ValueError(
            f"{value!r} is not allowed. {format_suggestion(str(value), map(str, choices))}"
        )
    return value


def _structure_union(value: Any, union: Any) -> Any:
    """Try each member, starting with those of the value's JSON type, which supply the error."""
    value_type = type(value)
    members = sorted(
        get_args(union), key=lambda m: (get_json_type(m) is not value_type, m is NoneType)
    )
    errors = []
    for member in members:
        try:
            return structure(value, member)
        except ConfigError as error:
            errors.append(error)
    json_types = [get_json_type(member) for member in members if member is not NoneType]
    if None in json_types or value_type in json_types:
        raise errors[json_types.index(value_type if value_type in json_types else None)]
    type_names = dict.fromkeys(_TYPE_NAMES[json_type] for json_type in json_types if json_type)
    raise _build_type_error(value, " or ".join(type_names))


# By default, cattrs would accept a string as a list of characters, or as an empty object.
def _build_object_hook(target: Any) -> Callable[[Any, Any], Any]:
    if attrs.has(target):
        hook = cattrs.gen.make_dict_structure_fn(attrs.resolve_types(target), _converter)
    else:
        hook = cattrs.cols.mapping_structure_factory(target, _converter)
    return lambda value, _: hook(_check_type(value, dict), target)


def _structure_array(value: Any, target: Any) -> Any:
    items, tuple_types = _check_type(value, list), get_tuple_item_types(target)
    if tuple_types and len(tuple_types) != len(items):
        raise _build_type_error(value, f"a list of {len(tuple_types)} items")
    types = tuple_types or (get_args(target)[:1] or (Any,)) * len(items)
    result = [structure(item, types[index], (str(index),)) for index, item in enumerate(items)]
    return result if (get_origin(target) or target) is list else tuple(result)


_converter = cattrs.Converter(forbid_extra_keys=True)
for _scalar_type in (bool, int, float, str, NoneType):
    _converter.register_structure_hook(_scalar_type, _check_type)
_converter.register_structure_hook_func(is_literal, _structure_literal)
_converter.register_structure_hook_func(is_union, _structure_union)
_converter.register_structure_hook_func(lambda t: get_json_type(t) is list, _structure_array)
_converter.register_structure_hook_factory(lambda t: get_json_type(t) is dict, _build_object_hook)
