"""Writes rows as CSV or xlsx, in which text stays text and is never a formula."""

import csv
import datetime
import math
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import orjson

from robustqa.data.dataset import Cells
from robustqa.data.formats.base import ParseError
from robustqa.data.formats.formulas import escape_formula
from robustqa.data.formats.limits import MAX_SHEET_ROWS

MAX_CELL_CHARACTERS = 32_767
MAX_EXACT_INTEGER = 10**15
SHEET_NAME = "Predictions"

_SIGNED_NUMBER = re.compile(r"[-+]\d+(?:[.,]\d+)*(?:[eE][-+]?\d+)?%?")
# XML cannot hold these characters, so Excel writes "_x000D_", and escapes a literal one's "_".
_NEEDS_XML_ESCAPE = re.compile(r"[\x00-\x08\x0b-\x1f\ufffe\uffff]|_(?=x[0-9A-Fa-f]{4}_)")


def write_csv(path: Path, rows: Iterable[Cells], *, escape_numbers: bool) -> None:
    """Without `escape_numbers`, a cell such as -5 gets no apostrophe, and stays a number."""

    def format_cell(cell: object) -> str:
        text = _format_text(cell)
        is_number = not escape_numbers and _SIGNED_NUMBER.fullmatch(text)
        return text if is_number else escape_formula(text)

    with path.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows(map(format_cell, row) for row in rows)


def _format_text(cell: object) -> str:
    if isinstance(cell, list | dict):
        return orjson.dumps(cell, default=str, option=orjson.OPT_NON_STR_KEYS).decode()
    return "" if cell is None else str(cell)


def check_workbook_limits(rows: Iterable[Cells]) -> None:
    """Reject what Excel cannot hold. openpyxl would truncate a long cell without an error."""
    for row_number, cells in enumerate(rows, 1):
        if row_number > MAX_SHEET_ROWS:
            raise ParseError("", f"a sheet is limited to {MAX_SHEET_ROWS:,} rows. Write .csv.")
        if any(len(_escape_xml(_format_text(cell))) > MAX_CELL_CHARACTERS for cell in cells):
            raise ParseError(
                f"row {row_number}",
                f"a cell is over Excel's limit of {MAX_CELL_CHARACTERS:,} characters. Write .csv.",
            )


def write_workbook(path: Path, rows: Iterable[Cells]) -> None:
    import openpyxl

    workbook = openpyxl.Workbook(write_only=True)
    sheet = workbook.create_sheet(SHEET_NAME)
    for cells in rows:
        sheet.append([_build_cell(sheet, value) for value in cells])
    workbook.save(path)


def _build_cell(sheet: Any, value: object) -> object:
    from openpyxl.cell import WriteOnlyCell

    match value:
        case None | "":
            return None
        case int() if abs(value) < MAX_EXACT_INTEGER:
            return value
        case float() if math.isfinite(value):
            return value
        case datetime.date() | datetime.time() | datetime.timedelta():
            if getattr(value, "tzinfo", None) is None:  # Excel has no time zones.
                return value
    text = _format_text(value)
    cell = WriteOnlyCell(sheet, _escape_xml(text))
    cell.data_type = "s"  # openpyxl treats "=1+1" as a formula, and "#N/A" as an error.
    if escape_formula(text) != text:
        cell.quotePrefix = True  # It also stays text after the user edits the cell.
    return cell


def _escape_xml(text: str) -> str:
    return _NEEDS_XML_ESCAPE.sub(lambda match: f"_x{ord(match[0]):04X}_", text)
