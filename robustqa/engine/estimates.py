"""Estimates a stage's duration from its token counts and the measured throughput."""

from collections.abc import Iterable

from robustqa.data.windows import Window
from robustqa.engine.data_cache import DataCache, build_input_format
from robustqa.engine.planner import StagePlan
from robustqa.engine.train import prepare_training
from robustqa.files import digest_json
from robustqa.training.inputs import BatchSchedule
from robustqa.training.throughput import Throughput, measure_throughput

MEASUREMENT_SECONDS = 0.3


class CostEstimator:
    def __init__(self, data_cache: DataCache, world_size: int) -> None:
        self._data_cache, self._world_size = data_cache, world_size
        self._throughputs: dict[str, Throughput] = {}

    def estimate_cost(self, plan: StagePlan) -> tuple[int, float]:
        """Return the stage's number of steps, and its training and scoring time in seconds."""
        variant, stage, directory = plan.variant, plan.stage, plan.initial_weights.directory
        qa_model, inputs = prepare_training(variant, plan.name, directory, self._data_cache)
        key = digest_json(
            [variant.experiment.model, stage.windows_per_step, [*stage.losses], str(plan.runtime)]
        )
        if key not in self._throughputs:
            local_batch_size = max(1, stage.windows_per_step // self._world_size)
            self._throughputs[key] = measure_throughput(
                qa_model, inputs, local_batch_size, MEASUREMENT_SECONDS
            )
        schedule = BatchSchedule(inputs)
        training_tokens = sum(_count_tokens(schedule[step]) for step in range(len(schedule)))
        window_builder = qa_model.create_window_builder(build_input_format(variant))
        prediction_tokens = 0
        for group in stage.scored_groups:
            examples = self._data_cache.get_scoring_examples(variant, group)
            group_tokens = sum(map(_count_tokens, window_builder.build_windows(examples)))
            validation_count = (
                len(schedule.validation_steps) if group in stage.validated_groups else 0
            )
            prediction_tokens += (1 + validation_count) * group_tokens
        return len(schedule), self._throughputs[key].estimate_seconds(
            training_tokens / self._world_size, prediction_tokens
        )


def _count_tokens(windows: Iterable[Window]) -> int:
    return sum(map(len, windows))
