"""Loading data sets. Every command and experiment reads its data through this module."""

import gc
import logging
import os
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, cast

from attrs import evolve

from robustqa.data.builder import build_dataset
from robustqa.data.dataset import Dataset as Dataset
from robustqa.data.dataset import Finding
from robustqa.data.formats import read_rows
from robustqa.data.formats.base import SourceMetadata, quote_value, wrap_parse_errors
from robustqa.errors import UserError, format_truncated_list
from robustqa.files import PathLike
from robustqa.records import Example, ReadOptions

Source = PathLike | Iterable[Mapping[str, Any]]
"""A path, a pandas DataFrame, a `datasets.Dataset`, or any other iterable of rows."""
Sources = Source | Sequence[Source]

IN_MEMORY = "<Dataset>"

log = logging.getLogger(__name__)


def read_data(
    source: Source, options: ReadOptions | None = None, *, name: str | None = None
) -> Dataset:
    """Read one data source, and log a warning for each kind of repair or assumption.

    Args:
        source: A path, a pandas DataFrame, a `datasets.Dataset` or an iterable of rows.
        options: Column names, no-answer markers, encoding and other reading options.
        name: The data set's name. Defaults to the name in an MRQA header, then to the file
            name without suffixes, or "dataset" for in-memory data.

    Returns:
        The data set, whose `examples` are in source order.

    Raises:
        UserError: If the source is unreadable, malformed or over a size limit, or if
            `options.strict` is set and an answer offset is wrong.
    """
    return _log_findings(read_data_without_logging(source, options, name=name))


def _log_findings(dataset: Dataset) -> Dataset:
    for finding, locations in dataset.findings.items():
        ids = dataset.describe_questions((location.id for location in locations), 3)
        count, total_count = len(locations), len(dataset.examples)
        extent = f"{count:,} of {total_count:,} questions, first at {locations[0].location}"
        if finding is Finding.SKIPPED_ROWS:
            extent = f"{count:,} in total"
        log.warning("%s: %s (%s): %s.", dataset.source, finding.value, extent, ids)
    return dataset


def read_data_without_logging(
    source: Source,
    options: ReadOptions | None = None,
    *,
    name: str | None = None,
    keep_table: bool = False,
) -> Dataset:
    """Read one source, for a caller that reports the findings itself."""
    options = options or ReadOptions()
    source_name = os.fspath(source) if isinstance(source, str | os.PathLike) else IN_MEMORY
    metadata = SourceMetadata(table_rows=[] if keep_table else None)
    with wrap_parse_errors(source_name), _disable_gc():
        default_name, rows = read_rows(source, options, metadata)
        dataset = build_dataset(name or default_name, source_name, rows, options, metadata)
    if options.strict and (wrong_offsets := dataset.findings.get(Finding.REPAIRED_OFFSETS)):
        generated_ids = dataset.generated_id_locations
        locations = [
            location if id_ in generated_ids else f"{id_} ({location})"
            for id_, location in wrong_offsets
        ]
        raise UserError(
            f"{source_name}: the answer is not at its offset in "
            f"{format_truncated_list(locations, 20)}. Correct the offsets, or drop --strict "
            '("strict" in an experiment) to have them repaired.'
        )
    return dataset


@contextmanager
def _disable_gc() -> Iterator[None]:
    """Reading allocates millions of acyclic objects. Scanning them would double its duration."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def list_sources(sources: Sources) -> list[Source]:
    """Normalize one source, or a sequence of sources, to a non-empty list."""
    is_sequence = isinstance(sources, list | tuple) and not any(
        isinstance(item, Mapping) for item in sources[:1]
    )
    source_list = list(cast(Sequence[Source], sources)) if is_sequence else [cast(Source, sources)]
    if not source_list:
        raise UserError("No data was given. Specify at least one file.")
    return source_list


def read_datasets(
    sources: Sources, options: ReadOptions | None = None, *, keep_table: bool = False
) -> list[Dataset]:
    """Read one or more sources. (domain, id) is unique across all their examples."""
    datasets = [
        _log_findings(read_data_without_logging(source, options, keep_table=keep_table))
        for source in list_sources(sources)
    ]
    name_counts = Counter(dataset.name for dataset in datasets)
    datasets = [_rename_to_path(data) if name_counts[data.name] > 1 else data for data in datasets]
    if len(datasets) > 1:
        _reject_duplicate_ids(datasets)
        _warn_on_shared_domains(datasets)
    return datasets


def _rename_to_path(dataset: Dataset) -> Dataset:
    old_name, new_name = dataset.name, dataset.source
    if new_name == IN_MEMORY or all(example.domain != old_name for example in dataset.examples):
        return dataset
    log.warning("%s: the name '%s' is not unique, so the path is used.", new_name, old_name)
    examples = (evolve(e, domain=new_name) if e.domain == old_name else e for e in dataset.examples)
    return evolve(dataset, name=new_name, examples=tuple(examples))


def _reject_duplicate_ids(datasets: list[Dataset]) -> None:
    dataset_indexes: dict[tuple[str | None, str], int] = {}
    for index, dataset in enumerate(datasets):
        for example in dataset.examples:
            if (first_index := dataset_indexes.setdefault(example.key, index)) != index:
                raise UserError(
                    f"{datasets[first_index].source} and {dataset.source}: both have the id "
                    f"{quote_value(example.id)} in the data set '{example.domain}'. Give each file "
                    "once, and make the ids unique."
                )


def _warn_on_shared_domains(datasets: list[Dataset]) -> None:
    file_counts = Counter(name for data in datasets for name in {e.domain for e in data.examples})
    if shared_domains := sorted(str(name) for name, count in file_counts.items() if count > 1):
        log.warning(
            "Questions from several files count as one data set in: %s.",
            format_truncated_list(shared_domains),
        )


def select_trainable_examples(
    dataset: Dataset, options: ReadOptions | None = None
) -> list[Example]:
    """Return the examples with a question, a context and, if answerable, a span."""
    dataset.require_labels("training")
    non_empty = [
        example for example in dataset.examples if example.question and example.context.strip()
    ]
    missing = [example for example in non_empty if example.answers and not example.spans]
    if missing and not (options and options.skip_missing_answers):
        raise _build_missing_answers_error(dataset, missing)
    empty_question_count = sum(not example.question for example in dataset.examples)
    skip_counts = {
        "an empty context": len(dataset.examples) - len(non_empty) - empty_question_count,
        "an empty question": empty_question_count,
        "an answer that is not in the context": len(missing),
    }
    for cause, count in skip_counts.items():
        if count:
            log.warning("%s: training skips %d with %s.", dataset.source, count, cause)
    examples = [example for example in non_empty if example.spans or example.unanswerable]
    if not examples:
        raise UserError(f"{dataset.source}: no question is left to train on. Run 'data check'.")
    return examples


def _build_missing_answers_error(dataset: Dataset, missing: list[Example]) -> UserError:
    first, *others = missing
    locations = dict(dataset.findings.get(Finding.MISSING_ANSWERS, ()))
    other_questions = dataset.describe_questions(example.id for example in others)
    others_text = f" Nor are those of {other_questions}." if others else ""
    id_text = "" if first.id in dataset.generated_id_locations else f" of {quote_value(first.id)}"
    return UserError(
        f"{dataset.source}, {locations.get(first.id, 'one question')}: the answer "
        f"{quote_value(first.answers[0])}{id_text} is not in its context.{others_text} Copy "
        "answers from the context, declare a marker with --no-answer, or pass "
        '--skip-missing-answers ("no_answer" or "skip_missing_answers" in an experiment).'
    )
