"""Parquet, in which the Hugging Face hub stores its data sets."""

from collections.abc import Iterator
from itertools import accumulate
from pathlib import Path
from typing import Any, BinaryIO

from robustqa.data.dataset import Cells
from robustqa.data.formats import limits
from robustqa.data.formats.base import ParseError, quote_value

BATCH_SIZE = 64
MIN_VALUE_BYTES = 4


def read_parquet_cells(path: Path) -> Iterator[Cells]:
    """Yield the column names, then each row."""
    import pyarrow
    import pyarrow.parquet

    with path.open("rb") as file:
        try:
            table = pyarrow.parquet.ParquetFile(file)
            limits.check_count(table.metadata.num_rows, limits.MAX_ROWS, "rows")
            for decoded_bytes in accumulate(_iter_decoded_sizes(file, table.metadata)):
                limits.check_size(path.stat().st_size, decoded_bytes)
            yield table.schema_arrow.names
            for batch in table.iter_batches(BATCH_SIZE, use_threads=False):
                yield from zip(*(column.to_pylist() for column in batch.columns), strict=True)
        except (pyarrow.ArrowException, OSError, UnicodeError) as error:
            raise ParseError(
                "", f"is not a readable Parquet file ({quote_value(error)}). Download it again."
            ) from None


def _iter_decoded_sizes(file: BinaryIO, metadata: Any) -> Iterator[int]:
    """Yield byte counts whose sum is the decoded size, each before that much is allocated.

    The metadata has encoded sizes only, in which a repeated value takes less than one bit.
    """
    import pyarrow.parquet

    for group_index in range(metadata.num_row_groups):
        for column_index in range(metadata.num_columns):
            chunk = metadata.row_group(group_index).column(column_index)
            value_bytes = max(MIN_VALUE_BYTES, metadata.schema.column(column_index).length)
            known_bytes = max(chunk.total_uncompressed_size, chunk.num_values * value_bytes)
            yield known_bytes
            if chunk.physical_type != "BYTE_ARRAY":
                continue
            # pyarrow cannot read the delta encodings into a dictionary array.
            is_delta = any(encoding.startswith("DELTA") for encoding in chunk.encodings)
            if not (is_delta or chunk.has_dictionary_page):
                continue
            reader = pyarrow.parquet.ParquetFile(
                file, metadata=metadata, read_dictionary=None if is_delta else [column_index]
            ).reader
            batch_size = BATCH_SIZE if is_delta else limits.MAX_ROWS
            yield -known_bytes
            for batch in reader.iter_batches(batch_size, [group_index], [column_index], False):
                yield _count_decoded_bytes(batch.column(0))


def _count_decoded_bytes(array: Any) -> int:
    """Compute the dictionary-decoded size of one leaf column, without decoding it."""
    import pyarrow
    import pyarrow.compute

    match array:
        case pyarrow.DictionaryArray():
            lengths = pyarrow.compute.binary_length(array.dictionary).take(array.indices)
            return int(lengths.sum().as_py() or 0) + MIN_VALUE_BYTES * len(array)
        case pyarrow.StructArray():
            return _count_decoded_bytes(array.field(0))
        case pyarrow.ExtensionArray():
            return _count_decoded_bytes(array.storage)
    is_list = pyarrow.types.is_nested(array.type)
    return _count_decoded_bytes(array.values) if is_list else int(array.nbytes)
