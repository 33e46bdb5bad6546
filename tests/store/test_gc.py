from pathlib import Path

import pytest
from support.engine import add_finetune_stage, list_reused_flags, list_stages, spy_on

import robustqa
from robustqa.store.home import Home
from robustqa.store.runs import RunRepository
from robustqa.training.step import TrainStep

TRAIN_STEP = TrainStep, "step"


def run_gc(**options):
    return sorted((item["kind"], item["outcome"]) for item in robustqa.gc(**options)["items"])


def raise_interrupt():
    raise KeyboardInterrupt


def test_only_requested_items_are_freed(experiment, home):
    experiment["compute"]["checkpoint_seconds"] = 0
    (stage,) = list_stages(robustqa.run(experiment))
    with spy_on(TRAIN_STEP, 2, raise_interrupt), pytest.raises(KeyboardInterrupt):
        robustqa.run(experiment, overrides={"seed": 1})
    assert run_gc() == [("checkpoint", "kept"), ("stage", "kept")]
    assert run_gc(checkpoints=True) == [("checkpoint", "freed"), ("stage", "kept")]

    size = Path(stage["model"], "model.safetensors").stat().st_size
    result = robustqa.gc(stages=[stage["run_id"]])
    assert result["items"][0]["runs"] == ["experiment / train"]
    assert size < result["freed_bytes"] < 2 * size
    assert run_gc() == []
    runs = RunRepository(Home.resolve())
    assert runs.get_evaluation(runs.get(stage["id"]), "val").read_scores() == stage["scores"]["val"]

    with pytest.raises(robustqa.UserError, match="has no model to free"):
        robustqa.gc(stages=[stage["id"]])
    assert list_reused_flags(robustqa.run(experiment)) == [False]
    with pytest.raises(robustqa.UserError, match="no stage key or run id matches 'a'"):
        robustqa.gc(stages=["a"])


@pytest.mark.parametrize("dependency", ["previous stage", "base model"])
def test_nothing_in_use_is_freed(dependency, experiment, home):
    experiment["compute"]["checkpoint_seconds"] = 0
    (first,) = list_stages(robustqa.run(experiment))
    if dependency == "previous stage":
        add_finetune_stage(experiment)
    else:
        experiment["model"] = first["id"]
    outcomes = []
    free_all = {"checkpoints": True, "stages": [first["key"]]}
    with spy_on(TRAIN_STEP, 2, lambda: outcomes.extend(run_gc(**free_all))):
        robustqa.run(experiment)
    assert outcomes == [("checkpoint", "in use"), ("stage", "in use")]
    assert run_gc(**free_all) == [("stage", "freed"), ("stage", "kept")]


def test_gc_creates_no_home_and_rejects_a_newer_format(tmp_path):
    assert robustqa.gc(home=tmp_path / "none") == {"items": [], "freed_bytes": 0}
    assert list(tmp_path.iterdir()) == []
    (tmp_path / "home.json").write_text('{"format": 2}')
    with pytest.raises(robustqa.UserError, match="has format 2"):
        robustqa.gc(home=tmp_path)


def test_base_model_of_a_later_variant_is_not_freed(experiment, home):
    (base,) = list_stages(robustqa.run(experiment))
    experiment |= {"seed": 1, "sweep": {"model": [experiment["model"], base["id"]]}}
    outcomes = []
    with spy_on(TRAIN_STEP, 1, lambda: outcomes.extend(run_gc(stages=[base["key"]]))):
        assert list_reused_flags(robustqa.run(experiment)) == [False, False]
    assert outcomes == [("stage", "in use")]


def test_retraining_a_freed_base_model_restores_its_run_id(experiment, home):
    (base,) = list_stages(robustqa.run(experiment))
    robustqa.gc(stages=[base["id"]])
    child = experiment | {"model": base["id"]}
    with pytest.raises(robustqa.UserError, match=r"removed or retrained\. Run 'experiment' again"):
        robustqa.run(child, name="child")
    (other,) = list_stages(robustqa.run(experiment, overrides={"seed": 1}))
    with pytest.raises(robustqa.UserError, match=f"Use '{other['id']}'"):
        robustqa.run(child, name="child")
    robustqa.run(experiment)
    assert list_reused_flags(robustqa.run(child, name="child")) == [False]
