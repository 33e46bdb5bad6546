"""Finds and validates a model directory, on disk or on the hub. Does not import torch."""

import logging
import os
from pathlib import Path

from safetensors import SafetensorError, safe_open

from robustqa.errors import UserError, format_truncated_list
from robustqa.files import PathLike, digest_file, digest_json, read_json
from robustqa.model.architectures import POSITIONS_AFTER_PADDING
from robustqa.model.hub import HubModel
from robustqa.model.passages import PASSAGES_FILE

# Pickled weights are excluded, because loading them can run code.
WEIGHT_PATTERNS = ["model.safetensors", "model-*.safetensors"]
SHARD_INDEX_FILE = "model.safetensors.index.json"
VOCABULARY_PATTERNS = ["tokenizer.json", "vocab.txt", "vocab.json", "*.model"]
CHECKPOINT_PATTERNS = [
    *WEIGHT_PATTERNS,
    *VOCABULARY_PATTERNS,
    SHARD_INDEX_FILE,
    "config.json",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "added_tokens.json",
    "merges.txt",
]
SETTINGS_FILE = "robustqa.json"
SAVED_BY_KEY = "saved_by"
"""A key in config.json. Without hub access, it shows that the model has a `SETTINGS_FILE`."""

log = logging.getLogger(__name__)


def find_model(model: PathLike, *, require_weights: bool = True) -> Path:
    """The model directory for a path, a hub name or NAME@REVISION.

    A cached model that is known to be complete is used without a network request.
    Without `require_weights`, weight files are neither downloaded nor checked.
    """
    directory = Path(model).expanduser()
    if not directory.is_dir():
        directory = _resolve_snapshot(HubModel.parse(os.fspath(model)), require_weights)
    if missing := _describe_missing_files(directory, require_weights):
        raise UserError(
            f"the model '{model}' has no {missing}. Save the model and its tokenizer there with "
            "save_pretrained(). Weights must be safetensors: pickled weights are never loaded."
        )
    if require_weights:
        for name in _list_weight_files(directory):
            _check_safetensors(directory / name)
    return directory


def _describe_missing_files(directory: Path, require_weights: bool) -> str | None:
    if not (directory / "config.json").exists():
        return "config.json"
    if require_weights:
        # Only files that match WEIGHT_PATTERNS are digested and copied, so no other may be a shard.
        present = {file.name for file in _glob_files(directory, WEIGHT_PATTERNS) if file.exists()}
        if missing := [name for name in _list_weight_files(directory) if name not in present]:
            return format_truncated_list(missing)
    return None if _glob_files(directory, VOCABULARY_PATTERNS) else "tokenizer"


def _list_weight_files(directory: Path) -> list[str]:
    """The names of the files that transformers reads the weights from."""
    index_path = directory / SHARD_INDEX_FILE
    if (directory / "model.safetensors").exists():
        return ["model.safetensors"]
    if not index_path.exists():
        return [
            SHARD_INDEX_FILE if _glob_files(directory, WEIGHT_PATTERNS[1:]) else "model.safetensors"
        ]
    match read_json(index_path):
        case {"weight_map": dict(weight_map)} if weight_map:
            return sorted(set(map(str, weight_map.values())))
    raise UserError(f"{index_path}: has no weight_map. Copy or download the file again.")


def _check_safetensors(path: Path) -> None:
    """Parse the header, which also specifies the file's size."""
    try:
        # safe_open reports every failure to open as a missing file.
        with path.open("rb"), safe_open(path, "numpy"):
            pass
    except OSError as error:
        raise UserError(
            f"{path}: cannot be read ({error.strerror}). Check its permissions."
        ) from None
    except SafetensorError as error:
        raise UserError(
            f"{path}: is truncated or is not a safetensors file ({error}). Copy it again. For a "
            "hub model, run `hf download NAME --force-download`; in a clone, `git lfs pull`."
        ) from None


def _resolve_snapshot(model: HubModel, require_weights: bool) -> Path:
    patterns = [
        file for file in CHECKPOINT_PATTERNS if require_weights or file not in WEIGHT_PATTERNS
    ]
    patterns += [SETTINGS_FILE, PASSAGES_FILE]
    snapshot = model.find_snapshot()
    if snapshot is None or _describe_missing_files(snapshot, require_weights):
        return model.download_snapshot(patterns)
    # transformers, or an interrupted download, may have cached only some of the files.
    missing = model.list_missing_files(snapshot, patterns)
    if missing == []:
        return snapshot
    if cause := model.get_access_error(snapshot):
        _check_offline_snapshot(model, snapshot, missing, cause)
        return snapshot
    # The cached commit, since the branch may now point to other weights.
    return model.download_snapshot(patterns, commit=snapshot.name)


def _check_offline_snapshot(
    model: HubModel, snapshot: Path, missing: list[str] | None, cause: str
) -> None:
    """Reject a snapshot that is known to lack a file. `missing` is None without a listing."""
    if missing is None:
        if (snapshot / SETTINGS_FILE).exists():
            return
        if read_json(snapshot / "config.json").get(SAVED_BY_KEY) != "robustqa":
            log.warning(
                "Using the cached '%s' with default settings: the request that checks the hub "
                "for its %s failed (%s).",
                model,
                SETTINGS_FILE,
                cause,
            )
            return
        missing = [SETTINGS_FILE]
    if (snapshot / "tokenizer.json").exists():
        redundant = [*VOCABULARY_PATTERNS, "merges.txt"]
        missing = [name for name in missing if not any(map(Path(name).match, redundant))]
    if missing:
        raise UserError(
            f"the cached copy of the model '{model}' lacks {format_truncated_list(missing)}, and "
            f"the hub request failed ({cause}). Load the model once with access to the hub."
        )


def _glob_files(directory: Path, patterns: list[str]) -> list[Path]:
    return sorted({file for pattern in patterns for file in directory.glob(pattern)})


def list_checkpoint_files(directory: Path) -> list[Path]:
    return _glob_files(directory, CHECKPOINT_PATTERNS)


def digest_checkpoint(directory: Path) -> str:
    """A digest of the weights, the config and the tokenizer files."""
    return digest_json({file.name: digest_file(file) for file in list_checkpoint_files(directory)})


def get_max_sequence_length(directory: Path) -> int:
    config = read_json(directory / "config.json")
    max_length: int = config.get("max_position_embeddings", 512)
    if config.get("model_type") in POSITIONS_AFTER_PADDING:
        max_length -= config.get("pad_token_id", 1) + 1
    return max_length
