"""Times CLI commands and the equivalent Python calls, at 1x and 10x a typical data size.

python benchmarks/scale.py DATA_FILE [--model M] [--job NAME] [--json]
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import chdir
from itertools import cycle, islice
from pathlib import Path
from typing import Any, NamedTuple

import robustqa
from robustqa.cli.output import print_json, print_table

DEFAULT_MODEL = "distilbert/distilbert-base-uncased-distilled-squad"
DATA_FILE, PREDICTIONS_FILE, EXPERIMENT_FILE = "data.jsonl", "predictions.json", "experiment.json"
# Measure from a small process, because a child inherits its parent's peak RSS.
PEAK_MEMORY_SCRIPT = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss // 1024)
"""


class Job(NamedTuple):
    typical_size: int
    command: list[str]
    call: Callable[[], object]


def create_jobs(model: str) -> dict[str, Job]:
    """Write the experiment file, and return the jobs by name."""
    stages = {"train": {"train": ["all"], "epochs": 1}}
    Path(EXPERIMENT_FILE).write_text(
        json.dumps({"model": model, "data": {"all": DATA_FILE}, "stages": stages})
    )
    return {
        "check": Job(25_000, ["data", "check", DATA_FILE], lambda: robustqa.check_data(DATA_FILE)),
        "convert": Job(
            25_000,
            ["data", "convert", DATA_FILE, "--output", "out.jsonl", "--overwrite"],
            lambda: robustqa.convert_data(DATA_FILE, "out.jsonl", overwrite=True),
        ),
        "score": Job(
            25_000,
            ["score", PREDICTIONS_FILE, DATA_FILE],
            lambda: robustqa.score(PREDICTIONS_FILE, DATA_FILE),
        ),
        # A dry run reads, validates, tokenizes and windows all the data, and times a few steps.
        "prepare": Job(
            25_000,
            ["run", EXPERIMENT_FILE, "--dry-run"],
            lambda: robustqa.run(EXPERIMENT_FILE, dry_run=True),
        ),
        "predict": Job(
            100,
            ["predict", model, DATA_FILE, "--output", "out.jsonl", "--overwrite"],
            lambda: robustqa.predict(model, DATA_FILE, "out.jsonl", overwrite=True),
        ),
        "evaluate": Job(
            100, ["evaluate", model, DATA_FILE], lambda: robustqa.evaluate(model, DATA_FILE)
        ),
        # The Python call uses a separate home, or it would reuse the command's cached stages.
        "run": Job(
            50, ["run", EXPERIMENT_FILE], lambda: robustqa.run(EXPERIMENT_FILE, home="python")
        ),
    }


def write_data(examples: list[robustqa.Example], size: int) -> None:
    """Write `size` rows by repeating `examples`, varying each repeat to avoid cache hits."""
    with Path(DATA_FILE).open("w") as file:
        for index, example in enumerate(islice(cycle(examples), size)):
            start, end = example.spans[0]
            row = {
                "id": index,
                "question": example.question,
                "context": f"{example.context} Copy {index // len(examples)}.",
                "answers": {"text": [example.context[start:end]], "answer_start": [start]},
            }
            print(json.dumps(row), file=file)
    Path(PREDICTIONS_FILE).write_text(json.dumps(dict.fromkeys(range(size), "the first one")))


def measure_job(job: Job, *, include_python: bool) -> dict[str, Any]:
    command = [
        sys.executable,
        "-c",
        PEAK_MEMORY_SCRIPT,
        sys.executable,
        "-m",
        "robustqa",
        *job.command,
    ]
    start_time = time.perf_counter()
    peak_megabytes = int(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)
    measurements = {
        "command_seconds": time.perf_counter() - start_time,
        "peak_megabytes": peak_megabytes,
    }
    if include_python:
        start_time = time.perf_counter()
        job.call()
        measurements["python_seconds"] = time.perf_counter() - start_time
    return measurements


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path)
    parser.add_argument("--model", default=DEFAULT_MODEL, help="a hub name, or an absolute path")
    parser.add_argument("--job", action="append", help="default: all")
    parser.add_argument("--commands-only", action="store_true")
    parser.add_argument("--json", action="store_true")
    options = parser.parse_args()
    examples = [example for example in robustqa.read_data(options.file).examples if example.spans]

    rows = []
    with tempfile.TemporaryDirectory() as temp_directory, chdir(temp_directory):
        for name, job in create_jobs(options.model).items():
            for size in (job.typical_size, 10 * job.typical_size):
                if not options.job or name in options.job:
                    write_data(examples, size)
                    measurements = measure_job(job, include_python=not options.commands_only)
                    rows.append({"job": name, "questions": size, **measurements})
    if options.json:
        print_json(rows)
    else:
        print_table(options.model, list(rows[0]), [list(row.values()) for row in rows])


if __name__ == "__main__":
    main()
