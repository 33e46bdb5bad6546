"""The JSON result of `adapt`. The key `start` refers to the base model."""

from typing import NotRequired, TypedDict

from robustqa.scoring.answerability import AbstentionMetric
from robustqa.scoring.bootstrap import Interval

ZERO_SHOT = "untouched"
"""The candidate that is the unmodified base model."""
RECALIBRATED = "recalibrated"
"""The candidate with the base model's weights, and decoding settings fitted to the labels."""


class ScoreIntervals(TypedDict):
    em: Interval
    f1: Interval


AbstentionIntervals = dict[AbstentionMetric, Interval]


class AbstentionComparison(TypedDict):
    """Scores of the answers that `predict` returns, at each model's no-answer threshold."""

    start: AbstentionIntervals
    adapted: AbstentionIntervals
    beats_always_abstaining: bool
    """Whether the adapted model's F1 is significantly above that of always abstaining."""


class BaseModelComparison(TypedDict):
    """A paired comparison of the adapted model with the base model."""

    questions: int
    passages: int
    start: ScoreIntervals
    adapted: ScoreIntervals
    gain: ScoreIntervals
    abstention: NotRequired[AbstentionComparison]
    """Present if a question is unanswerable, or either model abstained."""
    excluded_questions: NotRequired[int]
    """The number of questions not scored, because a model was trained on their passage."""


class CandidateSummary(TypedDict):
    """A candidate's out-of-fold scores, not corrected for selection bias."""

    scores: ScoreIntervals
    gain: ScoreIntervals
    no_answer_threshold: float | None
    abstains_excessively: bool
    """Whether it is worse than the base model on answerable questions, and not significantly
    better than always abstaining. Such a candidate is never selected."""


class RecipeSummary(TypedDict):
    lr: float
    epochs: int
    augmented: bool


class PlanSummary(TypedDict):
    recipes: dict[str, RecipeSummary]
    folds: int
    estimated_minutes: float
    windows: int
    """The number of windows in all the labels, including any recipe's augmented copies."""
    training_windows: int
    """The number of windows per epoch, which is below `windows` if negatives were sampled."""


class AdaptationResult(BaseModelComparison):
    """The scores come from out-of-fold predictions, and are corrected for selection bias."""

    output: str
    started_from: str
    recipe: str
    """The selected candidate: a recipe's name, `ZERO_SHOT` or `RECALIBRATED`."""
    candidates: dict[str, CandidateSummary]
    max_answer_tokens: int
    no_answer_threshold: float | None
    is_threshold_fitted: bool
    """Whether the threshold was fitted to the labels. If not, it is the base model's, or None."""
    are_base_passages_known: bool
    """False if robustqa trained the base model without recording all of its passages."""
    plan: PlanSummary
    general: NotRequired[BaseModelComparison]
    """The comparison on the general set, where a negative gain indicates forgetting."""
    home: str
