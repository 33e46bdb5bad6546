"""`predict` on a table keeps its rows and columns, and reports its abstentions."""

import csv
import datetime
import json

import openpyxl
import pandas as pd
import pytest
from openpyxl.utils.escape import unescape

import robustqa
from robustqa import UserError
from robustqa.cli.app import app

ADDED_COLUMNS = ["Id", "Predicted", "Score", "Start", "End"]
HEADER = ["ticket", "question", "context", "answer"]
CONTEXT = "-5 degrees is cold.\r\nThe kettle is in the kitchen."
ROWS = [
    *([f"{n:03}", f"Where is kettle {n}?", CONTEXT, CONTEXT] for n in range(12, 0, -1)),
    ["=1+1", "Where is kettle 12?", CONTEXT, CONTEXT],
    ["-7", "", CONTEXT, "kitchen"],
    ["", "", "", ""],
    ["Total\x1b_x0041_", "", "", ""],
]
ALWAYS_ABSTAIN = "decoding.no_answer_threshold=-1000"


@pytest.fixture(scope="module")
def reader(get_tiny_model):
    return robustqa.Reader.load(get_tiny_model("bert"), always_answer=True)


def write_csv(path, rows):
    with path.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows(rows)
    return path


def read_table(path):
    if path.suffix == ".csv":
        with path.open(encoding="utf-8", newline="") as file:
            return list(csv.reader(file))
    rows = list(openpyxl.load_workbook(path).active.iter_rows())
    assert all(cell.data_type != "f" for row in rows for cell in row)
    return [["" if c.value is None else unescape(str(c.value)) for c in row] for row in rows]


@pytest.mark.parametrize("suffix", [".csv", ".xlsx"])
def test_every_row_is_kept_in_order_and_scores_as_evaluated(reader, tmp_path, suffix):
    data, output = write_csv(tmp_path / "in.csv", [HEADER, *ROWS]), tmp_path / f"out{suffix}"
    predicted = robustqa.predict(reader, data, output)
    assert (predicted["questions"], predicted["abstained"]) == (13, 0)
    header, *rows = read_table(output)
    assert header == HEADER + ADDED_COLUMNS
    escape_prefix = "'" if suffix == ".csv" else ""
    assert [row[:4] for row in rows] == [
        [escape_prefix + cell if cell in ("=1+1", CONTEXT) else cell for cell in row]
        for row in ROWS
    ]
    for (_, question, *_), row in zip(ROWS[:13], rows, strict=False):
        answer = reader.answer(question, CONTEXT)
        assert row[5].removeprefix(escape_prefix) == answer.text
        assert list(map(float, row[6:])) == pytest.approx(
            [answer.score, answer.start, answer.end], abs=1e-3
        )
    assert rows[12][4:] == rows[0][4:]
    assert [(bool(row[4]), row[5]) for row in rows[13:]] == [(True, ""), (False, ""), (False, "")]

    expected = robustqa.evaluate(reader, data)
    assert expected["pooled"]["f1"] > 0
    assert robustqa.score(output, data) == {**expected, "missing": 0, "unknown": 0}
    assert robustqa.score(output, output)["pooled"] == expected["pooled"]


def test_compare_reads_table_outputs(reader, tmp_path):
    data = write_csv(tmp_path / "in.csv", [HEADER, *ROWS])
    outputs = [tmp_path / "a.csv", tmp_path / "b.xlsx"]
    for output in outputs:
        robustqa.predict(reader, data, output)
    comparison = robustqa.compare(*outputs, data=data, home=tmp_path / "home")
    expected_f1 = robustqa.evaluate(reader, data)["pooled"]["f1"]
    scores = [system["pooled"]["f1"]["value"] for system in comparison["systems"]]
    assert scores == pytest.approx([expected_f1] * 2)


@pytest.mark.parametrize("suffix", [".csv", ".xlsx"])
def test_added_columns_never_replace_input_columns(reader, tmp_path, suffix):
    header = ["Id", "Score", "Predicted", "Predicted_2", *HEADER[1:]]
    row = ["a", "5", "old", "older", "Where?", "kitchen", "kitchen"]
    data, output = write_csv(tmp_path / "in.csv", [header, row]), tmp_path / f"out{suffix}"
    robustqa.predict(reader, data, output)
    written_header, written_row = read_table(output)
    assert written_header == [*header, "Id_2", "Predicted_3", "Score_2", "Start", "End"]
    assert written_row[:8] == [*row, "a"]
    assert robustqa.read_data(data).examples[0].id == "a"
    scores = robustqa.score(output, data)
    assert (scores["pooled"], scores["missing"]) == (robustqa.evaluate(reader, data)["pooled"], 0)


def test_predicted_offsets_are_not_read_as_labels(reader, tmp_path):
    data = write_csv(tmp_path / "in.csv", [["id", "question", "context"], ["a", "Who?", CONTEXT]])
    robustqa.predict(reader, data, tmp_path / "out.csv")
    dataset = robustqa.read_data(tmp_path / "out.csv", name="in")
    assert dataset.examples == robustqa.read_data(data).examples


def test_columns_of_several_inputs_are_merged_and_keep_cell_types(reader, tmp_path):
    date = datetime.datetime(2026, 3, 5)
    frame = pd.DataFrame([{"context": "a b", "question": "Who?", "day": date, "big": 2**60}])
    frame.to_parquet(tmp_path / "b.parquet")
    csv_path = write_csv(tmp_path / "a.csv", [HEADER[:3], ["7", "Why?", "c d"]])
    records = [{"question": "When?", "context": "e f"}]
    robustqa.predict(reader, [csv_path, tmp_path / "b.parquet", records], tmp_path / "out.xlsx")
    rows = list(openpyxl.load_workbook(tmp_path / "out.xlsx").active.values)
    assert [row[:5] for row in rows] == [
        ("ticket", "question", "context", "day", "big"),
        ("7", "Why?", "c d", None, None),
        (None, "Who?", "a b", date, str(2**60)),
        (None, "When?", "e f", None, None),
    ]
    assert all(row[6] and row[6] in row[2] for row in rows[1:])


def test_squad_input_keeps_the_submission_format(reader, tmp_path):
    questions = [{"id": id_, "question": "Where?"} for id_ in ("2", "10")]
    robustqa.predict(reader, [{"context": CONTEXT, "qas": questions}], tmp_path / "out.csv")
    header, *rows = read_table(tmp_path / "out.csv")
    assert (header, [row[0] for row in rows]) == (["Id", "Predicted"], ["10", "2"])


def test_a_cell_that_excel_would_truncate_is_rejected_before_the_model_loads(tmp_path):
    data = write_csv(tmp_path / "in.csv", [HEADER[1:3], ["Who?", "a" * 32_768]])
    with pytest.raises(UserError, match=r"out\.xlsx, row 2: a cell is over Excel's limit"):
        robustqa.predict(tmp_path / "absent", data, tmp_path / "out.xlsx")


def test_abstentions_are_counted_unless_always_answer_is_set(get_tiny_model, tmp_path, capsys):
    rows = [HEADER, *ROWS[:2], ["", "Why?", CONTEXT, ""], ROWS[13]]
    data, output = write_csv(tmp_path / "in.csv", rows), tmp_path / "out.json"

    def run_command(*arguments):
        app([*map(str, arguments), "--set", ALWAYS_ABSTAIN], standalone_mode=False)
        return capsys.readouterr().out

    predict = ["predict", get_tiny_model("bert"), data, "--output", output, "--overwrite"]
    assert "Abstained on 3 of 4 questions (75.0%)." in run_command(*predict)
    assert "bstain" not in run_command(*predict, "--always-answer")
    assert list(map(bool, json.loads(output.read_text()).values())) == [True, True, True, False]
    assert "unanswerable 1 100.0" in " ".join(
        run_command("evaluate", get_tiny_model("bert"), data).split()
    )
    table = run_command("evaluate", get_tiny_model("bert"), data, "--always-answer")
    assert "unanswerable 1 0.0" in " ".join(table.split())

    reader = robustqa.Reader.load(get_tiny_model("bert"), overrides=[ALWAYS_ABSTAIN])
    for always_answer, expected_count in [(True, 0), (False, 3)]:
        result = robustqa.predict(reader, data, output, overwrite=True, always_answer=always_answer)
        assert result["abstained"] == expected_count
