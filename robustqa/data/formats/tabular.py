"""Parsing a header and rows of cells, for every tabular format."""

import datetime
from collections.abc import Iterable, Iterator
from itertools import chain

from robustqa.data.dataset import Cells, Finding
from robustqa.data.formats.base import ParseError, Row, SourceMetadata, parse_text
from robustqa.data.formats.columns import (
    REQUIRED_ROLES,
    Columns,
    find_columns,
    find_prediction_columns,
    match_columns,
)
from robustqa.data.formats.fields import apply_impossible_flag, build_row
from robustqa.data.formats.formulas import unescape_formula
from robustqa.records import ReadOptions

HEADER_SEARCH_ROWS = 50

_DATE_OR_TIME = (datetime.date, datetime.time, datetime.timedelta)


def score_header(cells: Cells, options: ReadOptions) -> tuple[int, int]:
    """Return the number of required columns, and of all known columns, that `cells` names."""
    roles = match_columns(cells, options)
    return sum(role in roles for role in REQUIRED_ROLES), len(roles)


def find_header(
    records: Iterator[tuple[str, Cells]], options: ReadOptions
) -> tuple[str, Cells, Iterator[tuple[str, Cells]]]:
    """Return the header's location, its cells (none in an empty table) and the later records."""
    first_records: list[tuple[str, Cells]] = []
    non_empty_indexes: list[int] = []
    while len(non_empty_indexes) < HEADER_SEARCH_ROWS and (record := next(records, None)):
        if _get_row_width(record[1]):
            non_empty_indexes.append(len(first_records))
        first_records.append(record)
    if not non_empty_indexes:
        return "", (), records
    header_index = max(
        non_empty_indexes, key=lambda index: score_header(first_records[index][1], options)
    )
    return *first_records[header_index], chain(first_records[header_index + 1 :], records)


def parse_table_rows(
    table: Iterable[tuple[str, Cells]],
    options: ReadOptions,
    metadata: SourceMetadata,
    *,
    is_delimited: bool = False,
) -> Iterator[Row]:
    """Yield the rows below the header, skipping empty rows and titles above it.

    In delimited text an unquoted delimiter splits a cell, so a row wider than the header is an
    error.
    """
    header_location, header, records = find_header(iter(table), options)
    if not header:
        return
    # The output of `predict` can be labelled and read again.
    has_escaped_formulas = is_delimited and find_prediction_columns(header) is not None
    names = [parse_text(cell, header_location, "header") for cell in header]
    metadata.header = list(map(unescape_formula, names)) if has_escaped_formulas else names
    columns = find_columns(metadata.header, options, header_location)
    metadata.ignored_columns.update(dict.fromkeys(columns.ignored_names))
    for location, cells in records:
        width = _get_row_width(cells)
        if is_delimited and width > len(header):
            raise ParseError(
                location,
                f"has {width} cells under a header of {len(header)}. Put quotes around "
                "text that holds the separator, or give every column a name.",
            )
        if cells == header:
            raise ParseError(location, "the header appears again. Remove this row.")
        if has_escaped_formulas:
            cells = [unescape_formula(str(cell)) for cell in cells]
        cells = [*cells[: max(width, len(header))], *[None] * (len(header) - len(cells))]
        row = None
        if _get_row_width([cells[columns.indexes[role]] for role in REQUIRED_ROLES]):
            row = _build_table_row(cells, columns, location)
            yield row
        elif width:
            metadata.skipped_locations.append(location)
        if metadata.table_rows is not None:
            metadata.table_rows.append((cells, row))


def _get_row_width(cells: Cells) -> int:
    """Return the number of cells up to the last non-blank one."""
    for index in reversed(range(len(cells))):
        if cells[index] is not None and str(cells[index]).strip():
            return index + 1
    return 0


def _build_table_row(cells: Cells, columns: Columns, location: str) -> Row:
    row = build_row(cells, columns, location)
    # Flattened SQuAD 2.0 data keeps the plausible answer of an unanswerable question.
    if apply_impossible_flag(row, cells, columns):
        row.findings += (Finding.OVERRIDDEN_ANSWERS,)
    for cell in (cells[answer.text] for answer in columns.answers if answer.text is not None):
        if (
            isinstance(cell, _DATE_OR_TIME)
            and (text := parse_text(cell, location, "")) not in row.context
        ):
            raise ParseError(
                location,
                f"the answer was converted to a date or time ({text}), so its spelling is lost. "
                "Format the column as text, and copy the answer from the context again.",
            )
    return row
