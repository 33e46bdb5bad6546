"""Finds the passages that a model was trained on, even if it has no `robustqa_passages.json`.

The card of such a model has the SHA-256 of its labels, and `adapt` keeps a copy of them in the
home. This module does not import torch.
"""

import re
from collections.abc import Iterable
from pathlib import Path

import orjson
from attrs import frozen

from robustqa.files import digest_file
from robustqa.model.card import CARD_FILE
from robustqa.model.passages import PASSAGES_FILE, digest_passage, read_passage_digests
from robustqa.model.pretrained import SETTINGS_FILE
from robustqa.model.settings import ModelSettings
from robustqa.records import Example
from robustqa.store.home import Home
from robustqa.store.runs import RunRepository

ADAPTATIONS_DIRECTORY = "adaptations"

_CARD_CHECKSUM = re.compile(rb"SHA-256 (begins )?([0-9a-f]{16})")


@frozen
class TrainingPassages:
    digests: frozenset[str] = frozenset()
    is_complete: bool = True
    """False if the model, or its base model, was also trained on unrecorded passages."""
    lacks_adaptation_labels: bool = False
    """True if `adapt` wrote the model, and the home has no copy of the labels that it used."""

    def select_unseen(self, examples: Iterable[Example]) -> list[Example]:
        """Return the examples whose passage is not in `digests`."""
        return [e for e in examples if digest_passage(e.context) not in self.digests]


def find_training_passages(model_directory: Path, home: Home) -> TrainingPassages:
    """Return the passages that robustqa trained the model on. A third-party model has none."""
    digests: set[str] = set()
    is_complete, lacks_adaptation_labels = True, False
    pending, visited = {model_directory.resolve()}, set()
    while pending:
        directory = pending.pop()
        visited.add(directory)
        if not directory.is_dir():
            is_complete = False
        elif (directory / PASSAGES_FILE).exists():
            digests |= read_passage_digests(directory)
        elif _is_fitted_by_robustqa(directory):
            checksums = _read_card_checksums(directory)
            is_complete &= bool(checksums) or not ModelSettings.read(directory).domains
            for checksum, is_adaptation in checksums.items():
                if labels_path := _find_stored_labels(checksum, home):
                    rows = map(orjson.loads, labels_path.read_bytes().splitlines())
                    digests.update(digest_passage(row["context"]) for row in rows)
                    pending |= _find_base_directories(labels_path, home) - visited
                else:
                    is_complete = False
                    lacks_adaptation_labels |= is_adaptation
    return TrainingPassages(frozenset(digests), is_complete, lacks_adaptation_labels)


def _is_fitted_by_robustqa(model_directory: Path) -> bool:
    """Return whether the weights or the no-answer threshold may have been fitted to labels."""
    if not (model_directory / SETTINGS_FILE).exists():
        return False
    settings = ModelSettings.read(model_directory)
    return bool(settings.domains) or settings.decoding.no_answer_threshold is not None


def _read_card_checksums(model_directory: Path) -> dict[str, bool]:
    """Map each training file's SHA-256 prefix to whether `adapt` wrote it to the card."""
    path = model_directory / CARD_FILE
    matches = _CARD_CHECKSUM.findall(path.read_bytes()) if path.exists() else []
    return {checksum.decode(): bool(marker) for marker, checksum in matches}


def _find_stored_labels(checksum: str, home: Home) -> Path | None:
    paths = (home.path / ADAPTATIONS_DIRECTORY).glob("*.jsonl")
    return next((path for path in paths if digest_file(path).startswith(checksum)), None)


def _find_base_directories(labels_path: Path, home: Home) -> set[Path]:
    """Return the base models that `adapt` used with these labels. They may be adapted too."""
    checksum = digest_file(labels_path)
    return {
        Path(run.experiment.model)
        for run in RunRepository(home).list_runs()
        if checksum in run.datasets.get("labels", {}).values()
    }
