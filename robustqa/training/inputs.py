"""A stage's training windows and their order."""

import logging
import math
from bisect import bisect_right
from collections.abc import Sequence

import numpy as np
from attrs import frozen
from numpy.typing import NDArray

from robustqa.data.windows import NO_ANSWER, Window
from robustqa.errors import UserError, format_truncated_list
from robustqa.experiment.schema import Compute, Stage
from robustqa.plugin.component import Component
from robustqa.plugin.protocols import WindowPool
from robustqa.records import Example
from robustqa.training.rng import RngStream, create_generator

log = logging.getLogger(__name__)


@frozen(kw_only=True)
class TrainingInputs:
    stage: Stage
    seed: int
    windows: Sequence[Window]
    sampler: Component | None = None
    losses: Sequence[Component] = ()
    compute: Compute = Compute()
    has_unanswerable: bool = False
    """Whether any training example is unanswerable, after augmentation."""

    @property
    def domains(self) -> tuple[str, ...]:
        return tuple(sorted({window.domain or "" for window in self.windows}))


def limit_negative_windows(
    windows: Sequence[Window], limit: int | None, rng: np.random.Generator | None = None
) -> list[Window]:
    """Keep one example's positive windows and up to `limit` of its negative (no-answer) ones.

    The negative windows are sampled with `rng`. Without it, the first ones are kept.
    """
    if limit is None:
        return list(windows)
    negatives = [index for index, window in enumerate(windows) if window.label == NO_ANSWER]
    dropped = set((negatives if rng is None else rng.permutation(negatives))[limit:])
    return [window for index, window in enumerate(windows) if index not in dropped]


def select_training_windows(
    examples: Sequence[Example],
    windows_by_example: Sequence[Sequence[Window]],
    max_empty_windows: int | None,
    seed: int,
) -> list[Window]:
    """Return all positive windows and up to `max_empty_windows` negative ones per example."""
    rng = create_generator(seed, RngStream.NEGATIVE_WINDOWS)
    selected: list[Window] = []
    split_answer_ids = []
    for example, windows in zip(examples, windows_by_example, strict=True):
        if example.spans and all(window.label == NO_ANSWER for window in windows):
            split_answer_ids.append(example.id)
        selected += limit_negative_windows(windows, max_empty_windows, rng)
    if split_answer_ids:
        log.warning(
            "No window contains the entire answer to %s. Increase windows.overlap.",
            format_truncated_list(split_answer_ids),
        )
    if len(selected) < (total := sum(map(len, windows_by_example))):
        log.info(
            "Training on %d of %d windows; the others contain no answer.", len(selected), total
        )
    return selected


class BatchSchedule:
    """The batch of each training step. An epoch's last batch may be smaller than the others."""

    def __init__(self, inputs: TrainingInputs) -> None:
        self._windows = inputs.windows
        self._batch_size = inputs.stage.windows_per_step
        self._epoch_orders: list[NDArray[np.integer]] = []
        self._epoch_starts = [0]
        max_steps, step_count = inputs.stage.max_steps, 0
        for epoch in range(inputs.stage.epochs):
            if max_steps is not None and step_count >= max_steps:
                break
            self._epoch_orders.append(order := _sample_epoch_order(inputs, epoch))
            step_count += math.ceil(len(order) / self._batch_size)
            self._epoch_starts.append(step_count)
        self._total_steps = step_count if max_steps is None else min(max_steps, step_count)
        self.validation_steps = self._get_validation_steps(inputs.stage)
        """The steps after which to validate."""

    def _get_validation_steps(self, stage: Stage) -> set[int]:
        if stage.eval_every:
            steps = set(range(stage.eval_every, self._total_steps, stage.eval_every))
        else:
            steps = set(self._epoch_starts[1:-1]) if stage.keep_best else set()
        # The final weights are evaluated anyway, so validate them only as a keep_best candidate.
        return steps | {self._total_steps} if steps and stage.keep_best else steps

    def __len__(self) -> int:
        return self._total_steps

    def __getitem__(self, step: int) -> list[Window]:
        if not 0 <= step < self._total_steps:
            raise IndexError(step)
        epoch = bisect_right(self._epoch_starts, step) - 1
        offset = (step - self._epoch_starts[epoch]) * self._batch_size
        indices = self._epoch_orders[epoch][offset : offset + self._batch_size]
        return [self._windows[index] for index in indices]


def _sample_epoch_order(inputs: TrainingInputs, epoch: int) -> NDArray[np.integer]:
    rng = create_generator(inputs.seed, RngStream.DATA_ORDER, epoch)
    window_count = len(inputs.windows)
    if inputs.sampler is None:
        return rng.permutation(window_count)
    pool = WindowPool(
        domains=[window.domain or "" for window in inputs.windows],
        lengths=[len(window) for window in inputs.windows],
        epoch=epoch,
        epochs=inputs.stage.epochs,
    )
    with inputs.sampler.wrap_plugin_errors():
        order = np.asarray(inputs.sampler.instance.sample(pool, rng))
    is_index_array = order.ndim == 1 and order.size > 0 and order.dtype.kind in "iu"
    if not is_index_array or order.min() < 0 or order.max() >= window_count:
        raise UserError(
            f"{inputs.sampler.spec} must return a non-empty list of window indices "
            f"from 0 to {window_count - 1}."
        )
    return order
