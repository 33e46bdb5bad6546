"""Differences between two JSON documents, by dotted path."""

import re
from collections.abc import Mapping
from typing import Any, NamedTuple


class Change(NamedTuple):
    path: str
    old: Any
    new: Any

    def __str__(self) -> str:
        return f"{self.path}: {_format_value(self.old)} -> {_format_value(self.new)}"


def flatten_json(value: Any, prefix: str = "") -> dict[str, Any]:
    """Map dotted paths to values. Lists of objects are indexed; other lists are values."""
    if isinstance(value, list) and value and all(isinstance(item, dict) for item in value):
        value = dict(enumerate(value))
    if not isinstance(value, dict) or not value:
        return {prefix: value}
    children = (
        flatten_json(item, f"{prefix}.{key}" if prefix else str(key)) for key, item in value.items()
    )
    return {path: item for child in children for path, item in child.items()}


def diff_manifests(old: Mapping[str, Any], new: Mapping[str, Any]) -> list[Change]:
    """List the values that differ. An added or removed component is listed by its name alone."""
    before, after = _flatten_nonempty(old), _flatten_nonempty(new)
    paths = [path for path in {**after, **before} if before.get(path) != after.get(path)]
    replaced = tuple(path.removesuffix("name") for path in paths if path.endswith(".name"))
    return [
        Change(path, before.get(path), after.get(path))
        for path in paths
        if path.endswith(".name") or not path.startswith(replaced)
    ]


def _flatten_nonempty(document: Mapping[str, Any]) -> dict[str, Any]:
    return {path: value for path, value in flatten_json(document).items() if value not in ([], {})}


def _format_value(value: Any) -> str:
    """Digests are truncated to six characters."""
    if value is None:
        return "none"
    return re.sub(r"(?<![\w.])([0-9a-f]{6})[0-9a-f]{10,}", r"\1", str(value))
