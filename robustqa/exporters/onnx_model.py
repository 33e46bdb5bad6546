"""Exports an ONNX graph with dynamic batch size and length, and validates it against torch."""

import warnings
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from robustqa.errors import UserError
from robustqa.experiment.schema import Compute
from robustqa.files import write_json
from robustqa.model.card import CARD_FILE
from robustqa.model.library_errors import summarize_error, suppress_log_warnings
from robustqa.model.pretrained import SETTINGS_FILE, get_max_sequence_length
from robustqa.model.qa_model import QAModel
from robustqa.model.runtime import Runtime
from robustqa.model.settings import ModelSettings
from robustqa.serialization import unstructure

GRAPH_FILE = "model.onnx"
OUTPUT_NAMES = ["start_logits", "end_logits"]
MAX_LOGIT_DIFFERENCE = 0.01
"""Rounding error is far below this, and the error of an incorrect graph is far above it."""

Inputs = dict[str, Tensor]


def write_onnx(source: Path, card: str, directory: Path) -> float:
    """Returns the maximum absolute difference between the graph's logits and torch's."""
    if not all(map(find_spec, ["onnx", "onnxruntime", "onnxscript"])):
        raise UserError("Exporting to ONNX needs optional dependencies. Install robustqa[onnx].")
    settings = ModelSettings.read(source)
    qa_model = QAModel(
        source, Runtime.from_compute(Compute(device="cpu", precision="fp32", packed=False))
    )
    qa_model.set_training(False)
    if qa_model.model.config.model_type == "big_bird":
        qa_model.model.register_forward_pre_hook(_disable_question_mask, with_kwargs=True)
    directory.mkdir()
    _write_graph(qa_model, source, directory / GRAPH_FILE)
    difference = _compute_max_difference(
        qa_model, directory / GRAPH_FILE, get_max_sequence_length(source)
    )
    if not difference <= MAX_LOGIT_DIFFERENCE:
        raise UserError(
            f"{source}: its ONNX graph's logits differ from torch's by {difference:.3g}, so "
            "nothing was written. Use --format mlflow for this model."
        )
    qa_model.tokenizer.save_pretrained(directory)
    qa_model.model.config.save_pretrained(directory)
    write_json(directory / SETTINGS_FILE, unstructure(settings))
    (directory / CARD_FILE).write_text(card, encoding="utf-8")
    return difference


def _disable_question_mask(model: object, args: object, inputs: Inputs) -> tuple[object, Inputs]:
    """BigBird masks the logits before the first separator, where the context may be."""
    return args, {**inputs, "question_lengths": torch.ones_like(inputs["input_ids"][:, :1])}


def _write_graph(qa_model: QAModel, source: Path, path: Path) -> None:
    inputs = _build_random_inputs(qa_model, batch_size=2, length=13)
    try:
        # The exporter warns about its internals, and about packages that it does not need.
        with suppress_log_warnings("torch.onnx"), warnings.catch_warnings(action="ignore"):
            program = torch.onnx.export(
                qa_model.model,
                kwargs=inputs,
                input_names=list(inputs),
                output_names=OUTPUT_NAMES,
                dynamic_shapes={name: {0: "batch", 1: "length"} for name in inputs},
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        cause = summarize_error(error.__cause__ or error)
        raise UserError(
            f"{source}: torch cannot export it to ONNX ({cause}). Use --format mlflow."
        ) from None
    assert program is not None
    program.save(path)


def _build_random_inputs(qa_model: QAModel, *, batch_size: int, length: int) -> Inputs:
    """Random inputs. Each row has one more padding token than the previous row."""
    tokenizer, generator = qa_model.tokenizer, torch.Generator().manual_seed(length)
    input_ids = torch.randint(len(tokenizer), (batch_size, length), generator=generator)
    positions = torch.arange(length).repeat(batch_size, 1)
    mask = positions < length - torch.arange(batch_size)[:, None]
    inputs = {
        "input_ids": input_ids.masked_fill(~mask, tokenizer.pad_token_id or 0),
        "attention_mask": mask.long(),
    }
    if qa_model.uses_token_types:
        inputs["token_type_ids"] = (positions > length // 3).long()
    return inputs


def _compute_max_difference(qa_model: QAModel, path: Path, max_length: int) -> float:
    import onnxruntime

    session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    differences = []
    for batch_size, length in [(1, 7), (3, min(50, max_length)), (1, min(512, max_length))]:
        inputs = _build_random_inputs(qa_model, batch_size=batch_size, length=length)
        with torch.no_grad():
            expected = qa_model.model(**inputs)
        outputs = session.run(
            OUTPUT_NAMES, {name: tensor.numpy() for name, tensor in inputs.items()}
        )
        mask = inputs["attention_mask"].bool().numpy()
        for name, logits in zip(OUTPUT_NAMES, outputs, strict=True):
            differences.append(np.abs(logits - expected[name].numpy())[mask].max())
    return float(np.max(differences))
