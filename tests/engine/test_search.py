import pytest
from support.engine import list_stages

import robustqa
from robustqa.engine.search import plan_rounds
from robustqa.experiment.loader import load_variants
from robustqa.plugin.registry import Registry


def test_search_keeps_the_best_candidates_and_writes_a_runnable_winner(experiment, home):
    experiment["stages"]["train"] |= {"epochs": 20, "keep_best": "held_out"}
    experiment |= {
        "holdout": {"group": "train", "folds": 2},
        "search": {"steps": 24},
        "sweep": {"stages.train.lr": [1e-9, 3e-3, 1e-2]},
    }
    result = robustqa.run(experiment)
    trials = {variant["name"]: variant["stages"][0] for variant in result["variants"]}
    assert [trial["steps"] for trial in trials.values()] == [4, 4, 4, 6, 6]
    assert all(list(trial["scores"]) == ["held_out"] for trial in trials.values())

    def rank_candidates(round_number):
        scores = {
            name.removesuffix(f", round={round_number}"): trial["scores"]["held_out"]["pooled"][
                "f1"
            ]
            for name, trial in trials.items()
            if name.endswith(f"round={round_number}")
        }
        return sorted(scores, key=scores.get, reverse=True)

    assert set(rank_candidates(2)) == set(rank_candidates(1)[:2])
    assert result["winner"]["name"] == rank_candidates(2)[0]
    (winner,) = load_variants(result["winner"]["file"], Registry())
    assert f"lr={winner.experiment.stages['train'].lr}" in result["winner"]["name"]
    (final_stage,) = list_stages(
        robustqa.run(result["winner"]["file"], overrides={"stages.train.epochs": 1})
    )
    assert list(final_stage["scores"]) == ["val"]
    assert "chose" not in final_stage["scores"]["val"]


def test_builtin_search_stays_within_its_step_budget():
    variants = load_variants("builtin:format_search", Registry())
    assert plan_rounds(variants, variants[0].experiment.search) == [(8, 10), (2, 40)]
    with pytest.raises(robustqa.UserError, match=r"search\.steps: must be 32 or more"):
        robustqa.run("builtin:format_search", overrides=["search.steps=8"])
