"""Reads the manual's pages and their fenced code blocks."""

import re
from pathlib import Path
from typing import NamedTuple

REPOSITORY = Path(__file__).parents[2]
PAGES = sorted(
    path.relative_to(REPOSITORY).as_posix()
    for pattern in ("README.md", "CHANGELOG.md", "docs/**/*.md", "examples/README.md")
    for path in REPOSITORY.glob(pattern)
)
CODE_BLOCK = re.compile(r'^```(\w*)(?: title="(.*?)")?\n(.*?)^```$', re.MULTILINE | re.DOTALL)


class CodeBlock(NamedTuple):
    language: str
    file_name: str
    """The fence's `title`: the file that the reader saves the block as, or empty."""
    code: str


def read_page(page):
    return (REPOSITORY / page).read_text()


def read_code_blocks(page):
    return [CodeBlock(*groups) for groups in CODE_BLOCK.findall(read_page(page))]
