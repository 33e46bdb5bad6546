"""Prints JSON, lines and tables to standard output."""

import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import orjson
from rich import box
from rich.console import Console
from rich.table import Table

from robustqa.errors import escape_control_characters

# Markup is off so that user text is printed literally.
stdout = Console(highlight=False, markup=False, emoji=False)
UNWRAPPED_WIDTH = 200


def print_json(value: Any) -> None:
    """Print one JSON document. It may contain paths and attrs instances at any depth."""
    options = orjson.OPT_INDENT_2 | orjson.OPT_APPEND_NEWLINE | orjson.OPT_SERIALIZE_NUMPY
    document = orjson.dumps(value, default=_convert_to_json, option=options)
    # Under --json, sys.stdout is redirected to keep other output out of the document.
    stream = sys.__stdout__ if sys.stdout is sys.stderr and sys.__stdout__ else sys.stdout
    # orjson leaves C1 controls unescaped. Escaping them does not change the parsed value.
    stream.write(escape_control_characters(document.decode()))


def _convert_to_json(value: Any) -> Any:
    import attrs

    if isinstance(value, Path):
        return str(value)
    return list(value) if isinstance(value, tuple) else attrs.asdict(value, recurse=False)


def print_line(text: str = "") -> None:
    """Print without wrapping, so that paths and commands can be copied."""
    stdout.print(escape_control_characters(text), soft_wrap=True)


def print_table(title: str, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print rows under a header. Floats get one decimal, and numbers align right."""
    rows = list(rows)
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False)
    for index, name in enumerate(header):
        is_numeric = any(isinstance(row[index], int | float) for row in rows)
        table.add_column(
            _format_cell(name), justify="right" if is_numeric else "left", overflow="fold"
        )
    for row in rows:
        table.add_row(*map(_format_cell, row))
    print_line(title)
    width = None if stdout.is_terminal else UNWRAPPED_WIDTH
    Console(highlight=False, markup=False, emoji=False, width=width).print(table)


def _format_cell(cell: object) -> str:
    return f"{cell:.1f}" if isinstance(cell, float) else escape_control_characters(str(cell))
