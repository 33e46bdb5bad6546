"""Concurrent commands on one home, and distributed training under `torchrun`."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path
from unittest import mock

import torch
from safetensors.torch import load_file
from support.engine import (
    RunProcess,
    add_finetune_stage,
    find_free_port,
    inject_signal,
    list_mlflow_statuses,
    list_reused_flags,
    list_stages,
    spy_on,
)

import robustqa
from robustqa.engine import executor
from robustqa.training.step import TrainStep


def test_concurrent_workers_train_each_stage_once(experiment, tmp_path):
    experiment["sweep"] = {"stages.finetune.lr": [1e-3, 2e-3, 3e-3]}
    home = tmp_path / "fresh"
    children = [RunProcess(add_finetune_stage(experiment), home) for _ in range(3)]
    results = [child.wait() for child in children]
    trained = [s["key"] for result in results for s in list_stages(result) if not s["reused"]]
    assert sorted(trained) == sorted(path.name for path in (home / "stages").iterdir())
    assert len(trained) == 4
    assert len({tuple(stage["run_id"] for stage in list_stages(result)) for result in results}) == 1
    assert [status for _, status in list_mlflow_statuses(home)] == ["FINISHED"] * 7


def test_worker_skips_a_locked_stage_and_resumes_it_after_its_owner_dies(experiment, home, request):
    experiment["compute"]["checkpoint_seconds"] = 0
    experiment["sweep"] = {"seed": [1, 2]}
    suspended = RunProcess(experiment, home, inject_signal, (TrainStep, "step"), 3, signal.SIGSTOP)
    request.addfinalizer(suspended.process.kill)
    while not list(home.glob("work/*/checkpoint.safetensors")):
        suspended.process.join(0.1)
        assert suspended.process.is_alive()
    finished_while_waiting = []

    def kill_instead_of_sleeping(seconds):
        finished_while_waiting.extend(path.name for path in home.glob("stages/*"))
        suspended.process.kill()
        suspended.wait()

    clock = mock.Mock(wraps=executor.time, sleep=kill_instead_of_sleeping)
    with (
        mock.patch.object(executor, "time", clock),
        spy_on((TrainStep, "step")) as steps,
    ):
        result = robustqa.run(experiment)
    assert finished_while_waiting == [list_stages(result)[1]["key"]]
    assert list_reused_flags(result) == [False, False]
    assert len(steps) < sum(stage["steps"] for stage in list_stages(result))
    assert [status for _, status in list_mlflow_statuses(home)] == ["FINISHED"] * 3


def test_torchrun_matches_a_single_process(experiment, home, tmp_path):
    # A large eps prevents Adam from amplifying rounding errors where the gradient is zero.
    experiment["stages"]["train"] |= {
        "dropout": 0,
        "batch_size": 7,
        "optimizer": {"eps": 1e-3},
        "losses": {"critic": {"alpha": 0.5, "width": 16}},
        "keep_best": "val",
        "eval_every": 2,
    }
    add_finetune_stage(experiment, batch_size=1, max_steps=4, keep_best=None)
    experiment["sweep"] = {"stages.finetune.lr": [1e30, 1e-3]}
    (file := tmp_path / "study.json").write_text(json.dumps(experiment))
    launcher = [sys.executable, "-m", "torch.distributed.run", "--nproc_per_node", "2"]
    launcher += ["--master_addr", "127.0.0.1", "--master_port", str(find_free_port())]
    launcher += ["--redirects", "3", "--log_dir", tmp_path / "logs"]
    loopback = {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"}
    command = [*launcher, "-m", "robustqa", "run", file, "--json"]
    process = subprocess.run(command, env=os.environ | loopback, capture_output=True, timeout=280)

    def read_log(rank, stream):
        return next(tmp_path.glob(f"logs/**/{rank}/{stream}.log")).read_text()

    assert process.returncode != 0
    assert "1 of 2 variants failed" in read_log(0, "stderr")
    assert read_log(1, "stdout") + read_log(1, "stderr") == ""
    assert [status for _, status in list_mlflow_statuses(home)].count("FINISHED") == 4
    distributed_stages = json.loads(read_log(0, "stdout"))["variants"][1]["stages"]
    reference_stages = list_stages(robustqa.run(file, overrides={"stages.finetune.lr": 1e-3}))
    assert [stage["reused"] for stage in reference_stages] == [False, False]
    for pair in zip(distributed_stages, reference_stages, strict=True):
        actual, expected = (load_file(Path(stage["model"], "model.safetensors")) for stage in pair)
        torch.testing.assert_close(actual, expected, atol=1e-5, rtol=0)
