"""Serializes a class's in-memory code and values, identically in every process."""

import dis
import inspect
import re
from collections.abc import Iterator
from functools import cached_property, partial
from types import CodeType, FunctionType, ModuleType
from typing import Any

import attrs

_MEMORY_ADDRESS = re.compile(r" at 0x\w+")


class LoadedCode:
    """Everything reachable from a class within its module. External objects appear by name only.

    If the module has a source file, its lists, dicts and other data are left to the digest of
    that file, so that filling a cache does not invalidate a stage.
    """

    def __init__(self, cls: type, *, has_file: bool) -> None:
        self._local_modules = {cls.__module__, "__main__", None}
        self._has_file = has_file
        # Keep a reference to each value, or a later object could reuse its id.
        self._visited: dict[int, Any] = {}
        self.modules: set[str] = set()
        """The external modules that the class references."""
        self.tokens = list(self._serialize(cls))

    def _serialize(self, value: Any) -> Iterator[str]:
        if isinstance(value, str | bytes | int | float | None):
            yield repr(value)
        elif id(value) in self._visited:
            yield "again"
        else:
            self._visited[id(value)] = value
            parts = self._list_parts(value)
            yield f"{type(value).__name__} of {len(parts)}"
            for part in parts:
                yield from self._serialize(part)
            # The compiler may or may not merge equal constants into one object.
            if isinstance(value, tuple | frozenset | CodeType):
                del self._visited[id(value)]

    def _list_parts(self, value: Any) -> list[Any]:
        if isinstance(value, tuple):
            return list(value)
        if isinstance(value, CodeType):
            return [value.co_names, value.co_varnames, *_list_instructions(value)]
        if isinstance(value, partial):
            return [value.func, value.args, *value.keywords.items()]
        if isinstance(value, property | cached_property):
            return [value.fget if isinstance(value, property) else value.func]
        if isinstance(value, ModuleType):
            return self._record_external(value.__name__, "")
        if inspect.ismethod(value):
            return [value.__func__, value.__self__]
        if isinstance(value, type | FunctionType) and value.__module__ in self._local_modules:
            return (
                _list_class_parts(value) if isinstance(value, type) else _list_function_parts(value)
            )
        if isinstance(value, type | FunctionType):
            return [*self._record_external(value.__module__, value.__qualname__), *_unwrap(value)]
        return _unwrap(value) or ([] if self._has_file else self._list_data_parts(value))

    def _record_external(self, module: str, name: str) -> list[Any]:
        self.modules.add(module)
        return [module, name]

    def _list_data_parts(self, value: Any) -> list[Any]:
        if isinstance(value, list | dict):
            return list(value.items() if isinstance(value, dict) else value)
        if isinstance(value, set | frozenset):
            return sorted(value, key=repr)
        if isinstance(value, re.Pattern):
            return [value.pattern, value.flags]
        if attrs.has(type(value)):
            return [type(value), *attrs.astuple(value, recurse=False)]
        if type(value).__module__ in self._local_modules:
            return [type(value), getattr(value, "__dict__", None)]
        # Arrays and tensors abbreviate their repr.
        content = value.tolist() if hasattr(value, "tolist") else value
        return [type(value), _MEMORY_ADDRESS.sub("", repr(content))]


def _list_instructions(code: CodeType) -> list[Any]:
    """The instructions as one string, then their constants, whose indices a docstring shifts."""
    operations, constants = [], []
    for instruction in dis.get_instructions(code):
        if instruction.opcode in dis.hasconst:
            constants.append(instruction.argval)
            operations.append(instruction.opname)
        else:
            operations.append(f"{instruction.opname} {instruction.arg}")
    return [",".join(operations), *constants]


def _unwrap(value: Any) -> list[Any]:
    """Return the function wrapped by a decorator such as `staticmethod` or `torch.no_grad()`."""
    return [value.__wrapped__] if hasattr(value, "__wrapped__") else []


def _list_class_parts(cls: type) -> list[Any]:
    members = [item for item in vars(cls).items() if _is_user_defined(*item)]
    fields = attrs.fields(cls) if attrs.has(cls) else ()
    field_specs = [(field.name, field.default, field.converter) for field in fields]
    return [cls.__name__, cls.__bases__, *members, *field_specs]


def _is_user_defined(name: str, member: Any) -> bool:
    """Return False for class members that Python or attrs generated."""
    if isinstance(member, FunctionType):
        is_from_attrs = member.__code__.co_filename.startswith("<attrs generated")
        return not is_from_attrs and member.__name__ != "__annotate__"
    return not name.startswith("__")


def _list_function_parts(function: FunctionType) -> list[Any]:
    cells = []
    for cell in function.__closure__ or ():
        try:
            cells.append(cell.cell_contents)
        except ValueError:
            cells.append(None)
    global_values = [
        function.__globals__.get(name) for name in _list_global_names(function.__code__)
    ]
    keyword_defaults = (function.__kwdefaults__ or {}).items()
    return [function.__code__, function.__defaults__, *keyword_defaults, *cells, *global_values]


def _list_global_names(code: CodeType) -> Iterator[str]:
    """Unlike `co_names`, omit attributes: `self.alpha` must not depend on a global `alpha`."""
    for instruction in dis.get_instructions(code):
        if instruction.opname in {"LOAD_GLOBAL", "LOAD_NAME"}:
            yield instruction.argval
        elif isinstance(instruction.argval, CodeType):
            yield from _list_global_names(instruction.argval)
