"""Registered component classes, and their configured instances."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any

from attrs import frozen

from robustqa.errors import PluginError
from robustqa.plugin.hookspecs import Kind
from robustqa.serialization import ConfigError, unstructure


@frozen(kw_only=True)
class ComponentSpec:
    """A component class, and the plugin that registered it."""

    kind: Kind
    name: str
    cls: type
    package: str
    version: str | None
    source_digest: str
    portable_digest: str | None = None
    """The digest of the source files only, for saved models. None if the class has no file."""

    def __str__(self) -> str:
        return f"the {self.kind} '{self.name}' from {self.package}"

    @contextmanager
    def wrap_plugin_errors(self) -> Iterator[None]:
        """Wrap any exception except `ConfigError` in a `PluginError` that names the plugin."""
        try:
            yield
        except ConfigError:
            raise
        except Exception as error:
            raise PluginError(f"{self} raised {type(error).__name__}: {error}") from error


@frozen
class Component:
    """An instance of a component class, built from its options."""

    spec: ComponentSpec
    instance: Any

    @property
    def options(self) -> dict[str, Any]:
        options: dict[str, Any] = unstructure(self.instance)
        return options

    def wrap_plugin_errors(self) -> AbstractContextManager[None]:
        return self.spec.wrap_plugin_errors()
