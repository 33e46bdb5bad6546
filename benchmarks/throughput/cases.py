"""The benchmark cases. A baseline runs in several configurations, and its fastest one counts."""

from collections.abc import Callable
from functools import partial

import torch
from attrs import frozen

from throughput import predict, train
from throughput.runner import DEVICE, BenchmarkConfig, Implementation

Implementations = dict[str, Implementation]


@frozen
class BenchmarkCase:
    unit: str
    build_implementations: Callable[[BenchmarkConfig], Implementations]
    comparisons: list[tuple[str, str]]
    """Pairs of an implementation's name and the name prefix of its baselines."""


def _build_trainer_baselines(
    batch_size: int, bf16: bool, settings: list[tuple[int, str]]
) -> Implementations:
    return {
        f"Trainer, {batch_size // micro_batch_size} x {micro_batch_size}, {attention}": partial(
            train.run_transformers_trainer,
            batch_size=batch_size,
            micro_batch_size=micro_batch_size,
            bf16=bf16,
            attention=attention,
        )
        for micro_batch_size, attention in settings
    }


def _build_train(config: BenchmarkConfig) -> Implementations:
    run_robustqa = partial(train.run_robustqa, batch_size=16, precision="bf16")
    implementations: Implementations = {
        "robustqa": run_robustqa,
        "robustqa, critic": partial(run_robustqa, critic=True),
    }
    if DEVICE == "cuda":
        return implementations | _build_trainer_baselines(16, True, [(16, "sdpa"), (16, "eager")])
    settings = [(4, "sdpa"), (8, "eager"), (4, "eager"), (2, "eager")]
    return {
        **implementations,
        **_build_trainer_baselines(16, True, settings),
        "matmuls only": train.run_matmuls_only,
    }


def _build_train_course(config: BenchmarkConfig) -> Implementations:
    return {
        "robustqa": partial(train.run_robustqa, batch_size=16, precision="bf16"),
        "course": train.run_course_loop,
    }


def _build_train_batch_1(config: BenchmarkConfig) -> Implementations:
    return {
        "robustqa": partial(train.run_robustqa, batch_size=1, precision="bf16"),
        **_build_trainer_baselines(1, True, [(1, "sdpa"), (1, "eager")]),
    }


def _build_train_fp32(config: BenchmarkConfig) -> Implementations:
    return {
        "robustqa": partial(train.run_robustqa, batch_size=16, precision="fp32"),
        **_build_trainer_baselines(16, False, [(4, "sdpa"), (4, "eager")]),
    }


def _build_prediction_baselines(
    dtype: torch.dtype, settings: list[tuple[int, str]]
) -> Implementations:
    return {
        f"float: transformers, batch {batch_size}, {attention}": partial(
            predict.run_transformers, dtype=dtype, attention=attention, batch_size=batch_size
        )
        for batch_size, attention in settings
    }


def _build_predict(config: BenchmarkConfig) -> Implementations:
    run_robustqa = partial(predict.run_robustqa, precision="bf16")
    run_script = partial(
        predict.run_transformers, dtype=torch.float32, batch_size=8, pad_to_max_length=True
    )
    if DEVICE == "cuda":
        baselines = _build_prediction_baselines(torch.bfloat16, [(64, "sdpa"), (64, "eager")])
        return {"robustqa": run_robustqa, "script": run_script, **baselines}
    fp32_path, int8_path = predict.export_onnx_models(config)
    return {
        "robustqa": run_robustqa,
        "robustqa, int8": partial(run_robustqa, int8=True),
        "script": run_script,
        **_build_prediction_baselines(torch.bfloat16, [(4, "sdpa"), (4, "eager"), (2, "eager")]),
        "float: ONNX Runtime": partial(predict.run_onnx, model_path=fp32_path, batch_size=1),
        "int8: ONNX Runtime": partial(predict.run_onnx, model_path=int8_path, batch_size=1),
    }


def _build_predict_fp32(config: BenchmarkConfig) -> Implementations:
    fp32_path, _ = predict.export_onnx_models(config)
    return {
        "robustqa": partial(predict.run_robustqa, precision="fp32"),
        **_build_prediction_baselines(torch.float32, [(4, "sdpa"), (4, "eager")]),
        "ONNX Runtime": partial(predict.run_onnx, model_path=fp32_path, batch_size=1),
    }


def _build_answer(config: BenchmarkConfig) -> Implementations:
    run_baseline = partial(predict.run_transformers, batch_size=16, per_question=True)
    return {
        "robustqa": partial(predict.run_robustqa, precision="bf16", per_question=True),
        "fp32 transformers": partial(run_baseline, dtype=torch.float32),
        "bf16 transformers": partial(run_baseline, dtype=torch.bfloat16, attention="eager"),
    }


TOKENS, QUESTIONS = "non-padding tokens per second", "questions per second"
CASES = {
    "train": BenchmarkCase(
        TOKENS,
        _build_train,
        [("robustqa", "Trainer"), ("robustqa, critic", "robustqa"), ("matmuls only", "Trainer")],
    ),
    "train-course": BenchmarkCase(TOKENS, _build_train_course, [("robustqa", "course")]),
    "train-batch-1": BenchmarkCase(TOKENS, _build_train_batch_1, [("robustqa", "Trainer")]),
    "train-fp32": BenchmarkCase(TOKENS, _build_train_fp32, [("robustqa", "Trainer")]),
    "predict": BenchmarkCase(
        QUESTIONS,
        _build_predict,
        [
            ("robustqa", "float"),
            ("robustqa", "script"),
            ("robustqa, int8", "float"),
            ("robustqa, int8", "int8"),
        ],
    ),
    "predict-fp32": BenchmarkCase(
        QUESTIONS, _build_predict_fp32, [("robustqa", "float"), ("robustqa", "ONNX")]
    ),
    "answer": BenchmarkCase(QUESTIONS, _build_answer, [("robustqa", "fp32"), ("robustqa", "bf16")]),
}
