"""Repeating an interrupted command gives the same weights as an uninterrupted run."""

import signal
from pathlib import Path

import pytest
from support.engine import (
    RunProcess,
    add_finetune_stage,
    create_mlflow_client,
    inject_signal,
    list_mlflow_runs,
    list_mlflow_statuses,
    list_reused_flags,
    list_stages,
    read_weights,
    spy_on,
)

import robustqa
from robustqa.model.qa_model import QAModel
from robustqa.plugin.registry import Registry
from robustqa.tracking.sync import MlflowSync
from robustqa.training import checkpoint
from robustqa.training.step import TrainStep

TRAIN_STEP = TrainStep, "step"
JSON_PATHS = {
    "augmenter": "stages.train.augmenters",
    "formatter": "formatters",
    "sampler": "stages.train.sampler",
    "loss": "stages.train.losses",
}
PLUGIN_OVERRIDES = {
    spec.name: {f"{JSON_PATHS[spec.kind]}.{spec.name}": {}}
    for spec in Registry().specs
    if spec.package == "robustqa"
}
ALL_PLUGINS = {path: {} for overrides in PLUGIN_OVERRIDES.values() for path in overrides}


@pytest.fixture
def experiment(experiment):
    experiment["stages"]["train"] |= {"epochs": 2, "log_every": 2, "schedule": {"decay": "linear"}}
    experiment["compute"]["checkpoint_seconds"] = 0
    return experiment


def run_and_count_steps(experiment, **options):
    """Run in this process. Return the first stage and the number of training steps executed."""
    with spy_on(TRAIN_STEP) as steps:
        return list_stages(robustqa.run(experiment, **options))[0], len(steps)


def read_loss_curve(home, stage):
    history = create_mlflow_client(home).get_metric_history(stage["run_id"], "loss")
    return sorted((point.step, point.value) for point in history)


def assert_matches_uninterrupted_run(experiment, home, resumed, **options):
    """`force=True` provides the uninterrupted run, in the same home."""
    assert list_mlflow_statuses(home) == [("experiment / train", "FINISHED")]
    assert list((home / "work").iterdir()) == []
    resumed_weights = read_weights(resumed)
    reference, steps = run_and_count_steps(experiment, force=True, **options)
    assert steps == reference["steps"]
    assert resumed_weights == read_weights(reference)
    assert resumed["scores"] == reference["scores"]
    assert read_loss_curve(home, resumed) == read_loss_curve(home, reference)


@pytest.mark.parametrize("overrides", PLUGIN_OVERRIDES.values(), ids=PLUGIN_OVERRIDES)
def test_each_builtin_plugin_resumes_after_sigkill(overrides, experiment, home):
    child = RunProcess(
        experiment, home, inject_signal, TRAIN_STEP, 3, signal.SIGKILL, overrides=overrides
    )
    assert child.wait() == -signal.SIGKILL
    assert list_mlflow_statuses(home) == [("experiment / train", "RUNNING")]
    resumed, steps = run_and_count_steps(experiment, overrides=overrides)
    assert steps == resumed["steps"] - 2
    assert_matches_uninterrupted_run(experiment, home, resumed, overrides=overrides)


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM])
def test_graceful_stop_loses_no_step_with_all_plugins(signal_number, experiment, home):
    experiment["compute"]["checkpoint_seconds"] = 999
    experiment["stages"]["train"] |= {"keep_best": "val", "eval_every": 2}
    child = RunProcess(
        experiment, home, inject_signal, TRAIN_STEP, 5, signal_number, overrides=ALL_PLUGINS
    )
    assert child.wait() == "KeyboardInterrupt: "
    assert list_mlflow_statuses(home) == [("experiment / train", "KILLED")]
    resumed, steps = run_and_count_steps(experiment, overrides=ALL_PLUGINS)
    assert steps == resumed["steps"] - 5
    assert_matches_uninterrupted_run(experiment, home, resumed, overrides=ALL_PLUGINS)


def kill_during_checkpoint():
    return inject_signal((checkpoint, "save_file"), 3, signal.SIGKILL)


KILL_POINTS = {
    "writing a checkpoint": ([kill_during_checkpoint], False),
    "writing the weights": ([inject_signal, (QAModel, "save"), 1, signal.SIGKILL], False),
    "before the rename": ([inject_signal, (Path, "touch"), 1, signal.SIGKILL, "published"], False),
    "after the rename": ([inject_signal, (Path, "rename"), 1, signal.SIGKILL, "whole"], True),
    "before the MLflow sync": ([inject_signal, (MlflowSync, "_enqueue"), 2, signal.SIGKILL], True),
}


@pytest.mark.parametrize(("fault_injector", "is_published"), KILL_POINTS.values(), ids=KILL_POINTS)
def test_resume_after_sigkill_while_saving(fault_injector, is_published, experiment, home):
    assert RunProcess(experiment, home, *fault_injector).wait() == -signal.SIGKILL
    assert len(list(home.glob("stages/*"))) == is_published
    resumed, steps = run_and_count_steps(experiment)
    assert steps < resumed["steps"]
    assert_matches_uninterrupted_run(experiment, home, resumed)


def test_next_command_marks_a_dead_run_as_killed(experiment, home):
    RunProcess(experiment, home, inject_signal, TRAIN_STEP, 1, signal.SIGKILL).wait()
    robustqa.run(experiment, name="other", overrides={"seed": 1})
    assert list_mlflow_statuses(home) == [
        ("experiment / train", "KILLED"),
        ("other / train", "FINISHED"),
    ]


def test_force_resumes_and_keeps_the_old_model_until_replaced(experiment, home):
    first, second = list_stages(robustqa.run(add_finetune_stage(experiment)))
    expected_weights = read_weights(second)
    RunProcess(
        experiment, home, inject_signal, TRAIN_STEP, first["steps"] + 3, signal.SIGKILL, force=True
    ).wait()
    robustqa.Reader.load(second["id"])
    with spy_on(TRAIN_STEP) as steps:
        forced = robustqa.run(experiment, force=True)
    assert (list_reused_flags(forced), len(steps)) == ([True, False], second["steps"] - 2)
    assert read_weights(list_stages(forced)[1]) == expected_weights
    assert [run.info.status for run in list_mlflow_runs(home)] == ["FINISHED"] * 4


def test_sigkill_while_replacing_a_stage_loses_no_weights(experiment, home):
    old, _ = run_and_count_steps(experiment)
    expected_weights = read_weights(old)
    fault_injector = inject_signal, (Path, "rename"), 1, signal.SIGKILL, old["key"]
    assert RunProcess(experiment, home, *fault_injector, force=True).wait() == -signal.SIGKILL
    new, steps = run_and_count_steps(experiment, force=True)
    assert (steps, read_weights(new)) == (0, expected_weights)


def test_host_signal_handler_stays_installed(experiment, home, request):
    received = []
    previous = signal.signal(
        signal.SIGTERM, lambda signal_number, _: received.append(signal_number)
    )
    request.addfinalizer(lambda: signal.signal(signal.SIGTERM, previous))
    with inject_signal(TRAIN_STEP, 1, signal.SIGTERM):
        assert list_reused_flags(robustqa.run(experiment)) == [False]
    assert received == [signal.SIGTERM]
