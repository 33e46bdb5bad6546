"""Predictions as a table: the input's rows with five more columns, or a two-column submission."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import count

from robustqa.data.dataset import Cells, Dataset, SourceTable
from robustqa.records import Answer
from robustqa.scoring.prediction_formats import CSV_HEADER, AnsweredExamples

PREDICTION_COLUMNS = (*CSV_HEADER, "Score", "Start", "End")

ColumnKey = tuple[str, int]
"""A column's name, and how many earlier columns of its table have that name."""


def build_submission_rows(answered: AnsweredExamples) -> list[Cells]:
    return [CSV_HEADER, *sorted((example.id, answer.text) for example, answer in answered)]


def build_table_rows(datasets: Sequence[Dataset], answers: Sequence[Answer]) -> Iterator[Cells]:
    """Yield the header, then every input row. `answers` has one item for each example."""
    tables = [dataset.table or _build_question_table(dataset) for dataset in datasets]
    table_keys = list(map(_get_column_keys, tables))
    output_keys = list(dict.fromkeys(key for keys in table_keys for key in keys))
    names = [name for name, _ in output_keys]
    yield [*names, *(_choose_unused_name(name, names) for name in PREDICTION_COLUMNS)]
    first_index = 0
    for dataset, table, keys in zip(datasets, tables, table_keys, strict=True):
        for cells, index in table.rows:
            cells_by_key = dict(zip(keys, cells, strict=False))
            prediction: Cells = [None] * len(PREDICTION_COLUMNS)
            if index is not None:
                answer, example_id = answers[first_index + index], dataset.examples[index].id
                prediction = [example_id, answer.text, answer.score, answer.start, answer.end]
            yield [*map(cells_by_key.get, output_keys), *prediction]
        first_index += len(dataset.examples)


def _build_question_table(dataset: Dataset) -> SourceTable:
    """The rows of an input that is not a table, where another input is one."""
    cells = ((example.question, example.context) for example in dataset.examples)
    return SourceTable(["question", "context"], list(zip(cells, count())))


def _get_column_keys(table: SourceTable) -> list[ColumnKey]:
    # A sheet's rows may have cells beyond its header.
    column_count = max(len(cells) for cells, _ in table.rows)
    name_counts: Counter[str] = Counter()
    keys = []
    for name in [*table.header, *[""] * (column_count - len(table.header))]:
        keys.append((name, name_counts[name]))
        name_counts[name] += 1
    return keys


def _choose_unused_name(name: str, used_names: Sequence[str]) -> str:
    numbered_names = (f"{name}_{number}" for number in count(2))
    return next(n for n in numbered_names if n not in used_names) if name in used_names else name
