"""Measures the token counts and the throughput from which the planner estimates run times."""

import logging
import tempfile
import time
from collections.abc import Sequence
from itertools import chain
from pathlib import Path

import numpy as np
from attrs import evolve

from robustqa.adaptation.planner import CrossValidationConfig, Speed, Workload, WorkloadSize
from robustqa.adaptation.recipes import AUGMENTERS, BATCH_SIZE
from robustqa.data.windows import InputFormat, Window
from robustqa.experiment.schema import Compute, Stage
from robustqa.files import atomic_write
from robustqa.model.pretrained import digest_checkpoint, get_max_sequence_length
from robustqa.model.qa_model import QAModel
from robustqa.model.runtime import Runtime
from robustqa.model.settings import ModelSettings
from robustqa.plugin.registry import Registry
from robustqa.records import Example
from robustqa.training.augmentation import augment_examples
from robustqa.training.inputs import TrainingInputs, limit_negative_windows
from robustqa.training.throughput import measure_throughput

MEASUREMENT_SECONDS = 2
TRACKING_SECONDS_PER_STAGE = 1
"""The time to record a stage in the store and in MLflow."""

log = logging.getLogger(__name__)


class WorkloadProfiler:
    """Loads a separate copy of the base model, because `measure_speed` modifies the weights."""

    def __init__(
        self,
        base_directory: Path,
        registry: Registry,
        examples: Sequence[Example],
        *,
        accept_formatter_changes: bool = False,
    ) -> None:
        self._start_time = time.perf_counter()
        self._accept_formatter_changes = accept_formatter_changes
        self._registry, self._examples = registry, examples
        self._qa_model = QAModel(base_directory, Runtime.from_compute(Compute()))
        self.base_settings = _read_base_settings(base_directory)
        """The base model's settings, as `Reader.load` applies them."""
        self.settings = self._fit_answer_length(self.base_settings)
        """The recipes' settings: `base_settings`, extended to fit the longest gold span."""
        self._input_format = self._build_input_format(self.settings)
        self._windows_by_example = self._build_windows(examples, self._input_format)

    def measure_workload(
        self, general_examples: Sequence[Example], configs: Sequence[CrossValidationConfig]
    ) -> Workload:
        windows_by_augmented = {False: self._windows_by_example}
        if any(recipe.augmented for config in configs for recipe in config.recipes):
            augmenters = [self._registry.create("augmenter", *item) for item in AUGMENTERS.items()]
            examples = augment_examples(self._examples, augmenters, seed=0)
            windows_by_augmented[True] = self._build_windows(examples, self._input_format)
        epoch_sizes, total_window_counts = {}, {}
        for is_augmented, windows_by_example in windows_by_augmented.items():
            total_window_counts[is_augmented] = sum(map(len, windows_by_example))
            for limit in {config.max_empty_windows for config in configs}:
                sampled = [limit_negative_windows(windows, limit) for windows in windows_by_example]
                epoch_sizes[is_augmented, limit] = _compute_size(sampled)
        return Workload(
            labels=_compute_size(self._windows_by_example),
            general=_compute_size(self._build_windows(general_examples, self._input_format)),
            epoch_sizes=epoch_sizes,
            total_window_counts=total_window_counts,
        )

    def measure_speed(self, scratch_directory: Path) -> Speed:
        """Time training, prediction and saving. `scratch_directory` is on the store's disk."""
        windows = list(chain.from_iterable(self._windows_by_example))
        inputs = TrainingInputs(stage=Stage(train=("labels",)), seed=0, windows=windows)
        throughput = measure_throughput(self._qa_model, inputs, BATCH_SIZE, MEASUREMENT_SECONDS)
        return Speed(
            training_tokens_per_second=throughput.training,
            scoring_tokens_per_second=throughput.prediction,
            seconds_per_stage=self._measure_stage_overhead(scratch_directory),
            seconds_to_measure=time.perf_counter() - self._start_time,
        )

    def _measure_stage_overhead(self, scratch_directory: Path) -> float:
        """A stage saves and hashes the weights once, and loads them to train and to evaluate."""
        with tempfile.TemporaryDirectory(dir=scratch_directory) as directory:
            start_time, weights_directory = time.perf_counter(), Path(directory, "weights")
            with atomic_write(weights_directory) as temp_path:
                self._qa_model.save(temp_path)
            digest_checkpoint(weights_directory)
            save_end_time = time.perf_counter()
            QAModel(weights_directory, self._qa_model.runtime)
            load_seconds = time.perf_counter() - save_end_time
        return save_end_time - start_time + 2 * load_seconds + TRACKING_SECONDS_PER_STAGE

    def _fit_answer_length(self, settings: ModelSettings) -> ModelSettings:
        """Increase `max_answer_tokens` and the window overlap to the longest gold span's length."""
        input_format = self._build_input_format(settings)
        pairs = zip(self._examples, self._build_windows(self._examples, input_format), strict=True)
        span_lengths = [
            int(np.count_nonzero((window.passage.ends > start) & (window.passage.starts < end)))
            for example, windows in pairs
            for window in windows[:1]
            for start, end in example.spans
        ]
        # An overlap of more than half a window would leave too small a stride.
        half_window = input_format.build_prompt(self._examples[0]).windows.length // 2
        max_span_length = min(max([1, *span_lengths]), half_window)
        # A small sample can show that the limit is too low, but not that it is too high.
        limit = max(settings.decoding.max_answer_tokens, max_span_length)
        if count := sum(length > limit for length in span_lengths):
            log.warning("%d gold answers exceed the max answer length of %d tokens.", count, limit)
        overlap = max(settings.windows.overlap, min(max_span_length, settings.windows.length // 2))
        return evolve(
            settings,
            windows=evolve(settings.windows, overlap=overlap),
            decoding=evolve(settings.decoding, max_answer_tokens=limit),
        )

    def _build_input_format(self, settings: ModelSettings) -> InputFormat:
        return settings.build_input_format(
            self._registry, accept_formatter_changes=self._accept_formatter_changes
        )

    def _build_windows(
        self, examples: Sequence[Example], input_format: InputFormat
    ) -> list[list[Window]]:
        return self._qa_model.create_window_builder(input_format).build_windows(examples)


def _read_base_settings(directory: Path) -> ModelSettings:
    """Read a model's settings, with the window length capped at its max sequence length."""
    settings = ModelSettings.read(directory)
    if (length := get_max_sequence_length(directory)) >= settings.windows.length:
        return settings
    return evolve(settings, windows=evolve(settings.windows, length=length, overlap=length // 3))


def _compute_size(windows_by_example: Sequence[Sequence[Window]]) -> WorkloadSize:
    lengths = list(map(len, chain.from_iterable(windows_by_example)))
    return WorkloadSize(window_count=len(lengths), token_count=sum(lengths))
