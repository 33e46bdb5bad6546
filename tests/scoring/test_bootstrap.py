"""`pytest -s` prints the coverage figures of docs/results.md."""

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from scipy.special import ndtr

from robustqa.scoring.bootstrap import (
    Estimate,
    PassageBootstrap,
    adjust_holm,
    build_interval,
    format_interval,
)

TRIAL_COUNT = 1000
PASSAGE_STD, QUESTION_STD, METHOD_STD, RESIDUAL_STD = 0.6, 0.7, 0.25, 0.3


class Simulation:
    """A probit model with random effects for the passage, question, method and seed."""

    def __init__(self, rng, dataset_count, passages_per_dataset, seed_count, seed_std):
        self.rng, self.seed_count, self.seed_std = rng, seed_count, seed_std
        self.passage_count = dataset_count * passages_per_dataset
        passage_sizes = rng.integers(2, 12, self.passage_count)
        self.passage_ids = np.repeat(np.arange(self.passage_count), passage_sizes)
        self.dataset_effects = 0.4 * (self.passage_ids // passages_per_dataset - 1)
        self.bootstrap = PassageBootstrap(
            self.passage_ids.tolist(), self.dataset_effects.tolist(), seed=rng.integers(1 << 30)
        )

    def sample_scores(self, *effects):
        """Return [seeds, questions] binary scores for each system's effect."""
        normal, question_count = self.rng.normal, len(self.passage_ids)
        common_effects = (
            self.dataset_effects
            + normal(0, PASSAGE_STD, self.passage_count)[self.passage_ids]
            + normal(0, QUESTION_STD, question_count)
        )
        return [
            common_effects
            + effect
            + normal(0, METHOD_STD, self.passage_count)[self.passage_ids]
            + normal(0, self.seed_std, (self.seed_count, 1))
            + normal(0, RESIDUAL_STD, (self.seed_count, question_count))
            > 0
            for effect in effects
        ]

    def compute_true_score(self, effect):
        std = np.linalg.norm([PASSAGE_STD, QUESTION_STD, METHOD_STD, RESIDUAL_STD, self.seed_std])
        return 100 * ndtr((self.dataset_effects + effect) / std).mean()

    def compute_true_difference(self, effect):
        return self.compute_true_score(effect) - self.compute_true_score(0)


def contains_value(interval, value):
    return interval[0] <= value <= interval[1]


@pytest.mark.parametrize(
    "design",
    [
        (1, 5, 1, 0),
        (3, 5, 1, 0),
        (1, 18, 1, 0),
        (3, 5, 2, 0.12),
        (1, 18, 3, 0.12),
        (3, 60, 2, 0.12),
        (3, 60, 3, 0.12),
    ],
    ids=str,
)
def test_coverage_is_about_95_percent(design):
    rng, covered = np.random.default_rng(0), []
    for _ in range(TRIAL_COUNT // 20):
        simulation = Simulation(rng, *design)
        bootstrap = simulation.bootstrap
        true_score = simulation.compute_true_score(0)
        true_difference = simulation.compute_true_difference(0.15)
        for _ in range(20):
            baseline, other = simulation.sample_scores(0, 0.15)
            estimate = bootstrap.estimate_difference(baseline, other, paired_seeds=True)
            points = baseline.mean(axis=0) * 100
            standard_error = points.std(ddof=1) / math.sqrt(len(points))
            naive_interval = standard_error * np.array([-1.96, 1.96]) + points.mean()
            covered.append(
                [
                    contains_value(bootstrap.estimate_mean(baseline).interval, true_score),
                    contains_value(estimate.interval, true_difference),
                    contains_value(naive_interval, true_score),
                ]
            )
    score, difference, naive = 100 * np.mean(covered, axis=0)
    print(f"\n{design}: score {score:.1f}, difference {difference:.1f}, by question {naive:.1f}")
    # Two seeds that agree by chance underestimate the seed variance, which lowers coverage.
    assert (89 if simulation.seed_count == 2 else 91) <= score <= 98
    assert 91 <= difference <= 98
    assert naive < 88


def test_min_detectable_effect_has_about_80_percent_power():
    simulation = Simulation(np.random.default_rng(0), 3, 40, 1, 0)

    def sample_estimates(effect):
        pairs = (simulation.sample_scores(0, effect) for _ in range(400))
        return [simulation.bootstrap.estimate_difference(*pair) for pair in pairs]

    null_estimates = sample_estimates(0)
    assert 0.02 < np.mean([estimate.p_value < 0.05 for estimate in null_estimates]) < 0.08
    detectable = np.mean([estimate.compute_min_detectable_effect() for estimate in null_estimates])
    effect = min(
        np.arange(0, 1, 0.005),
        key=lambda effect: abs(simulation.compute_true_difference(effect) - detectable),
    )
    assert 0.7 < np.mean([estimate.p_value < 0.05 for estimate in sample_estimates(effect)]) < 0.88


def test_independent_questions_give_the_t_interval():
    scores = np.random.default_rng(0).random(12)
    expected = stats.ttest_1samp(100 * scores, 0).confidence_interval()
    actual = PassageBootstrap(range(12)).estimate_mean(scores).interval
    assert actual == pytest.approx(expected, abs=1)


def test_repeated_questions_do_not_narrow_the_interval():
    scores = np.random.default_rng(0).random(12)
    bootstrap = PassageBootstrap(np.repeat(range(12), 9).tolist())
    expected = PassageBootstrap(range(12)).estimate_mean(scores)
    assert bootstrap.estimate_mean(np.repeat(scores, 9)) == pytest.approx(expected, rel=1e-4)


def test_differences_are_paired_by_question():
    rng = np.random.default_rng(0)
    baseline, gains = 0.8 * rng.random(300), 0.2 * rng.random(300)
    bootstrap = PassageBootstrap([index // 3 for index in range(300)])
    difference = bootstrap.estimate_difference(baseline, baseline + gains)
    assert difference.value == pytest.approx(100 * gains.mean())
    # The variance of the baseline cancels. An unpaired estimate would include it twice.
    assert difference.standard_error < bootstrap.estimate_mean(baseline).standard_error / 3


def test_two_questions_with_equal_gains_are_not_significant():
    assert PassageBootstrap("ab").estimate_difference([0, 0], [1, 1]).p_value > 0.05


@pytest.mark.parametrize(
    ("estimate", "options", "expected"),
    [
        (Estimate(95, 5, math.inf), {}, "95.0 [85.2, 100.0]"),
        (Estimate(95, 5, math.inf), {"bias": 10}, "85.0 [75.2, 94.8]"),
        (Estimate(5, 5, math.inf), {}, "5.0 [0.0, 14.8]"),
        (Estimate(5, 5, math.inf), {"min_value": -100}, "5.0 [-4.8, 14.8]"),
        (Estimate(5, math.inf, 1), {}, "5.0 [0.0, 100.0]"),
    ],
)
def test_intervals_are_shifted_then_clipped(estimate, options, expected):
    assert format_interval(build_interval(estimate, **options)) == expected


def test_signed_intervals_have_no_negative_zero():
    interval = {"value": -0.01, "low": -1.0, "high": 1.0}
    assert format_interval(interval, signed=True) == "+0.0 [-1.0, +1.0]"


def test_holm_on_a_worked_example():
    assert adjust_holm([0.01, 0.04, 0.03, 0.005]) == pytest.approx([0.03, 0.06, 0.06, 0.02])


@given(st.lists(st.floats(0, 1), max_size=8))
def test_holm_is_between_uncorrected_and_bonferroni(p_values):
    for p_value, adjusted in zip(p_values, adjust_holm(p_values), strict=True):
        assert p_value <= adjusted <= min(1, p_value * len(p_values))
