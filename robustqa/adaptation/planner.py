"""Chooses the recipes and the number of folds that fit a time budget."""

import math
from collections.abc import Mapping, Sequence

from attrs import evolve, frozen

from robustqa.adaptation.recipes import BRIEF, FIRM, GENTLE, SHORT, STRONG, Recipe
from robustqa.adaptation.results import PlanSummary
from robustqa.errors import UserError
from robustqa.training.throughput import Throughput

MAX_BUDGET_FRACTION = 0.8
"""The fraction of the budget that a plan may use. The rest is a margin for slowdowns."""
SUGGESTED_BUDGET_FACTOR = 1.15
"""Pads a suggested budget, so that it still suffices when the speed is measured again."""


@frozen
class CrossValidationConfig:
    recipes: tuple[Recipe, ...]
    fold_count: int
    max_empty_windows: int
    """The maximum number of negative training windows per question."""


# In order of decreasing cost. More recipes would mainly increase the variance of the selection.
DEFAULT_CONFIGS = (
    CrossValidationConfig((GENTLE, FIRM, STRONG), fold_count=4, max_empty_windows=2),
    CrossValidationConfig((GENTLE, FIRM), fold_count=4, max_empty_windows=2),
    CrossValidationConfig((GENTLE, FIRM), fold_count=3, max_empty_windows=2),
    CrossValidationConfig((GENTLE, FIRM), fold_count=3, max_empty_windows=1),
    CrossValidationConfig((SHORT,), fold_count=3, max_empty_windows=1),
    CrossValidationConfig((BRIEF,), fold_count=3, max_empty_windows=1),
    CrossValidationConfig((BRIEF,), fold_count=2, max_empty_windows=1),
)


def get_configs(recipes: tuple[Recipe, ...]) -> list[CrossValidationConfig]:
    """Return `DEFAULT_CONFIGS`, with their recipes replaced by `recipes` unless that is empty."""
    return [evolve(config, recipes=recipes or config.recipes) for config in DEFAULT_CONFIGS]


@frozen
class WorkloadSize:
    window_count: int
    token_count: int


@frozen(kw_only=True)
class Workload:
    labels: WorkloadSize
    general: WorkloadSize
    epoch_sizes: Mapping[tuple[bool, int], WorkloadSize]
    """The size of an epoch on all the labels, by `Recipe.augmented` and `max_empty_windows`."""
    total_window_counts: Mapping[bool, int]
    """The number of windows before negative sampling, by `Recipe.augmented`."""
    seen_fraction: float = 0.0
    """The fraction of the labels that every fold trains on, and that is never scored."""


@frozen(kw_only=True)
class Speed:
    """The measured speed of one model on this machine. It is stored in the home as JSON."""

    training_tokens_per_second: float
    scoring_tokens_per_second: float
    seconds_per_stage: float
    """The fixed cost of a stage, which is mainly loading and saving the weights."""
    seconds_to_measure: float


@frozen
class AdaptationPlan:
    config: CrossValidationConfig
    workload: Workload
    speed: Speed

    def estimate_minutes(self) -> float:
        """Estimate the worst case, in which the most expensive recipe is selected."""
        config, workload, speed = self.config, self.workload, self.speed
        recipe_tokens = [
            recipe.epochs * self._get_epoch_size(recipe.augmented).token_count
            for recipe in config.recipes
        ]
        # An unseen question is trained on in all folds but one, and a seen question in all.
        folds_per_question = config.fold_count - 1 + workload.seen_fraction
        training_tokens = sum(recipe_tokens) * folds_per_question + max(recipe_tokens)
        unseen_tokens = workload.labels.token_count * (1 - workload.seen_fraction)
        general_tokens = workload.general.token_count
        prediction_tokens = (1 + len(config.recipes)) * unseen_tokens + 2 * general_tokens
        stage_count = len(config.recipes) * config.fold_count + (3 if general_tokens else 2)
        throughput = Throughput(speed.training_tokens_per_second, speed.scoring_tokens_per_second)
        seconds = throughput.estimate_seconds(training_tokens, prediction_tokens)
        return (seconds + stage_count * speed.seconds_per_stage + speed.seconds_to_measure) / 60

    def to_summary(self) -> PlanSummary:
        is_augmented = any(recipe.augmented for recipe in self.config.recipes)
        return {
            "recipes": {
                recipe.name: {
                    "lr": recipe.lr,
                    "epochs": recipe.epochs,
                    "augmented": recipe.augmented,
                }
                for recipe in self.config.recipes
            },
            "folds": self.config.fold_count,
            "estimated_minutes": self.estimate_minutes(),
            "windows": self.workload.total_window_counts[is_augmented],
            "training_windows": self._get_epoch_size(is_augmented).window_count,
        }

    def _get_epoch_size(self, is_augmented: bool) -> WorkloadSize:
        return self.workload.epoch_sizes[is_augmented, self.config.max_empty_windows]


def choose_plan(
    configs: Sequence[CrossValidationConfig], workload: Workload, speed: Speed, minutes: float
) -> AdaptationPlan:
    """Return the plan for the first of `configs` that fits a budget of `minutes`."""
    plans = [AdaptationPlan(config, workload, speed) for config in configs]
    for plan in plans:
        if plan.estimate_minutes() <= minutes * MAX_BUDGET_FRACTION:
            return plan
    raise UserError(
        f"A budget of {minutes:g} minutes is too small: the labels' windows have "
        f"{workload.labels.token_count:,} tokens, and this machine trains at about "
        f"{speed.training_tokens_per_second:,.0f} tokens per second. Nothing was trained. Pass "
        f"--minutes {_suggest_budget(plans[-1])} for the smallest plan or --minutes "
        f"{_suggest_budget(plans[0])} for the largest, or use a smaller --model or shorter "
        "passages."
    )


def _suggest_budget(plan: AdaptationPlan) -> int:
    return math.ceil(plan.estimate_minutes() / MAX_BUDGET_FRACTION * SUGGESTED_BUDGET_FACTOR)
