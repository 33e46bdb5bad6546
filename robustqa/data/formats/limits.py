"""Input size limits. The JSON parser also limits nesting to 1,024 levels."""

from collections.abc import Iterable
from itertools import islice

from robustqa.data.formats.base import ParseError

MIB = 2**20
MAX_FILE_BYTES = 4096 * MIB
MAX_JSON_CHARACTERS = 1024 * MIB
MAX_ROWS = 2_000_000
MAX_LINES = 20_000_000
MAX_SHEET_ROWS = 1_048_576
MAX_COMPRESSION_RATIO = 100
MIN_SIZE_LIMIT_BYTES = 256 * MIB
"""Up to this uncompressed size, `MAX_COMPRESSION_RATIO` does not apply."""


def check_size(stored_bytes: int, uncompressed_bytes: int) -> None:
    limit = min(MAX_FILE_BYTES, max(MIN_SIZE_LIMIT_BYTES, MAX_COMPRESSION_RATIO * stored_bytes))
    if uncompressed_bytes > limit:
        fix = "Split it" if limit == MAX_FILE_BYTES else "Split it, or save it without compression"
        raise ParseError("", f"holds more than {limit // MIB:,} MiB, its size limit. {fix}.")


def check_count(count: int, limit: int, unit: str) -> None:
    if count > limit:
        raise ParseError("", f"has more than the limit of {limit:,} {unit}. Split it.")


def check_row_count(records: Iterable[object]) -> None:
    """Consume at most MAX_ROWS + 1 records. Counting them is far faster than building rows."""
    if list(islice(records, MAX_ROWS, MAX_ROWS + 1)):
        check_count(MAX_ROWS + 1, MAX_ROWS, "rows")
