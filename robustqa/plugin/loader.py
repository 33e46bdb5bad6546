"""Loads one plugin and checks what its hooks return."""

import inspect
import os
import sys
import traceback
from collections.abc import Iterator, Mapping
from pathlib import Path
from types import ModuleType, SimpleNamespace

import attrs
import pluggy

from robustqa.errors import UserError, format_suggestion
from robustqa.files import digest_json
from robustqa.plugin import hookspecs
from robustqa.plugin.component import ComponentSpec
from robustqa.plugin.fingerprint import digest_class, digest_class_source
from robustqa.plugin.hookspecs import Kind
from robustqa.plugin.options import check_options

HOOKS = {kind.hook: kind for kind in hookspecs.COMPONENT_KINDS.values()}


def load_component_specs(plugin: object, package: str, version: str | None) -> list[ComponentSpec]:
    """Load a file path, a hook function, or a module, class or object that has hooks."""
    return [
        ComponentSpec(
            kind=kind,
            name=name,
            cls=cls,
            package=package,
            version=version,
            source_digest=digest_class(cls),
            portable_digest=digest_class_source(cls),
        )
        for kind, name, cls in _call_hooks(_get_hook_namespace(plugin))
    ]


def describe_load_error(error: BaseException) -> str:
    """Describe the error in one line, with the location in the plugin's code if it is known."""
    if isinstance(error, UserError):
        return str(error)
    cause = f"{type(error).__name__}: {error}"
    frames = [
        frame
        for frame in traceback.extract_tb(error.__traceback__)
        if frame.name in {"<module>", *HOOKS}
    ]
    return f"{cause} ({frames[-1].filename}, line {frames[-1].lineno})" if frames else cause


def _get_hook_namespace(plugin: object) -> object:
    if isinstance(plugin, os.PathLike):
        return _import_file(Path(plugin))
    if inspect.isfunction(plugin):
        return SimpleNamespace(**{plugin.__name__: plugin})
    if isinstance(plugin, type) and any(
        name.startswith(hookspecs.PROJECT_NAME) for name in dir(plugin)
    ):
        return plugin()
    return plugin


def _import_file(path: Path) -> ModuleType:
    # Bypass the bytecode cache, which misses an edit of equal size within the same second.
    module = ModuleType(f"robustqa_plugin_{digest_json(str(path))}")
    module.__file__ = str(path)
    sys.modules[module.__name__] = module
    exec(compile(path.read_bytes(), path, "exec"), vars(module))
    return module


def _call_hooks(plugin: object) -> Iterator[tuple[Kind, str, type]]:
    # One manager per plugin, so that each result and each error is attributed to its plugin.
    manager = pluggy.PluginManager(hookspecs.PROJECT_NAME)
    manager.add_hookspecs(hookspecs)
    manager.register(plugin)
    callers = manager.get_hookcallers(plugin) or []
    for name in HOOKS:
        if hasattr(plugin, name) and not manager.parse_hookimpl_opts(plugin, name):
            raise UserError(f"{name} is not marked as a hook. Add @robustqa.hookimpl.")
    if not callers:
        raise UserError(f"it has no hook. Mark one of {', '.join(HOOKS)} with @robustqa.hookimpl.")
    for caller in callers:
        if caller.name not in HOOKS:
            raise UserError(
                f"'{caller.name}' is not a hook. {format_suggestion(caller.name, HOOKS)}"
            )
        for result in caller() or [None]:
            yield from _validate_hook_result(caller.name, result)


def _validate_hook_result(hook: str, result: object) -> Iterator[tuple[Kind, str, type]]:
    kind = HOOKS[hook]
    if not isinstance(result, Mapping):
        raise UserError(
            f"{hook} returned {type(result).__name__}. Return a mapping of name to class."
        )
    for name, cls in result.items():
        if not isinstance(name, str) or not name or "." in name:
            raise UserError(f"{hook} has the name {name!r}. Use a string without dots.")
        if not (isinstance(cls, type) and attrs.has(cls) and hasattr(cls, kind.method)):
            raise UserError(
                f"{hook} maps '{name}' to {getattr(cls, '__name__', repr(cls))}. Map it to a "
                f"class that is decorated with @attrs.frozen and has a {kind.method}() method."
            )
        check_options(cls)
        yield kind.name, name, cls
