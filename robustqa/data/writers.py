"""Writing examples in the Hugging Face and SQuAD schemas."""

import logging
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import orjson

from robustqa.data.dataset import Dataset
from robustqa.data.formats.base import Label
from robustqa.data.formats.squad import GOLD_TEXTS
from robustqa.data.loader import Source, read_data
from robustqa.errors import UserError
from robustqa.files import PathLike, atomic_write
from robustqa.outputs import check_output_file
from robustqa.records import Example, ReadOptions

NOT_IN_CONTEXT = -1

log = logging.getLogger(__name__)


def convert_data(
    file: Source, output: PathLike, *, read: ReadOptions | None = None, overwrite: bool = False
) -> int:
    """Convert a data file to JSON Lines in the Hugging Face `squad` schema.

    The output gives the same training and scoring results as the input.

    Args:
        file: The data to convert: any source that `read_data` accepts.
        output: The path to write. It must end in `.jsonl`.
        read: Options for reading `file`.
        overwrite: Whether to replace an existing `output`.

    Returns:
        The number of questions written.

    Raises:
        UserError: If `file` is invalid or only partly labelled, or `output` cannot be written.
    """
    output = Path(output)
    if output.suffix.lower() != ".jsonl":
        raise UserError(f"{output}: the output is JSON Lines. End its name in .jsonl.")
    check_output_file(output, overwrite=overwrite, inputs=[file])
    dataset = read_data(file, read)
    if any(example.labelled for example in dataset.examples):
        # The schema cannot distinguish unlabelled examples from unanswerable ones.
        dataset.require_labels("converting a labelled file")
    with atomic_write(output) as temp_path, temp_path.open("wb") as stream:
        for row in _iter_hub_rows(dataset):
            stream.write(orjson.dumps(row, option=orjson.OPT_APPEND_NEWLINE))
    return len(dataset.examples)


def serialize_example(example: Example) -> dict[str, Any]:
    """Convert a labelled example to a JSON row that `read_data` reads back without loss.

    The digest of these rows names the label files that `adapt` stores, so the keys are fixed.
    """
    return {
        "id": example.id,
        "domain": example.domain,
        "question": example.question,
        "context": example.context,
        "answers": [
            {"text": text, "answer_start": start} for text, start in get_output_labels(example)
        ],
        GOLD_TEXTS: example.answers,
        "is_impossible": example.unanswerable,
    }


def _iter_hub_rows(dataset: Dataset) -> Iterator[dict[str, Any]]:
    extra_columns = _select_extra_columns(dataset)
    for row in map(serialize_example, dataset.examples):
        yield {
            "id": row["id"],
            "title": row["domain"],
            "context": row["context"],
            "question": row["question"],
            "answers": {
                key: [answer[key] for answer in row["answers"]] for key in ("text", "answer_start")
            },
            **{column: row[column] for column in extra_columns},
        }


def _select_extra_columns(dataset: Dataset) -> list[str]:
    """Return the columns outside the `squad` schema that a lossless round trip requires."""
    is_required = {
        "domain": any(example.domain != dataset.name for example in dataset.examples),
        GOLD_TEXTS: any(map(_needs_gold_texts, dataset.examples)),
        "is_impossible": all(example.unanswerable for example in dataset.examples),
    }
    if is_required[GOLD_TEXTS]:
        log.info("Some gold answers differ from their spans: '%s' keeps them.", GOLD_TEXTS)
    return [column for column in is_required if is_required[column]]


def write_squad(path: Path, examples: Sequence[Example]) -> None:
    """Write answerable examples as SQuAD 1.1, atomically."""
    qas_by_context = defaultdict(list)
    for example in examples:
        row = serialize_example(example)
        keys = ["id", "question", "answers", *([GOLD_TEXTS] if _needs_gold_texts(example) else [])]
        qas_by_context[example.context].append({key: row[key] for key in keys})
    paragraphs = [{"context": context, "qas": qas} for context, qas in qas_by_context.items()]
    document = {"version": "1.1", "data": [{"title": path.name, "paragraphs": paragraphs}]}
    with atomic_write(path) as temp_path:
        temp_path.write_bytes(orjson.dumps(document))


def get_output_labels(example: Example) -> list[Label]:
    """Return the gold spans as context slices, which other tools expect, or else the raw texts."""
    slices = [Label(example.context[start:end], start) for start, end in example.spans]
    return slices or [Label(text, NOT_IN_CONTEXT) for text in example.answers]


def _needs_gold_texts(example: Example) -> bool:
    return {label.text for label in get_output_labels(example)} != set(example.answers)
