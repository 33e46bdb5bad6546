import pytest

from robustqa import Answer, Example
from robustqa.adaptation.calibration import ThresholdScorer, apply_cross_fitted_thresholds

DEFAULT_THRESHOLD = 4.0


def choose_threshold(*groups):
    """Each group is (count, "correct" | "incorrect" | "unanswerable", no-answer margin)."""
    rows = [(kind, margin) for count, kind, margin in groups for _ in range(count)]
    examples = [
        Example(
            str(index), "?", f"passage {index}", answers=("correct",) * (kind != "unanswerable")
        )
        for index, (kind, _) in enumerate(rows)
    ]
    answers = [Answer(kind, 0, 5, 0.5, no_answer_margin=margin) for kind, margin in rows]
    folds = {example.context: index % 2 for index, example in enumerate(examples)}
    scorer = ThresholdScorer(examples)
    base = scorer.score_answers(answers, DEFAULT_THRESHOLD)
    return scorer, scorer.choose_threshold(answers, DEFAULT_THRESHOLD, folds, base)


def test_threshold_is_fitted_when_the_out_of_fold_gain_is_significant():
    scorer, scored = choose_threshold(
        (28, "correct", -6), (2, "correct", 1), (10, "unanswerable", 0)
    )

    assert (scored.threshold, scored.is_threshold_fitted) == (-3, True)
    summary = {name: score["value"] for name, score in scorer.summarize_abstention(scored).items()}
    assert summary == pytest.approx(
        {
            "answerable_em": 100 * 28 / 30,
            "answerable_f1": 100 * 28 / 30,
            "unanswerable": 100,
            "abstention_rate": 30,
            "always_abstain": 25,
        }
    )


@pytest.mark.parametrize(
    "groups",
    [
        pytest.param(
            [(30, "correct", -6), (2, "unanswerable", 0), (8, "unanswerable", -7)],
            id="gain not significant",
        ),
        pytest.param(
            [(4, "correct", 2), (16, "incorrect", 2), (20, "unanswerable", 1)],
            id="gain from always abstaining",
        ),
        pytest.param([(20, "correct", -6), (20, "correct", 9)], id="no unanswerable question"),
    ],
)
def test_default_threshold_is_kept_without_a_significant_gain(groups):
    _, scored = choose_threshold(*groups)

    assert (scored.threshold, scored.is_threshold_fitted) == (DEFAULT_THRESHOLD, False)


def test_answerable_labels_score_the_best_span_and_still_report_abstention():
    scorer, scored = choose_threshold((30, "correct", -6), (10, "correct", 9))

    assert scored.scores.mean() == 1
    summary = {name: score["value"] for name, score in scorer.summarize_abstention(scored).items()}
    assert summary == {"answerable_em": 75, "answerable_f1": 75, "abstention_rate": 25}


def test_each_fold_uses_a_threshold_fitted_on_the_other_folds():
    # Each fold is separable by margin, but only at a threshold that is wrong for the other fold.
    rows = [("aa", 1, True), ("aa", 2, False), ("bb", 11, True), ("bb", 12, False)]
    examples = [
        Example(str(margin), "?", context, answers=(context,) * is_answerable)
        for context, margin, is_answerable in rows
    ]
    answers = [Answer(context, 0, 2, 0.5, no_answer_margin=margin) for context, margin, _ in rows]
    thresholded = apply_cross_fitted_thresholds(examples, answers, {"aa": 0, "bb": 1})

    assert [answer.text for answer in thresholded] == ["aa", "aa", "", ""]
