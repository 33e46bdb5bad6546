"""Aligning an answer with its context when the offset is wrong or missing."""

import re
import unicodedata
from collections.abc import Iterable, Iterator
from functools import cache, lru_cache
from typing import NamedTuple

from robustqa.data.dataset import Finding
from robustqa.data.text import is_inside_word
from robustqa.records import Span

_DIGIT_SEPARATOR = re.compile(r"(?<=\d)[\W_]++(?=\d)")


class Alignment(NamedTuple):
    """A gold text, its span (None if it is not in the context) and the repairs applied."""

    text: str
    span: Span | None
    findings: tuple[Finding, ...] = ()


def align_answer(context: str, answer: str, start: int | None) -> Alignment:
    """Find the span of the stripped `answer`. If `start` is wrong, use the nearest mention."""
    text = answer.strip()
    offset_findings = () if start is None else (Finding.REPAIRED_OFFSETS,)
    if start is not None and start >= 0:
        if span := _match_at_offset(context, answer, start):
            return Alignment(text, span, () if text == answer else (Finding.TRIMMED_ANSWERS,))
        # Browser tools count UTF-16 units, and TyDi QA bytes. The nearest mention may be another.
        for unit in (("utf-16-le", 2), ("utf-8", 1)):
            if span := _match_at_offset(context, answer, _to_code_points(context, start, *unit)):
                return Alignment(text, span, offset_findings)
    mentions, findings = _search_mentions(context, text)
    if not mentions:
        return Alignment(text, None)
    if start is None and len(mentions) > 1:
        findings += (Finding.REPEATED_ANSWERS,)
    return Alignment(text, find_nearest_span(mentions, start), offset_findings + findings)


def find_nearest_span(spans: Iterable[Span], start: int | None) -> Span:
    return min(spans, key=lambda span: abs(span.start - (start or 0)))


def _match_at_offset(context: str, answer: str, start: int) -> Span | None:
    if not context.startswith(answer, start):
        return None
    return Span(start + len(answer) - len(answer.lstrip()), start + len(answer.rstrip()))


def _to_code_points(context: str, offset: int, encoding: str, unit_bytes: int) -> int:
    prefix = context[:offset].encode(encoding)[: unit_bytes * offset]
    return len(prefix.decode(encoding, "ignore"))


def _search_mentions(context: str, text: str) -> tuple[list[Span], tuple[Finding, ...]]:
    """Return the best kind of match available: word-aligned exact, loose, then partial-word."""
    exact = list(_iter_mentions(context, text))
    if word_aligned := _filter_word_aligned(context, exact):
        return word_aligned, ()
    if loose := _filter_word_aligned(context, _iter_loose_mentions(context, text)):
        return loose, (Finding.LOOSE_MATCHES,)
    return exact, (Finding.PARTIAL_WORDS,)


def _iter_mentions(context: str, text: str) -> Iterator[Span]:
    """Yield every mention, overlapping ones included, in time linear in `len(context)`."""
    start = context.find(text) if text else -1
    period = ""
    while start >= 0:
        end = start + len(text)
        yield Span(start, end)
        # The next mention of a periodic text adds one period, so only that needs comparing.
        if period and context.startswith(period, end):
            start += len(period)
            continue
        previous_start, start = start, context.find(text, start + 1)
        if 0 < 2 * (start - previous_start) <= len(text):
            period = text[previous_start - start :]


def _filter_word_aligned(context: str, spans: Iterable[Span]) -> list[Span]:
    return [span for span in spans if not any(is_inside_word(context, offset) for offset in span)]


def _iter_loose_mentions(context: str, text: str) -> Iterator[Span]:
    folded, offsets = _fold_with_offsets(context)
    for start, end in _iter_mentions(folded, "".join(_fold_characters(text))):
        yield Span(offsets[start], offsets[end - 1] + 1)


@lru_cache(maxsize=1)
def _fold_with_offsets(context: str) -> tuple[str, list[int]]:
    """Return the folded context, and the original offset of each of its characters."""
    pieces = _fold_characters(context)
    return "".join(pieces), [offset for offset, piece in enumerate(pieces) for _ in piece]


def _fold_characters(text: str) -> list[str]:
    pieces = list(map(_fold_character, text))
    # Punctuation matters within a number: 3.5 is not 35.
    for separator in _DIGIT_SEPARATOR.finditer(text):
        pieces[separator.start()] = " "
    return pieces


@cache
def _fold_character(character: str) -> str:
    """Normalize case and Unicode form. Whitespace and punctuation become the empty string."""
    if unicodedata.category(character) == "No":  # 10² is not 102.
        return character
    parts = unicodedata.normalize("NFKD", character).casefold()
    return "".join(part for part in parts if unicodedata.category(part)[0] in "LMN")
