"""Tables of formatted text, and their Markdown rendering."""

import re
from typing import NamedTuple

from robustqa.errors import escape_control_characters

# "]" is escaped only where it would form a link or a link definition, so "[1, 2]" stays readable.
_MARKDOWN_SYNTAX = re.compile(r"[\\`*_<>|&~!$]|\](?=[(\[:])")


class Table(NamedTuple):
    """The title and the cells are unescaped text."""

    title: str
    header: list[str]
    rows: list[list[str]]


def format_single_line(text: str) -> str:
    """Escape control characters and collapse whitespace."""
    return " ".join(escape_control_characters(text).split())


def escape_markdown(text: str) -> str:
    """Return `text` on one line, with inline Markdown and HTML syntax escaped."""
    return _MARKDOWN_SYNTAX.sub(r"\\\g<0>", format_single_line(text))


def render_markdown_table(table: Table) -> str:
    """Render the header and rows with every cell escaped. The caller renders the title."""
    rows = [table.header, ["---"] * len(table.header), *table.rows]
    return "\n".join(f"| {' | '.join(map(escape_markdown, row))} |" for row in rows)
