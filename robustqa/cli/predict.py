"""The `evaluate` and `predict` commands."""

from pathlib import Path
from typing import Annotated

from typer import Option

import robustqa
from robustqa.cli.options import (
    AcceptFormatterChanges,
    AlwaysAnswer,
    Files,
    Home,
    Json,
    Model,
    Overwrite,
    Plugins,
    Set,
)
from robustqa.cli.output import print_json, print_line
from robustqa.cli.read_options import with_read_options
from robustqa.cli.score import RuleOption, print_scores
from robustqa.records import ReadOptions

Int8 = Annotated[bool, Option("--int8", help="Quantize: faster on a CPU, changes a few answers.")]


@with_read_options
def evaluate(
    model: Model,
    files: Files,
    read: ReadOptions,
    rule: RuleOption = "auto",
    always_answer: AlwaysAnswer = False,
    accept_formatter_changes: AcceptFormatterChanges = False,
    int8: Int8 = False,
    set_: Set = None,
    plugin: Plugins = None,
    home: Home = None,
    json: Json = False,
) -> None:
    """Score a model on labelled questions."""
    scores = robustqa.evaluate(
        model,
        files,
        read=read,
        rule=rule,
        always_answer=always_answer,
        accept_formatter_changes=accept_formatter_changes,
        int8=int8,
        overrides=set_ or (),
        plugins=plugin or (),
        home=home,
    )
    if json:
        print_json(scores)
    else:
        print_scores(model, scores)


@with_read_options
def predict(
    model: Model,
    files: Files,
    output: Annotated[Path, Option(help="A .json, .jsonl, .csv or .xlsx file.")],
    read: ReadOptions,
    alternatives: Annotated[int, Option(min=0, help="Next best answers to list in .jsonl.")] = 3,
    overwrite: Overwrite = False,
    always_answer: AlwaysAnswer = False,
    accept_formatter_changes: AcceptFormatterChanges = False,
    int8: Int8 = False,
    set_: Set = None,
    plugin: Plugins = None,
    home: Home = None,
    json: Json = False,
) -> None:
    """Write a model's answers to a file."""
    result = robustqa.predict(
        model,
        files,
        output,
        read=read,
        alternatives=alternatives,
        overwrite=overwrite,
        always_answer=always_answer,
        accept_formatter_changes=accept_formatter_changes,
        int8=int8,
        overrides=set_ or (),
        plugins=plugin or (),
        home=home,
    )
    if json:
        print_json(result)
        return
    print_line(f"Wrote {result['questions']:,} answers to {result['output']}.")
    if result["can_abstain"]:
        abstained_count, question_count = result["abstained"], result["questions"]
        hint = " --always-answer gives the best span instead." if abstained_count else ""
        print_line(
            f"Abstained on {abstained_count:,} of {question_count:,} questions "
            f"({abstained_count / question_count:.1%}).{hint}"
        )
    elif not always_answer:
        print_line("This model cannot abstain: it gives its best span even if there is no answer.")
