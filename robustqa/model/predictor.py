"""Predicts answers for a stream of examples."""

import logging
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice

import numpy as np
from attrs import frozen

from robustqa.data.windows import InputFormat, Window
from robustqa.errors import UserError, format_truncated_list
from robustqa.experiment.schema import Decoding
from robustqa.model.decoding import Float32Array, decode
from robustqa.model.qa_model import QAModel
from robustqa.records import Answer, Example

CHARACTERS_PER_CHUNK = 200_000

log = logging.getLogger(__name__)


@frozen
class Predictor:
    """Returns the best span. `abstention.apply_threshold` decides whether to abstain."""

    qa_model: QAModel
    format: InputFormat
    decoding: Decoding

    def stream(self, examples: Iterable[Example], max_alternatives: int = 0) -> Iterator[Answer]:
        """Yield answers in order, with only one chunk of windows in memory at a time."""
        return self.stream_groups(([example] for example in examples), max_alternatives)

    def stream_groups(
        self, groups: Iterable[Sequence[Example]], max_alternatives: int = 0
    ) -> Iterator[Answer]:
        """One answer for each group, whose examples have one question and several contexts."""
        for chunk in _split_chunks(groups):
            examples = [example for group in chunk for example in group]
            windows, logits = self._compute_logits(examples)
            remaining = iter(windows)
            for group in chunk:
                contexts = list(islice(remaining, len(group)))
                yield decode(contexts, logits, self.decoding, max_alternatives)

    def _compute_logits(
        self, examples: Sequence[Example]
    ) -> tuple[list[list[Window]], dict[Window, Float32Array]]:
        windows = self.qa_model.create_window_builder(self.format).build_windows(examples)
        pairs = list(zip(examples, windows, strict=True))
        if empty_ids := [example.id for example, example_windows in pairs if not example_windows]:
            log.warning(
                "These examples get no answer, because the question or the context is empty: %s.",
                format_truncated_list(empty_ids),
            )
        logits = self.qa_model.compute_logits(list(chain.from_iterable(windows)))
        for example, example_windows in pairs:
            if not all(np.isfinite(logits[window]).all() for window in example_windows):
                raise UserError(
                    f"The logits of example {example.id!r} contain NaN or infinity. "
                    "Retrain the model with a lower stages.NAME.lr."
                )
        return windows, logits


def _split_chunks(groups: Iterable[Sequence[Example]]) -> Iterator[list[Sequence[Example]]]:
    chunk: list[Sequence[Example]] = []
    character_count = 0
    for group in groups:
        chunk.append(group)
        character_count += 1 + sum(
            len(example.context) + len(example.question) for example in group
        )
        if character_count >= CHARACTERS_PER_CHUNK:
            yield chunk
            chunk, character_count = [], 0
    if chunk:
        yield chunk
