"""No-answer markers: answer texts, such as "n/a", that label a question as unanswerable."""

from collections import Counter
from collections.abc import Sequence

from robustqa.data.dataset import Finding
from robustqa.data.formats.base import Label, ParseError, Row, quote_value
from robustqa.records import ReadOptions

MIN_MARKED_CONTEXT_FRACTION = 0.9
MIN_CONTEXT_COUNT = 3


def apply_markers(rows: Sequence[Row], options: ReadOptions) -> None:
    """Convert the markers in `options.no_answer` to no-answer labels. Reject undeclared ones."""
    markers = {marker.strip() for marker in options.no_answer}
    contexts = {row.context for row in rows}
    for marker in markers:
        if marker and _is_common_suffix(marker, contexts):
            _strip_marker_suffix(rows, marker)
    if markers:
        for row in rows:
            _drop_marker_labels(row, markers)
    _reject_undeclared_markers(rows, options)


def _is_common_suffix(text: str, contexts: set[str]) -> bool:
    match_count = sum(context.rstrip().endswith(text) for context in contexts)
    return match_count >= MIN_MARKED_CONTEXT_FRACTION * len(contexts)


def _strip_marker_suffix(rows: Sequence[Row], marker: str) -> None:
    """Remove `marker` from the end of each context, where a model could predict it as a span."""

    def strip_marker(text: str) -> str:
        return text.rstrip().removesuffix(marker).rstrip()

    marked_contexts = (row.context for row in rows if row.context.rstrip().endswith(marker))
    stripped_contexts = {context: strip_marker(context) for context in marked_contexts}
    for row in rows:
        if row.context in stripped_contexts:
            row.context = stripped_contexts[row.context]
            row.findings += (Finding.REMOVED_MARKERS,)
            # Some annotators select through to the end, marker included.
            row.labels = row.labels and tuple(
                Label(strip_marker(text) or text, start) for text, start in row.labels
            )


def _drop_marker_labels(row: Row, markers: set[str]) -> None:
    if row.from_table and row.is_blank and not row.is_marked_unanswerable:
        # Once a marker is declared, an empty cell means unlabelled, not unanswerable.
        row.labels, row.is_marked_unanswerable = ((), True) if "" in markers else (None, False)
    labels = row.labels or ()
    real_labels = tuple(label for label in labels if label.text.strip() not in markers)
    golds = tuple(gold for gold in row.golds if gold.strip() not in markers)
    if len(real_labels) < len(labels) or len(golds) < len(row.golds):
        row.labels, row.golds, row.is_marked_unanswerable = real_labels, golds, True


def _reject_undeclared_markers(rows: Sequence[Row], options: ReadOptions) -> None:
    contexts = {row.context for row in rows}
    suffix_counts = Counter(
        text
        for row in rows
        for label in row.labels or ()
        if row.context.rstrip().endswith(text := label.text.strip())
        and text not in options.real_answers
    )
    for text, _ in suffix_counts.most_common(5):
        if len(contexts) >= MIN_CONTEXT_COUNT and _is_common_suffix(text, contexts):
            raise ParseError(
                "",
                f"the answer {quote_value(text)} ends nearly every context, like a marker for "
                f'"no answer", and would inflate every score. If it is one, pass --no-answer '
                f"{quote_value(text)}; if it is a real answer, pass --real-answer "
                f'{quote_value(text)} ("no_answer" or "real_answers" in an experiment).',
            )
