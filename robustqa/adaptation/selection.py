"""Selects a candidate by out-of-fold F1, and corrects its scores for selection bias.

A model's scores are an array of shape [2, questions]: exact match and F1, from 0 to 1.
"""

from collections.abc import Collection, Iterable, Mapping, Sequence

import numpy as np
from attrs import frozen

from robustqa.adaptation.results import ZERO_SHOT, BaseModelComparison, ScoreIntervals
from robustqa.scoring.bootstrap import (
    RESAMPLES,
    Estimate,
    FloatArray,
    PassageBootstrap,
    build_interval,
)

F1_INDEX = 1


@frozen(kw_only=True)
class SelectionResult:
    name: str
    """The name of the selected candidate."""
    comparison: BaseModelComparison
    candidates: dict[str, BaseModelComparison]
    """Each candidate's comparison with the base model, without the bias correction."""
    bias: FloatArray
    """The selection bias that was subtracted in `comparison`, in points of EM and F1."""


def select_candidate(
    passages: Sequence[str],
    candidate_scores: Mapping[str, FloatArray],
    base_scores: FloatArray,
    rejected: Collection[str] = (),
) -> SelectionResult:
    """Select the best candidate not in `rejected`, if its corrected F1 exceeds the base model's."""
    # The base model is first, so that `argmax` resolves ties in its favour.
    scores_by_name = {ZERO_SHOT: base_scores, **candidate_scores}
    names = [name for name in scores_by_name if name not in rejected]
    eligible_scores = [scores_by_name[name] for name in names]
    best_index = int(np.argmax([scores[F1_INDEX].mean() for scores in eligible_scores]))
    bias = estimate_selection_bias(passages, np.array(eligible_scores), best_index)
    f1_gains = eligible_scores[best_index][F1_INDEX] - base_scores[F1_INDEX]
    if 100 * f1_gains.mean() <= bias[F1_INDEX]:
        best_index, bias = 0, np.zeros(2)
    return SelectionResult(
        name=names[best_index],
        comparison=compare_with_base(passages, base_scores, eligible_scores[best_index], bias),
        candidates={
            name: compare_with_base(passages, base_scores, scores)
            for name, scores in scores_by_name.items()
        },
        bias=bias,
    )


def estimate_selection_bias(
    passages: Sequence[str], scores: FloatArray, best_index: int
) -> FloatArray:
    """Estimate the bias of `scores[best_index]` in points of EM and F1.

    This is bootstrap bias-corrected cross-validation (BBC-CV): select a candidate on a resample
    of the passages, and score it on the out-of-bag passages. Subtracting that from the best
    candidate's score on the same passages cancels most of the resampling variance.
    """
    indices = {passage: index for index, passage in enumerate(dict.fromkeys(passages))}
    passage_indices, count = np.array([indices[passage] for passage in passages]), len(indices)
    rng, differences = np.random.default_rng(0), []
    for _ in range(RESAMPLES):
        weights = np.bincount(rng.integers(count, size=count), minlength=count)[passage_indices]
        if (is_out_of_bag := weights == 0).any():
            selected_index = (scores[:, F1_INDEX] @ weights).argmax()
            difference = scores[best_index] - scores[selected_index]
            differences.append(difference[:, is_out_of_bag].mean(axis=1))
    return np.asarray(np.maximum(0, 100 * np.mean(differences, axis=0)))


def compare_with_base(
    passages: Sequence[str],
    base_scores: FloatArray,
    adapted_scores: FloatArray,
    selection_bias: FloatArray | None = None,
) -> BaseModelComparison:
    """Estimate both models' scores and the paired gain, corrected for `selection_bias`."""
    bootstrap = PassageBootstrap(passages)
    bias = np.zeros(2) if selection_bias is None else selection_bias
    gains = list(map(bootstrap.estimate_difference, base_scores, adapted_scores, strict=True))
    if adapted_scores is base_scores:
        # A model's gain over itself is exactly 0, unlike that of two models that agree on a sample.
        gains = [gain._replace(standard_error=0.0) for gain in gains]
    return {
        "questions": bootstrap.question_count,
        "passages": bootstrap.passage_count,
        "start": _build_score_intervals(map(bootstrap.estimate_mean, base_scores), np.zeros(2)),
        "adapted": _build_score_intervals(map(bootstrap.estimate_mean, adapted_scores), bias),
        "gain": _build_score_intervals(gains, bias, min_value=-100),
    }


def _build_score_intervals(
    estimates: Iterable[Estimate], bias: FloatArray, *, min_value: int = 0
) -> ScoreIntervals:
    em, f1 = (
        build_interval(estimate, min_value=min_value, bias=metric_bias)
        for estimate, metric_bias in zip(estimates, bias, strict=True)
    )
    return {"em": em, "f1": f1}
