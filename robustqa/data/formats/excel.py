"""Excel workbooks."""

import fnmatch
import warnings
import zipfile
from collections.abc import Callable, Iterator
from contextlib import closing
from itertools import islice
from pathlib import Path
from typing import Any

from robustqa.data.dataset import Cells
from robustqa.data.formats import limits
from robustqa.data.formats.base import ParseError, Row, SourceMetadata, quote_value
from robustqa.data.formats.columns import REQUIRED_ROLES
from robustqa.data.formats.tabular import HEADER_SEARCH_ROWS, parse_table_rows, score_header
from robustqa.errors import UserError, format_truncated_list
from robustqa.records import ReadOptions

ROW_END_TAG = b"</row>"


HeaderScorer = Callable[[Cells], tuple[int, int]]
"""Returns the number of required columns, and of all known columns, that a row names."""


def read_workbook_rows(path: Path, options: ReadOptions, metadata: SourceMetadata) -> Iterator[Row]:
    table = read_sheet_cells(path, options.sheet, lambda cells: score_header(cells, options))
    return parse_table_rows(table, options, metadata)


def read_sheet_cells(
    path: Path, sheet_name: str | None, header_scorer: HeaderScorer
) -> Iterator[tuple[str, Cells]]:
    """Yield each row of the named sheet, or of the one with the required columns."""
    import openpyxl

    with path.open("rb") as file, warnings.catch_warnings():
        # openpyxl warns about styles and charts, which are not read.
        warnings.filterwarnings("ignore", module="openpyxl")
        try:
            _check_limits(zipfile.ZipFile(file), path.stat().st_size)
            with closing(openpyxl.load_workbook(file, read_only=True, data_only=True)) as workbook:
                yield from _iter_sheet_rows(
                    _choose_sheet(workbook.worksheets, sheet_name, header_scorer)
                )
        except ParseError, UserError:
            raise
        except Exception as error:  # openpyxl propagates arbitrary zip and XML errors.
            raise ParseError(
                "", f"is not a readable workbook ({quote_value(error)}). Save it again as .xlsx."
            ) from None


def _check_limits(archive: zipfile.ZipFile, stored_bytes: int) -> None:
    """Count rows in the raw XML, which is 100 times faster than parsing it."""
    limits.check_size(stored_bytes, sum(member.file_size for member in archive.infolist()))
    for name in fnmatch.filter(archive.namelist(), "xl/worksheets/*.xml"):
        row_count, block = 0, b""
        with archive.open(name) as sheet:
            while chunk := sheet.read(limits.MIB):
                block = block[1 - len(ROW_END_TAG) :] + chunk
                row_count += block.count(ROW_END_TAG)
                limits.check_count(row_count, limits.MAX_SHEET_ROWS, "rows in a sheet")


def _choose_sheet(sheets: list[Any], sheet_name: str | None, header_scorer: HeaderScorer) -> Any:
    if sheet_name is not None:
        matches = [s for s in sheets if s.title.casefold() == sheet_name.casefold()]
        problem = f"has no sheet {quote_value(sheet_name)}"
    else:
        scores = {sheet: _score_sheet(sheet, header_scorer) for sheet in sheets}
        sheets = [sheet for sheet in sheets if scores[sheet][0] == len(REQUIRED_ROLES)]
        # If no header is complete, the best-scoring sheet gives the most helpful error.
        matches = sheets or [max(scores, key=scores.__getitem__)]
        problem = "has several sheets with questions"
    if len(matches) != 1:
        titles = format_truncated_list([quote_value(sheet.title) for sheet in sheets], 10)
        raise ParseError(
            "", f'{problem}. Choose from {titles} with --sheet ("sheet" in an experiment).'
        )
    return matches[0]


def _score_sheet(sheet: Any, header_scorer: HeaderScorer) -> tuple[int, int]:
    first_rows = islice(_iter_sheet_rows(sheet), HEADER_SEARCH_ROWS)
    return max((header_scorer(cells) for _, cells in first_rows), default=(-1, -1))


def _iter_sheet_rows(sheet: Any) -> Iterator[tuple[str, Cells]]:
    from openpyxl.utils.escape import unescape

    # Some programs write a wrong size, and openpyxl would stop there.
    sheet.reset_dimensions()
    for row_number, values in enumerate(sheet.iter_rows(values_only=True), 1):
        limits.check_count(row_number, limits.MAX_SHEET_ROWS, "rows in a sheet")
        # Excel stores a carriage return as "_x000D_".
        cells = [unescape(value) if isinstance(value, str) else value for value in values]
        yield f"sheet {quote_value(sheet.title)}, row {row_number}", cells
