"""Layers: the JSON merge patches that form an experiment, each with its origin."""

import json
import os
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from difflib import get_close_matches
from pathlib import Path
from typing import Any

import orjson
from attrs import evolve, frozen

from robustqa.errors import UserError, format_suggestion
from robustqa.files import PathLike, read_json
from robustqa.serialization import JsonPath

BUILTIN_PREFIX = "builtin:"
MAX_DEPTH = 32
MAX_EXPERIMENT_BYTES = 1_000_000

Document = dict[str, Any]
ExperimentSource = PathLike | Mapping[str, Any]
Overrides = Mapping[str, Any] | Sequence[str]


@frozen
class Layer:
    origin: str
    """The file or option that error messages name."""
    directory: Path
    """The base directory of relative paths in `content`."""
    content: Document
    from_suite: bool = False
    from_option: bool = False

    def count_matching_keys(self, json_path: JsonPath) -> int:
        """Return how many leading keys of `json_path` this layer sets."""
        node: Any = self.content
        for depth, key in enumerate(json_path):
            if not isinstance(node, dict):
                # A value that is not an object replaces the entire subtree.
                break
            if key not in node:
                return depth
            node = node[key]
        return len(json_path)


def find_source_layer(layers: Sequence[Layer], json_path: JsonPath) -> Layer:
    """Return the last layer that sets the longest prefix of `json_path`.

    If no layer sets any of it, prefer an experiment file to a suite or an option.
    """

    def rank_layer(layer: Layer) -> tuple[int, bool]:
        depth = layer.count_matching_keys(json_path)
        return depth, depth > 0 or not (layer.from_suite or layer.from_option)

    return max(reversed(layers), key=rank_layer)


def merge_layers(layers: Sequence[Layer]) -> Document:
    document: Document = {}
    for layer in layers:
        document = merge_patch(document, layer.content)
    return document


def merge_patch(target: Any, patch: Any) -> Any:
    """JSON Merge Patch (RFC 7386): objects merge, null removes, anything else replaces."""
    if not isinstance(patch, dict):
        return patch
    merged = dict(target) if isinstance(target, dict) else {}
    for key, value in patch.items():
        if value is None:
            merged.pop(key, None)
        else:
            merged[key] = merge_patch(merged.get(key), value)
    return merged


def build_patch(path: str, value: Any) -> Document:
    """Build the patch that sets a dotted path. Under `sweep`, the rest of the path is one key."""
    for key in reversed(path.split(".", 1 if path.startswith("sweep.") else -1)):
        value = {key: value}
    return dict(value)


def get_builtin_directory() -> Path:
    package = Path(__file__).parents[1]
    # A wheel has the experiments inside the package; a source checkout has them next to it.
    in_wheel = package / "experiments"
    return in_wheel if in_wheel.is_dir() else package.parent / "experiments"


def locate_experiment(reference: PathLike, directory: Path = Path()) -> Path:
    """Resolve `builtin:NAME`, or a path relative to `directory`."""
    if not str(reference).startswith(BUILTIN_PREFIX):
        return directory / Path(reference).expanduser()
    name = str(reference).removeprefix(BUILTIN_PREFIX).removesuffix(".json")
    builtin_paths = {path.stem: path for path in get_builtin_directory().glob("*.json")}
    if name not in builtin_paths:
        raise UserError(
            f"{reference}: no such built-in experiment. {format_suggestion(name, builtin_paths)}"
        )
    return builtin_paths[name]


def format_missing_file_error(path: Path, hint: str = "Check the path.") -> str:
    closest = find_closest_match(
        path.name, [file.name for file in path.parent.glob("*") if file.is_file()]
    )
    return f"{path}: no such file. " + (f"Did you mean '{closest}'?" if closest else hint)


def find_closest_match(name: str, names: Iterable[str]) -> str | None:
    """Return the item of `names` that `name` is probably a misspelling of."""
    return next(iter(get_close_matches(name, list(names), n=1, cutoff=0.75)), None)


def read_layer(path: Path) -> Layer:
    if not path.is_file():
        raise UserError(format_missing_file_error(path))
    if path.stat().st_size > MAX_EXPERIMENT_BYTES:
        raise UserError(
            f"{path}: exceeds {MAX_EXPERIMENT_BYTES:,} bytes. Is it data instead of an experiment?"
        )
    layer = _validate_layer(Layer(str(path), path.parent, read_json(path)))
    # orjson silently keeps the last of two duplicate keys; the standard parser exposes both.
    for json_path in _find_duplicate_keys(json.loads(path.read_bytes(), object_pairs_hook=tuple)):
        raise UserError(
            f"{path}: {'.'.join(json_path)}: duplicate key. Merge the two values, or remove one."
        )
    return layer


def _find_duplicate_keys(node: Any, json_path: JsonPath = ()) -> Iterator[JsonPath]:
    """Yield the paths of duplicate keys. In `node`, an object is a tuple of (key, value) pairs."""
    if isinstance(node, tuple | list):
        pairs = node if isinstance(node, tuple) else [(str(n), item) for n, item in enumerate(node)]
        counts = Counter(key for key, _ in pairs)
        yield from ((*json_path, key) for key, count in counts.items() if count > 1)
        for key, child in pairs:
            yield from _find_duplicate_keys(child, (*json_path, key))


def _validate_layer(layer: Layer) -> Layer:
    if not isinstance(layer.content, dict):
        raise UserError(
            f"{layer.origin}: expected a JSON object at the top level. Wrap it in {{ }}."
        )
    level: list[Any] = [layer.content]
    for _ in range(MAX_DEPTH):
        objects = (node.values() if isinstance(node, dict) else node for node in level)
        level = [child for node in objects for child in node if isinstance(child, dict | list)]
    if level:
        raise UserError(f"{layer.origin}: nested more than {MAX_DEPTH} levels deep. Flatten it.")
    return layer


def read_file_layers(source: ExperimentSource) -> list[Layer]:
    """Read an experiment and its `extends` chain, ordered from the root to the experiment."""
    if isinstance(source, Mapping):
        layer, chain = _build_layer("the experiment", dict(source)), []
    else:
        path = locate_experiment(source)
        layer, chain = read_layer(path), [path.resolve()]
    layers = [layer]
    while (parent := layer.content.pop("extends", None)) is not None:
        if not isinstance(parent, str):
            raise UserError(f"{layer.origin}: extends: expected a file name or builtin:NAME.")
        try:
            path = locate_experiment(parent, layer.directory)
            if path.resolve() in chain:
                cycle = " -> ".join(file.name for file in [*chain, path])
                raise UserError(f"a cycle ({cycle}). Remove one `extends`.")
            chain.append(path.resolve())
            layers.append(read_layer(path))
        except UserError as error:
            raise UserError(f"{layer.origin}: extends: {error}") from None
        layer = layers[-1]
    return layers[::-1]


def parse_overrides(overrides: Overrides) -> list[Layer]:
    """Return one layer for each `PATH=VALUE`, or for each item of a mapping."""
    pairs = (
        overrides.items() if isinstance(overrides, Mapping) else map(_parse_assignment, overrides)
    )
    layers = (_build_layer(f"--set {path}", build_patch(path, value)) for path, value in pairs)
    return [evolve(layer, from_option=True) for layer in layers]


def _build_layer(origin: str, content: Document) -> Layer:
    def convert_to_json(value: Any) -> Any:
        return value.tolist() if hasattr(value, "tolist") else os.fspath(value)

    try:
        # orjson would write NaN as null, which in a patch means "use the default".
        document = orjson.loads(json.dumps(content, default=convert_to_json, allow_nan=False))
    except (TypeError, ValueError) as error:
        raise UserError(f"{origin}: {error}. Use JSON-serializable values.") from None
    return _validate_layer(Layer(origin, Path(), document))


def _parse_assignment(text: str) -> tuple[str, Any]:
    path, separator, value = text.partition("=")
    if not separator or not path:
        raise UserError(f"--set {text}: expected PATH=VALUE, such as stages.finetune.lr=5e-5.")
    try:
        return path.strip(), orjson.loads(value)
    except orjson.JSONDecodeError:
        return path.strip(), value
