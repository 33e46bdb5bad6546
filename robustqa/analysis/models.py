"""Evaluates the model arguments of `compare`, excluding their training passages."""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from robustqa.analysis.systems import Prediction
from robustqa.errors import UserError, format_truncated_list
from robustqa.records import Example
from robustqa.scoring.metrics import Rule
from robustqa.store.home import Home
from robustqa.store.models import resolve_model
from robustqa.store.provenance import find_training_passages

_HUB_NAME = re.compile(r"\w[\w.-]*/\w[\w.-]*(?<!\.json)(?<!\.jsonl)(?<!\.csv)(?<!\.xlsx)")


def is_model_reference(reference: str) -> bool:
    """Whether `reference` is a directory with a config.json, or a hub name like owner/model."""
    path = Path(reference).expanduser()
    if path.parent.is_dir():
        return (path / "config.json").is_file()
    return _HUB_NAME.fullmatch(reference) is not None


def exclude_training_passages(
    models: Sequence[str], examples: Sequence[Example], home: Home
) -> tuple[list[int], list[str]]:
    """Return the indexes of the examples whose passage no model was trained on, and cautions."""
    unseen_examples, cautions, overlapping_models = list(examples), [], []
    for model in dict.fromkeys(models):
        passages = find_training_passages(resolve_model(model, home), home)
        if len(passages.select_unseen(examples)) < len(examples):
            overlapping_models.append(model)
            unseen_examples = passages.select_unseen(unseen_examples)
        if not passages.is_complete:
            cautions.append(
                f"{model} does not record all the passages that it was trained on. If these "
                "questions include any, its scores are too high."
            )
    model_names = format_truncated_list(overlapping_models)
    if not unseen_examples:
        raise UserError(
            f"{model_names}: trained on the passages of all {len(examples):,} questions, "
            "so none can be scored. Pass --data with questions on other passages."
        )
    if overlapping_models:
        excluded_count = len(examples) - len(unseen_examples)
        cautions.append(
            f"All scores exclude {excluded_count:,} of the {len(examples):,} questions, "
            f"whose passages are in the training data of {model_names}."
        )
    contexts = {example.context for example in unseen_examples}
    indexes = [index for index, example in enumerate(examples) if example.context in contexts]
    return indexes, cautions


def predict_with_model(
    model: str,
    examples: Sequence[Example],
    *,
    rule: Rule,
    plugins: Iterable[object],
    accept_formatter_changes: bool,
    home: Home,
) -> list[Prediction]:
    """Return the same answers as `robustqa.evaluate`."""
    # Lazy import: comparing stored runs and files must not load torch.
    from robustqa.inference.reader import Reader
    from robustqa.model.evaluation import evaluate_examples

    reader = Reader.load(
        model, plugins=plugins, accept_formatter_changes=accept_formatter_changes, home=home.path
    )
    for example in examples:
        reader.warn_on_unknown_domain(example.domain)
    threshold = reader.settings.decoding.no_answer_threshold
    evaluation = evaluate_examples(
        reader.predictor, examples, label=f"Scoring {model}", rule=rule, threshold=threshold
    )
    return [Prediction(answer.text, answer.start) for answer in evaluation.answers]
