"""Restoring answers that a spreadsheet reformatted: 007 as 7, 1,200 as 1200, 15% as 0.15."""

import re
from decimal import Decimal, InvalidOperation

from robustqa.data.alignment import find_nearest_span
from robustqa.records import Span

_NUMBER = re.compile(
    r"(?<![\d.])(?:(?<!\w)[-+])?[$€£]?"
    r"((?:\d+(?:[.,]\d+)*|\.\d+)(?:[eE][-+]?\d{1,3})?)"
    r"(?: ?%)?"
)
_THOUSANDS_COMMA = re.compile(r"(?<!^0),(?=\d{3}(?!\d))")


def respell_number(context: str, answer: str, start: int | None) -> Span | None:
    """Find the number `answer` in another format. Return None if `context` has it verbatim."""
    text = answer.strip()
    if not _NUMBER.fullmatch(text) or (value := _parse_number(text)) is None:
        return None
    # Group 0 includes the sign and unit, and group 1 excludes them.
    spans = [Span(*match.span(group)) for match in _NUMBER.finditer(context) for group in (0, 1)]
    equal_spans = [span for span in spans if _parse_number(context[span.start : span.end]) == value]
    if not equal_spans or any(context[span.start : span.end] == text for span in equal_spans):
        return None
    shortest_by_end = {span.end: span for span in equal_spans}
    return find_nearest_span(shortest_by_end.values(), start)


def _parse_number(number: str) -> Decimal | None:
    digits = _THOUSANDS_COMMA.sub("", re.sub("[$€£% ]", "", number)).replace(",", ".")
    try:
        return Decimal(digits) / (100 if number.endswith("%") else 1)
    except InvalidOperation:  # A version or a date, such as 1.2.3.
        return None
