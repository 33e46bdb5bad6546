"""Confidence intervals and significance tests for scores and their differences.

Questions on one passage are correlated, so this is a cluster bootstrap over passages. Percentile
intervals are too narrow with few passages and seeds, so the bootstrap estimates only the standard
error, and the interval comes from Student's t distribution.
"""

import math
from collections.abc import Hashable, Iterable, Sequence
from typing import NamedTuple, ReadOnly, TypedDict

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.special import stdtr, stdtrit

CONFIDENCE = 0.95
POWER = 0.8
RESAMPLES = 2000
MIN_RESAMPLES = 200
MAX_DRAWS = 20_000_000

FloatArray = NDArray[np.float64]


class Estimate(NamedTuple):
    """A score in points (0 to 100). With a single passage, `standard_error` is infinite."""

    value: float
    standard_error: float
    degrees_of_freedom: float

    @property
    def interval(self) -> tuple[float, float]:
        """The 95% confidence interval."""
        margin = self._compute_t_quantile((1 + CONFIDENCE) / 2) * self.standard_error
        return self.value - margin, self.value + margin

    @property
    def p_value(self) -> float:
        """Two-sided, against a true value of zero."""
        return 2 * float(stdtr(self.degrees_of_freedom, -abs(self.value) / self.standard_error))

    def compute_min_detectable_effect(self, test_count: int = 1) -> float:
        """Return the smallest effect with 80% power, Bonferroni-corrected for `test_count`."""
        alpha = (1 - CONFIDENCE) / test_count
        quantile_sum = self._compute_t_quantile(1 - alpha / 2) + self._compute_t_quantile(POWER)
        return quantile_sum * self.standard_error

    def _compute_t_quantile(self, probability: float) -> float:
        return float(stdtrit(self.degrees_of_freedom, probability))


class Interval[Bound = float](TypedDict):
    """A value in points, with the bounds of its 95% confidence interval."""

    value: float
    low: ReadOnly[Bound]
    high: ReadOnly[Bound]


def build_interval(estimate: Estimate, *, min_value: float = 0, bias: float = 0) -> Interval:
    """Subtract `bias` from the value and both bounds, then clip them to [min_value, 100]."""
    points = np.array([estimate.value, *estimate.interval]) - bias
    value, low, high = np.clip(points, min_value, 100).tolist()
    return {"value": value, "low": low, "high": high}


def format_interval(interval: Interval[float | None], *, signed: bool = False) -> str:
    """Format as "value [low, high]", or as the value alone if there are no bounds."""
    spec = "+z.1f" if signed else "z.1f"
    value, low, high = interval["value"], interval["low"], interval["high"]
    return f"{value:{spec}}" if low is None else f"{value:{spec}} [{low:{spec}}, {high:{spec}}]"


class _VarianceComponent(NamedTuple):
    variance: float
    degrees_of_freedom: float


class _Stratum:
    """The questions of one data set, and how often each resample draws each of its passages."""

    def __init__(
        self, indexes: list[int], passages: list[Hashable], resample_count: int, seed: Sequence[int]
    ) -> None:
        ids = {passage: index for index, passage in enumerate(dict.fromkeys(passages))}
        self.indexes = np.array(indexes)
        self._passage_ids = np.array([ids[passage] for passage in passages])
        sizes, passage_count = np.bincount(self._passage_ids), len(ids)
        # Kish's effective sample size: unequal passages carry less information than equal ones.
        self.degrees_of_freedom = max(1.0, float(sizes.sum() ** 2 / (sizes**2).sum()) - 1)
        # Drawing n - 1 of the n passages makes the variance unbiased (Rao and Wu).
        shape = (resample_count, max(1, passage_count - 1))
        draws = np.random.default_rng(seed).integers(passage_count, size=shape)
        draws += passage_count * np.arange(resample_count)[:, None]
        draw_counts = np.bincount(draws.ravel(), minlength=resample_count * passage_count)
        self._draw_counts = draw_counts.reshape(resample_count, passage_count).astype(np.float32)
        self._question_counts = self._draw_counts @ sizes.astype(np.float32)

    def compute_resample_means(self, scores: FloatArray) -> FloatArray:
        """Map the scores of all strata, [questions], to this stratum's means, [resamples]."""
        passage_sums = np.bincount(self._passage_ids, scores[self.indexes]).astype(np.float32)
        return np.asarray(self._draw_counts @ passage_sums / self._question_counts, np.float64)


class PassageBootstrap:
    """A fixed set of resamples, so that all systems are evaluated on the same ones.

    `passages` identifies each question's passage, for example by its context. If `datasets` names
    each question's data set, resampling is stratified by data set. Input scores are from 0 to 1
    per question. Estimates are in points, from 0 to 100.
    """

    def __init__(
        self,
        passages: Sequence[Hashable],
        datasets: Sequence[Hashable] | None = None,
        *,
        seed: int = 0,
    ) -> None:
        indexes_by_dataset: dict[Hashable, list[int]] = {}
        for index in range(len(passages)):
            indexes_by_dataset.setdefault(datasets[index] if datasets else None, []).append(index)
        strata = list(indexes_by_dataset.values())
        if any(len({passages[index] for index in indexes}) < 2 for indexes in strata):
            strata = [list(range(len(passages)))]
        self.question_count, self.passage_count = len(passages), len(set(passages))
        resample_count = min(RESAMPLES, max(MIN_RESAMPLES, MAX_DRAWS // self.passage_count))
        self._strata = [
            _Stratum(indexes, [passages[i] for i in indexes], resample_count, [seed, stratum_index])
            for stratum_index, indexes in enumerate(strata)
        ]

    def estimate_mean(self, scores: ArrayLike) -> Estimate:
        """Estimate the mean of [seeds, questions], or of [questions] without seed variance."""
        points = _convert_to_points(scores)
        return self._compute_estimate(points.mean(axis=0), [points])

    def estimate_difference(
        self, baseline: ArrayLike, other: ArrayLike, *, paired_seeds: bool = False
    ) -> Estimate:
        """Estimate `other` minus `baseline`. With `paired_seeds`, row i of both has one seed."""
        baseline, other = _convert_to_points(baseline), _convert_to_points(other)
        differences = other.mean(axis=0) - baseline.mean(axis=0)
        # Two pairs leave one degree of freedom, with which coverage drops as low as 86%.
        is_paired = paired_seeds and len(baseline) > 2
        seed_samples = [other - baseline] if is_paired else [baseline, other]
        return self._compute_estimate(differences, seed_samples)

    def _compute_estimate(self, points: FloatArray, seed_samples: Iterable[FloatArray]) -> Estimate:
        """`points` is [questions]. Each of `seed_samples` is an independent [seeds, questions]."""
        value = float(points.mean())
        if self.passage_count < 2:
            return Estimate(value, math.inf, 1.0)
        components = []
        for stratum in self._strata:
            means = (
                stratum.compute_resample_means(points) * len(stratum.indexes) / self.question_count
            )
            components.append(_VarianceComponent(float(means.var()), stratum.degrees_of_freedom))
        components += [_compute_seed_variance(sample) for sample in seed_samples if len(sample) > 1]
        # A constant sample does not imply zero variance: the floor is one changed answer.
        min_variance = (100 / self.question_count) ** 2
        if (variance := sum(component.variance for component in components)) < min_variance:
            degrees_of_freedom = sum(stratum.degrees_of_freedom for stratum in self._strata)
            return Estimate(value, math.sqrt(min_variance), degrees_of_freedom)
        # The Welch-Satterthwaite degrees of freedom of a sum of variances.
        denominator = sum(c.variance**2 / c.degrees_of_freedom for c in components)
        return Estimate(value, math.sqrt(variance), variance**2 / denominator)


def _convert_to_points(scores: ArrayLike) -> FloatArray:
    return 100 * np.atleast_2d(np.asarray(scores, np.float64))


def _compute_seed_variance(points: FloatArray) -> _VarianceComponent:
    """Return the variance of the mean over seeds, in closed form. Points are [seeds, questions]."""
    seed_count = len(points)
    return _VarianceComponent(float(points.mean(axis=1).var(ddof=1)) / seed_count, seed_count - 1)


def adjust_holm(p_values: Sequence[float]) -> list[float]:
    """Apply the Holm-Bonferroni correction, which controls the family-wise error rate."""
    order = np.argsort(p_values)
    scaled = np.asarray(p_values, np.float64)[order] * np.arange(len(order), 0, -1)
    adjusted = np.minimum(1, np.maximum.accumulate(scaled))
    return [float(value) for value in adjusted[np.argsort(order)]]
