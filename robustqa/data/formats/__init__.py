"""File format parsers. Each yields `Row` objects, without repairing or merging them."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sized
from itertools import chain, islice
from pathlib import Path

from robustqa.data.dataset import Cells
from robustqa.data.formats import limits
from robustqa.data.formats.base import ParseError, Row, SourceMetadata, quote_value
from robustqa.data.formats.delimited import read_delimited_rows
from robustqa.data.formats.excel import read_workbook_rows
from robustqa.data.formats.frames import is_data_frame, split_data_frame, to_builtin
from robustqa.data.formats.parquet import read_parquet_cells
from robustqa.data.formats.squad import STRUCTURAL_KEYS, NestedRowParser, iter_question_records
from robustqa.data.formats.tabular import parse_table_rows
from robustqa.data.formats.text import open_text, read_json_values, scan_text_file
from robustqa.files import PathLike
from robustqa.records import ReadOptions

DELIMITED_SUFFIXES = {".csv", ".tsv", ".txt"}
JSON_LINES_SUFFIXES = {".jsonl", ".ndjson"}
WORKBOOK_SUFFIXES = {".xlsx", ".xlsm"}
UNSUPPORTED_SUFFIXES = {
    ".arrow",
    ".docx",
    ".numbers",
    ".ods",
    ".pdf",
    ".pickle",
    ".pkl",
    ".xls",
    ".zip",
}
SUPPORTED_SUFFIXES = {
    ".gz",
    ".json",
    ".mrqa",
    ".parquet",
    *DELIMITED_SUFFIXES,
    *JSON_LINES_SUFFIXES,
    *WORKBOOK_SUFFIXES,
}


def read_rows(
    source: PathLike | Iterable[object], options: ReadOptions, metadata: SourceMetadata
) -> tuple[str, list[Row]]:
    """Return the default name of `source` and its rows. The parser fills `metadata`."""
    if isinstance(source, str | os.PathLike):
        rows = _collect_rows(_read_file_rows(Path(source), options, metadata))
        return metadata.dataset_name or get_default_name(Path(source)), rows
    return "dataset", _collect_rows(_read_in_memory_rows(source, options, metadata))


def _read_in_memory_rows(
    source: Iterable[object], options: ReadOptions, metadata: SourceMetadata
) -> Iterator[Row]:
    if not isinstance(source, Iterable):
        raise ParseError("", f"{quote_value(source)} is not data. Give a path, or rows.")
    if isinstance(source, Mapping):
        return NestedRowParser(options, metadata).parse_rows([("", to_builtin(source))])
    if not isinstance(source, Sized):
        source = list(islice(source, limits.MAX_ROWS + 1))
    limits.check_count(len(source), limits.MAX_ROWS, "rows")
    if is_data_frame(source):
        return _read_columnar_rows(*split_data_frame(source), options, metadata)
    return NestedRowParser(options, metadata).parse_rows(
        _add_row_locations(map(to_builtin, source))
    )


def _read_file_rows(path: Path, options: ReadOptions, metadata: SourceMetadata) -> Iterator[Row]:
    suffix = Path(path.name.lower().removesuffix(".gz")).suffix
    if suffix in UNSUPPORTED_SUFFIXES:
        raise ParseError(
            "", f"{suffix} files are not supported. Save it as xlsx, CSV, JSON or Parquet."
        )
    if suffix in DELIMITED_SUFFIXES:
        return read_delimited_rows(path, options, metadata)
    if suffix in WORKBOOK_SUFFIXES:
        return read_workbook_rows(path, options, metadata)
    if suffix == ".parquet":
        records = read_parquet_cells(path)
        return _read_columnar_rows(next(records), records, options, metadata)
    _check_json_row_count(path, options.encoding, is_json_lines=suffix in JSON_LINES_SUFFIXES)
    return NestedRowParser(options, metadata).parse_rows(read_json_values(path, options.encoding))


def _read_columnar_rows(
    header: Cells, records: Iterator[Cells], options: ReadOptions, metadata: SourceMetadata
) -> Iterator[Row]:
    """Parquet and DataFrames hold either a flat table or SQuAD or MRQA records."""
    first_record = next(records, ())
    records = chain([first_record], records)
    if STRUCTURAL_KEYS.isdisjoint(header) and not any(type(v) is dict for v in first_record):
        return parse_table_rows(
            chain([("header", header)], _add_row_locations(records)), options, metadata
        )
    objects = (dict(zip(header, cells, strict=True)) for cells in records if cells)
    return NestedRowParser(options, metadata).parse_rows(_add_row_locations(objects))


def _check_json_row_count(path: Path, encoding: str | None, *, is_json_lines: bool) -> None:
    counts = scan_text_file(path)
    if is_json_lines and counts.line_count >= limits.MAX_ROWS:
        with open_text(path, encoding) as file:
            limits.check_row_count(line for line in file if line[0] == "{")
    if counts.object_count > limits.MAX_ROWS:
        limits.check_row_count(iter_question_records(read_json_values(path, encoding)))


def _add_row_locations[T](records: Iterable[T]) -> Iterator[tuple[str, T]]:
    return ((f"row {number}", record) for number, record in enumerate(records, 1))


def _collect_rows(parsed: Iterable[Row]) -> list[Row]:
    rows: list[Row] = []
    contexts: dict[str, str] = {}
    for row in parsed:
        # Flat formats repeat a context for each of its questions. Intern it to save memory.
        row.context = contexts.setdefault(row.context, row.context)
        rows.append(row)
        limits.check_count(len(rows), limits.MAX_ROWS, "rows")
    if not rows:
        raise ParseError("", "holds no questions. Check the path.")
    return rows


def get_default_name(path: Path) -> str:
    while path.suffix.lower() in SUPPORTED_SUFFIXES:
        path = path.with_suffix("")
    return path.name
