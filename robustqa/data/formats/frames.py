"""Data frames: pandas and NumPy values, and the JSON layouts that pandas writes."""

import math
import sys
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from robustqa.data.formats.base import ParseError
from robustqa.data.formats.columns import REQUIRED_ROLES, match_columns
from robustqa.records import ReadOptions


def is_data_frame(source: object) -> bool:
    # Importing pandas is slow, and a DataFrame exists only if it has been imported already.
    return "pandas" in sys.modules and isinstance(source, sys.modules["pandas"].DataFrame)


def split_data_frame(frame: Any) -> tuple[list[Any], Iterator[Sequence[object]]]:
    """Return the column names and the rows. A named index counts as a column."""
    if all(name is not None and name not in frame.columns for name in frame.index.names):
        frame = frame.reset_index()
    return list(frame.columns), map(to_builtin, frame.itertuples(index=False, name=None))


def to_builtin(value: Any) -> Any:
    """Convert arrays to lists, NumPy scalars to Python's, and every missing value to None."""
    match value:
        case str() | int() | None:
            return value
        case Mapping():
            return {key: to_builtin(item) for key, item in value.items()}
        case list() | tuple():
            return [to_builtin(item) for item in value]
    if (pandas := sys.modules.get("pandas")) and (value is pandas.NA or value is pandas.NaT):
        return None
    if getattr(value, "ndim", None) == 0 and value.dtype.kind == "f":
        value = float(str(value))  # The float32 0.15 would become 0.15000000596.
    if isinstance(value, float):
        return None if math.isnan(value) else value
    return to_builtin(value.tolist()) if hasattr(value, "tolist") else value


def transpose_document(
    document: Mapping[str, Any], options: ReadOptions, location: str
) -> list[dict[Any, object]] | None:
    """Return the records of pandas' `columns`, `list`, `index` or `split` layout, or None."""
    match document:
        case {"columns": list(names), "data": [list(), *_] as rows}:
            if any(not isinstance(row, list) or len(row) != len(names) for row in rows):
                raise ParseError(location, 'each row of "data" needs one value for each column.')
            return [dict(zip(map(str, names), row, strict=True)) for row in rows]
    values = list(document.values())
    if not values or not all(isinstance(value, dict | list) for value in values):
        return None
    if _has_required_keys(document, options):
        columns = [dict(enumerate(value)) if isinstance(value, list) else value for value in values]
        if any(column.keys() != columns[0].keys() for column in columns):
            raise ParseError(location, "the columns differ in length. Give each a value per row.")
        return [
            {name: column[index] for name, column in zip(document, columns, strict=True)}
            for index in columns[0]
        ]
    if all(isinstance(value, dict) for value in values) and _has_required_keys(values[0], options):
        return [{"question_id": key, **record} for key, record in document.items()]
    return None


def _has_required_keys(record: Mapping[str, Any], options: ReadOptions) -> bool:
    """One required key suffices, so that the error for a missing one names that column."""
    return not match_columns(record, options).keys().isdisjoint(REQUIRED_ROLES)
