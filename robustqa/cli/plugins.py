"""Commands that help to write an experiment: `plugins`, `schema` and `copy`."""

import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import orjson
from typer import Argument, Option

import robustqa
from robustqa.cli.options import Json, Overwrite, Plugins
from robustqa.cli.output import print_json, print_line

if TYPE_CHECKING:
    from robustqa.plugin.listing import OptionInfo


def plugins(plugin: Plugins = None, json: Json = False) -> None:
    """List the available components with their options, and any plugin that failed to load."""
    listing = robustqa.plugins(plugin or ())
    if json:
        print_json(listing)
        return
    for component in listing["components"]:
        package = f"{component['package']} {component['version'] or ''}".strip()
        print_line(f"{component['name']} ({component['kind']}, from {package})")
        if component["description"]:
            print_line(f"  {component['description']}")
        for name, option in component["options"].items():
            print_line(f"    {name}: {option['type']}{_format_default(option)}")
            if option["description"]:
                print_line(f"      {option['description']}")
        print_line()
    for problem in listing["problems"]:
        print_line(f"Not usable: {problem['plugin']}: {problem['reason']}")


def _format_default(option: OptionInfo) -> str:
    if "default" in option:
        return f" = {orjson.dumps(option['default']).decode()}"
    return " (required)" if option["required"] else ""


def schema(plugin: Plugins = None, json: Json = False) -> None:
    """Print the JSON Schema of experiment files, for completion and validation in editors."""
    # The output is JSON with or without --json, so redirect what plugins print.
    with redirect_stdout(sys.stderr):
        document = robustqa.schema(plugin or ())
    print_json(document)


def copy(
    name: Annotated[str, Argument(help="A built-in experiment, such as prefix_bs1.")],
    output: Annotated[Path, Option(help="The new experiment file.")],
    overwrite: Overwrite = False,
    json: Json = False,
) -> None:
    """Copy a built-in experiment, to edit it."""
    result = robustqa.copy(name, output, overwrite=overwrite)
    if json:
        print_json(result)
    else:
        print_line(f"Wrote {result['output']}.")
