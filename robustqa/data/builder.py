"""Building a data set from parsed rows: assigning ids, merging rows and aligning answers."""

import zlib
from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import chain

from robustqa.data.alignment import Alignment, align_answer
from robustqa.data.dataset import Dataset, Finding, FindingLocation, SourceTable
from robustqa.data.formats.base import Label, ParseError, Row, SourceMetadata, quote_value
from robustqa.data.no_answer import apply_markers
from robustqa.data.numbers import respell_number
from robustqa.records import Example, ReadOptions, Span


def build_dataset(
    name: str, source: str, rows: Sequence[Row], options: ReadOptions, metadata: SourceMetadata
) -> Dataset:
    questions = _group_rows(rows)
    apply_markers(rows, options)
    # If no row has an answer, the labels were withheld: the questions are not unanswerable.
    has_labels = any(row.labels or row.golds or row.is_marked_unanswerable for row in rows)
    examples = []
    locations: dict[Finding, list[FindingLocation]] = defaultdict(list)
    for (domain, id_), question_rows in questions.items():
        example, findings = _build_example(id_, domain or name, question_rows, has_labels)
        examples.append(example)
        for finding, location in findings.items():
            locations[finding].append(FindingLocation(id_, location))
    for location in metadata.skipped_locations:
        locations[Finding.SKIPPED_ROWS].append(FindingLocation(location, location))
    return Dataset(
        name,
        source,
        tuple(examples),
        {finding: locations[finding] for finding in Finding if finding in locations},
        generated_id_locations={
            row.id: row.location for row in reversed(rows) if row.has_generated_id
        },
        ignored_columns=tuple(metadata.ignored_columns),
        table=_build_table(metadata, questions),
    )


def _build_table(metadata: SourceMetadata, keys: Iterable[tuple[str, str]]) -> SourceTable | None:
    if metadata.header is None or metadata.table_rows is None:
        return None
    indexes = {key: index for index, key in enumerate(keys)}
    rows = [
        (cells, indexes[row.domain, row.id] if row else None) for cells, row in metadata.table_rows
    ]
    while rows[-1][1] is None and not any(rows[-1][0]):
        rows.pop()
    return SourceTable(metadata.header, rows)


def _group_rows(rows: Sequence[Row]) -> dict[tuple[str, str], list[Row]]:
    """Group the rows by (domain, id)."""
    _assign_missing_ids(rows)
    questions: dict[tuple[str, str], list[Row]] = {}
    for row in rows:
        question_rows = questions.setdefault((row.domain, row.id), [])
        question_rows.append(row)
        if question_rows[0].content != row.content:
            raise ParseError(
                f"{question_rows[0].location} and {row.location}",
                f"two different questions have the id {quote_value(row.id)}. Make the ids unique.",
            )
    return questions


def _assign_missing_ids(rows: Sequence[Row]) -> None:
    """Give each row without an id that of an identical question, or else a generated one.

    A generated id is the question's number, which locates it in the file, and a checksum, which
    keeps predictions from matching other questions after the file is edited.
    """
    if all(row.id for row in rows):
        return
    ids = {row.content: row.id for row in reversed(rows) if row.id}
    for row in rows:
        if row.content not in ids:
            checksum = zlib.crc32(f"{row.question} {row.context}".encode())
            ids[row.content] = f"{len(ids) + 1:06}-{checksum:08x}"
            row.has_generated_id = True
        row.id = row.id or ids[row.content]


def _build_example(
    id_: str, domain: str, rows: list[Row], has_labels: bool
) -> tuple[Example, dict[Finding, str]]:
    """Return the example, and the location of the first row with each finding."""
    answers: list[str] = []
    spans: list[Span] = []
    findings: dict[Finding, str] = {}
    for row in rows:
        alignments = [_align_label(row, label) for label in row.labels or ()]
        answers += row.golds or [alignment.text for alignment in alignments]
        spans += [alignment.span for alignment in alignments if alignment.span]
        for finding in chain(row.findings, *(alignment.findings for alignment in alignments)):
            findings.setdefault(finding, row.location)
        if not all(alignment.span for alignment in alignments):
            findings.setdefault(Finding.MISSING_GOLD_TEXTS, row.location)
    if not spans:  # MISSING_ANSWERS covers this case.
        findings.pop(Finding.MISSING_GOLD_TEXTS, None)
    first_row = rows[0]
    labelled = has_labels and any(row.labels is not None for row in rows)
    if not (first_row.question or answers or any(row.is_marked_unanswerable for row in rows)):
        labelled = False  # An unfilled row would be scored as a correct abstention.
    example = Example(
        id_,
        first_row.question,
        first_row.context,
        domain,
        answers=tuple(dict.fromkeys(answers)),
        spans=tuple(dict.fromkeys(spans)),
        labelled=labelled,
    )
    return example, findings | dict.fromkeys(_iter_findings(example, rows), first_row.location)


def _align_label(row: Row, label: Label) -> Alignment:
    if row.from_table and (span := respell_number(row.context, *label)):
        return Alignment(row.context[span.start : span.end], span, (Finding.RESPELLED_NUMBERS,))
    return align_answer(row.context, *label)


def _iter_findings(example: Example, rows: list[Row]) -> Iterable[Finding]:
    first_row = rows[0]
    if not example.context or example.context.isspace():
        yield Finding.EMPTY_CONTEXTS
    elif example.answers and not example.spans:
        yield Finding.MISSING_ANSWERS
    elif (
        example.unanswerable
        and first_row.from_table
        and not any(r.is_marked_unanswerable for r in rows)
    ):
        yield Finding.BLANK_ANSWERS
    if len(rows) > 1:
        yield Finding.MERGED_ROWS
    if example.answers and any(row.is_marked_unanswerable or row.is_blank for row in rows):
        yield Finding.DISPUTED_ANSWERS
    if not example.question:
        yield Finding.EMPTY_QUESTIONS
