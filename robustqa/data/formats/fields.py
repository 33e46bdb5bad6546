"""Builds a row from the values under a header or a record's keys, in any format."""

import math
from collections.abc import Sequence

from robustqa.data.formats.answers import parse_labels
from robustqa.data.formats.base import ParseError, Row, parse_offset, parse_text, quote_value
from robustqa.data.formats.columns import AnswerColumns, Columns
from robustqa.data.formats.literals import parse_printed_value

BOOLEANS = {
    **dict.fromkeys(("true", "t", "yes", "y", "x", "1", "1.0"), True),
    **dict.fromkeys(("false", "f", "no", "n", "0", "0.0"), False),
}


def build_row(values: Sequence[object], columns: Columns, location: str) -> Row:
    """Build a row with its labels. Call `apply_impossible_flag` afterwards."""
    texts = {role: parse_text(values[i], location, role) for role, i in columns.indexes.items()}
    row = Row(
        location=location,
        id=texts.get("id", ""),
        question=texts["question"],
        context=texts["context"],
        domain=texts.get("domain", ""),
    )
    row.from_table = bool(columns.answers)
    for answer_columns in columns.answers:
        answer, start, end = _get_answer_fields(values, answer_columns, row)
        labels = parse_labels(row, answer, start, end)
        if labels or answer_columns.text is not None or not answer_columns.has_generic_offsets:
            row.labels = (*(row.labels or ()), *labels)
        row.from_table &= not isinstance(answer, list | tuple | dict)
    return row


def _get_answer_fields(
    values: Sequence[object], columns: AnswerColumns, row: Row
) -> tuple[object, object, object]:
    answer = None if columns.text is None else values[columns.text]
    if isinstance(answer, float) and math.isnan(answer):
        answer = None
    elif isinstance(answer, str):
        answer = _parse_answer_cell(answer, row, has_plural_name=columns.has_plural_name)
    if columns.has_generic_offsets and columns.text is not None and answer is None:
        return None, None, None
    start, end = (
        None if index is None else _parse_offset_cell(values[index], row, columns)
        for index in (columns.start, columns.end)
    )
    return answer, start, end


def _parse_answer_cell(cell: str, row: Row, *, has_plural_name: bool) -> object:
    text = cell.strip()
    if not text:
        return None
    if text == "[]" and has_plural_name:
        return []
    # A citation such as [1] or a line of code is a text if the context has it.
    if not text.startswith(("[", "{", "(", "array(")) or text in row.context:
        return cell
    answer = parse_printed_value(cell, row.location, "answer")
    is_tuple_of_numbers = isinstance(answer, tuple) and not any(type(a) is str for a in answer)
    return cell if is_tuple_of_numbers else answer


def _parse_offset_cell(cell: object, row: Row, columns: AnswerColumns) -> object:
    value = parse_printed_value(cell, row.location, "offset") if isinstance(cell, str) else cell
    if columns.has_generic_offsets and not isinstance(value, list | tuple):
        try:
            return parse_offset(value, row.location)
        except ParseError:  # A date or a time, for example.
            return None
    return value


def apply_impossible_flag(row: Row, values: Sequence[object], columns: Columns) -> bool:
    """Apply `is_impossible` or `is_answerable`. Return whether that discarded an answer."""
    role = "is_impossible" if "is_impossible" in columns.indexes else "is_answerable"
    if role not in columns.indexes:
        return False
    if not (text := parse_text(values[columns.indexes[role]], row.location, role).strip().lower()):
        return False
    if text not in BOOLEANS:
        raise ParseError(
            row.location, f'"{role}" is {quote_value(text)}. Write true or false, or 1 or 0.'
        )
    if BOOLEANS[text] == (role == "is_impossible"):
        has_answer = bool(row.labels)
        row.labels, row.is_marked_unanswerable = (), True
        return has_answer
    if row.is_blank:  # Answerable, but not labelled yet.
        row.labels = None
    return False
