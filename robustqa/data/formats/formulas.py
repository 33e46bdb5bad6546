"""The apostrophe that keeps a spreadsheet from evaluating a CSV cell as a formula."""

import re

# Apostrophes already before the sign are matched too, so that escaping is always reversible.
_FORMULA = re.compile(r"'*(?:[\t\r]|\s*[=+\-@])")


def escape_formula(cell: str) -> str:
    """Keep a spreadsheet from evaluating the cell as a formula."""
    return f"'{cell}" if _FORMULA.match(cell) else cell


def unescape_formula(cell: str) -> str:
    return cell.removeprefix("'") if _FORMULA.match(cell) else cell
