"""Scores answers at a no-answer threshold, and fits one if it improves the out-of-fold F1."""

from collections.abc import Mapping, Sequence

import numpy as np
from attrs import frozen
from numpy.typing import NDArray

from robustqa.adaptation.results import AbstentionIntervals
from robustqa.adaptation.selection import F1_INDEX
from robustqa.model.abstention import apply_threshold, fit_threshold
from robustqa.records import Answer, Example
from robustqa.scoring.answerability import AnswerabilitySplit
from robustqa.scoring.bootstrap import FloatArray, PassageBootstrap, build_interval
from robustqa.scoring.scores import score_questions


@frozen(kw_only=True, eq=False)
class ScoredAnswers:
    """One model's answers at its no-answer threshold. Score arrays are [2, questions]."""

    answers: Sequence[Answer]
    """The answers before the threshold is applied."""
    threshold: float | None
    is_threshold_fitted: bool
    scores: FloatArray
    """As in `evaluate`: the best span's scores if no question is unanswerable."""
    thresholded_scores: FloatArray
    """The scores of the answers that `predict` would return."""
    abstained: NDArray[np.bool_]


class ThresholdScorer:
    """Scores `answers` that are in the order of `examples` and have no threshold applied."""

    def __init__(self, examples: Sequence[Example]) -> None:
        self._examples = examples
        self._split = AnswerabilitySplit(examples)
        self._bootstrap = PassageBootstrap([example.context for example in examples])
        self.has_unanswerable = bool(self._split.is_unanswerable.any())

    def score_answers(self, answers: Sequence[Answer], threshold: float | None) -> ScoredAnswers:
        thresholded = [apply_threshold(answer, threshold) for answer in answers]
        return self._score_thresholded(answers, thresholded, threshold, is_fitted=False)

    def choose_threshold(
        self,
        answers: Sequence[Answer],
        default_threshold: float | None,
        fold_by_context: Mapping[str, int],
        base: ScoredAnswers,
    ) -> ScoredAnswers:
        """Keep `default_threshold`, unless a fitted one is significantly better out of fold."""
        default = self.score_answers(answers, default_threshold)
        if not self.has_unanswerable:
            return default
        fitted = self._score_thresholded(
            answers,
            apply_cross_fitted_thresholds(self._examples, answers, fold_by_context),
            fit_threshold(self._examples, answers),
            is_fitted=True,
        )
        is_better = self._is_significant_gain(default.scores[F1_INDEX], fitted.scores[F1_INDEX])
        return fitted if is_better and not self.abstains_excessively(fitted, base) else default

    def abstains_excessively(self, candidate: ScoredAnswers, base: ScoredAnswers) -> bool:
        """Whether its answerable F1 is below `base`'s, and it does not beat always abstaining."""
        gains = (candidate.scores - base.scores)[F1_INDEX, ~self._split.is_unanswerable]
        return (
            self.has_unanswerable
            and bool(gains.sum() < 0)
            and not self.beats_always_abstaining(candidate)
        )

    def beats_always_abstaining(self, scored: ScoredAnswers) -> bool:
        baseline_f1 = self._split.is_unanswerable.astype(float)
        return self._is_significant_gain(baseline_f1, scored.scores[F1_INDEX])

    def summarize_abstention(
        self, scored: ScoredAnswers, selection_bias: FloatArray | None = None
    ) -> AbstentionIntervals:
        """Estimate the abstention metrics, minus `selection_bias` in points of EM and F1."""
        em, f1 = scored.thresholded_scores
        em_bias, f1_bias = (0.0, 0.0) if selection_bias is None else selection_bias
        biases = {"answerable_em": em_bias, "answerable_f1": f1_bias, "unanswerable": f1_bias}
        return {
            metric: build_interval(estimate, bias=biases.get(metric, 0.0))
            for metric, estimate in self._split.estimate_metrics(em, f1, scored.abstained).items()
        }

    def _score_thresholded(
        self,
        answers: Sequence[Answer],
        thresholded: Sequence[Answer],
        threshold: float | None,
        *,
        is_fitted: bool,
    ) -> ScoredAnswers:
        scores = self._compute_scores(thresholded)
        return ScoredAnswers(
            answers=answers,
            threshold=threshold,
            is_threshold_fitted=is_fitted,
            scores=scores if self.has_unanswerable else self._compute_scores(answers),
            thresholded_scores=scores,
            abstained=np.array([not answer.text for answer in thresholded]),
        )

    def _compute_scores(self, answers: Sequence[Answer]) -> FloatArray:
        return np.array(score_questions(self._examples, [answer.text for answer in answers])).T

    def _is_significant_gain(self, baseline_f1: FloatArray, candidate_f1: FloatArray) -> bool:
        return self._bootstrap.estimate_difference(baseline_f1, candidate_f1).interval[0] > 0


def apply_cross_fitted_thresholds(
    examples: Sequence[Example], answers: Sequence[Answer], fold_by_context: Mapping[str, int]
) -> list[Answer]:
    """Apply to each fold a no-answer threshold that is fitted on the other folds only."""
    folds = [fold_by_context[example.context] for example in examples]
    thresholds = {}
    for held_out_fold in set(folds):
        indices = [index for index, fold in enumerate(folds) if fold != held_out_fold]
        thresholds[held_out_fold] = fit_threshold(
            [examples[index] for index in indices], [answers[index] for index in indices]
        )
    pairs = zip(answers, folds, strict=True)
    return [apply_threshold(answer, thresholds[fold]) for answer, fold in pairs]
