"""Answers in every layout: texts, lists, objects, offset pairs and MRQA's detected spans."""

from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import zip_longest
from typing import Any

from robustqa.data.dataset import Finding
from robustqa.data.formats.base import Label, ParseError, Row, parse_offset, parse_text
from robustqa.data.formats.columns import ANSWER_ROLES, match_columns
from robustqa.data.text import is_inside_word
from robustqa.records import ReadOptions

AnswerFields = tuple[object, object, object]
"""The text, start and end of one answer, or a list for each."""


def parse_labels(
    row: Row, answers: object, starts: object = None, ends: object = None
) -> tuple[Label, ...]:
    """Parse one text, a list of texts, a list of objects or an object of lists."""
    fields = _unpack_object(answers, row) if isinstance(answers, dict) else (answers, starts, ends)
    labels = []
    for item in _zip_fields(*fields):
        is_object = isinstance(item[0], dict)
        for answer in _zip_fields(*_unpack_object(item[0], row)) if is_object else [item]:
            if label := _parse_label(row, *answer):
                labels.append(label)
    return tuple(labels)


def _zip_fields(texts: object, starts: object, ends: object) -> Iterable[AnswerFields]:
    if not isinstance(texts, list | tuple) and (
        not isinstance(starts, list | tuple) or (ends is None and _is_offset_pair(starts))
    ):
        return [(texts, starts, ends)]
    return zip_longest(_to_list(texts), _to_list(starts), _to_list(ends))


def _to_list(value: object) -> Sequence[Any]:
    return value if isinstance(value, list | tuple) else () if value is None else (value,)


def _is_offset_pair(value: object) -> bool:
    offsets = _to_list(value)
    return len(offsets) == 2 and not isinstance(offsets[0], list | tuple)


def _unpack_object(answer: Any, row: Row) -> AnswerFields:
    if isinstance(answer.get("value"), dict):  # A Label Studio result.
        answer = answer["value"]
    text_key, start_key, end_key = _find_object_keys(tuple(answer))
    if answer and text_key is None and None in (start_key, end_key):
        raise ParseError(
            row.location, 'an answer has no "text". Write {"text": ..., "answer_start": ...}.'
        )
    text = answer.get(text_key)
    if "labels" in answer and isinstance(text, str) and text not in row.context:
        text = text.replace("\\n", "\n")  # Label Studio escapes a span's line breaks twice.
    return text, answer.get(start_key), answer.get(end_key)


@lru_cache(maxsize=256)
def _find_object_keys(keys: tuple[object, ...]) -> tuple[object, ...]:
    options = ReadOptions(columns={"answer": "text"} if "text" in keys else {})
    matches = match_columns(keys, options)
    return tuple(keys[matches[role][0]] if role in matches else None for role in ANSWER_ROLES)


def _parse_label(row: Row, answer: object, start: object, end: object) -> Label | None:
    if type(start) is not int and _is_offset_pair(start):
        start, end = _to_list(start)
    label = Label(parse_text(answer, row.location, "answer"), parse_offset(start, row.location))
    if label.text.strip():
        return label
    if answer is not None or label.start is None or label.start < 0:
        return None
    end_offset = parse_offset(end, row.location)
    if end_offset is not None and end_offset > label.start:
        return _slice_context(row, label.start, end_offset)
    if label.start > 0:
        raise ParseError(
            row.location,
            f"the answer_start {label.start} has no answer text. Add the text, name its column "
            'with --column answer=NAME ("columns" in an experiment), or remove the offset.',
        )
    return None


def _slice_context(row: Row, start: int, end: int) -> Label:
    """With no text to compare, word boundaries are the only check of the offsets' convention."""
    context, text = row.context, row.context[start:end]
    splits_word = any(
        is_inside_word(context, offset)
        or (0 < offset < len(context) and context[offset - 1 : offset + 1].isalnum())
        for offset in (start, end)
    )
    if end > len(context) or text != text.strip() or splits_word:
        raise ParseError(
            row.location,
            f"the offsets {start} and {end} have no answer text, and are not word boundaries as "
            "character offsets with an exclusive end. Add the text, name its column with --column "
            'answer=NAME ("columns" in an experiment), or rename columns that are not offsets.',
        )
    row.findings += (Finding.OFFSET_ONLY_ANSWERS,)
    return Label(text, start)


def parse_detected_answers(row: Row, detected_answers: object) -> Iterator[Label]:
    """Parse MRQA's spans, whose ends are inclusive. Training uses the text at each span."""
    for text, spans in _iter_detected_answers(row, detected_answers):
        is_flat_pair = _is_offset_pair(spans) and not isinstance(spans[0], dict)
        if isinstance(spans, dict):
            spans = zip_longest(_to_list(spans.get("start")), _to_list(spans.get("end")))
        elif is_flat_pair or not isinstance(spans, list | tuple):
            spans = [spans]
        for span in spans:
            match [parse_offset(offset, row.location) for offset in _to_list(span)]:
                case [int(start), int(last)]:
                    if is_flat_pair and row.context[start:last] == text:
                        last -= 1  # Outside the original MRQA layout, the end may be exclusive.
                    is_valid = 0 <= start <= last < len(row.context)
                    span_text = row.context[start : last + 1] if is_valid else ""
                    yield from parse_labels(row, span_text if span_text.strip() else text, start)
                case _:
                    raise ParseError(
                        row.location,
                        '"char_spans" is missing or invalid. Write [[first, last], ...].',
                    )


def _iter_detected_answers(row: Row, detected_answers: object) -> Iterator[tuple[object, Any]]:
    for answer in _to_list(detected_answers):
        if not isinstance(answer, dict):
            raise ParseError(
                row.location,
                '"detected_answers" is invalid. Write [{"text": ..., "char_spans": ...}, ...].',
            )
        text, spans = answer.get("text"), answer.get("char_spans")
        if isinstance(text, list):  # The hub's copy stores an object of lists.
            yield from zip_longest(text, _to_list(spans))
        else:
            yield text, spans
