"""JSON, Parquet and Python rows, several sources at once, and size limits."""

import gzip
import json
import zipfile

import pyarrow
import pyarrow.parquet
import pytest

from robustqa import Example, UserError
from robustqa.data.formats import limits
from robustqa.data.leakage import warn_on_leakage
from robustqa.data.loader import read_data, read_datasets, select_trainable_examples

CONTEXT = "The pump\u2028runs at night."
WHEN_RECORD = {"id": "1", "question": "When?", "context": CONTEXT}
WHO_RECORD = {"id": "2", "question": "Who?", "context": CONTEXT}
ROWS = [
    {**WHEN_RECORD, "answers": {"text": ["at night"], "answer_start": [14]}},
    {**WHO_RECORD, "answers": {"text": [], "answer_start": []}},
]
EXAMPLES = (
    Example("1", "When?", CONTEXT, "pump.en", ("at night",), ((14, 22),)),
    Example("2", "Who?", CONTEXT, "pump.en"),
)


def encode_json_lines(rows, end="\n"):
    return "".join(json.dumps(row, ensure_ascii=False) + end for row in rows).encode()


def encode_squad(*questions):
    return json.dumps({"data": [{"paragraphs": [{"context": CONTEXT, "qas": questions}]}]}).encode()


@pytest.fixture
def write_file(tmp_path):
    def write(name, content):
        path = tmp_path / name
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(content)
        return path

    return write


@pytest.mark.parametrize(
    ("suffix", "content"),
    [
        (".jsonl", encode_json_lines(ROWS)),
        (".json", b"\xef\xbb\xbf\r\n" + encode_json_lines(ROWS, "\r\n\r\n")),
        (".JSON", json.dumps(ROWS, indent=2).encode()),
        (".json.gz", gzip.compress(json.dumps({"version": 2, "data": ROWS}).encode(), mtime=0)),
        (
            ".jsonl",
            encode_json_lines(
                [{**WHEN_RECORD, "answer": "at night"}, {**WHO_RECORD, "answer": None}]
            ),
        ),
        (
            ".jsonl",
            encode_json_lines(
                [{**WHEN_RECORD, "answers": ["at night"]}, {**WHO_RECORD, "answers": []}]
            ),
        ),
        ("", encode_squad(*ROWS)),
    ],
    ids=["lines", "windows", "list", "gzip", "one text", "texts", "no suffix"],
)
def test_json_layouts(write_file, suffix, content):
    assert read_data(write_file(f"pump.en{suffix}", content)).examples == EXAMPLES


def test_parquet_and_python_rows(tmp_path):
    import datasets

    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(ROWS), tmp_path / "pump.en.parquet")
    assert read_data(tmp_path / "pump.en.parquet").examples == EXAMPLES
    assert read_data(datasets.Dataset.from_list(ROWS), name="pump.en").examples == EXAMPLES
    assert [len(dataset.examples) for dataset in read_datasets(ROWS)] == [2]


def test_mrqa_is_keyed_by_qid(write_file):
    paragraph = {"context": CONTEXT, "qas": [{"id": "old", "qid": "new", "question": "When?"}]}
    assert read_data(write_file("a.jsonl", encode_json_lines([paragraph]))).examples[0].id == "new"


def test_withheld_labels_are_not_unanswerable(write_file):
    dataset = read_data(write_file("test", encode_squad({**WHEN_RECORD, "answers": []})))
    assert not dataset.examples[0].labelled
    with pytest.raises(UserError, match="test: has no answers, which training needs"):
        select_trainable_examples(dataset)
    declared = read_data(
        write_file("dev", encode_squad({**WHEN_RECORD, "answers": [], "is_impossible": True}))
    )
    assert declared.examples[0].unanswerable


@pytest.mark.parametrize(
    "unlabelled", [WHO_RECORD, {**WHO_RECORD, "answers": [], "is_impossible": False}]
)
def test_the_error_lists_unlabelled_questions(unlabelled):
    with pytest.raises(UserError, match=r"some questions have no answers.*: 2\."):
        select_trainable_examples(read_data([ROWS[0], unlabelled]))


INVALID_FILES = {
    "truncated.jsonl": (encode_json_lines(ROWS)[:-9], r"line 2, column \d+: not valid JSON"),
    "deep.json": (b"[" * 2000 + b"]" * 2000, "not valid JSON .*depth"),
    "nan.json": (b'[\n{"answer": NaN}]', "line 2, column 12: not valid JSON: NaN is not .*null"),
    "infinity.jsonl": ('{"é": -Infinity}'.encode(), "Infinity is not a JSON value"),
    "high.jsonl": (rb'{"context": "a \ud83d"}', "half of a surrogate pair"),
    "low.jsonl": (rb'{"context": "a \ude00"}', "half of a surrogate pair"),
    "ragged.json": (b'{"question": ["a"], "context": []}', "the columns differ in length"),
    "spans.jsonl": (
        encode_squad({**WHEN_RECORD, "detected_answers": [{"char_spans": [1]}]}),
        '"char_spans"',
    ),
    "numbers.json": (b"[1]", r"\[0\]: expected a row, but got a value of type int"),
    "qas.json": (b'{"data": [{"paragraphs": [{"context": ""}]}]}', r'paragraphs\[0\]: "qas"'),
    "list.jsonl": (
        encode_json_lines([{**WHEN_RECORD, "context": ["a"]}]),
        "line 1: the context is of type list",
    ),
    "both.json": (encode_squad({**ROWS[0], "is_impossible": True}), "yet there is an answer"),
    "text.json": (
        encode_squad({**WHEN_RECORD, "answers": [{"span": "pump"}]}),
        'an answer has no "text"',
    ),
    "truncated.json.gz": (gzip.compress(encode_squad(*ROWS))[:-12], "not a valid gzip file"),
    "text.xlsx": (b"question,context", "not a readable workbook"),
    "text.parquet": (b"question,context", "not a readable Parquet file"),
    "rows.pkl": (b"", "are not supported"),
}


@pytest.mark.parametrize("name", INVALID_FILES)
def test_invalid_files_raise_a_user_error(write_file, name):
    content, message = INVALID_FILES[name]
    with pytest.raises(UserError, match=f"{name}.*{message}"):
        read_data(write_file(name, content))


def test_a_missing_file_raises_a_user_error(tmp_path):
    with pytest.raises(UserError, match=r"absent\.csv: cannot be read"):
        read_data(tmp_path / "absent.csv")


def test_files_over_the_uncompressed_size_limit_are_rejected(write_file, tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "MIN_SIZE_LIMIT_BYTES", limits.MIB)
    padding = b" " * (2 * limits.MIB)
    with zipfile.ZipFile(tmp_path / "big.xlsx", "w", zipfile.ZIP_DEFLATED) as workbook:
        workbook.writestr("xl/worksheets/sheet1.xml", padding)
    for path in (
        tmp_path / "big.xlsx",
        write_file("big.json.gz", gzip.compress(encode_squad(*ROWS) + padding)),
    ):
        with pytest.raises(UserError, match="more than 1 MiB"):
            read_data(path)


@pytest.mark.parametrize("limit", ["MAX_ROWS", "MAX_LINES", "MAX_JSON_CHARACTERS"])
def test_size_limits(write_file, monkeypatch, limit):
    monkeypatch.setattr(limits, limit, 1)
    with pytest.raises(UserError, match="the limit of 1 "):
        read_data(write_file("rows.jsonl", encode_json_lines(ROWS)))


def test_files_with_the_same_name_are_separate_data_sets(write_file):
    paths = [write_file(f"{directory}/dev.jsonl", encode_json_lines(ROWS)) for directory in "ab"]
    domains = [{example.domain for example in dataset.examples} for dataset in read_datasets(paths)]
    assert domains == [{str(path)} for path in paths]
    with pytest.raises(UserError, match="both have the id '1'"):
        read_datasets([paths[0], paths[0]])


def test_a_domain_in_several_files_is_reported(write_file, caplog):
    paths = [
        write_file(f"{row['id']}.jsonl", encode_json_lines([{**row, "domain": "pumps"}]))
        for row in ROWS
    ]
    assert [dataset.examples[0].domain for dataset in read_datasets(paths)] == ["pumps", "pumps"]
    assert "count as one data set in: pumps" in caplog.text


def test_leakage_detection_ignores_ids_case_and_whitespace(caplog):
    unrelated = Example("c", "When?", "The fan runs by day.")
    warn_on_leakage(EXAMPLES, [unrelated], "train", "val")
    assert not caplog.messages
    validation = [Example("a", "WHEN ?", f" {CONTEXT}"), Example("b", "Why?", CONTEXT), unrelated]
    warn_on_leakage(EXAMPLES, validation, "train", "val")
    assert "val shares 1 of its 3 questions and 1 of its 2 passages with train" in caplog.text
