"""Measures training and prediction throughput on this machine."""

import time
from collections.abc import Callable, Sequence
from statistics import fmean
from typing import NamedTuple

import torch

from robustqa.data.windows import Window
from robustqa.model.qa_model import QAModel
from robustqa.training.distributed import DistributedContext
from robustqa.training.inputs import TrainingInputs
from robustqa.training.step import TrainStep

MAX_TRAINING_BATCH_SIZE = 32
PREDICTION_BATCH_SIZE = 8


class Throughput(NamedTuple):
    """Tokens per second."""

    training: float
    prediction: float

    def estimate_seconds(self, training_tokens: float, prediction_tokens: float) -> float:
        return training_tokens / self.training + prediction_tokens / self.prediction


def measure_throughput(
    qa_model: QAModel, inputs: TrainingInputs, batch_size: int, seconds: float
) -> Throughput:
    """Time training steps and predictions for about `seconds` each. Modifies the weights."""
    # Use the real batch size, because the optimizer's cost does not scale with it.
    training_batch = _select_by_length(inputs.windows, min(batch_size, MAX_TRAINING_BATCH_SIZE))
    prediction_batch = _select_by_length(inputs.windows, PREDICTION_BATCH_SIZE)
    with torch.random.fork_rng(devices=[]), torch.enable_grad():
        train_step = TrainStep(qa_model, inputs, DistributedContext())
        step_seconds = _time_call(
            lambda: train_step.step(0, training_batch, inputs.stage.lr)["loss"].item(), seconds
        )
    prediction_seconds = _time_call(lambda: qa_model.compute_logits(prediction_batch), seconds)
    return Throughput(
        training=sum(map(len, training_batch)) / step_seconds,
        prediction=sum(map(len, prediction_batch)) / prediction_seconds,
    )


def _select_by_length(windows: Sequence[Window], count: int) -> list[Window]:
    """Return up to `count` windows at evenly spaced length quantiles."""
    ordered, count = sorted(windows, key=len), min(count, len(windows))
    return [ordered[int((index + 0.5) * len(ordered) / count)] for index in range(count)]


def _time_call(function: Callable[[], object], min_seconds: float) -> float:
    """Return the mean duration of `function` in seconds, excluding one warmup call."""
    function()
    durations: list[float] = []
    while sum(durations) < min_seconds:
        start_time = time.perf_counter()
        function()
        durations.append(time.perf_counter() - start_time)
    return fmean(durations)
