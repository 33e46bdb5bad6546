"""A component's options: the fields of its attrs class, their types and their descriptions."""

import ast
import inspect
import textwrap
from collections.abc import Iterator
from itertools import pairwise
from types import NoneType
from typing import Any, get_args, get_origin

import attrs

from robustqa.errors import UserError
from robustqa.serialization import (
    ConfigError,
    get_json_type,
    is_literal,
    is_union,
    structure,
    unstructure,
)

type Field = attrs.Attribute[Any]


def get_option_fields(cls: type) -> list[Field]:
    return [field for field in attrs.fields(attrs.resolve_types(cls)) if field.init]


def get_default(field: Field) -> Any:
    """Return the default as JSON, or `attrs.NOTHING` if it is absent or depends on `self`."""
    default: Any = field.default
    if default is attrs.NOTHING or getattr(default, "takes_self", False):
        return attrs.NOTHING
    return unstructure(default.factory() if hasattr(default, "factory") else default)


def check_options(cls: type, parents: tuple[type, ...] = ()) -> None:
    """Raise `UserError` for an option that would not survive a round trip through JSON."""
    for field in get_option_fields(cls):
        option = f"the option {cls.__name__}.{field.name}"
        if field.type is None:
            raise UserError(f"{option} has no type. Annotate it.")
        if any(_flag_unsupported_types(field.type, (*parents, cls))):
            raise UserError(
                f"{option} has the type {format_type(field.type)}, which JSON cannot represent. "
                "Use bool, int, float, str, Literal, or a union, list, tuple, dict or attrs class "
                "of those."
            )
        try:
            if (default := get_default(field)) is not attrs.NOTHING:
                structure(default, field.type)
        except (ConfigError, TypeError) as error:
            raise UserError(f"the default of {option} does not match its type: {error}") from None


def _flag_unsupported_types(annotation: Any, parents: tuple[type, ...]) -> Iterator[bool]:
    """Yield True for each part of `annotation` that is recursive or has no JSON equivalent."""
    json_type, arguments = get_json_type(annotation), get_args(annotation)
    if attrs.has(annotation):
        yield annotation in parents
        check_options(annotation, parents)
    elif is_literal(annotation):
        yield any(get_json_type(type(choice)) is None for choice in arguments)
    elif annotation not in (Any, ...):
        yield json_type is None and not is_union(annotation)
        yield json_type is dict and arguments[:1] not in ((), (str,))
        for argument in arguments:
            yield from _flag_unsupported_types(argument, parents)


def format_type(annotation: Any) -> str:
    """Format an annotation as source code, without module names."""
    origin, arguments = get_origin(annotation), get_args(annotation)
    if is_literal(annotation):
        return " | ".join(map(repr, arguments))
    if is_union(annotation):
        return " | ".join(map(format_type, arguments))
    if origin and arguments:
        return f"{format_type(origin)}[{', '.join(map(format_type, arguments))}]"
    if annotation in (NoneType, ...):
        return "..." if annotation is ... else "None"
    return getattr(annotation, "__name__", str(annotation))


def get_description(cls: type) -> str:
    """Return the first paragraph of the class's docstring."""
    return " ".join(inspect.cleandoc(cls.__doc__ or "").partition("\n\n")[0].split())


def get_option_descriptions(cls: type) -> dict[str, str]:
    """Parse the fields' docstrings from the source, since Python discards them at run time."""
    descriptions = {}
    for base in filter(attrs.has, reversed(cls.__mro__)):
        try:
            definition: Any = ast.parse(textwrap.dedent(inspect.getsource(base))).body[0]
        except OSError, TypeError, SyntaxError:
            continue
        for pair in pairwise(definition.body):
            match pair:
                case ast.AnnAssign(ast.Name(name)), ast.Expr(ast.Constant(str(text))):
                    descriptions[name] = " ".join(text.split())
    return descriptions
