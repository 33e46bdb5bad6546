"""Writing, reading and scoring prediction files."""

import logging
from collections import ChainMap
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from robustqa.data.dataset import Cells, Dataset
from robustqa.data.formats.base import quote_value, wrap_parse_errors
from robustqa.data.loader import Sources, read_datasets
from robustqa.errors import UserError, format_truncated_list
from robustqa.files import PathLike, atomic_write
from robustqa.records import Answer, Example, ReadOptions
from robustqa.scoring.matching import match_predictions
from robustqa.scoring.metrics import Rule
from robustqa.scoring.prediction_formats import (
    AnsweredExamples,
    read_prediction_records,
    write_json_lines,
    write_json_mapping,
)
from robustqa.scoring.scores import Scores, require_labels, score_texts
from robustqa.scoring.spreadsheets import check_workbook_limits, write_csv, write_workbook
from robustqa.scoring.table_output import build_submission_rows, build_table_rows

TABLE_SUFFIXES = (".csv", ".xlsx")
OUTPUT_SUFFIXES = (".json", ".jsonl", *TABLE_SUFFIXES)
EMPTY_ANSWER = Answer("", None, None, 0.0)

log = logging.getLogger(__name__)


class MatchedPredictions(NamedTuple):
    texts: list[str | None]
    """One for each example, or None where the file has none."""
    unknown: list[str]
    """The file's ids that match no example."""


def score(
    predictions: PathLike, files: Sources, *, rule: Rule = "auto", read: ReadOptions | None = None
) -> Scores:
    """Score a predictions file against labelled data. A missing prediction scores 0.

    Args:
        predictions: The path of a .json, .jsonl, .csv or .xlsx predictions file.
        files: One or more labelled sources that `read_data` accepts.
        rule: The scoring rule. "auto" selects one per data set, by language and answerability.
        read: Options for reading `files`.

    Returns:
        EM and F1 from 0 to 100 under `pooled`, `macro` and `datasets`, the `rule` used, and the
        counts of `missing` predictions and `unknown` ids.

    Raises:
        UserError: If a file is invalid, a question is unlabelled, or `rule` is unknown or
            cannot score the data.
    """
    datasets = read_datasets(files, read)
    require_labels(datasets)
    examples = [example for dataset in datasets for example in dataset.examples]
    texts, unknown_ids = read_predictions(predictions, examples)
    missing_ids = [
        example.id for example, text in zip(examples, texts, strict=True) if text is None
    ]
    if missing_ids:
        locations = ChainMap(*(dataset.generated_id_locations for dataset in datasets))
        questions = format_truncated_list([locations.get(id_, id_) for id_ in missing_ids], 3)
        log.warning("%s: has no prediction for %s. Each scores 0.", predictions, questions)
    if unknown_ids:
        log.warning(
            "%s: has ids that are not in the data: %s.",
            predictions,
            format_truncated_list(unknown_ids, 3),
        )
    return {
        **score_texts(examples, texts, rule),
        "missing": len(missing_ids),
        "unknown": len(unknown_ids),
    }


def check_prediction_output(
    path: PathLike, examples: Sequence[Example], datasets: Sequence[Dataset] = ()
) -> None:
    """Reject an output format that cannot hold `examples`. Call it before predicting."""
    suffix = _get_output_suffix(path)
    if suffix == ".jsonl":
        return
    if suffix == ".xlsx":
        placeholders = ((example, EMPTY_ANSWER) for example in examples)
        with wrap_parse_errors(path):
            check_workbook_limits(_build_rows(placeholders, datasets))
    domains: dict[str, str | None] = {}
    for example in examples:
        if (first_domain := domains.setdefault(example.id, example.domain)) != example.domain:
            raise UserError(
                f"{path}: '{first_domain}' and '{example.domain}' both have the id "
                f"{quote_value(example.id)}, and this format stores no data set names. Write "
                ".jsonl, or predict one file at a time."
            )


def write_predictions(
    path: PathLike, answered: AnsweredExamples, datasets: Sequence[Dataset] = ()
) -> None:
    """Write .json, .jsonl, .csv or .xlsx atomically. Only .jsonl holds alternatives.

    `datasets` are those that `answered` covers, in order. If one was read with its table, .csv and
    .xlsx repeat the input's rows.
    """
    suffix = _get_output_suffix(path)
    with atomic_write(Path(path)) as temp_path:
        if suffix == ".json":
            write_json_mapping(temp_path, answered)
        elif suffix == ".jsonl":
            write_json_lines(temp_path, answered)
        elif suffix == ".csv":
            rows = _build_rows(answered, datasets)
            write_csv(temp_path, rows, escape_numbers=not _has_table(datasets))
        else:
            write_workbook(temp_path, _build_rows(answered, datasets))


def _has_table(datasets: Sequence[Dataset]) -> bool:
    return any(dataset.table for dataset in datasets)


def _build_rows(answered: AnsweredExamples, datasets: Sequence[Dataset]) -> Iterable[Cells]:
    if _has_table(datasets):
        return build_table_rows(datasets, [answer for _, answer in answered])
    return build_submission_rows(answered)


def _get_output_suffix(path: PathLike) -> str:
    if (suffix := Path(path).suffix.lower()) not in OUTPUT_SUFFIXES:
        choices = ", ".join(OUTPUT_SUFFIXES)
        raise UserError(f"{path}: unsupported predictions format. End it in {choices}.")
    return suffix


def read_predictions(path: PathLike, examples: Sequence[Example]) -> MatchedPredictions:
    """Match a file's predictions to the examples. Those for other questions count as unknown."""
    with wrap_parse_errors(path):
        predictions = read_prediction_records(Path(path))
        matched_keys = match_predictions(path, predictions, examples)
    texts = [None if key is None else predictions.pop(key).text for key in matched_keys]
    return MatchedPredictions(texts, [id_ for _, id_ in predictions])
