"""The command's entry point: start-up, shared options, and escaping of control characters."""

import json
import logging
import sys
from pathlib import Path
from unittest import mock

import pytest

import robustqa
from robustqa import ReadOptions
from robustqa.cli.app import main
from robustqa.cli.output import print_json
from robustqa.errors import escape_control_characters

NAME = "a\x1b]0;title\x07\x9b2J\rb"
ESCAPED_NAME = r"a\u001b]0;title\u0007\u009b2J\u000db"


@pytest.fixture
def tune_allocator():
    """The real function would change the allocator of the test process."""
    with mock.patch("robustqa.cli.app.tune_allocator", autospec=True) as function:
        yield function


@pytest.fixture
def run_command(capsys, monkeypatch, tune_allocator):
    """Runs the command in this process, and returns its exit code and its output."""
    logger = logging.getLogger("robustqa")
    for attribute in ("handlers", "level", "propagate"):
        monkeypatch.setattr(logger, attribute, getattr(logger, attribute))

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["robustqa", *map(str, arguments)])
        with pytest.raises(SystemExit) as exit_info:
            main()
        return exit_info.value.code, "".join(capsys.readouterr())

    return run


def test_allocator_is_tuned_before_the_command_runs(run_command, tune_allocator, monkeypatch):
    monkeypatch.setattr(robustqa, "schema", lambda plugins: tune_allocator.call_count)
    assert run_command("schema") == (0, "1\n")


@pytest.mark.parametrize("command", ["compare", "report"])
def test_selection_options_reach_the_python_api(command, run_command, monkeypatch):
    function = mock.Mock(side_effect=robustqa.UserError("stop"))
    monkeypatch.setattr(robustqa, command, function)
    options = (
        "--stage train --group val --metric em --suite small --data-dir data --set seed=1 "
        "--plugin custom.py --accept-formatter-changes --data val.csv --rule squad2 --strict"
    )
    assert run_command(command, "first", "second", *options.split()) == (1, "Error: stop\n")
    expected = {
        "stage": "train",
        "group": "val",
        "metric": "em",
        "suite": "small",
        "data_dir": Path("data"),
        "overrides": ["seed=1"],
        "plugins": [Path("custom.py")],
        "accept_formatter_changes": True,
        "data": [Path("val.csv")],
        "rule": "squad2",
        "read": ReadOptions(strict=True),
    }
    assert function.call_args.args == ("first", "second")
    assert {name: function.call_args.kwargs[name] for name in expected} == expected


def assert_escaped(output):
    assert ESCAPED_NAME in output
    assert set(output).isdisjoint("\x1b\x07\x9b\r")


def test_printable_text_and_line_breaks_are_unchanged():
    text = "漢字 \N{RIGHT-TO-LEFT MARK}עברית\tcolumn\r\nline\n\N{ZERO WIDTH JOINER}C:\\new"
    assert escape_control_characters(text) == text


def test_commands_escape_domains_ids_and_stage_names(experiment, home, tmp_path, run_command):
    data, predictions, file = (tmp_path / name for name in ("d.jsonl", "p.json", "study.json"))
    row = {"question": "Who?", "answers": {"text": ["Ann"], "answer_start": [1]}}
    rows = [
        {**row, "id": f"{NAME}{index}", "context": f"Ann {index}", "domain": domain}
        for index, domain in enumerate([NAME, NAME, "other"])
    ]
    data.write_text("".join(json.dumps(row) + "\n" for row in rows))
    predictions.write_text(json.dumps({rows[0]["id"]: "Ann"}))
    experiment["data"]["val"] = {"val": str(data)}
    experiment["stages"] = {NAME: experiment["stages"]["train"]}
    file.write_text(json.dumps(experiment))
    for arguments in [
        ("data", "check", data),
        ("score", predictions, data),
        ("run", file, "--dry-run"),
        ("run", file),
        ("runs",),
        ("compare", "study"),
        ("evaluate", experiment["model"], data),
    ]:
        exit_code, output = run_command(*arguments)
        assert exit_code == 0, output
        assert_escaped(output)


def test_an_error_message_is_escaped(tmp_path, run_command):
    exit_code, output = run_command("data", "check", tmp_path / f"{NAME}.json")
    assert exit_code == 1
    assert_escaped(output)


def test_a_traceback_is_escaped(run_command, monkeypatch):
    def raise_error(*arguments, **options):
        raise ValueError(NAME)

    monkeypatch.setattr(robustqa, "runs", raise_error)
    exit_code, output = run_command("runs")
    assert exit_code == 1
    assert "Traceback" in output
    assert_escaped(output)


def test_json_output_is_escaped_and_parses_to_the_same_value(capsys):
    print_json({"name": NAME})
    output = capsys.readouterr().out
    assert json.loads(output) == {"name": NAME}
    assert "\x9b" not in output
