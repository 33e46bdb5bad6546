"""Detecting questions and passages that occur in two sets of examples."""

import logging
from collections.abc import Sequence
from typing import NamedTuple

from robustqa.records import Example

log = logging.getLogger(__name__)


class Overlap(NamedTuple):
    questions: int
    """The number of (question, passage) pairs that are also in the other set."""
    passages: int


class ExampleFingerprints:
    """Hashes of the questions and passages of examples, ignoring ids, case and whitespace."""

    def __init__(self, examples: Sequence[Example]) -> None:
        contexts = {example.context for example in examples}
        passages = {context: _hash_text(context) for context in contexts if context.strip()}
        self.passages = set(passages.values())
        self.questions = {
            example.key: (_hash_text(example.question), passages[example.context])
            for example in examples
            if example.context in passages
        }

    def compute_overlap(self, other: ExampleFingerprints) -> Overlap:
        """Count the questions and passages of this set that are also in `other`."""
        other_questions = set(other.questions.values())
        question_count = sum(question in other_questions for question in self.questions.values())
        return Overlap(question_count, len(self.passages & other.passages))

    def find_duplicates(self) -> list[str]:
        """Return the ids of questions that repeat an earlier one about the same passage."""
        first_keys = {question: key for key, question in reversed(self.questions.items())}
        return [key[1] for key, question in self.questions.items() if first_keys[question] != key]


def normalize_passage(text: str) -> str:
    """Casefold `text` and remove its whitespace. Saved models store digests of the result."""
    return "".join(text.casefold().split())


def _hash_text(text: str) -> int:
    return hash(normalize_passage(text))


def warn_on_leakage(
    training: Sequence[Example],
    validation: Sequence[Example],
    training_name: str,
    validation_name: str,
) -> None:
    """Warn if the validation data repeats questions or passages of the training data."""
    fingerprints = ExampleFingerprints(validation)
    overlap = fingerprints.compute_overlap(ExampleFingerprints(training))
    if overlap.passages:
        log.warning(
            "%s shares %d of its %d questions and %d of its %d passages with %s, so its scores "
            "may be too high.",
            validation_name,
            overlap.questions,
            len(validation),
            overlap.passages,
            len(fingerprints.passages),
            training_name,
        )
