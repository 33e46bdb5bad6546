import csv
import io
import json

import pytest
from typer.testing import CliRunner

from robustqa import ReadOptions, compare
from robustqa.analysis.tables import build_abstention_table, build_results_table
from robustqa.cli.app import app
from robustqa.reports.table_formats import render_csv


def get_abstention_values(scores):
    return {name: score["value"] for name, score in scores["abstention"].items()}


def test_scores_are_split_by_answerability(tmp_path):
    data, answering, abstaining = (tmp_path / name for name in ("a.jsonl", "b.json", "c.json"))
    rows = [
        {
            "id": f"q{index}",
            "question": "Which?",
            "context": f"red barn {index}",
            "answer": "red barn" if index < 30 else "NONE",
            "domain": "mixed" if index >= 20 else "answerable",
        }
        for index in range(40)
    ]
    data.write_text("".join(json.dumps(row) + "\n" for row in rows))
    answering.write_text(json.dumps({row["id"]: "red" for row in rows}))
    texts = ["red barn"] * 6 + [""] * 32 + ["red"] * 2
    abstaining.write_text(json.dumps({f"q{index}": text for index, text in enumerate(texts)}))
    result = compare(answering, abstaining, data=data, read=ReadOptions(no_answer=("NONE",)))

    baseline, system = result["systems"]
    assert list(get_abstention_values(baseline["pooled"]).values()) == pytest.approx(
        [0, 200 / 3, 0, 0, 25]
    )
    assert get_abstention_values(system["pooled"]) == {
        "answerable_em": 20,
        "answerable_f1": 20,
        "unanswerable": 80,
        "abstention_rate": 80,
        "always_abstain": 25,
    }
    expected = {"answerable_em": 30, "answerable_f1": 30, "abstention_rate": 70}
    assert get_abstention_values(system["datasets"]["answerable"]) == expected
    assert get_abstention_values(system["datasets"]["mixed"])["always_abstain"] == 50

    _, header, table_rows = build_results_table(result)
    assert table_rows[1][header.index("Abstention rate")].startswith("80.0 [")
    csv_rows = list(csv.DictReader(io.StringIO(render_csv(result))))
    assert [row["unanswerable"] for row in csv_rows[3:]] == ["80.0", "", "80.0"]
    command = ["compare", answering, abstaining, "--data", data, "--no-answer", "NONE"]
    output = CliRunner().invoke(app, list(map(str, command)), catch_exceptions=False).stdout
    assert "Always abstaining" in output


def test_a_missing_prediction_is_not_an_abstention(write_data):
    data, write_predictions = write_data()
    partial = write_predictions("partial.json", range(30), answered_indexes=range(50))
    result = compare(partial, data=data)

    assert "abstention" not in result["systems"][0]["pooled"]
    assert not build_abstention_table(result).rows
