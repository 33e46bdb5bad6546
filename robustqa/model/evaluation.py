"""Predicts answers for labelled examples, and scores them."""

import logging
from collections.abc import Sequence

from attrs import frozen

from robustqa.model.abstention import apply_threshold, fit_threshold
from robustqa.model.predictor import Predictor
from robustqa.progress import track_progress
from robustqa.records import Answer, Example
from robustqa.scoring.metrics import Rule
from robustqa.scoring.scores import Scores, score_texts

log = logging.getLogger(__name__)


@frozen
class Evaluation:
    answers: list[Answer]
    scores: Scores
    threshold: float | None


def evaluate_examples(
    predictor: Predictor,
    examples: Sequence[Example],
    *,
    label: str,
    rule: Rule,
    threshold: float | None,
    fit: bool = False,
) -> Evaluation:
    """Score `examples`. The threshold applies only to data sets with unanswerable questions.

    With `fit`, the no-answer threshold is the one with the best F1 over all of `examples`.
    """
    answers = list(track_progress(predictor.stream(examples), label, len(examples)))
    if fit:
        threshold = fit_threshold(examples, answers)
    unanswerable_count = sum(example.unanswerable for example in examples)
    if threshold is None and unanswerable_count:
        log.warning(
            "%s: %d questions are unanswerable, but this model cannot abstain: it was trained "
            "without such questions, or --always-answer is set. It needs a "
            "decoding.no_answer_threshold to abstain.",
            label,
            unanswerable_count,
        )
    abstaining_domains = {example.domain for example in examples if example.unanswerable}
    answers = [
        apply_threshold(answer, threshold) if example.domain in abstaining_domains else answer
        for example, answer in zip(examples, answers, strict=True)
    ]
    return Evaluation(answers, score_texts(examples, [a.text for a in answers], rule), threshold)
