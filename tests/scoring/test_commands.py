"""The `score` and `data` commands."""

import json
import subprocess
import sys

import pytest

from robustqa.cli.app import app

READ_FLAGS = ["--column", "context=review", "--no-answer", "n/a", "--encoding", "cp1252"]


@pytest.fixture(autouse=True)
def input_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    labels = "id;question;review;answer\n[red]a;Who?;Zoë cooks.;zoë\nb;Why?;Zoë cooks.;n/a\n"
    (tmp_path / "labels.csv").write_text(labels, encoding="cp1252")
    (tmp_path / "predictions.json").write_text('{"b": "", "c": "Ann"}')


def run_subprocess(*arguments, python_flags=()):
    command = [sys.executable, *python_flags, "-m", "robustqa", *arguments]
    return subprocess.run(command, capture_output=True, encoding="utf-8")


@pytest.fixture
def run_command(capsys):
    """Run a command in this process, and return its stdout with whitespace collapsed."""

    def run(*arguments):
        app(list(arguments), standalone_mode=False)
        return " ".join(capsys.readouterr().out.split())

    return run


def test_score_prints_json_without_importing_heavy_libraries():
    arguments = ["score", "predictions.json", "labels.csv", *READ_FLAGS, "--json"]
    result = run_subprocess(*arguments, python_flags=["-X", "importtime"])
    scores = json.loads(result.stdout)
    assert (scores["pooled"]["f1"], scores["missing"], scores["unknown"]) == (50, 1, 1)
    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert "orjson" in imported
    assert imported.isdisjoint({"torch", "transformers", "mlflow", "pyarrow", "openpyxl", "pooch"})


def test_converted_data_is_scored_without_flags(run_command):
    run_command("data", "convert", "labels.csv", "--output", "clean.jsonl", *READ_FLAGS)
    table = run_command("score", "predictions.json", "clean.jsonl")
    assert "(rule: squad2)" in table
    assert "clean 2 50.0 50.0 answerable 1 0.0 0.0 unanswerable 1 100.0 100.0" in table
    assert "Missing predictions: 1. Unknown ids: 1." in table


def test_check_prints_findings_with_verbatim_ids(run_command):
    report = run_command("data", "check", *["labels.csv"] * 2, *READ_FLAGS)
    assert "questions 2, passages 1, answerable 1, unanswerable 1" in report
    assert "spacing and punctuation 1 [red]a" in report
    assert "Shared by labels.csv and labels.csv: questions 2, passages 1." in report


@pytest.mark.parametrize(
    ("flags", "message"), [([], "labels.csv: is not UTF-8"), (["--column", "review"], "ROLE=NAME")]
)
def test_a_user_error_prints_one_line(flags, message):
    result = run_subprocess("data", "check", "labels.csv", *flags)
    assert (result.returncode, result.stdout, result.stderr.count("\n")) == (1, "", 1)
    assert message in result.stderr
