import re

import pytest
from attrs import evolve
from hypothesis import given
from hypothesis import strategies as st

from robustqa import UserError
from robustqa.adaptation.planner import (
    DEFAULT_CONFIGS,
    Speed,
    Workload,
    WorkloadSize,
    choose_plan,
    get_configs,
)
from robustqa.adaptation.recipes import get_recipes

TWO_CORE_SPEED = Speed(
    training_tokens_per_second=850,
    scoring_tokens_per_second=3000,
    seconds_per_stage=6,
    seconds_to_measure=20,
)


def make_workload(label_tokens, general_tokens=0):
    size = WorkloadSize(127, label_tokens)
    sizes = {False: size, True: WorkloadSize(3 * 127, 3 * label_tokens)}
    epoch_sizes = {(augmented, limit): sizes[augmented] for augmented in sizes for limit in (1, 2)}
    window_counts = {False: size.window_count, True: 3 * size.window_count}
    return Workload(
        labels=size,
        general=WorkloadSize(1, general_tokens),
        epoch_sizes=epoch_sizes,
        total_window_counts=window_counts,
    )


def test_default_budget_compares_recipes_on_127_short_passages():
    plan = choose_plan(DEFAULT_CONFIGS, make_workload(127 * 220), TWO_CORE_SPEED, 20)

    assert len(plan.config.recipes) >= 2
    assert plan.config.fold_count >= 3
    assert plan.estimate_minutes() < 13


def test_large_budget_gets_the_largest_plan():
    plan = choose_plan(DEFAULT_CONFIGS, make_workload(127 * 220), TWO_CORE_SPEED, 10_000)

    assert plan.config == DEFAULT_CONFIGS[0]
    assert plan.estimate_minutes() < 20


@given(st.integers(1_000, 2_000_000), st.integers(0, 500_000), st.floats(0.1, 300))
def test_plan_fits_the_budget_or_the_error_suggests_sufficient_budgets(
    label_tokens, general_tokens, minutes
):
    workload = make_workload(label_tokens, general_tokens)
    try:
        plan = choose_plan(DEFAULT_CONFIGS, workload, TWO_CORE_SPEED, minutes)
    except UserError as error:
        min_budget, max_budget = map(int, re.findall(r"--minutes (\d+)", str(error)))
    else:
        assert plan.estimate_minutes() < minutes
        return
    assert min_budget > minutes
    assert (
        choose_plan(DEFAULT_CONFIGS, workload, TWO_CORE_SPEED, min_budget).estimate_minutes()
        < min_budget
    )
    assert (
        choose_plan(DEFAULT_CONFIGS, workload, TWO_CORE_SPEED, max_budget).config
        == DEFAULT_CONFIGS[0]
    )


def test_estimate_includes_the_general_set():
    choose_plan(DEFAULT_CONFIGS, make_workload(10_000), TWO_CORE_SPEED, 5)
    with pytest.raises(UserError, match="too small"):
        choose_plan(
            DEFAULT_CONFIGS, make_workload(10_000, general_tokens=500_000), TWO_CORE_SPEED, 5
        )


def test_estimate_includes_augmented_copies():
    varied, brief, firm = (
        choose_plan(get_configs(get_recipes(name)), make_workload(10_000), TWO_CORE_SPEED, 20)
        for name in ("varied", "brief", "firm")
    )

    assert [recipe.name for recipe in varied.config.recipes] == ["varied"]
    assert brief.estimate_minutes() < varied.estimate_minutes() == firm.estimate_minutes()


def test_estimate_counts_seen_labels_in_every_fold_but_not_in_evaluation():
    configs = [DEFAULT_CONFIGS[-1]]
    unseen, half_seen = (
        choose_plan(
            configs, evolve(make_workload(10_000), seen_fraction=fraction), TWO_CORE_SPEED, 20
        )
        for fraction in (0.0, 0.5)
    )

    extra_seconds = 5_000 / 850 - 2 * 5_000 / 3000
    assert 60 * (half_seen.estimate_minutes() - unseen.estimate_minutes()) == pytest.approx(
        extra_seconds
    )


def test_unknown_recipe_is_rejected_with_a_suggestion():
    with pytest.raises(UserError, match="Did you mean 'varied'"):
        get_recipes(["firm", "Varied"])
