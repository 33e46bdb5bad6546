"""Saves a stage's training state in one safetensors file, with JSON metadata in its header."""

from pathlib import Path
from typing import Any

import orjson
from safetensors import safe_open
from safetensors.torch import save_file
from torch import Tensor

from robustqa.files import atomic_write
from robustqa.serialization import structure, unstructure
from robustqa.training.state import TrainerState
from robustqa.training.step import TrainStep

StateDict = dict[str, Tensor]


def save_checkpoint(
    path: Path, train_step: TrainStep, trainer_state: TrainerState, best_weights: StateDict
) -> None:
    tensors: StateDict = {}
    state_dicts = {name: item.state_dict() for name, item in _get_stateful(train_step).items()}
    header = {
        "trainer_state": unstructure(trainer_state),
        "state_dicts": _encode_state({**state_dicts, "best": best_weights}, tensors),
    }
    with atomic_write(path) as temp_path:
        # safetensors creates files with mode 0600, which another user's worker could not resume.
        temp_path.touch()
        mode = temp_path.stat().st_mode
        save_file(tensors, temp_path, {"robustqa": orjson.dumps(header).decode()})
        temp_path.chmod(mode)


def load_checkpoint(path: Path, train_step: TrainStep) -> tuple[TrainerState, StateDict]:
    """Restore `train_step` in place. Returns the trainer state and the best weights so far."""
    with safe_open(path, "pt") as file:
        header = orjson.loads(file.metadata()["robustqa"])
        state_dicts = _decode_state(header["state_dicts"], file)
    for name, item in _get_stateful(train_step).items():
        item.load_state_dict(state_dicts[name])
    train_step.qa_model.encoder.invalidate_weight_cache()
    return structure(header["trainer_state"], TrainerState), state_dicts["best"]


def _get_stateful(train_step: TrainStep) -> dict[str, Any]:
    """Return the modules and optimizers to checkpoint, in the order in which they must load."""
    stateful = {"model": train_step.qa_model.model, "optimizer": train_step.optimizer}
    for auxiliary in train_step.auxiliaries:
        stateful[f"{auxiliary.name} module"] = auxiliary.module
        if auxiliary.optimizer:
            stateful[f"{auxiliary.name} optimizer"] = auxiliary.optimizer
    return stateful


def _encode_state(value: Any, tensors: StateDict) -> Any:
    """Encode nested state as type-tagged JSON, moving its tensors to `tensors`.

    The tags preserve tuples and integer keys, which JSON cannot represent.
    """
    if isinstance(value, Tensor):
        tensors[name := str(len(tensors))] = value.contiguous()
        return {"tensor": name}
    if isinstance(value, dict):
        return {"dict": [[key, _encode_state(item, tensors)] for key, item in value.items()]}
    if isinstance(value, list | tuple):
        return {type(value).__name__: [_encode_state(item, tensors) for item in value]}
    return {"scalar": value}


def _decode_state(encoded: dict[str, Any], file: Any) -> Any:
    ((tag, value),) = encoded.items()
    if tag == "tensor":
        # Without a copy, the file would stay memory-mapped after a newer checkpoint replaces it.
        return file.get_tensor(value).clone()
    if tag == "dict":
        return {key: _decode_state(item, file) for key, item in value}
    if tag == "scalar":
        return value
    return (tuple if tag == "tuple" else list)(_decode_state(item, file) for item in value)
