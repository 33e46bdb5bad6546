"""The `adapt` command."""

import shlex
from pathlib import Path
from typing import Annotated

from typer import Option

import robustqa
from robustqa.adaptation.defaults import DEFAULT_MINUTES, DEFAULT_MODEL, DEFAULT_SEED
from robustqa.cli.options import AcceptFormatterChanges, Files, Home, Json, Overwrite, Plugins
from robustqa.cli.output import print_json, print_line, print_table
from robustqa.cli.read_options import with_read_options
from robustqa.records import ReadOptions


@with_read_options
def adapt(
    files: Files,
    output: Annotated[Path, Option(help="The model directory to write.")],
    read: ReadOptions,
    model: Annotated[
        str, Option(help="The base model: a directory, a hub name or a run id.")
    ] = DEFAULT_MODEL,
    minutes: Annotated[float, Option(help="The time budget.")] = DEFAULT_MINUTES,
    recipe: Annotated[
        list[str] | None,
        Option(help="A recipe to try, such as varied. Repeatable.", show_default="by time budget"),
    ] = None,
    general: Annotated[
        list[Path] | None,
        Option(help="General-domain questions, to measure forgetting. Repeatable."),
    ] = None,
    seed: Annotated[
        int, Option(min=0, max=2**32 - 1, help="Seeds the training order and dropout.")
    ] = DEFAULT_SEED,
    overwrite: Overwrite = False,
    plugin: Plugins = None,
    accept_formatter_changes: AcceptFormatterChanges = False,
    home: Home = None,
    json: Json = False,
) -> None:
    """Adapt a model to your domain with about 100 labelled questions, and cross-validate it."""
    from robustqa.adaptation.summary import build_conclusions, build_tables

    result = robustqa.adapt(
        files,
        output,
        model=model,
        minutes=minutes,
        recipes=recipe or (),
        general=general,
        read=read,
        seed=seed,
        overwrite=overwrite,
        plugins=plugin or (),
        accept_formatter_changes=accept_formatter_changes,
        home=home,
    )
    if json:
        print_json(result)
        return
    for table in build_tables(result):
        print_table(*table)
    for line in build_conclusions(result):
        print_line(line)
    print_line(f"Model: {result['output']}")
    print_line(f"Open MLflow: robustqa ui --home {shlex.quote(result['home'])}")
