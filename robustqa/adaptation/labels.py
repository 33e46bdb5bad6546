"""Validates the user's labels, and copies them into the home for experiments to reference."""

from pathlib import Path

import orjson
from attrs import evolve, frozen

from robustqa.data.loader import Dataset, select_trainable_examples
from robustqa.data.writers import serialize_example
from robustqa.errors import UserError
from robustqa.experiment.schema import DataFile
from robustqa.files import atomic_write, digest_json
from robustqa.records import Example, ReadOptions
from robustqa.scoring.scores import require_labels
from robustqa.store.home import Home
from robustqa.store.provenance import ADAPTATIONS_DIRECTORY

MIN_QUESTIONS = 20
MIN_PASSAGES = 5


@frozen
class Labels:
    name: str
    examples: list[Example]
    path: Path
    """A content-addressed copy, so that editing the original during a run has no effect."""
    read_options: ReadOptions

    @classmethod
    def from_datasets(cls, datasets: list[Dataset], options: ReadOptions, home: Home) -> Labels:
        """Concatenate `datasets`, and write their copy to `home`."""
        require_labels(datasets)
        examples = [example for dataset in datasets for example in dataset.examples]
        name = "+".join(dataset.name for dataset in datasets[:3])
        return cls(name, examples, _store_examples(examples, home), options)

    def store_subset(self, examples: list[Example], home: Home) -> Labels:
        return evolve(self, examples=examples, path=_store_examples(examples, home))

    def to_data_group(self) -> dict[str, DataFile]:
        file = DataFile(
            path=str(self.path),
            real_answers=self.read_options.real_answers,
            skip_missing_answers=self.read_options.skip_missing_answers,
        )
        return {self.name: file}


def _store_examples(examples: list[Example], home: Home) -> Path:
    rows = list(map(serialize_example, examples))
    path = home.path / ADAPTATIONS_DIRECTORY / f"{digest_json(rows)}.jsonl"
    content = b"".join(orjson.dumps(row) + b"\n" for row in rows)
    if not path.exists() or path.read_bytes() != content:
        with atomic_write(path) as temp_path:
            temp_path.write_bytes(content)
    return path


def require_training_examples(datasets: list[Dataset], options: ReadOptions) -> list[Example]:
    """Return the trainable examples. Raises `UserError` if they are too few to cross-validate."""
    examples = [
        example for dataset in datasets for example in select_trainable_examples(dataset, options)
    ]
    sources = ", ".join(dataset.source for dataset in datasets)
    passage_count = len({example.context for example in examples})
    if len(examples) < MIN_QUESTIONS or passage_count < MIN_PASSAGES:
        raise UserError(
            f"{sources}: too few labels for cross-validation (questions: {len(examples)}, "
            f"passages: {passage_count}). Label at least {MIN_QUESTIONS} questions on "
            f"{MIN_PASSAGES} different passages; about 100 on many passages is recommended."
        )
    if not any(example.spans for example in examples):
        raise UserError(f"{sources}: no question has an answer. Add answerable questions.")
    return examples
