"""Input over a limit is rejected before it is decoded or converted."""

import json

import openpyxl
import pyarrow
import pyarrow.parquet
import pytest

from robustqa import UserError, read_data
from robustqa.data.formats import limits

RECORD = {"question": "Who?", "context": "Ann cooks."}
LONG_TEXT = "a" * 100_000


@pytest.mark.parametrize(
    ("value", "write_options"),
    [
        (LONG_TEXT, {}),
        (LONG_TEXT, {"row_group_size": 10}),
        ({"start": [1], "text": [LONG_TEXT]}, {}),
        ([0] * 25_000, {}),
        (LONG_TEXT, {"use_dictionary": False, "column_encoding": {"extra": "DELTA_BYTE_ARRAY"}}),
    ],
    ids=["dictionary", "row groups", "nested", "integers", "delta"],
)
def test_parquet_is_limited_by_its_decoded_size(tmp_path, monkeypatch, value, write_options):
    path = tmp_path / "rows.parquet"
    table = pyarrow.Table.from_pylist([{**RECORD, "extra": value}] * 25)
    pyarrow.parquet.write_table(table, path, compression="zstd", **write_options)
    monkeypatch.setattr(limits, "MIN_SIZE_LIMIT_BYTES", 3 * limits.MIB)
    assert len(read_data(path).examples) == 1
    monkeypatch.setattr(limits, "MIN_SIZE_LIMIT_BYTES", 2 * limits.MIB)
    with pytest.raises(UserError, match="more than 2 MiB"):
        read_data(path)


def write_records(path, records):
    table = [list(records[0]), *(list(record.values()) for record in records)]
    paragraph = {"context": "Ann cooks.", "qas": records}
    if path.suffix == ".xlsx":
        workbook = openpyxl.Workbook()
        for row in table:
            workbook.active.append(row)
        workbook.save(path)
    elif path.suffix == ".parquet":
        pyarrow.parquet.write_table(pyarrow.Table.from_pylist(records), path)
    else:
        lines = {
            "rows.csv": ["A title", *map(",".join, table), ",,"],
            "rows.jsonl": map(json.dumps, records),
            "rows.json": [json.dumps(records, indent=1)],
            "squad.json": [json.dumps({"data": [{"paragraphs": [paragraph]}]})],
            "mrqa.jsonl": ['{"header": {"dataset": "a"}}', json.dumps(paragraph)],
        }
        path.write_text("\n".join(lines[path.name]))
    return path


FILE_NAMES = ["rows.csv", "rows.jsonl", "rows.json", "squad.json", "mrqa.jsonl", "rows.parquet"]


@pytest.mark.parametrize("kind", [*FILE_NAMES, "rows.xlsx", list, iter])
def test_rows_are_counted_before_any_is_converted(tmp_path, monkeypatch, kind):
    def read_records(row_count):
        records = [{**RECORD, "answer": "Ann", "answer_start": "invalid"}] * row_count
        read_data(kind(records) if callable(kind) else write_records(tmp_path / kind, records))

    monkeypatch.setattr(limits, "MAX_ROWS", 3)
    monkeypatch.setattr(limits, "MAX_SHEET_ROWS", 4)
    with pytest.raises(UserError, match="'invalid' is not an integer"):
        read_records(3)
    with pytest.raises(UserError, match=r"more than the limit of \d rows"):
        read_records(4)
