"""Runs each page's code samples in order, offline, with tiny models under the real hub names."""

import csv
import json
import os
import re
import shutil
import subprocess
import sys
from collections import Counter
from types import ModuleType

import pytest
import typer
from support.docs import PAGES, REPOSITORY, read_code_blocks, read_page

import robustqa
from robustqa.cli.app import app
from robustqa.testing import tiny_data, tiny_model

HUB_MODELS = [
    "deepset/roberta-base-squad2",
    "deepset/tinyroberta-squad2",
    "distilbert/distilbert-base-uncased-distilled-squad",
]
PAGES_WITH_SAMPLES = [page for page in PAGES if read_code_blocks(page)]
# Bash expands each command line and, with no programs on PATH, passes it to this handler.
RECORD_COMMANDS = r"""
command_not_found_handle() { printf '%s\n' "$(printf '%s\t' "$@")" >> "$COMMAND_LOG"; }
set -eu
"""


@pytest.fixture(scope="module")
def sample_inputs(tmp_path_factory):
    """A hub cache, and a working directory with the data files that the samples name."""
    root = tmp_path_factory.mktemp("samples")
    for name in HUB_MODELS:
        repository = root / "hub" / f"models--{name.replace('/', '--')}"
        tiny_model(repository / "snapshots" / ("0" * 40))
        (repository / "refs").mkdir()
        (repository / "refs/main").write_text("0" * 40)

    working_directory = root / "work"
    shutil.copytree(REPOSITORY / "experiments", working_directory / "experiments")
    suite = json.loads((REPOSITORY / "experiments/suites/small.json").read_text())
    for seed, group in enumerate(suite["data"].values()):
        sources = tiny_data(root / "generated", questions=2, seed=seed)["train"].values()
        for source, path in zip(sources, group.values(), strict=True):
            destination = working_directory / "data" / path
            destination.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(source, destination)

    for seed, name in enumerate(["labels", "more", "test", "questions"], start=10):
        source = tiny_data(root / "generated", questions=20, seed=seed)["train"]["logs"]
        examples = robustqa.read_data(source).examples
        rows = [[example.question, example.context, example.answers[0]] for example in examples]
        if name in ("labels", "test"):
            rows[0][2] = "NONE"
        with (working_directory / f"{name}.csv").open("w", newline="") as file:
            csv.writer(file).writerows([["question", "context", "answer"], *rows])
    return root


@pytest.fixture
def working_directory(sample_inputs, home, tmp_path, monkeypatch):
    directory = shutil.copytree(sample_inputs / "work", tmp_path / "work")
    monkeypatch.chdir(directory)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(sample_inputs / "hub"))
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{home}/mlflow.db")
    monkeypatch.syspath_prepend(REPOSITORY / "examples")
    return directory


@pytest.fixture
def reduced_workload(monkeypatch):
    """`run` defaults to one seed and to tiny data, and `adapt` tries one recipe."""
    run, adapt = robustqa.run, robustqa.adapt

    def run_on_tiny_data(experiment, **options):
        if not options.get("overrides"):
            options["overrides"] = {"seed": 1}
            options["suite"] = options.get("suite") or "small"
            options["data_dir"] = options.get("data_dir") or "data"
        return run(experiment, **options)

    def adapt_with_one_recipe(*arguments, **options):
        return adapt(*arguments, **options | {"recipes": ["brief"]})

    monkeypatch.setattr(robustqa, "run", run_on_tiny_data)
    monkeypatch.setattr(robustqa, "adapt", adapt_with_one_recipe)


def expand_robustqa_commands(script, log_path):
    """Return the arguments of each `robustqa` command in a shell script, without running any."""
    log_path.write_text("")
    subprocess.run(
        [shutil.which("bash"), "--norc", "-c", RECORD_COMMANDS + script.replace(".venv/bin/", "")],
        env={"PATH": os.devnull, "COMMAND_LOG": str(log_path)},
        check=True,
        timeout=60,
    )
    commands = [line.split("\t")[:-1] for line in log_path.read_text().splitlines()]
    return [words[words.index("robustqa") + 1 :] for words in commands if "robustqa" in words]


def parse_command(arguments):
    """Raise a usage error if the command-line parser rejects `arguments`."""
    command = typer.main.get_command(app)
    while hasattr(command, "commands"):
        command, arguments = command.commands[arguments[0]], arguments[1:]
    command.make_context(command.name, list(arguments))


def is_executable_offline(arguments, page):
    if arguments[0] == "ui" or arguments[:2] == ["data", "fetch"]:
        return False  # One serves until it is interrupted, and the other downloads data.
    if page == "examples/README.md":
        return False  # It needs the example package to be installed.
    # These need a GPU, or train dozens of stages.
    return not ("full" in arguments or (page == "docs/results.md" and "--suite" in arguments))


def test_the_samples_are_found():
    languages = Counter(block.language for page in PAGES for block in read_code_blocks(page))
    assert languages.keys() == {"csv", "json", "python", "sh", "text", "toml"}
    assert languages.total() == sum(read_page(page).count("```") for page in PAGES) / 2


@pytest.mark.parametrize("page", PAGES_WITH_SAMPLES)
@pytest.mark.usefixtures("reduced_workload")
def test_samples_run(page, working_directory, tmp_path, monkeypatch):
    notebook = ModuleType("notebook")
    monkeypatch.setitem(sys.modules, notebook.__name__, notebook)
    blocks = read_code_blocks(page)
    executed_arguments = set()
    for block in blocks:
        if block.file_name:
            (working_directory / block.file_name).write_text(block.code)
        if block.language == "python":
            exec(compile(block.code, page, "exec"), vars(notebook))
        elif block.language == "sh":
            commands = expand_robustqa_commands(block.code, tmp_path / "commands.log")
            assert len(commands) >= len(re.findall(r"\brobustqa [a-z]", block.code))
            for arguments in commands:
                parse_command(arguments)
                if is_executable_offline(arguments, page):
                    assert not app(arguments, prog_name="robustqa", standalone_mode=False)
                    executed_arguments.update(arguments)

    experiment_files = {block.file_name for block in blocks if block.language == "json"}
    assert experiment_files <= executed_arguments
