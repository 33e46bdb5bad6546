"""Decodes the logits of a question's windows into its best answer spans."""

import math
import re
import unicodedata
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice, repeat
from operator import attrgetter
from typing import Any

import numpy as np
from attrs import evolve, frozen
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from robustqa.data.text import is_inside_word
from robustqa.data.tokenization import IntArray, TokenizedContext
from robustqa.data.windows import Window
from robustqa.experiment.schema import Decoding
from robustqa.records import Answer

Float32Array = NDArray[np.float32]

NO_SPAN = Answer("", None, None, 0.0)
_ALPHANUMERIC = re.compile(r"[^\W_]")


@frozen
class _SpanTable:
    """Every span of one context. A span that is in several windows has its maximum score."""

    context: str
    context_index: int
    starts: IntArray
    """[first token]: character offsets."""
    ends: IntArray
    """[first token, length - 1]: character offsets."""
    scores: Float32Array
    """[first token, length - 1], minus infinity where a span is not allowed."""
    null_score: float

    def find_best(self) -> Answer:
        """The best span. Its `score` is a logit, not a probability."""
        row, column = divmod(int(self.scores.argmax()), self.scores.shape[1])
        start, end = int(self.starts[row]), int(self.ends[row, column])
        logit = float(self.scores[row, column])
        return Answer(self.context[start:end], start, end, logit, context_index=self.context_index)

    def find_occurrences(self, text: str) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
        """The indices into `scores` of the spans whose text is `text`."""
        rows = np.flatnonzero([self.context.startswith(text, i) for i in self.starts.tolist()])
        matches, columns = np.nonzero(self.ends[rows] == self.starts[rows, None] + len(text))
        return rows[matches], columns

    def filter_word_aligned(self) -> _SpanTable:
        """A copy that allows only word-aligned spans that contain a letter or a digit."""
        text, width = self.context, self.scores.shape[1]
        starts, ends = self.starts.tolist(), self.ends[:, 0].tolist()
        # Testing for an adjacent space is much faster, and excludes the majority of offsets.
        word_internal = {
            offset
            for offset in {*starts, *ends}
            if " " not in text[offset - 1 : offset + 1] and is_inside_word(text, offset)
        }
        can_start = np.array([start not in word_internal for start in starts])
        can_end = np.array([end not in word_internal for end in ends])
        is_word = np.array(list(map(bool, map(_ALPHANUMERIC.search, repeat(text), starts, ends))))
        has_word = np.logical_or.accumulate(_index_by_span(is_word, width, False), axis=1)
        allowed = can_start[:, None] & _index_by_span(can_end, width, False) & has_word
        return evolve(self, scores=np.where(allowed, self.scores, -np.inf))

    def exclude_overlaps(self, text: str) -> None:
        """Disallow, in place, each span that overlaps an occurrence of `text`."""
        width = self.scores.shape[1]
        for first, column in zip(*self.find_occurrences(text), strict=True):
            rows = np.arange(max(0, first - width + 1), first + column + 1)
            self.scores[rows[0] : rows[-1] + 1][rows[:, None] + np.arange(width) >= first] = -np.inf


def decode(
    contexts: Sequence[Sequence[Window]],
    logits: Mapping[Window, Float32Array],
    decoding: Decoding,
    max_alternatives: int = 0,
) -> Answer:
    """The best span over the windows of one or more contexts. This never abstains."""
    tables = [
        _score_spans(windows, logits, decoding, index)
        for index, windows in enumerate(contexts)
        if windows
    ]
    if not (best := _find_best_span(tables)):
        return NO_SPAN
    # A window without the answer correctly has a high null score, so take the minimum.
    null_score = min(table.null_score for table in tables)
    max_score = max(best.score, null_score)

    def sum_exponentials(scores: Float32Array) -> float:
        return float(np.exp(scores - max_score).sum(dtype=np.float64))

    total = math.exp(null_score - max_score) + sum(
        sum_exponentials(table.scores) for table in tables
    )

    def assign_probability(answer: Answer) -> Answer:
        scores = (table.scores[table.find_occurrences(answer.text)] for table in tables)
        mass = sum(map(sum_exponentials, scores))
        return evolve(answer, score=min(1.0, mass / total))

    others = map(assign_probability, islice(_find_alternatives(tables, best), max_alternatives))
    return evolve(
        assign_probability(best),
        alternatives=tuple(sorted(others, key=lambda other: -other.score)),
        no_answer_margin=null_score - best.score,
        no_answer_score=math.exp(null_score - max_score) / total,
    )


def _score_spans(
    windows: Sequence[Window],
    logits: Mapping[Window, Float32Array],
    decoding: Decoding,
    context_index: int,
) -> _SpanTable:
    context = windows[0].passage
    max_length = min(decoding.max_answer_tokens, windows[0].token_stop - windows[0].token_start)
    scores = np.full((len(context.ids), max_length), -np.inf, np.float32)
    null_score = math.inf
    for window in windows:
        values = logits[window]
        if decoding.score == "probabilities":
            values = values - np.logaddexp.reduce(values, axis=0)
        tokens = slice(window.token_start, window.token_stop)
        is_empty_token = context.starts[tokens] == context.ends[tokens]
        start_logits, end_logits = np.where(is_empty_token, -np.inf, values[window.context].T)
        window_scores = start_logits[:, None] + _index_by_span(end_logits, max_length, -np.inf)
        np.maximum(scores[tokens], window_scores, out=scores[tokens])
        null_score = min(null_score, float(values[0].sum()))
    scores[:, : decoding.min_answer_tokens - 1] = -np.inf
    span_ends = _index_by_span(_extend_ends_over_marks(context), max_length, -1)
    return _SpanTable(context.text, context_index, context.starts, span_ends, scores, null_score)


def _index_by_span(values: NDArray[Any], width: int, padding: float) -> NDArray[Any]:
    """[first token, length - 1]: the value of each span's last token."""
    return sliding_window_view(np.append(values, np.full(width - 1, padding, values.dtype)), width)


def _extend_ends_over_marks(context: TokenizedContext) -> IntArray:
    """A tokenizer that strips accents excludes a trailing combining mark from its token."""
    if context.text.isascii():
        return context.ends
    is_base = [unicodedata.category(character) != "Mn" for character in context.text]
    boundaries = np.flatnonzero([*is_base, True]).astype(np.int32)
    return boundaries[np.searchsorted(boundaries, context.ends)]


def _find_best_span(tables: Sequence[_SpanTable]) -> Answer | None:
    best = max((table.find_best() for table in tables), key=attrgetter("score"), default=None)
    return best if best and best.score > -math.inf else None


def _find_alternatives(tables: Sequence[_SpanTable], best: Answer) -> Iterator[Answer]:
    """Word-aligned spans, best first, that overlap no occurrence of an earlier answer."""
    candidates = [table.filter_word_aligned() for table in tables]
    answer: Answer | None = best
    while answer:
        for table in candidates:
            table.exclude_overlaps(answer.text)
        if answer := _find_best_span(candidates):
            yield answer
