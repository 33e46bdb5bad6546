"""SQuAD, MRQA and Hugging Face records, distinguished by their keys."""

from collections.abc import Iterable, Iterator, Mapping
from operator import itemgetter
from typing import Any

from robustqa.data.formats import limits
from robustqa.data.formats.answers import parse_detected_answers, parse_labels
from robustqa.data.formats.base import ParseError, Row, SourceMetadata, parse_text, require_list
from robustqa.data.formats.columns import Columns, find_columns
from robustqa.data.formats.fields import apply_impossible_flag, build_row
from robustqa.data.formats.frames import transpose_document
from robustqa.data.formats.label_studio import flatten_task, is_task
from robustqa.records import ReadOptions

GOLD_TEXTS = "gold_texts"
"""The field of a converted file that holds the gold texts, if they differ from the span texts."""
STRUCTURAL_KEYS = {"data", "paragraphs", "qas", "detected_answers", GOLD_TEXTS}

Record = Mapping[str, Any]


class NestedRowParser:
    """Traverses JSON values, or Parquet or Python rows, and yields a `Row` per question."""

    def __init__(self, options: ReadOptions, metadata: SourceMetadata) -> None:
        self._options, self._metadata = options, metadata
        self._columns_by_keys: dict[tuple[str, ...], Columns] = {}

    def parse_rows(self, values: Iterable[tuple[str, object]]) -> Iterator[Row]:
        for location, value in values:
            if isinstance(value, dict) and (
                records := transpose_document(value, self._options, location)
            ):
                limits.check_count(len(records), limits.MAX_ROWS, "rows")
                value = records
            if isinstance(value, list):
                items = _iter_child_records(value, location, "")
            elif isinstance(value, Mapping) and isinstance(value.get("data"), list):
                items = _iter_child_records(value["data"], location, "data")
            else:
                items = iter([(location, _require_record(value, location))])
            for item_location, item in items:
                yield from self._parse_item(item, item_location)

    def _parse_item(self, item: Record, location: str) -> Iterator[Row]:
        if "paragraphs" in item:
            for paragraph_location, paragraph in _iter_child_records(
                item["paragraphs"], location, "paragraphs"
            ):
                yield from self._parse_paragraph(paragraph, paragraph_location)
        elif "qas" in item:
            yield from self._parse_paragraph(item, location)
        elif len(item) == 1 and isinstance(header := item.get("header"), Mapping):
            self._set_dataset_name(header, location)
        elif is_task(item):
            for record in flatten_task(item, self._options, location):
                yield self._parse_question(record, location)
        else:
            yield self._parse_question(item, location)

    def _set_dataset_name(self, header: Record, location: str) -> None:
        name = parse_text(header.get("dataset"), location, "dataset")
        if self._metadata.dataset_name not in ("", name):
            raise ParseError(
                location, "a second MRQA data set starts here. Use one file per data set."
            )
        self._metadata.dataset_name = name

    def _parse_paragraph(self, paragraph: Record, location: str) -> Iterator[Row]:
        if (key := self._options.columns.get("context", "context")) not in paragraph:
            raise ParseError(location, f'the paragraph has no "{key}". Add its text.')
        for question_location, question in _iter_child_records(
            paragraph.get("qas"), location, "qas"
        ):
            yield self._parse_question({key: paragraph[key], **question}, question_location)

    def _parse_question(self, record: Record, location: str) -> Row:
        values, columns = list(record.values()), self._get_columns(record, location)
        row = build_row(values, columns, location)
        if "detected_answers" in record:
            row.golds = tuple(label.text for label in row.labels or ())
            row.labels = tuple(parse_detected_answers(row, record["detected_answers"]))
        elif record.get(GOLD_TEXTS):
            row.golds = tuple(label.text for label in parse_labels(row, record[GOLD_TEXTS]))
        if apply_impossible_flag(row, values, columns):
            raise ParseError(
                location, '"is_impossible" is true, yet there is an answer. Remove one of them.'
            )
        return row

    def _get_columns(self, record: Record, location: str) -> Columns:
        keys = tuple(record)
        if keys not in self._columns_by_keys:
            columns = find_columns([str(key) for key in keys], self._options, location)
            self._columns_by_keys[keys] = columns
            ignored_names = (name for name in columns.ignored_names if name not in STRUCTURAL_KEYS)
            self._metadata.ignored_columns.update(dict.fromkeys(ignored_names))
        return self._columns_by_keys[keys]


def iter_question_records(values: Iterable[tuple[str, object]]) -> Iterator[object]:
    """Yield each question's record without validating it, for counting."""
    records: Iterable[object] = map(itemgetter(1), values)
    for key in ("data", "paragraphs", "qas"):
        records = _expand_records(records, key)
    return (record for record in records if type(record) is not dict or "header" not in record)


def _expand_records(records: Iterable[object], key: str) -> Iterator[object]:
    for record in records:
        children = record.get(key) if type(record) is dict else record
        if type(children) is list:
            yield from children
        else:
            yield record


def _iter_child_records(values: object, location: str, key: str) -> Iterator[tuple[str, Record]]:
    separator = ", " if location.rpartition(" ")[2].isdigit() else "." if location else ""
    for index, value in enumerate(require_list(values, location, key)):
        item_location = f"{location}{separator}{key}[{index}]"
        yield item_location, _require_record(value, item_location)


def _require_record(value: object, location: str) -> Record:
    if not isinstance(value, dict | Mapping):
        raise ParseError(
            location,
            f"expected a row, but got a value of type {type(value).__name__}. "
            'Each row is an object, such as {"question": ..., "context": ...}.',
        )
    return value
