"""Exception types, and helpers that format error messages."""

import difflib
import re
from collections.abc import Iterable, Sequence

# C0 and C1 controls except tab, LF and CRLF; bidi overrides; code points that XML forbids.
_CONTROL_CHARACTERS = re.compile(
    r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\u202d\u202e\ud800-\udfff\ufffe\uffff]|\r(?!\n)"
)


class UserError(Exception):
    """Invalid input. The message names the file, the location, the cause and the fix.

    Commands print it without a traceback.
    """


class DivergedError(UserError):
    """Training produced NaN or infinity."""

    def __init__(self, symptom: str) -> None:
        super().__init__(
            f"Training diverged: {symptom}. No model was saved. "
            "Lower the stage's lr, or set its optimizer.max_grad_norm."
        )


class PluginError(Exception):
    """An exception in a plugin. The message names the plugin, and `__cause__` is the original."""


def escape_control_characters(text: str) -> str:
    """Replace each control character with its JSON escape sequence, for display."""
    return _CONTROL_CHARACTERS.sub(lambda match: f"\\u{ord(match[0]):04x}", text)


def format_suggestion(name: str, valid_names: Iterable[str]) -> str:
    """Suggest the closest match for `name`, or list all valid names if none is close."""
    choices = sorted(valid_names)
    if matches := difflib.get_close_matches(name.lower(), choices, n=1):
        return f"Did you mean '{matches[0]}'?"
    return f"Choose from: {', '.join(choices)}." if choices else "There are no valid choices."


def format_truncated_list(items: Sequence[str], limit: int = 5) -> str:
    """Join the first `limit` items, followed by the number of omitted ones."""
    joined = ", ".join(items[:limit])
    return joined if len(items) <= limit else f"{joined} and {len(items) - limit:,} more"
