"""The `runs` command."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated, Literal

from typer import Argument, Option

import robustqa
from robustqa.cli.options import Home, Json
from robustqa.cli.output import print_json, print_line, print_table

if TYPE_CHECKING:
    from robustqa.analysis.listing import ListedRun


def runs(
    names: Annotated[
        list[str] | None, Argument(help="Studies, variants or ids. * and ? are wildcards.")
    ] = None,
    suite: Annotated[str | None, Option(help="Only runs on this suite.")] = None,
    stage: Annotated[str | None, Option(help="Only this stage.")] = None,
    status: Annotated[
        Literal["running", "finished", "failed", "killed"] | None, Option(help="Only this status.")
    ] = None,
    group: Annotated[str | None, Option(help="Only scores on this data group.")] = None,
    min_f1: Annotated[float | None, Option(help="Only runs with at least this F1.")] = None,
    sort: Annotated[
        Literal["started", "em", "f1"], Option(help="Newest or best first.")
    ] = "started",
    limit: Annotated[int | None, Option(min=1, help="The maximum number of runs.")] = None,
    home: Home = None,
    json: Json = False,
) -> None:
    """List the stored stages and their scores."""
    listing = robustqa.runs(
        *names or (),
        suite=suite,
        stage=stage,
        status=status,
        group=group,
        min_f1=min_f1,
        sort=sort,
        limit=limit,
        home=home,
    )
    if json:
        print_json(listing)
    elif not listing["runs"]:
        print_line(f"No runs found in {listing['home']}.")
    else:
        header = ["Id", "Variant", "Stage", "Suite", "Status", "Group", "EM", "F1"]
        rows = [row for run in listing["runs"] for row in _build_run_rows(run)]
        print_table(f"Runs in {listing['home']}", header, rows)
        all_scores = (scores for run in listing["runs"] for scores in run["scores"].values())
        if any("chose" in scores for scores in all_scores):
            print_line(
                "* This group was used for model selection, so its scores have selection bias."
            )


def _build_run_rows(run: ListedRun) -> Iterator[list[object]]:
    status = "reused" if run["reused"] else run["status"]
    suffix = ", no model" if run["status"] == "finished" and not run["model"] else ""
    run_cells = [run["id"], run["variant"], run["stage"], run["suite"] or "none", status + suffix]
    score_rows: list[list[object]] = []
    for group, scores in run["scores"].items():
        label = f"{group}*" if "chose" in scores else group
        score_rows.append([label, scores["pooled"]["em"], scores["pooled"]["f1"]])
        if last_step := scores.get("last_step"):
            score_rows.append(["  last step", last_step["em"], last_step["f1"]])
    for row in score_rows or [["", "", ""]]:
        yield [*run_cells, *row]
        run_cells = [""] * len(run_cells)
