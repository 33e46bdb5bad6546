"""Discovers plugins, and creates components by name."""

import os
from collections.abc import Iterable
from importlib.metadata import entry_points
from pathlib import Path
from typing import Any

from robustqa.errors import UserError, format_suggestion
from robustqa.plugin import hookspecs
from robustqa.plugin.component import Component, ComponentSpec
from robustqa.plugin.hookspecs import Kind
from robustqa.plugin.loader import describe_load_error, load_component_specs
from robustqa.serialization import ConfigError, JsonPath, structure


class Registry:
    """The installed plugins, plus `plugins`: paths of Python files, hooks, or objects with hooks.

    An installed plugin that fails to load is recorded in `load_errors`, and raises no error until
    one of its components is requested.
    """

    def __init__(self, plugins: Iterable[object] = ()) -> None:
        self.specs: list[ComponentSpec] = []
        self.load_errors: dict[str, str] = {}
        for entry_point in entry_points(group=hookspecs.PROJECT_NAME):
            package, version = (
                (entry_point.dist.name, entry_point.dist.version)
                if entry_point.dist
                else ("?", None)
            )
            try:
                self._register(load_component_specs(entry_point.load(), package, version))
            except (Exception, SystemExit) as error:
                self.load_errors[f"{package} ({entry_point.value})"] = describe_load_error(error)
        for plugin, package in _normalize_plugins(plugins):
            try:
                self._register(load_component_specs(plugin, package, None))
            except (Exception, SystemExit) as error:
                raise UserError(
                    f"The plugin {package} failed to load: {describe_load_error(error)}"
                ) from error

    def _register(self, specs: Iterable[ComponentSpec]) -> None:
        for spec in specs:
            if all(
                existing.cls is not spec.cls for existing in self._find_specs(spec.kind, spec.name)
            ):
                self.specs.append(spec)

    def create(self, kind: Kind, name: str, options: Any, json_path: JsonPath = ()) -> Component:
        """Build a component from its JSON options, or raise `ConfigError`."""
        specs = self._find_specs(kind, name)
        if not specs:
            raise ConfigError(json_path, self._format_unknown_name_error(kind, name))
        if conflict := self.find_conflict(kind, name):
            raise ConfigError(json_path, conflict)
        with specs[0].wrap_plugin_errors():
            return Component(specs[0], structure(options, specs[0].cls, json_path))

    def find_conflict(self, kind: Kind, name: str) -> str | None:
        """Return an error message if several plugins register this name."""
        specs = self._find_specs(kind, name)
        if len(specs) < 2:
            return None
        packages = " and ".join(spec.package for spec in specs)
        return f"the {kind} '{name}' is registered by {packages}. Remove or rename one."

    def _find_specs(self, kind: Kind, name: str) -> list[ComponentSpec]:
        return [spec for spec in self.specs if (spec.kind, spec.name) == (kind, name)]

    def _format_unknown_name_error(self, kind: Kind, name: str) -> str:
        names = {spec.name for spec in self.specs if spec.kind == kind}
        same_name = next((spec for spec in self.specs if spec.name == name), None)
        hint = "Install its plugin, or pass --plugin FILE."
        if same_name:
            hint = f"That is a {same_name.kind}."
        lines = [f"unknown {kind} '{name}'. {format_suggestion(name, names)} {hint}"]
        lines += [
            f"{plugin} failed to load: {reason}" for plugin, reason in self.load_errors.items()
        ]
        return "\n".join(lines)


def _normalize_plugins(plugins: Iterable[object]) -> list[tuple[object, str]]:
    """Return (plugin, display name) pairs, without duplicates."""
    if isinstance(plugins, str) or not isinstance(plugins, Iterable):
        plugins = [plugins]
    unique_plugins: dict[object, tuple[object, str]] = {}
    for plugin in plugins:
        if isinstance(plugin, str | os.PathLike):
            path = Path(plugin).expanduser().resolve()
            if not path.is_file():
                raise UserError(f"{plugin}: no such plugin file. Check the path.")
            unique_plugins[path] = path, path.name
        else:
            unique_plugins[id(plugin)] = plugin, getattr(plugin, "__name__", type(plugin).__name__)
    return list(unique_plugins.values())
