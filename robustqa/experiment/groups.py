"""Reads an experiment's data groups, and identifies each by its content."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from attrs import evolve, frozen

from robustqa.data.leakage import normalize_passage
from robustqa.data.loader import Dataset, read_data, select_trainable_examples
from robustqa.errors import UserError
from robustqa.experiment.schema import HELD_OUT, DataFile, Experiment, Holdout
from robustqa.files import digest_file, digest_json, get_file_version
from robustqa.records import Example
from robustqa.scoring.scores import require_labels
from robustqa.serialization import unstructure


@frozen
class DataGroup:
    name: str
    files: dict[str, DataFile]
    max_questions: int | None
    holdout: Holdout | None

    @classmethod
    def from_experiment(cls, experiment: Experiment, name: str) -> DataGroup:
        holdout = experiment.holdout
        if holdout is None or name not in (HELD_OUT, holdout.group):
            holdout = None
        source = holdout.group if holdout else name
        return cls(name, experiment.data[source], experiment.max_questions.get(source), holdout)


class GroupReader:
    """Reads each file once, and identifies groups by the bytes that it read.

    A file that is edited during a run therefore changes neither the run's keys nor its scores.
    """

    def __init__(self) -> None:
        self.file_digests: dict[str, str] = {}
        """The SHA-256 of each path, computed on first use."""
        self._datasets: dict[str, Dataset] = {}
        self._training_examples: dict[str, list[Example]] = {}

    def get_digests(self, group: DataGroup) -> dict[str, str]:
        """Return the SHA-256 of each data set, by name."""
        return {name: self._get_digest(file) for name, file in sorted(group.files.items())}

    def identify(self, group: DataGroup) -> dict[str, Any]:
        """Return the values that determine the examples, without the group's name or any path."""
        split = group.holdout and {
            "folds": group.holdout.folds,
            "fold": group.holdout.fold,
            "held_out": group.name == HELD_OUT,
        }
        limit = group.max_questions
        return {
            "datasets": {n: self._identify_file(file) for n, file in sorted(group.files.items())},
            "max_questions": limit if limit and limit < self.get_max_dataset_size(group) else None,
            "holdout": split,
        }

    def get_max_dataset_size(self, group: DataGroup) -> int:
        """Return the size of the largest data set. A `max_questions` that large has no effect."""
        return max(
            len(self._read_dataset(name, file).examples) for name, file in group.files.items()
        )

    def get_scoring_examples(self, group: DataGroup) -> list[Example]:
        datasets = [dataset for dataset, _ in self._select_datasets(group) if dataset.examples]
        require_labels(datasets)
        return self._concatenate(group, [dataset.examples for dataset in datasets])

    def get_training_examples(self, group: DataGroup) -> list[Example]:
        key = digest_json(self.identify(group))
        if key not in self._training_examples:
            parts = [
                select_trainable_examples(data, file)
                for data, file in self._select_datasets(group)
                if data.examples
            ]
            self._training_examples[key] = self._concatenate(group, parts)
        return self._training_examples[key]

    def _get_digest(self, file: DataFile) -> str:
        if file.path not in self.file_digests:
            self.file_digests[file.path] = digest_file(Path(file.path))
        return self.file_digests[file.path]

    def _identify_file(self, file: DataFile) -> dict[str, Any]:
        options = {key: value for key, value in unstructure(file).items() if key != "path"}
        return {"sha256": self._get_digest(file), **options}

    def _read_dataset(self, name: str, file: DataFile) -> Dataset:
        if (key := digest_json([name, self._identify_file(file)])) not in self._datasets:
            path = Path(file.path)
            version = get_file_version(path)
            dataset = read_data(path, file, name=name)
            if (digest_file(path), get_file_version(path)) != (self._get_digest(file), version):
                raise UserError(f"{path}: changed while it was being read. Repeat the command.")
            self._datasets[key] = dataset
        return self._datasets[key]

    def _select_datasets(self, group: DataGroup) -> list[tuple[Dataset, DataFile]]:
        datasets = []
        for name, file in sorted(group.files.items()):
            dataset = self._read_dataset(name, file)
            examples = _subsample(dataset.examples, group.max_questions)
            datasets.append((evolve(dataset, examples=examples), file))
        if group.holdout is None:
            return datasets
        all_examples = [example for dataset, _ in datasets for example in dataset.examples]
        folds = assign_folds(all_examples, group.holdout.folds)
        held_out = {context for context, fold in folds.items() if fold == group.holdout.fold}
        is_held_out = group.name == HELD_OUT

        def select_split(dataset: Dataset) -> Dataset:
            examples = (e for e in dataset.examples if (e.context in held_out) == is_held_out)
            return evolve(dataset, examples=tuple(examples))

        return [(select_split(dataset), file) for dataset, file in datasets]

    @staticmethod
    def _concatenate(group: DataGroup, parts: Sequence[Sequence[Example]]) -> list[Example]:
        examples = [example for part in parts for example in part]
        paths = ", ".join(file.path for file in group.files.values())
        if not examples:
            raise UserError(
                f"{paths}: the group '{group.name}' has no questions. Add passages, "
                "or lower holdout.folds."
            )
        (domain, id_), count = Counter(example.key for example in examples).most_common(1)[0]
        if count > 1:
            raise UserError(
                f"{paths}: the group '{group.name}' has the id '{id_}' twice in the domain "
                f"'{domain}'. Give the questions distinct ids."
            )
        return examples


def assign_folds(examples: Sequence[Example], folds: int) -> dict[str, int]:
    """Map each context to a fold, stratified by domain. The result is independent of the seed."""
    # Contexts that differ only in case or whitespace are one passage, so they share a fold.
    passages: dict[str, str] = {}
    representatives = {
        context: passages.setdefault(normalize_passage(context), context)
        for context in sorted({example.context for example in examples})
    }
    sizes = Counter(
        (example.domain or "", representatives[example.context]) for example in examples
    )
    fold_by_context: dict[str, int] = {}
    # Question counts by (domain, fold). The domain None holds each fold's total.
    counts: Counter[tuple[str | None, int]] = Counter()
    fold_indices = range(min(folds, len(sizes)))
    for domain, context in sorted(sizes, key=lambda key: (-sizes[key], digest_json(key))):
        _, _, smallest_fold = min((counts[domain, n], counts[None, n], n) for n in fold_indices)
        fold = fold_by_context.setdefault(context, smallest_fold)
        counts.update(dict.fromkeys([(domain, fold), (None, fold)], sizes[domain, context]))
    return {context: fold_by_context[first] for context, first in representatives.items()}


def _subsample(examples: tuple[Example, ...], limit: int | None) -> tuple[Example, ...]:
    """Select at most `limit` examples by the hash of their ids, preserving their order."""
    if limit is None or len(examples) <= limit:
        return examples
    indices = sorted(range(len(examples)), key=lambda index: digest_json(examples[index].id))[
        :limit
    ]
    return tuple(examples[index] for index in sorted(indices))
