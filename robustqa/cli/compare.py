"""The `compare` and `report` commands."""

from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Argument, Option

import robustqa
from robustqa.cli.options import (
    AcceptFormatterChanges,
    Home,
    Json,
    Overwrite,
    Plugins,
    Set,
    expand_parameter,
)
from robustqa.cli.output import print_json, print_line, print_table
from robustqa.cli.read_options import with_read_options
from robustqa.records import ReadOptions
from robustqa.scoring.metrics import Rule

References = Annotated[
    list[str],
    Argument(
        help="Experiment files, builtin:NAME, stored studies or variants, run ids, prediction "
        "files or models. The first is the baseline."
    ),
]


def _build_selection(
    stage: Annotated[
        str | None, Option(help="The stage to compare.", show_default="the last")
    ] = None,
    group: Annotated[
        str | None, Option(help="The data group.", show_default="the last one scored")
    ] = None,
    metric: Annotated[Literal["em", "f1"], Option(help="The metric to test.")] = "f1",
    suite: Annotated[str | None, Option(help="The suite that the runs used.")] = None,
    data_dir: Annotated[Path | None, Option(help="The --data-dir that the runs used.")] = None,
    set_: Set = None,
    plugin: Plugins = None,
    accept_formatter_changes: AcceptFormatterChanges = False,
    data: Annotated[
        list[Path] | None, Option(help="The questions for prediction files and models. Repeatable.")
    ] = None,
    rule: Annotated[
        Rule | None, Option(help="The scoring rule.", show_default="the runs' rule, else auto")
    ] = None,
) -> dict[str, Any]:
    """Map the options that both commands have to keyword arguments of the Python API."""
    return {
        "stage": stage,
        "group": group,
        "metric": metric,
        "suite": suite,
        "data_dir": data_dir,
        "overrides": set_ or (),
        "plugins": plugin or (),
        "accept_formatter_changes": accept_formatter_changes,
        "data": data,
        "rule": rule,
    }


with_selection_options = expand_parameter("selection", _build_selection)


@with_read_options
@with_selection_options
def compare(
    references: References,
    *,
    selection: dict[str, Any],
    read: ReadOptions,
    home: Home = None,
    json: Json = False,
) -> None:
    """Test whether each system is significantly better or worse than the first."""
    from robustqa.analysis.tables import (
        build_abstention_table,
        build_auxiliary_table,
        build_differences_table,
        build_scores_table,
    )

    comparison = robustqa.compare(*references, read=read, home=home, **selection)
    if json:
        print_json(comparison)
        return
    for build_table in (
        build_scores_table,
        build_abstention_table,
        build_differences_table,
        build_auxiliary_table,
    ):
        if (table := build_table(comparison)).rows:
            print_table(*table)
    for note in comparison["notes"]:
        print_line(note)


@with_read_options
@with_selection_options
def report(
    references: References,
    *,
    output: Annotated[
        Path,
        Option(help="The .html page; .md, .csv or .tex for its table; .svg for its PCA figure."),
    ] = Path("report.html"),
    embeddings: Annotated[
        bool, Option(help="Draw the PCA figure, which loads and runs the models.")
    ] = True,
    selection: dict[str, Any],
    read: ReadOptions,
    overwrite: Overwrite = False,
    home: Home = None,
    json: Json = False,
) -> None:
    """Write a comparison, with figures and examples, as one self-contained page."""
    result = robustqa.report(
        *references,
        output=output,
        overwrite=overwrite,
        embeddings=embeddings,
        read=read,
        home=home,
        **selection,
    )
    if json:
        print_json(result)
        return
    for line in [*result["comparison"]["notes"], *result["omitted"]]:
        print_line(line)
    print_line(f"Wrote {result['output']}")
