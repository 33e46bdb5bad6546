import numpy as np
import pytest

from robustqa.adaptation.selection import select_candidate

PASSAGES = [f"passage {index // 2}" for index in range(100)]


def sample_scores(rng, accuracy):
    """Sample EM and F1 scores that are equal for both questions of a passage."""
    return np.tile(np.repeat(rng.random(50) < accuracy, 2), (2, 1)).astype(float)


def test_correction_removes_the_selection_bias():
    rng = np.random.default_rng(0)
    results = [
        select_candidate(
            PASSAGES, {name: sample_scores(rng, 0.5) for name in "abcde"}, sample_scores(rng, 0.1)
        )
        for _ in range(40)
    ]
    uncorrected = [result.candidates[result.name]["adapted"]["f1"]["value"] for result in results]
    corrected = [result.comparison["adapted"]["f1"] for result in results]

    assert np.mean(uncorrected) > 56
    assert np.mean([interval["value"] for interval in corrected]) == pytest.approx(50, abs=2.5)
    assert np.mean([interval["low"] < 50 < interval["high"] for interval in corrected]) >= 0.9


def test_correction_is_zero_for_a_dominant_candidate():
    rng = np.random.default_rng(0)
    good_scores = sample_scores(rng, 0.9)
    result = select_candidate(
        PASSAGES, {"good": good_scores, "poor": sample_scores(rng, 0.2)}, sample_scores(rng, 0.2)
    )

    assert result.name == "good"
    assert result.comparison["adapted"]["f1"]["value"] == pytest.approx(100 * good_scores.mean())


def test_base_model_is_kept_if_the_gain_is_below_the_selection_bias():
    base_scores = np.tile(np.arange(100) < 48, (2, 1)).astype(float)
    result = select_candidate(PASSAGES, {"complement": 1 - base_scores}, base_scores)

    assert result.candidates["complement"]["gain"]["f1"]["value"] == pytest.approx(4)
    assert result.name == "untouched"


def test_rejected_candidate_is_reported_but_not_selected():
    rng = np.random.default_rng(0)
    candidates = {"best": sample_scores(rng, 0.95), "good": sample_scores(rng, 0.7)}
    result = select_candidate(PASSAGES, candidates, sample_scores(rng, 0.2), rejected={"best"})

    assert result.name == "good"
    assert list(result.candidates) == ["untouched", "best", "good"]
