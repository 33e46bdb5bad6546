"""Successive halving: each round retrains the best variants of the last one for more steps."""

import logging
import math
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from attrs import evolve

from robustqa.experiment.layers import merge_layers
from robustqa.experiment.schema import HELD_OUT, Search
from robustqa.experiment.variant import Variant
from robustqa.files import digest_json, write_json
from robustqa.serialization import unstructure
from robustqa.store.home import Home

if TYPE_CHECKING:
    from robustqa.engine.executor import VariantOutcome

log = logging.getLogger(__name__)


def plan_rounds(variants: Sequence[Variant], search: Search) -> list[tuple[int, int]]:
    """Return each round's candidate count and number of steps per stage."""
    if len(variants) < 2 or not all(variant.experiment.holdout for variant in variants):
        raise variants[0].build_error(
            ("search",), "needs a sweep of candidates and a holdout to score them on. Add both."
        )
    counts = [len(variants)]
    while (next_count := min(math.ceil(counts[-1] * search.keep), counts[-1] - 1)) > 1:
        counts.append(next_count)
    stage_count = max(len(variant.experiment.stages) for variant in variants)
    if search.steps < (min_steps := len(counts) * len(variants) * stage_count):
        cause = f"must be {min_steps} or more for this sweep, but is {search.steps}."
        raise variants[0].build_error(("search", "steps"), cause)
    return [(count, search.steps // (len(counts) * count * stage_count)) for count in counts]


def _create_trial(variant: Variant, round_number: int, steps: int) -> Variant:
    """Limit each stage of `variant` to `steps`, and evaluate only on the held-out group."""
    *_, last_stage = variant.experiment.stages
    stages = {
        name: evolve(
            stage,
            max_steps=min(steps, steps if stage.max_steps is None else stage.max_steps),
            evaluate=(HELD_OUT,) if name == last_stage else (),
            eval_every=None,
            keep_best=None,
        )
        for name, stage in variant.experiment.stages.items()
    }
    return evolve(
        variant,
        choices={**variant.choices, "round": round_number},
        experiment=evolve(variant.experiment, stages=stages),
    )


def plan_trials(variants: Sequence[Variant], search: Search) -> list[Variant]:
    """Return the trials for a dry run, which assumes that the first variants win each round."""
    return [
        _create_trial(variant, round_number, steps)
        for round_number, (count, steps) in enumerate(plan_rounds(variants, search), 1)
        for variant in variants[:count]
    ]


def run_search(
    variants: Sequence[Variant],
    search: Search,
    execute: Callable[[Sequence[Variant]], list[VariantOutcome]],
) -> tuple[list[VariantOutcome], Variant | None]:
    """Return every trial's outcome, and the best variant, which is None if all failed."""
    ranked, all_outcomes = list(variants), []
    for round_number, (count, steps) in enumerate(plan_rounds(variants, search), 1):
        candidates = ranked[:count]
        message = "Round %d: %d candidates, up to %d steps per stage."
        log.info(message, round_number, len(candidates), steps)
        outcomes = execute([_create_trial(variant, round_number, steps) for variant in candidates])
        scores = {
            variant.name: outcome.stages[-1].run.scores[HELD_OUT]["pooled"]["f1"]
            for variant, outcome in zip(candidates, outcomes, strict=True)
            if outcome.error is None
        }
        ranked = sorted((v for v in candidates if v.name in scores), key=lambda v: -scores[v.name])
        all_outcomes += outcomes
    return all_outcomes, next(iter(ranked), None)


def write_winner(winner: Variant, home: Home) -> Path:
    """Write an experiment file that trains `winner` without a step limit, on any suite."""
    document = merge_layers([layer for layer in winner.layers if not layer.from_suite])
    resolved = unstructure(winner.experiment)
    if "model" in document:
        document["model"] = resolved["model"]
    if "data" in document:
        # No suite is applied to a file that defines `data`, so it needs the suite's settings.
        document |= {key: resolved[key] for key in ("model", "data", "max_questions")}
    document["description"] = f"The winner of a search: {winner.name}"
    for key in ("search", "holdout", "$schema"):
        document.pop(key, None)
    for stage in document["stages"].values():
        stage["evaluate"] = [group for group in stage.get("evaluate", []) if group != HELD_OUT]
        if stage.get("keep_best") == HELD_OUT:
            del stage["keep_best"]
    path = home.path / "searches" / f"{winner.study}_winner_{digest_json(document)[:6]}.json"
    write_json(path, document)
    return path
