"""`robustqa.evaluate` and `robustqa.predict`: apply a model to data files."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypedDict

from attrs import evolve

from robustqa.data.loader import Sources, list_sources, read_datasets
from robustqa.experiment.layers import Overrides
from robustqa.files import PathLike
from robustqa.outputs import check_output_file
from robustqa.progress import track_progress
from robustqa.records import Answer, Example, ReadOptions
from robustqa.scoring.metrics import Rule
from robustqa.scoring.predictions import (
    TABLE_SUFFIXES,
    check_prediction_output,
    write_predictions,
)
from robustqa.scoring.scores import Scores, require_labels, score_questions
from robustqa.signals import raise_on_interrupt
from robustqa.store.home import Home
from robustqa.store.models import resolve_model

if TYPE_CHECKING:
    from robustqa.inference.reader import Reader


class PredictionSummary(TypedDict):
    output: str
    questions: int
    abstained: int
    """The number of questions on which the model abstained."""
    can_abstain: bool


def evaluate(
    model: "PathLike | Reader",
    files: Sources,
    *,
    read: ReadOptions | None = None,
    rule: Rule = "auto",
    always_answer: bool = False,
    accept_formatter_changes: bool = False,
    int8: bool = False,
    overrides: Overrides = (),
    plugins: Iterable[object] = (),
    home: PathLike | None = None,
) -> Scores:
    """Score a model on labelled questions.

    Args:
        model: A model directory, a hub name, a run id or a loaded `Reader`.
        files: One or more data sources with gold answers.
        read: Options for parsing `files`.
        rule: The scoring rule for exact match and F1.
        always_answer: Return the best span even where the model would abstain.
        accept_formatter_changes: Allow a formatter whose code has changed since training.
        int8: Quantize linear layers to int8. It is faster on a CPU, and changes a few answers.
        overrides: Values for paths under `windows`, `decoding` or `compute`.
        plugins: The plugins that define the model's formatters.
        home: The home directory in which to look up a run id.

    Returns:
        Exact match and F1, for each data set and pooled.

    Raises:
        UserError: If a file is invalid or has no labels, or the model does not load.
    """
    datasets = read_datasets(files, read)
    require_labels(datasets)
    examples = [example for dataset in datasets for example in dataset.examples]
    # Raises now if `rule` cannot score the examples, before the model loads.
    score_questions(examples, [None] * len(examples), rule)
    reader = _get_reader(
        model,
        always_answer=always_answer,
        accept_formatter_changes=accept_formatter_changes,
        int8=int8,
        overrides=overrides,
        plugins=plugins,
        home=home,
    )
    for example in examples:
        reader.warn_on_unknown_domain(example.domain)

    from robustqa.model.evaluation import evaluate_examples

    threshold = reader.settings.decoding.no_answer_threshold
    return evaluate_examples(
        reader.predictor, examples, label="Scoring", rule=rule, threshold=threshold
    ).scores


def predict(
    model: "PathLike | Reader",
    files: Sources,
    output: PathLike,
    *,
    read: ReadOptions | None = None,
    alternatives: int = 3,
    overwrite: bool = False,
    always_answer: bool = False,
    accept_formatter_changes: bool = False,
    int8: bool = False,
    overrides: Overrides = (),
    plugins: Iterable[object] = (),
    home: PathLike | None = None,
) -> PredictionSummary:
    """Write a model's answers to a file.

    Args:
        model: A model directory, a hub name, a run id or a loaded `Reader`.
        files: One or more data sources. They need no labels.
        output: A `.json`, `.jsonl`, `.csv` or `.xlsx` path. For tabular input, `.csv` and `.xlsx`
            contain the input's rows and columns, followed by the answer columns.
        read: Options for parsing `files`.
        alternatives: The maximum number of alternative answers for each question.
        overwrite: Replace `output` if it exists.
        always_answer: Return the best span even where the model would abstain.
        accept_formatter_changes: Allow a formatter whose code has changed since training.
        int8: Quantize linear layers to int8. It is faster on a CPU, and changes a few answers.
        overrides: Values for paths under `windows`, `decoding` or `compute`.
        plugins: The plugins that define the model's formatters.
        home: The home directory in which to look up a run id.

    Returns:
        The `output` path, the number of `questions`, the number on which the model `abstained`,
        and whether it `can_abstain`.

    Raises:
        UserError: If a file is invalid, the model does not load, or `output` cannot be written.
    """
    path, sources = Path(output), list_sources(files)
    check_output_file(path, overwrite=overwrite, inputs=[*sources, model, Home.resolve(home).path])
    datasets = read_datasets(sources, read, keep_table=path.suffix.lower() in TABLE_SUFFIXES)
    examples = [example for dataset in datasets for example in dataset.examples]
    check_prediction_output(path, examples, datasets)
    if isinstance(model, str | os.PathLike):
        check_output_file(
            path, overwrite=overwrite, inputs=[resolve_model(model, Home.resolve(home))]
        )
    reader = _get_reader(
        model,
        always_answer=always_answer,
        accept_formatter_changes=accept_formatter_changes,
        int8=int8,
        overrides=overrides,
        plugins=plugins,
        home=home,
    )
    answers = reader.stream(examples, alternatives=alternatives)
    summary = PredictionSummary(
        output=str(path), questions=len(examples), abstained=0, can_abstain=reader.can_abstain
    )

    def count_abstentions() -> Iterator[tuple[Example, Answer]]:
        for example, answer in zip(examples, answers, strict=True):
            # With no margin the question or context is empty, which is not an abstention.
            summary["abstained"] += not answer.text and answer.no_answer_margin is not None
            yield example, answer

    with raise_on_interrupt():
        write_predictions(
            path, track_progress(count_abstentions(), "Predicting", len(examples)), datasets
        )
    return summary


def _get_reader(model: PathLike | Reader, *, always_answer: bool, **options: Any) -> Reader:
    # A lazy import, so that an error in the data files is reported before torch loads.
    from robustqa.inference.reader import Reader

    if not isinstance(model, Reader):
        return Reader.load(model, always_answer=always_answer, **options)
    if not always_answer:
        return model
    decoding = evolve(model.settings.decoding, no_answer_threshold=None)
    return Reader(model.predictor, evolve(model.settings, decoding=decoding))
