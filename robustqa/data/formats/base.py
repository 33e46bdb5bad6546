"""The types that every parser yields and raises, and conversions of field values."""

import datetime
import math
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from decimal import Decimal
from typing import Any, NamedTuple

from attrs import define, field

from robustqa.data.dataset import Cells, Finding
from robustqa.errors import UserError

MAX_TEXT_CHARACTERS = 10_000_000
MISSING_VALUE_STRINGS = {"", "na", "n/a", "#n/a", "<na>", "nan", "none", "null"}


class ParseError(Exception):
    """An error at `location` in a file. An empty `location` refers to the entire file."""

    def __init__(self, location: str, problem: str) -> None:
        super().__init__(f", {location}: {problem}" if location else f": {problem}")


@contextmanager
def wrap_parse_errors(source: object) -> Iterator[None]:
    """Convert `ParseError` and `OSError` to a `UserError` that names `source`."""
    try:
        yield
    except ParseError as error:
        raise UserError(f"{source}{error}") from None
    except OSError as error:
        cause = error.strerror or error
        raise UserError(f"{source}: cannot be read ({cause}). Check the path.") from None


class Label(NamedTuple):
    """An answer as written in the file, before alignment."""

    text: str
    start: int | None = None


@define(kw_only=True)
class Row:
    """One occurrence of a question in a file. `id` and `domain` are empty if not given."""

    location: str
    id: str
    question: str
    context: str
    domain: str = ""
    labels: tuple[Label, ...] | None = None
    """None if the row has no field for answers."""
    golds: tuple[str, ...] = ()
    """The texts to score against, if they differ from the texts of `labels`."""
    is_marked_unanswerable: bool = False
    from_table: bool = False
    """Its answers are single cells, not lists or objects."""
    has_generated_id: bool = False
    findings: tuple[Finding, ...] = ()

    def __attrs_post_init__(self) -> None:
        self.id = self.id.strip()
        self.question = self.question.strip()
        self.domain = self.domain.strip()

    @property
    def content(self) -> tuple[str, str, str]:
        return self.domain, self.question, self.context

    @property
    def is_blank(self) -> bool:
        return self.labels == () and not self.golds


@define(kw_only=True)
class SourceMetadata:
    """What a parser records about its source besides the rows."""

    dataset_name: str = ""
    """The name in an MRQA header."""
    ignored_columns: dict[str, None] = field(factory=dict)
    skipped_locations: list[str] = field(factory=list)
    header: list[str] | None = None
    """None if the source is not a table."""
    table_rows: list[tuple[Cells, Row | None]] | None = None
    """If it is a list, a table's parser appends every row below the header."""


def quote_value(value: object, max_length: int = 60) -> str:
    """Truncate, escape and quote an input value for use in a message."""
    text = str(value)
    return repr(text if len(text) <= max_length else f"{text[:max_length]}...")


def parse_text(value: object, location: str, role: str) -> str:
    """Convert a field to text. Ids and answers are often stored as numbers."""
    match value:
        case str() if len(value) <= MAX_TEXT_CHARACTERS:
            if not value.isascii():
                _require_valid_unicode(value, location, role)
            return value
        case str():
            limit = f"{MAX_TEXT_CHARACTERS:,} characters"
            raise ParseError(location, f"the {role} is over the limit of {limit}. Split it.")
        case None:
            return ""
        case float():
            # Data frames represent a missing value as NaN.
            return "" if math.isnan(value) else repr(value).removesuffix(".0")
        case int() | Decimal() | datetime.date() | datetime.time() | datetime.timedelta():
            return str(value).removesuffix(" 00:00:00")
    raise ParseError(
        location, f"the {role} is of type {type(value).__name__}. Give one text for it."
    )


def _require_valid_unicode(text: str, location: str, role: str) -> None:
    try:
        text.encode("utf-16-le")
    except UnicodeEncodeError as error:
        raise ParseError(
            location,
            f"the {role} has half of a surrogate pair at index {error.start}, as when an emoji is "
            "truncated. Remove that character.",
        ) from None


def parse_offset(value: object, location: str) -> int | None:
    if type(value) is int:
        return value
    text = parse_text(value, location, "answer_start").strip()
    if text.lower() in MISSING_VALUE_STRINGS:
        return None
    with suppress(ValueError):
        if float(text).is_integer():
            return int(float(text))
    raise ParseError(location, f"the offset {quote_value(text)} is not an integer. Correct it.")


def require_list(value: object, location: str, role: str) -> list[Any]:
    if not isinstance(value, list | tuple):
        raise ParseError(location, f'"{role}" is missing or is not a list. Write it as [...].')
    return list(value)
