"""CSV and TSV."""

import csv
from collections.abc import Callable, Iterable, Iterator
from itertools import chain, islice
from pathlib import Path

from robustqa.data.formats import limits
from robustqa.data.formats.base import MAX_TEXT_CHARACTERS, ParseError, Row, SourceMetadata
from robustqa.data.formats.tabular import (
    HEADER_SEARCH_ROWS,
    find_header,
    parse_table_rows,
    score_header,
)
from robustqa.data.formats.text import open_text, scan_text_file
from robustqa.records import ReadOptions

DELIMITERS = ",;\t|"
MAX_HEADER_CHARACTERS = 10_000


def read_delimited_rows(
    path: Path, options: ReadOptions, metadata: SourceMetadata
) -> Iterator[Row]:
    def read_cells() -> Iterator[tuple[str, list[str]]]:
        return read_delimited_cells(path, options.encoding, lambda row: score_header(row, options))

    if scan_text_file(path).line_count > limits.MAX_ROWS:
        _, _, records = find_header((row for row in read_cells() if any(row[1])), options)
        limits.check_row_count(records)
    return parse_table_rows(read_cells(), options, metadata, is_delimited=True)


def read_delimited_cells(
    path: Path, encoding: str | None, header_scorer: Callable[[list[str]], tuple[int, ...]]
) -> Iterator[tuple[str, list[str]]]:
    """Yield each record with its location, using the delimiter with the best-scoring header."""
    # The csv module has one process-wide limit, 131,072 characters by default.
    csv.field_size_limit(max(csv.field_size_limit(), MAX_TEXT_CHARACTERS))
    with open_text(path, encoding) as file:
        first_lines = list(islice(file, HEADER_SEARCH_ROWS))
        splits = [
            (delimiter, cells)
            for line in first_lines
            for delimiter in DELIMITERS
            for cells in csv.reader([line[:MAX_HEADER_CHARACTERS]], delimiter=delimiter)
        ]
        if splits:
            delimiter, header = max(
                splits, key=lambda split: (header_scorer(split[1]), len(split[1]) > 1)
            )
            # Skip leading spaces only under a header like "a, b, c". Otherwise they are data.
            skip_initial_space = all(
                name.startswith(" ") and not name.endswith(" ") for name in header[1:]
            )
            yield from _parse_records(chain(first_lines, file), delimiter, skip_initial_space)


def _parse_records(
    lines: Iterable[str], delimiter: str, skip_initial_space: bool
) -> Iterator[tuple[str, list[str]]]:
    # Without `strict`, an unclosed quote makes all later rows part of its cell.
    reader = csv.reader(
        lines, delimiter=delimiter, skipinitialspace=skip_initial_space, strict=True
    )
    line_number = 1
    try:
        for row_number, cells in enumerate(reader, 1):
            # A cell with line breaks makes a spreadsheet's row differ from an editor's line.
            if cells:
                yield (
                    f"row {row_number}"
                    if row_number == line_number
                    else f"row {row_number} (line {line_number})",
                    cells,
                )
            line_number = reader.line_num + 1
    except csv.Error as error:
        raise ParseError(
            f"line {line_number}",
            f"a cell is badly quoted or too long ({error}). Put quotes around a cell that holds "
            'quotes, and double those inside it: "a ""b"" c".',
        ) from None
