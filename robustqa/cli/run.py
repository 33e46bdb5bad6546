"""The `run` command."""

import shlex
from collections.abc import Iterator
from datetime import timedelta
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

import robustqa
from robustqa.cli.options import Home, Json, Plugins, Set
from robustqa.cli.output import print_json, print_line, print_table
from robustqa.cli.score import build_score_rows
from robustqa.errors import format_truncated_list

if TYPE_CHECKING:
    from robustqa.engine.results import RunResult, StageResult


def run(
    experiments: Annotated[list[str], Argument(help="Experiment files, or builtin:NAME.")],
    suite: Annotated[
        str | None,
        Option(
            help="sample, small, full or a suite file.",
            show_default="sample, unless the experiment defines data",
        ),
    ] = None,
    data_dir: Annotated[Path | None, Option(help="The base of relative data paths.")] = None,
    set_: Set = None,
    plugin: Plugins = None,
    dry_run: Annotated[bool, Option("--dry-run", help="Print the plan; do not train.")] = False,
    force: Annotated[bool, Option("--force", help="Retrain stages that are stored.")] = False,
    home: Home = None,
    json: Json = False,
) -> None:
    """Train and score experiments. Stored stages are reused, and unfinished ones resume."""
    option_pairs = [("--suite", suite), ("--data-dir", data_dir), ("--home", home)]
    option_pairs += [("--plugin", file) for file in plugin or ()]
    options = [str(item) for pair in option_pairs if pair[1] for item in pair]
    print_text = _print_plan if dry_run else partial(_print_scores, options=options)
    print_result = print_json if json else print_text
    try:
        result = robustqa.run(
            [*experiments],
            suite=suite,
            data_dir=data_dir,
            overrides=set_ or (),
            plugins=plugin or (),
            home=home,
            dry_run=dry_run,
            force=force,
        )
    except robustqa.SweepError as error:
        print_result(error.result)
        raise
    # Under torchrun, only rank 0 has results.
    if result["variants"]:
        print_result(result)


def _list_stages(result: RunResult) -> list[tuple[str, StageResult]]:
    return [
        (variant["name"], stage) for variant in result["variants"] for stage in variant["stages"]
    ]


def _format_title(heading: str, result: RunResult) -> str:
    suite = result["suite"]
    return f"{heading} on the suite '{suite}'" if suite else f"{heading} (no suite)"


def _print_scores(result: RunResult, options: list[str]) -> None:
    """Print the results. `options` go into the command that retrains a search's winner."""
    by_dataset = len(result["variants"]) == 1
    rows = [
        [name, stage["name"] + " (reused)" * stage["reused"], *row]
        for name, stage in _list_stages(result)
        for row in _build_stage_rows(stage, by_dataset)
    ]
    header = ["Variant", "Stage", "Group", "Data set", "Questions", "EM", "F1"]
    print_table(_format_title("Scores", result), header, _blank_repeated_cells(rows, 3))
    for note in dict.fromkeys(
        f"* {group} was used to select {scores['chose']}, so its scores have selection bias."
        for _, stage in _list_stages(result)
        for group, scores in stage["scores"].items()
        if "chose" in scores
    ):
        print_line(note)
    for variant in result["variants"]:
        if "error" not in variant and "winner" not in result:
            print_line(f"Model of {variant['name']}: {variant['stages'][-1]['model']}")
    if winner := result.get("winner"):
        print_line(f"Winner: {winner['name']}")
        print_line(f"Train it in full: robustqa run {shlex.join([winner['file'], *options])}")
    print_line(f"Open MLflow: robustqa ui --home {shlex.quote(result['home'])}")


def _build_stage_rows(stage: StageResult, by_dataset: bool) -> Iterator[list[object]]:
    for group, scores in stage["scores"].items():
        label, pooled = group + "*" * ("chose" in scores), scores["pooled"]
        pooled_row: list[object] = ["pooled", pooled["questions"], pooled["em"], pooled["f1"]]
        yield from (
            [label, *row] for row in (build_score_rows(scores) if by_dataset else [pooled_row])
        )
        if last_step := scores.get("last_step"):
            yield [label, "pooled, last step", "", last_step["em"], last_step["f1"]]


def _blank_repeated_cells(rows: list[list[object]], max_columns: int) -> Iterator[list[object]]:
    """Blank the leading cells that equal those of the previous row, up to `max_columns`."""
    for previous_row, row in zip([[], *rows], rows, strict=False):
        count = sum(previous_row[:length] == row[:length] for length in range(1, max_columns + 1))
        yield [""] * count + row[count:]


def _print_plan(result: RunResult) -> None:
    rows: list[list[object]] = [
        [
            name,
            stage["name"],
            "reuse" if stage["reused"] else "train",
            stage["steps"],
            "" if stage["reused"] else _format_duration(stage["estimated_seconds"]),
            format_truncated_list(stage.get("changes", []), 3),
        ]
        for name, stage in _list_stages(result)
    ]
    header = [
        "Variant",
        "Stage",
        "Action",
        "Steps",
        "Time",
        "Changes from the closest stored stage",
    ]
    print_table(_format_title("Plan", result), header, _blank_repeated_cells(rows, 1))
    total_seconds = sum(stage["estimated_seconds"] for _, stage in _list_stages(result))
    print_line(f"Estimated time: {_format_duration(total_seconds)}")


def _format_duration(seconds: float) -> str:
    return str(timedelta(seconds=round(seconds)))
