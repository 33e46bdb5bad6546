"""Lists the available components and their options."""

from collections.abc import Iterable
from typing import Any, NotRequired, TypedDict

import attrs

from robustqa.plugin.component import ComponentSpec
from robustqa.plugin.hookspecs import Kind
from robustqa.plugin.options import (
    Field,
    format_type,
    get_default,
    get_description,
    get_option_descriptions,
    get_option_fields,
)
from robustqa.plugin.registry import Registry


class OptionInfo(TypedDict):
    type: str
    description: str
    required: bool
    default: NotRequired[Any]


class ComponentInfo(TypedDict):
    name: str
    kind: Kind
    package: str
    version: str | None
    description: str
    options: dict[str, OptionInfo]


class PluginList(TypedDict):
    components: list[ComponentInfo]
    problems: list[dict[str, str]]
    """Each has the keys "plugin" and "reason"."""


def plugins(plugins: Iterable[object] = ()) -> PluginList:
    """List the available components, and the plugins that cannot be used.

    Args:
        plugins: Plugins to load in addition to the installed ones: paths of Python files, hook
            functions, or objects that have hooks.

    Returns:
        "components", sorted by kind and name, and "problems": load errors and name conflicts.

    Raises:
        UserError: An item of `plugins` fails to load.
    """
    registry = Registry(plugins)
    specs = sorted(registry.specs, key=lambda spec: (spec.kind, spec.name))
    problems = dict(registry.load_errors)
    for spec in specs:
        if conflict := registry.find_conflict(spec.kind, spec.name):
            problems[f"{spec.package} ({spec.name})"] = conflict
    return {
        "components": [_describe_component(spec) for spec in specs],
        "problems": [{"plugin": plugin, "reason": reason} for plugin, reason in problems.items()],
    }


def _describe_component(spec: ComponentSpec) -> ComponentInfo:
    descriptions = get_option_descriptions(spec.cls)
    return {
        "name": spec.name,
        "kind": spec.kind,
        "package": spec.package,
        "version": spec.version,
        "description": get_description(spec.cls),
        "options": {
            field.name: _describe_option(field, descriptions.get(field.name, ""))
            for field in get_option_fields(spec.cls)
        },
    }


def _describe_option(field: Field, description: str) -> OptionInfo:
    required = field.default is attrs.NOTHING
    info = OptionInfo(type=format_type(field.type), description=description, required=required)
    if (default := get_default(field)) is not attrs.NOTHING:
        info["default"] = default
    return info
