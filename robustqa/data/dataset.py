"""The examples of a data file, and the findings from reading it."""

from collections.abc import Iterable, Sequence
from enum import Enum
from typing import NamedTuple

from attrs import field, frozen

from robustqa.errors import UserError, format_truncated_list
from robustqa.records import Example

Cells = Sequence[object]


class Finding(Enum):
    """A repair or assumption made while reading a question. The value is its description."""

    REPAIRED_OFFSETS = "wrong offset, repaired"
    TRIMMED_ANSWERS = "spaces around the answer, trimmed"
    LOOSE_MATCHES = "answer found only by ignoring case, spacing and punctuation"
    PARTIAL_WORDS = "answer found only inside a longer word"
    RESPELLED_NUMBERS = "number respelled as the context has it"
    REPEATED_ANSWERS = "no offset and several mentions, so the first is used"
    MISSING_ANSWERS = "answer not in the context, so it cannot be matched exactly"
    MISSING_GOLD_TEXTS = "one of several answers is not in the context"
    OFFSET_ONLY_ANSWERS = "no answer text, so it is derived from the offsets"
    EMPTY_CONTEXTS = "empty context"
    EMPTY_QUESTIONS = "empty question"
    SKIPPED_ROWS = "row with neither a question nor a context, skipped"
    MERGED_ROWS = "several rows, read as one question"
    DISPUTED_ANSWERS = "rows disagree on whether there is an answer, so the answer is kept"
    OVERRIDDEN_ANSWERS = "flagged as unanswerable, so its answer is ignored"
    BLANK_ANSWERS = "blank answer, read as unanswerable"
    REMOVED_MARKERS = "no-answer marker removed from the end of the context"


class FindingLocation(NamedTuple):
    """The id and file location of the question that a finding applies to."""

    id: str
    location: str


class SourceTable(NamedTuple):
    """A table as it was read, to which `predict` appends its columns."""

    header: list[str]
    rows: list[tuple[Cells, int | None]]
    """Each row's cells and the index of its example, or None if it has no question."""


@frozen
class Dataset:
    """The questions of one file, in the file's order."""

    name: str
    source: str
    """The path, or "<Dataset>" for rows given from Python. For messages."""
    examples: tuple[Example, ...] = field(repr=False)
    findings: dict[Finding, list[FindingLocation]] = field(factory=dict, repr=False, eq=False)
    generated_id_locations: dict[str, str] = field(factory=dict, repr=False, eq=False)
    """The location of each question whose id is not in the file."""
    ignored_columns: tuple[str, ...] = field(default=(), repr=False, eq=False)
    table: SourceTable | None = field(default=None, repr=False, eq=False)
    """Set if the source is a table and was read with `keep_table`."""

    def describe_questions(self, ids: Iterable[str], limit: int = 5) -> str:
        """Format `ids` for a message, replacing each generated id with its file location."""
        return format_truncated_list(
            [self.generated_id_locations.get(id_, id_) for id_ in ids], limit
        )

    def require_labels(self, purpose: str) -> None:
        unlabelled_ids = [example.id for example in self.examples if not example.labelled]
        if len(unlabelled_ids) == len(self.examples):
            raise UserError(
                f"{self.source}: has no answers, which {purpose} needs. If they are there under "
                'another name, pass --column answer=NAME ("columns" in an experiment).'
            )
        if unlabelled_ids:
            raise UserError(
                f"{self.source}: some questions have no answers, which {purpose} needs: "
                f"{self.describe_questions(unlabelled_ids)}. Label them, or remove them."
            )
