"""The `export` command."""

import shlex
from pathlib import Path
from typing import Annotated

from typer import Option

import robustqa
from robustqa.cli.options import AcceptFormatterChanges, Home, Json, Model, Overwrite, Plugins
from robustqa.cli.output import print_json, print_line
from robustqa.exporters.formats import ExportFormat


def export(
    model: Model,
    output: Annotated[Path, Option(help="The directory to write.")],
    format_: Annotated[
        ExportFormat,
        Option("--format", help="onnx for the network only, mlflow for text in and out."),
    ] = "onnx",
    overwrite: Overwrite = False,
    plugin: Plugins = None,
    accept_formatter_changes: AcceptFormatterChanges = False,
    home: Home = None,
    json: Json = False,
) -> None:
    """Export a model for an ONNX runtime, or for MLflow's serving and registry."""
    exported = robustqa.export(
        model,
        output,
        format=format_,
        overwrite=overwrite,
        plugins=plugin or (),
        accept_formatter_changes=accept_formatter_changes,
        home=home,
    )
    if json:
        print_json(exported)
        return
    print_line(f"Wrote {exported['output']}: {', '.join(exported['files'])}.")
    if "largest_difference" in exported:
        print_line(f"Its logits are within {exported['largest_difference']:.1e} of torch's.")
    else:
        directory = shlex.quote(exported["output"])
        print_line(f"Serve it: mlflow models serve --model-uri {directory} --env-manager local")
