"""Applies and fits the no-answer threshold."""

from collections.abc import Sequence

import numpy as np
from attrs import evolve

from robustqa.records import Answer, Example
from robustqa.scoring.scores import score_questions


def apply_threshold(answer: Answer, threshold: float | None, max_alternatives: int = 0) -> Answer:
    """Abstain if `answer.no_answer_margin` exceeds `threshold`.

    The span then becomes the first of up to `max_alternatives` alternatives.
    """
    margin, score = answer.no_answer_margin, answer.no_answer_score
    if threshold is None or margin is None or margin <= threshold:
        return answer
    span = evolve(answer, alternatives=(), no_answer_margin=None, no_answer_score=0.0)
    alternatives = (span, *answer.alternatives)[:max_alternatives]
    return Answer("", None, None, score, alternatives, margin, no_answer_score=score)


def fit_threshold(examples: Sequence[Example], answers: Sequence[Answer]) -> float:
    """The threshold with the best F1, given `answers` to which no threshold was applied."""
    span_f1 = np.array(score_questions(examples, [answer.text for answer in answers]))[:, 1]
    gains = span_f1 - [example.unanswerable for example in examples]
    has_span = np.array([answer.no_answer_margin is not None for answer in answers])
    if not has_span.any():
        return 0.0
    margins = np.array([answer.no_answer_margin or 0.0 for answer in answers])[has_span]
    unique_margins, ranks = np.unique(margins, return_inverse=True)
    total_gains = np.append(0, np.bincount(ranks, gains[has_span]).cumsum())
    midpoints = (unique_margins[:-1] + unique_margins[1:]) / 2
    candidates = np.array([unique_margins[0] - 1, *midpoints, unique_margins[-1] + 1])
    # Break ties towards 0, which compares the model's logits with no offset.
    return float(min(candidates[np.isclose(total_gains, total_gains.max())], key=abs))
