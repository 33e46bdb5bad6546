"""`robustqa.check_data`: statistics of data files, and problems that affect training or scores."""

from collections import Counter
from collections.abc import Sequence
from itertools import chain, combinations
from typing import TypedDict

from robustqa.data.dataset import Dataset, Finding
from robustqa.data.leakage import ExampleFingerprints
from robustqa.data.lengths import WORD_COUNTER, LengthCounter, LengthStats, compute_length_stats
from robustqa.data.loader import Sources, list_sources, read_data_without_logging
from robustqa.files import PathLike
from robustqa.records import MAX_ANSWER_TOKENS, Example, ReadOptions
from robustqa.scoring.scores import Summary, score_texts


class FileCheck(TypedDict):
    file: str
    name: str
    questions: int
    passages: int
    answerable: int
    unanswerable: int
    unlabelled: int
    domains: dict[str, int]
    lengths: dict[str, LengthStats]
    """Of questions, contexts and answers, in `DataCheck.unit`."""
    findings: dict[str, list[str]]
    """The ids of the affected questions, by kind of finding."""
    places: dict[str, str]
    """The file location of the first occurrence of each kind of finding."""
    generated_id_locations: dict[str, str]
    """The location of each question in `findings` whose id is not in the file."""
    ignored_columns: list[str]
    ceiling: Summary | None
    """The score of an oracle that always predicts the first gold span."""


class FileOverlap(TypedDict):
    """The number of questions and passages of the second file that are also in the first."""

    files: list[str]
    questions: int
    passages: int


class DataCheck(TypedDict):
    """JSON-serializable."""

    unit: str
    max_answer_tokens: int
    files: list[FileCheck]
    shared: list[FileOverlap]


def check_data(
    files: Sources,
    *,
    read: ReadOptions | None = None,
    model: PathLike | None = None,
    max_answer_tokens: int = MAX_ANSWER_TOKENS,
) -> DataCheck:
    """Report the statistics and problems of each data file, and the overlap between files.

    Args:
        files: One or more data files, or rows in memory.
        read: How to read the files.
        model: A model directory or hub name. Lengths are in its tokens, or in words if None.
        max_answer_tokens: Longer answers are reported under the finding "long_answers".

    Returns:
        Counts, lengths and findings per file, and each pair of files with passages in common.

    Raises:
        UserError: A file or the tokenizer of `model` cannot be loaded.
    """
    counter = WORD_COUNTER
    if model is not None:
        # Lazy import: counting words does not need transformers.
        from robustqa.model.token_counter import load_token_counter

        counter = load_token_counter(model)
    datasets = [read_data_without_logging(source, read) for source in list_sources(files)]
    fingerprinted = [(dataset, ExampleFingerprints(dataset.examples)) for dataset in datasets]
    return {
        "unit": counter.unit,
        "max_answer_tokens": max_answer_tokens,
        "files": [_check_dataset(*pair, counter, max_answer_tokens) for pair in fingerprinted],
        "shared": [
            FileOverlap(
                files=[first.source, second.source],
                questions=overlap.questions,
                passages=overlap.passages,
            )
            for (first, first_hashes), (second, second_hashes) in combinations(fingerprinted, 2)
            if (overlap := second_hashes.compute_overlap(first_hashes)).passages
        ],
    }


def _check_dataset(
    dataset: Dataset,
    fingerprints: ExampleFingerprints,
    counter: LengthCounter,
    max_answer_tokens: int,
) -> FileCheck:
    examples = dataset.examples
    contexts = {example.context for example in examples}
    examples_with_spans = [example for example in examples if example.spans]
    lengths = {
        "question": counter.measure(example.question for example in examples),
        "context": counter.measure(contexts),
        "answer": counter.measure(map(_get_gold_span_text, examples_with_spans)),
    }
    answer_lengths = zip(examples_with_spans, lengths["answer"], strict=True)
    findings = {
        **{
            kind.name.lower(): [note.id for note in dataset.findings.get(kind, ())]
            for kind in Finding
        },
        "long_answers": [
            example.id for example, length in answer_lengths if length > max_answer_tokens
        ],
        "duplicates": fingerprints.find_duplicates(),
    }
    return {
        "file": dataset.source,
        "name": dataset.name,
        "questions": len(examples),
        "passages": len(contexts),
        "answerable": sum(bool(example.answers) for example in examples),
        "unanswerable": sum(example.unanswerable for example in examples),
        "unlabelled": sum(not example.labelled for example in examples),
        "domains": dict(Counter(str(example.domain) for example in examples)),
        "lengths": {key: compute_length_stats(values) for key, values in lengths.items() if values},
        "findings": findings,
        "places": {
            kind.name.lower(): notes[0].location for kind, notes in dataset.findings.items()
        },
        "generated_id_locations": {
            id_: location
            for id_ in chain(*findings.values())
            if (location := dataset.generated_id_locations.get(id_))
        },
        "ignored_columns": list(dataset.ignored_columns),
        "ceiling": _score_oracle([example for example in examples if example.labelled]),
    }


def _get_gold_span_text(example: Example) -> str:
    return example.context[slice(*example.spans[0])] if example.spans else ""


def _score_oracle(labelled: Sequence[Example]) -> Summary | None:
    texts = [_get_gold_span_text(example) for example in labelled]
    return score_texts(labelled, texts)["pooled"] if labelled else None
