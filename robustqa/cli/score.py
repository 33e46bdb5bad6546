"""The `score` command, and the table of scores that other commands also print."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from robustqa.cli.options import Files, Json
from robustqa.cli.output import print_json, print_line, print_table
from robustqa.cli.read_options import with_read_options
from robustqa.records import ReadOptions
from robustqa.scoring.metrics import Rule

if TYPE_CHECKING:
    from robustqa.scoring.scores import Scores, Summary

RuleOption = Annotated[
    Rule,
    Option(
        help="The scoring rule. For each data set, auto selects korquad if it is Korean, "
        "characters for other non-English languages, squad2 if it has unanswerable "
        "questions, and otherwise squad1. mlqa selects the variant for the contexts' language."
    ),
]


@with_read_options
def score(
    predictions: Annotated[Path, Argument(help="Predictions: .json, .jsonl, .csv or .xlsx.")],
    files: Files,
    read: ReadOptions,
    rule: RuleOption = "auto",
    json: Json = False,
) -> None:
    """Score a file of predictions by the official rules."""
    from robustqa.scoring import predictions as scoring

    scores = scoring.score(predictions, files, rule=rule, read=read)
    if json:
        print_json(scores)
    else:
        print_scores(str(predictions), scores)
        print_line(f"Missing predictions: {scores['missing']}. Unknown ids: {scores['unknown']}.")


def print_scores(title: str, scores: Scores) -> None:
    header = ["Data set", "Questions", "EM", "F1"]
    print_table(f"{title} (rule: {scores['rule']})", header, build_score_rows(scores))


def build_score_rows(scores: Scores) -> list[list[object]]:
    """Return [name, questions, EM, F1] per data set, then pooled and macro rows for several."""
    rows = []
    for name, dataset in scores["datasets"].items():
        rule_suffix = "" if dataset["rule"] == scores["rule"] else f" ({dataset['rule']})"
        rows.append(_build_row(name + rule_suffix, dataset))
        if "answerable" in dataset and "unanswerable" in dataset:
            rows.append(_build_row("  answerable", dataset["answerable"]))
            rows.append(_build_row("  unanswerable", dataset["unanswerable"]))
    if len(scores["datasets"]) > 1:
        rows.append(_build_row("pooled", scores["pooled"]))
        rows.append(["macro", "", scores["macro"]["em"], scores["macro"]["f1"]])
    return rows


def _build_row(name: str, summary: Summary) -> list[object]:
    return [name, summary["questions"], summary["em"], summary["f1"]]
