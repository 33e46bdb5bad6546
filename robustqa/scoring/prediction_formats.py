"""Prediction file formats: writers for JSON and JSON Lines, and readers for all formats."""

import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import orjson

from robustqa.data.dataset import Cells
from robustqa.data.formats.base import ParseError, parse_text, quote_value
from robustqa.data.formats.columns import find_prediction_columns
from robustqa.data.formats.delimited import read_delimited_cells
from robustqa.data.formats.excel import read_sheet_cells
from robustqa.data.formats.formulas import unescape_formula
from robustqa.data.formats.text import read_json_values, scan_text_file
from robustqa.data.leakage import normalize_passage
from robustqa.records import Answer, Example

AnsweredExamples = Iterable[tuple[Example, Answer]]
PredictionKey = tuple[str | None, str]
"""A data set's name, if the file gives one, and an id."""


class PredictionRecord(NamedTuple):
    text: str
    question_checksum: str = ""
    """Empty if the file does not record it."""

    def matches_question(self, example: Example) -> bool:
        return self.question_checksum in ("", compute_question_checksum(example))


PredictionEntry = tuple[str, PredictionKey, PredictionRecord]
"""A location in the file, a key and its prediction."""

CSV_HEADER = ("Id", "Predicted")


def compute_question_checksum(example: Example) -> str:
    """Distinguish questions with the same id, ignoring case and whitespace."""
    return f"{zlib.crc32(normalize_passage(example.question).encode()):08x}"


def write_json_mapping(path: Path, answered: AnsweredExamples) -> None:
    texts = {example.id: answer.text for example, answer in answered}
    path.write_bytes(orjson.dumps(texts, option=orjson.OPT_INDENT_2 | orjson.OPT_APPEND_NEWLINE))


def write_json_lines(path: Path, answered: AnsweredExamples) -> None:
    with path.open("wb") as file:
        for example, answer in answered:
            row = {"id": example.id, "domain": example.domain, **_serialize_answer(answer)}
            row["no_answer_margin"] = answer.no_answer_margin
            row["alternatives"] = [
                _serialize_answer(alternative) for alternative in answer.alternatives
            ]
            row["question_checksum"] = compute_question_checksum(example)
            file.write(orjson.dumps(row, option=orjson.OPT_APPEND_NEWLINE))


def _serialize_answer(answer: Answer) -> dict[str, Any]:
    return {"text": answer.text, "start": answer.start, "end": answer.end, "score": answer.score}


def read_prediction_records(path: Path) -> dict[PredictionKey, PredictionRecord]:
    records: dict[PredictionKey, PredictionRecord] = {}
    for location, key, prediction in _read_entries(path):
        if records.setdefault(key, prediction) != prediction:
            raise ParseError(
                location, f"{quote_value(key[1])} has two different predictions. Keep one."
            )
    if not records:
        raise ParseError("", "holds no predictions. Check the path.")
    return records


def _read_entries(path: Path) -> Iterator[PredictionEntry]:
    if path.suffix.lower() == ".xlsx":
        return _read_table_entries(read_sheet_cells(path, None, _score_header), is_delimited=False)
    scan_text_file(path)
    if path.name.lower().removesuffix(".gz").endswith((".csv", ".tsv")):
        return _read_table_entries(
            read_delimited_cells(path, None, _score_header), is_delimited=True
        )
    return _read_json_entries(path)


def _read_json_entries(path: Path) -> Iterator[PredictionEntry]:
    is_json_lines = ".jsonl" in path.name.lower()
    for location, value in read_json_values(path):
        if isinstance(value, list):
            yield from (_parse_row_entry(row, f"[{index}]") for index, row in enumerate(value))
        elif isinstance(value, dict) and not is_json_lines:
            yield from (
                _build_entry(f"id {quote_value(id_)}", None, id_, value[id_]) for id_ in value
            )
        else:
            yield _parse_row_entry(value, location)


def _parse_row_entry(row: object, location: str) -> PredictionEntry:
    match row:
        case {"id": id_, "text": text, **rest} | {"id": id_, "prediction_text": text, **rest}:
            domain = parse_text(rest.get("domain"), location, "domain")
            checksum = parse_text(rest.get("question_checksum"), location, "question_checksum")
            return _build_entry(location, domain, id_, text, checksum)
    raise ParseError(location, 'is not a prediction. Write {"id": ..., "text": ...}.')


def _build_entry(
    location: str, domain: str | None, id_: object, text: object, checksum: str = ""
) -> PredictionEntry:
    if isinstance(text, list) and not any(isinstance(item, list | dict) for item in text):
        if len(text) > 1:
            raise ParseError(location, f"the prediction is a list of {len(text)} texts. Keep one.")
        text = text[0] if text else ""
    if isinstance(text, list | dict):
        raise ParseError(
            location,
            "the prediction is not a text. Write one text for each id, and give the "
            "predictions file before the data.",
        )
    key = (domain or None, parse_text(id_, location, "id").strip())
    return location, key, PredictionRecord(parse_text(text, location, "prediction"), checksum)


def _read_table_entries(
    table: Iterator[tuple[str, Cells]], *, is_delimited: bool
) -> Iterator[PredictionEntry]:
    for _, header in table:
        if columns := find_prediction_columns(header):
            break
    else:
        raise ParseError("", f"has no header {','.join(CSV_HEADER)}. Put it on the first line.")
    for location, cells in table:
        if is_delimited and "".join(map(str, cells[len(header) :])).strip():
            raise ParseError(
                location, "has more cells than the header. Put quotes around its text."
            )
        id_, text = (
            parse_text(cells[i], location, "cell") if i < len(cells) else "" for i in columns
        )
        if is_delimited:
            id_, text = unescape_formula(id_), unescape_formula(text)
        if id_.strip() or text.strip():
            yield _build_entry(location, None, id_, text)


def _score_header(cells: Cells) -> tuple[int, int]:
    column_count = len(find_prediction_columns(cells) or ())
    return column_count, column_count
