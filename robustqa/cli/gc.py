"""The `gc` command."""

from typing import Annotated

from typer import Option

import robustqa
from robustqa.cli.options import Home, Json
from robustqa.cli.output import print_json, print_line, print_table
from robustqa.errors import format_truncated_list


def gc(
    checkpoints: Annotated[
        bool, Option("--checkpoints", help="Delete unfinished stages, which then restart.")
    ] = False,
    stage: Annotated[
        list[str] | None, Option(help="Delete a stage's model, by key or run id. Repeatable.")
    ] = None,
    home: Home = None,
    json: Json = False,
) -> None:
    """Show the store's disk usage, and delete selected checkpoints or models."""
    usage = robustqa.gc(checkpoints=checkpoints, stages=stage or (), home=home)
    if json:
        print_json(usage)
        return
    rows = [
        [
            item["key"],
            item["kind"],
            item["bytes"] / 1e6,
            item["outcome"],
            format_truncated_list(item["runs"], 2),
        ]
        for item in usage["items"]
    ]
    print_table("Stored", ["Key", "Kind", "MB", "Outcome", "Used by"], rows)
    print_line(f"Freed {usage['freed_bytes'] / 1e6:.1f} MB. Use --checkpoints or --stage KEY.")
