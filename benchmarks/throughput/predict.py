"""Prediction implementations. Each round reads a file of questions and answers them."""

import json
import os
from collections.abc import Callable
from itertools import batched
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from numpy.lib.stride_tricks import sliding_window_view

import robustqa
from throughput.runner import DEVICE, BenchmarkConfig, EndRound

QUESTIONS_PER_ROUND = {"cpu": 32, "cuda": 512}[DEVICE]
MAX_ANSWER_TOKENS = 15
MAX_LENGTH = 384

Forward = Callable[[dict[str, np.ndarray]], Any]
"""Maps the tokenizer's arrays to start and end logits."""


def _write_round_files(config: BenchmarkConfig) -> list[Path]:
    round_count = config.total_rounds
    examples = config.sample_examples(QUESTIONS_PER_ROUND * round_count)
    paths = [config.temp_directory / f"{os.getpid()}-{index}.jsonl" for index in range(round_count)]
    for round_index, path in enumerate(paths):
        rows = [
            {"id": str(index), "question": example.question, "context": example.context}
            for index, example in enumerate(examples[round_index::round_count])
        ]
        path.write_text("\n".join(map(json.dumps, rows)))
    return paths


def _read_rows(path: Path) -> list[dict[str, str]]:
    return [json.loads(line) for line in path.read_text().split("\n")]


def run_robustqa(
    config: BenchmarkConfig,
    end_round: EndRound,
    *,
    precision: str,
    per_question: bool = False,
    int8: bool = False,
) -> None:
    overrides = {"compute.precision": precision}
    reader = robustqa.Reader.load(config.model, overrides=overrides, int8=int8)
    for path in _write_round_files(config):
        if per_question:
            for row in _read_rows(path):
                reader.answer(row["question"], row["context"])
        else:
            robustqa.predict(reader, path, path.with_suffix(".json"))
        end_round(QUESTIONS_PER_ROUND)


def run_transformers(
    config: BenchmarkConfig,
    end_round: EndRound,
    *,
    dtype: torch.dtype,
    attention: str = "sdpa",
    **batching: Any,
) -> None:
    model = transformers.AutoModelForQuestionAnswering.from_pretrained(
        config.model, dtype=dtype, attn_implementation=attention
    ).to(DEVICE)

    @torch.inference_mode()
    def forward(inputs: dict[str, np.ndarray]) -> Any:
        tensors = {name: torch.as_tensor(array, device=DEVICE) for name, array in inputs.items()}
        output = model(**tensors)
        return torch.stack([output.start_logits, output.end_logits]).float().cpu().numpy()

    _run_baseline(config, end_round, forward, **batching)


def run_onnx(
    config: BenchmarkConfig, end_round: EndRound, *, model_path: Path, **batching: Any
) -> None:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    session = onnxruntime.InferenceSession(model_path, options)
    input_names = [node.name for node in session.get_inputs()]

    def forward(inputs: dict[str, np.ndarray]) -> Any:
        zeros = np.zeros_like(inputs["input_ids"])
        return session.run(None, {name: inputs.get(name, zeros) for name in input_names})

    _run_baseline(config, end_round, forward, **batching)


def export_onnx_models(config: BenchmarkConfig) -> tuple[Path, Path]:
    """Export the model in fp32, and with ONNX Runtime's default dynamic int8 quantization."""
    import onnx
    from onnxruntime.quantization import quantize_dynamic

    directory = config.temp_directory / "onnx"
    fp32_path, int8_path = directory / "model.onnx", directory / "int8.onnx"
    if not directory.exists():
        robustqa.export(config.model, directory, format="onnx")
        model = onnx.load(fp32_path)
        # The quantizer transposes weights, and shape inference then fails on their stored shapes.
        del model.graph.value_info[:]
        quantize_dynamic(model, int8_path)
    return fp32_path, int8_path


def _run_baseline(
    config: BenchmarkConfig,
    end_round: EndRound,
    forward: Forward,
    *,
    batch_size: int,
    pad_to_max_length: bool = False,
    per_question: bool = False,
) -> None:
    tokenizer = transformers.AutoTokenizer.from_pretrained(config.model)
    for path in _write_round_files(config):
        rows, answers = _read_rows(path), {}
        for request in [[row] for row in rows] if per_question else [rows]:
            answers |= _predict_answers(request, tokenizer, forward, batch_size, pad_to_max_length)
        path.with_suffix(".json").write_text(json.dumps(answers))
        end_round(QUESTIONS_PER_ROUND)


def _predict_answers(
    rows: list[dict[str, str]],
    tokenizer: Any,
    forward: Forward,
    batch_size: int,
    pad_to_max_length: bool,
) -> dict[str, str]:
    encoded = tokenizer(
        [row["question"].strip() for row in rows],
        [row["context"] for row in rows],
        max_length=MAX_LENGTH,
        stride=128,
        truncation="only_second",
        return_overflowing_tokens=True,
    )
    windows = encoded.encodings
    order = sorted(range(len(windows)), key=lambda index: len(windows[index]))
    best_spans: dict[int, tuple[float, int, int]] = {}
    for indices in batched(order, batch_size, strict=False):
        width = MAX_LENGTH if pad_to_max_length else len(windows[indices[-1]])
        input_ids = np.zeros((len(indices), width), np.int64)
        mask = np.zeros_like(input_ids)
        for row, index in enumerate(indices):
            input_ids[row, : len(windows[index])] = windows[index].ids
            mask[row, : len(windows[index])] = 1
        logits = forward({"input_ids": input_ids, "attention_mask": mask})
        for index, start_logits, end_logits in zip(indices, *logits, strict=True):
            row_index = encoded["overflow_to_sample_mapping"][index]
            span = _find_best_span(windows[index], start_logits, end_logits)
            best_spans[row_index] = max(best_spans.get(row_index, span), span)
    return {
        rows[index]["id"]: rows[index]["context"][start:end]
        for index, (_, start, end) in best_spans.items()
    }


def _find_best_span(
    window: Any, start_logits: np.ndarray, end_logits: np.ndarray
) -> tuple[float, int, int]:
    """Return the best span's score and its start and end character offsets."""
    context = np.flatnonzero(np.equal(window.sequence_ids, 1))
    padded_ends = np.append(end_logits[context], np.full(MAX_ANSWER_TOKENS - 1, -np.inf))
    scores = start_logits[context, None] + sliding_window_view(padded_ends, MAX_ANSWER_TOKENS)
    start, distance = divmod(int(scores.argmax()), MAX_ANSWER_TOKENS)
    offsets = window.offsets
    return float(scores.max()), offsets[context[start]][0], offsets[context[start + distance]][1]
