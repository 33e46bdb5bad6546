"""Reading text and JSON files, optionally gzip-compressed."""

import gzip
import re
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple, TextIO

import orjson

from robustqa.data.formats import limits
from robustqa.data.formats.base import ParseError, quote_value

_NON_JSON_LITERAL = re.compile(r"(?:NaN|Infinity|None|True|False)\b")


class TextCounts(NamedTuple):
    """Upper bounds on the number of records in a text file."""

    line_count: int = 0
    object_count: int = 0


def _get_opener(path: Path) -> Any:
    return gzip.open if path.suffix.lower() == ".gz" else open


@contextmanager
def open_text(path: Path, encoding: str | None = None) -> Iterator[TextIO]:
    """Open a file without newline translation, which would shift answer offsets."""
    opener = _get_opener(path)
    try:
        file = opener(path, "rt", encoding=encoding or "utf-8-sig", newline="")
    except LookupError:
        raise ParseError("", f"{quote_value(encoding)} is not an encoding. Try cp1252.") from None
    try:
        with file:
            yield file
    except UnicodeError:
        raise ParseError(
            "",
            f"is not {encoding or 'UTF-8'} text. Save it as UTF-8, or name a data file's "
            'encoding, such as cp1252 or utf-16, with --encoding ("encoding" in an '
            "experiment).",
        ) from None


def scan_text_file(path: Path) -> TextCounts:
    """Check the size limits without parsing, which is far faster. Call it before `open_text`."""
    if not path.is_file():  # A pipe can be read only once.
        return TextCounts()
    stored_bytes, uncompressed_bytes, line_count, object_count = path.stat().st_size, 0, 0, 0
    limits.check_size(stored_bytes, stored_bytes)
    try:
        with _get_opener(path)(path, "rb") as file:
            while block := file.read(limits.MIB):
                uncompressed_bytes += len(block)
                line_count += block.count(b"\n") or block.count(b"\r")
                object_count += block.count(b"{")
                limits.check_size(stored_bytes, uncompressed_bytes)
                limits.check_count(line_count, limits.MAX_LINES, "lines")
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise ParseError("", f"is not a valid gzip file ({error}). Download it again.") from None
    return TextCounts(line_count, object_count)


def read_json_values(path: Path, encoding: str | None = None) -> Iterator[tuple[str, Any]]:
    """Yield each value of a JSON Lines file with its location, or the one value of a JSON file."""
    with open_text(path, encoding) as file:
        non_blank_lines = ((n, line) for n, line in enumerate(file, 1) if not line.isspace())
        line_number, line = next(non_blank_lines, (0, ""))
        if not line:
            return
        try:
            first_value = _parse_json(line, line_number)
        except ParseError:  # The value spans several lines.
            yield "", _parse_json(line + file.read(limits.MAX_JSON_CHARACTERS), line_number)
            return
        yield f"line {line_number}", first_value
        for line_number, line in non_blank_lines:
            yield f"line {line_number}", _parse_json(line.rstrip("\r\n"), line_number)


def _parse_json(text: str, first_line: int) -> Any:
    if len(text) > limits.MAX_JSON_CHARACTERS:
        limit = f"{limits.MAX_JSON_CHARACTERS:,} characters"
        raise ParseError("", f"a JSON value is over the limit of {limit}. Save it as JSON Lines.")
    try:
        return orjson.loads(text)
    except orjson.JSONDecodeError as error:
        raise ParseError(
            f"line {first_line + error.lineno - 1}, column {error.colno}",
            _describe_json_error(text, error),
        ) from None


def _describe_json_error(text: str, error: orjson.JSONDecodeError) -> str:
    if "surrogate" in error.msg:
        return (
            "not valid JSON: a \\u escape is half of a surrogate pair, as when an emoji is "
            "truncated. Remove that escape."
        )
    if literal := _NON_JSON_LITERAL.match(text[max(0, error.pos) :].lstrip("-")):
        return (
            f"not valid JSON: {literal[0]} is not a JSON value. Write null for a missing value, "
            "and true or false for a flag, as DataFrame.to_json does."
        )
    return (
        f"not valid JSON ({error.msg}). Look for a stray comma or quote, a comment, or a "
        "truncated file. A table's name must end in .csv, .tsv, .xlsx or .parquet."
    )
