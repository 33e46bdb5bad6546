"""Excludes the passages that a model was trained on from the data that it is scored on."""

import logging
from pathlib import Path

from attrs import evolve, frozen

from robustqa.adaptation.labels import MIN_PASSAGES, Labels
from robustqa.errors import UserError
from robustqa.model.passages import PASSAGES_FILE, digest_passage
from robustqa.records import Example
from robustqa.store.home import Home
from robustqa.store.provenance import TrainingPassages, find_training_passages

_RESTART_HINT = (
    "set --model to the model that it was adapted from, and pass the labels of all rounds"
)

log = logging.getLogger(__name__)


@frozen(kw_only=True)
class LabelSplit:
    unseen: Labels
    """The labels on passages that are new to the base model. Only these are cross-validated."""
    seen: Labels | None
    """The other trainable labels. Every fold trains on them."""
    general: Labels | None
    """The general questions on passages that are new to both the base and the adapted model."""
    base_passages: TrainingPassages
    adapted_passages: TrainingPassages
    """The union of `base_passages` and the passages of the labels."""


def split_labels(
    labels: Labels,
    training_examples: list[Example],
    general: Labels | None,
    *,
    model_name: str,
    model_directory: Path,
    home: Home,
) -> LabelSplit:
    """Split `labels`, whose trainable subset is `training_examples`, into seen and unseen."""
    base_passages = find_training_passages(model_directory, home)
    if base_passages.lacks_adaptation_labels:
        raise UserError(
            f"--model {model_name}: was adapted but has no {PASSAGES_FILE}, and {home.path} has no "
            "copy of its labels, so the passages that it was trained on cannot be excluded from "
            f"the scores. Pass the --home that it was adapted with, or {_RESTART_HINT}."
        )
    unseen_examples = base_passages.select_unseen(training_examples)
    unseen_contexts = {example.context for example in unseen_examples}
    seen = [example for example in training_examples if example.context not in unseen_contexts]
    if len(unseen_contexts) < MIN_PASSAGES:
        raise UserError(
            f"--model {model_name}: was trained on the passages of {len(seen)} of the "
            f"{len(training_examples)} labels. That leaves {len(unseen_contexts)} new passages to "
            f"score on, and the minimum is {MIN_PASSAGES}. Label new passages, or {_RESTART_HINT}."
        )
    if seen:
        log.info(
            "%s was trained on the passages of %d of the %d labels. They are used for training "
            "only.",
            model_name,
            len(seen),
            len(training_examples),
        )
    label_digests = {digest_passage(example.context) for example in labels.examples}
    adapted_passages = evolve(base_passages, digests=base_passages.digests | label_digests)
    return LabelSplit(
        unseen=labels.store_subset(base_passages.select_unseen(labels.examples), home),
        seen=labels.store_subset(seen, home) if seen else None,
        general=_exclude_trained_passages(general, adapted_passages, home) if general else None,
        base_passages=base_passages,
        adapted_passages=adapted_passages,
    )


def _exclude_trained_passages(general: Labels, passages: TrainingPassages, home: Home) -> Labels:
    if not (examples := passages.select_unseen(general.examples)):
        raise UserError(
            f"--general {general.name}: each of its passages is in the labels or in the training "
            "data of --model, so it cannot measure forgetting. Pass questions on other passages."
        )
    return general.store_subset(examples, home)
