"""A failure publishes nothing, does not affect other variants, and is recorded in MLflow."""

import json
import resource
from contextlib import contextmanager
from pathlib import Path

import pytest
from support.engine import (
    RunProcess,
    add_finetune_stage,
    list_mlflow_runs,
    list_mlflow_statuses,
    list_reused_flags,
    list_stages,
    spy_on,
)

import robustqa
from robustqa.cli.run import run as run_command
from robustqa.model.predictor import Predictor
from robustqa.training.step import TrainStep


def get_logged_error(home):
    (run,) = list_mlflow_runs(home)
    assert run.info.status == "FAILED"
    return run.data.tags["robustqa.error"]


@pytest.mark.parametrize(
    ("overrides", "expected"),
    [
        ({"model": "no/such/path"}, "--set model: the model 'no/such/path' is not a"),
        ({"windows.length": 600}, "windows.length: a window of 600 tokens is too long"),
        ({"stages.finetune.losses.critic": {}}, "finetune.losses.critic: .* needs at least two"),
        ({"data.single": "truncated.jsonl"}, "truncated.jsonl, line 1"),
        ({"data.test": "unlabeled.jsonl", "stages.finetune.evaluate": ["test"]}, "has no answers"),
    ],
)
def test_invalid_input_is_rejected_before_any_stage_trains(
    overrides, expected, experiment, home, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    Path("truncated.jsonl").write_text('{"id": "1", "question": "Who')
    Path("unlabeled.jsonl").write_text('{"id": "1", "question": "Who?", "context": "Me."}')
    experiment["data"]["single"] = experiment["data"]["train"]["logs"]
    add_finetune_stage(experiment, train=["single"])
    for _ in range(2):
        with pytest.raises(robustqa.UserError, match=expected) as exc_info:
            robustqa.run(experiment, overrides=overrides)
    assert get_logged_error(home) == str(exc_info.value)
    assert robustqa.gc()["items"] == []


def test_sweep_reports_failed_variants_and_runs_the_others(experiment, home, tmp_path, capsys):
    experiment["sweep"] = {"stages.train.lr": [1e30, 1e-3], "decoding.max_answer_tokens": [5, 9]}
    (file := tmp_path / "study.json").write_text(json.dumps(experiment))
    with pytest.raises(robustqa.SweepError, match="2 of 4 variants failed") as exc_info:
        run_command([str(file)], json=True)
    assert "study lr=1e+30, max_answer_tokens=5: Training diverged" in str(exc_info.value)
    result = json.loads(capsys.readouterr().out)
    assert ["error" in variant for variant in result["variants"]] == [True, True, False, False]
    assert [path.name for path in (home / "stages").iterdir()] == [list_stages(result)[0]["key"]]
    failed = [name for name, status in list_mlflow_statuses(home) if status == "FAILED"]
    assert failed == [f"{v['name'].removeprefix('study ')} / train" for v in result["variants"][:2]]


def test_scoring_failure_fails_the_run_but_keeps_the_weights(experiment, home):
    def raise_memory_error():
        raise MemoryError("out of memory")

    with spy_on((Predictor, "stream"), 1, raise_memory_error), pytest.raises(MemoryError):
        robustqa.run(experiment)
    assert get_logged_error(home) == "out of memory"
    with spy_on((TrainStep, "step"), 1, pytest.fail):
        robustqa.run(experiment)
    (run,) = list_mlflow_runs(home)
    assert run.info.status == "FINISHED"
    assert "robustqa.error" not in run.data.tags


@contextmanager
def simulate_full_disk():
    """After the first training step, limit file sizes to less than the tiny model's."""
    limits = 20_000, resource.getrlimit(resource.RLIMIT_FSIZE)[1]
    with spy_on((TrainStep, "step"), 1, lambda: resource.setrlimit(resource.RLIMIT_FSIZE, limits)):
        yield


@pytest.mark.parametrize("checkpoint_seconds", [0, 999], ids=["at a checkpoint", "at the end"])
def test_full_disk_leaves_no_partial_stage(checkpoint_seconds, experiment, home):
    experiment["compute"]["checkpoint_seconds"] = checkpoint_seconds
    assert "Is the disk full?" in RunProcess(experiment, home, simulate_full_disk).wait()
    assert robustqa.gc()["items"] == []
    assert list_reused_flags(robustqa.run(experiment)) == [False]
    assert list_mlflow_statuses(home) == [("experiment / train", "FINISHED")]
