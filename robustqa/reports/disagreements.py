"""The questions on which two systems disagree, with their answers marked in the passage."""

from collections.abc import Iterator, Mapping
from itertools import pairwise
from typing import NamedTuple

from robustqa.analysis.systems import ComparisonData, Prediction, System
from robustqa.records import Example, Span

MAX_TOTAL_CASES = 200
MIN_CASES_PER_SYSTEM = 10
MARGIN_CHARACTERS = 300


class Segment(NamedTuple):
    text: str
    marks: list[str]
    """The spans that cover the text: any of "gold", "baseline" and "other"."""


class DisagreementCase(NamedTuple):
    """`texts` and `f1` hold the baseline's value, then the other system's."""

    example: Example
    texts: tuple[str | None, str | None]
    f1: tuple[float, float]
    segments: list[Segment]


class Disagreements(NamedTuple):
    """Between a system's first seed and the baseline's first seed."""

    system: str
    better_count: int
    worse_count: int
    total_count: int
    cases: list[DisagreementCase]
    """In descending order of absolute F1 difference."""


def find_disagreements(data: ComparisonData) -> Iterator[Disagreements]:
    baseline, *others = data.systems
    examples = data.evaluation_set.examples
    for system in others:
        differences = system.scores["f1"][0] - baseline.scores["f1"][0]
        pairs = enumerate(zip(baseline.predictions, system.predictions, strict=True))
        indexes = [index for index, (first, second) in pairs if first.text != second.text]
        indexes.sort(key=lambda index: -abs(differences[index]))
        limit = max(MIN_CASES_PER_SYSTEM, MAX_TOTAL_CASES // len(others))
        cases = [_build_case(examples[index], index, baseline, system) for index in indexes[:limit]]
        better_count, worse_count = int((differences > 0).sum()), int((differences < 0).sum())
        yield Disagreements(system.name, better_count, worse_count, len(indexes), cases)


def _build_case(example: Example, index: int, baseline: System, other: System) -> DisagreementCase:
    spans = {
        "gold": next(iter(example.spans), None),
        "baseline": _locate_prediction(baseline.predictions[index], example),
        "other": _locate_prediction(other.predictions[index], example),
    }
    texts = baseline.predictions[index].text, other.predictions[index].text
    f1 = 100 * baseline.scores["f1"][0, index], 100 * other.scores["f1"][0, index]
    segments = split_context(example.context, {mark: span for mark, span in spans.items() if span})
    return DisagreementCase(example, texts, f1, segments)


def _locate_prediction(prediction: Prediction, example: Example) -> Span | None:
    """A predictions file has no offsets, so the first occurrence of its text is used."""
    text, start = prediction
    if not text:
        return None
    start = example.context.find(text) if start is None else start
    return Span(start, start + len(text)) if start >= 0 else None


def split_context(context: str, spans: Mapping[str, Span]) -> list[Segment]:
    """Split `context` at every span boundary, and elide the middle of long unmarked segments."""
    boundaries = sorted({0, len(context), *(offset for span in spans.values() for offset in span)})
    segments = []
    for start, end in pairwise(boundaries):
        text = context[start:end]
        marks = [mark for mark, span in spans.items() if span.start <= start < span.end]
        if not marks and len(text) > 3 * MARGIN_CHARACTERS:
            text = f"{text[:MARGIN_CHARACTERS]} […] {text[-MARGIN_CHARACTERS:]}"
        segments.append(Segment(text, marks))
    return segments
