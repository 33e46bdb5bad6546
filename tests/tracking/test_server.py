"""A real MLflow server on loopback, which is killed during a stage and then restarted."""

import os
import shutil
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from unittest import mock

import pytest
import requests
from support.engine import (
    add_finetune_stage,
    create_mlflow_client,
    find_free_port,
    list_mlflow_statuses,
    list_reused_flags,
    list_stages,
    spy_on,
)

import robustqa
from robustqa.engine import executor
from robustqa.training.step import TrainStep


class MlflowServer:
    def __init__(self, directory):
        self.directory, self.port = directory, find_free_port()
        self.uri = f"http://127.0.0.1:{self.port}"

    def start(self):
        command = [sys.executable, "-m", "mlflow", "server", "--workers", "1"]
        command += ["--host", "127.0.0.1", "--port", str(self.port)]
        command += ["--backend-store-uri", "sqlite:///mlflow.db"]
        environment = os.environ | {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
        self.process = subprocess.Popen(
            command, cwd=self.directory, env=environment, start_new_session=True
        )
        for _ in range(600):
            with suppress(requests.ConnectionError):
                return requests.get(f"{self.uri}/health", timeout=120).raise_for_status()
            with suppress(subprocess.TimeoutExpired):
                pytest.fail(f"The server exited with {self.process.wait(0.3)}.")
        return pytest.fail("The server did not start.")

    def kill(self):
        if self.process.returncode is None:
            os.killpg(self.process.pid, signal.SIGKILL)
            self.process.wait()


@pytest.fixture
def server(tmp_path, empty_database, monkeypatch):
    shutil.copy(empty_database, tmp_path)
    server = MlflowServer(tmp_path)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", server.uri)
    try:
        server.start()
        yield server
    finally:
        server.kill()


def test_next_command_syncs_runs_queued_during_an_outage(
    server, experiment, home, monkeypatch, caplog
):
    monkeypatch.setattr(executor, "SYNC_INTERVAL_SECONDS", 0)
    experiment["stages"]["train"]["log_every"] = 1
    experiment["sweep"] = {"seed": [1]}
    with (
        spy_on((TrainStep, "step"), 3, server.kill),
        mock.patch("urllib3.util.retry.Retry.sleep") as retry_sleep,
    ):
        robustqa.run(add_finetune_stage(experiment))
    assert not retry_sleep.called
    assert caplog.text.count("MLflow could not be updated") == 1
    assert "unreachable or busy" in caplog.text

    server.start()
    assert [status for _, status in list_mlflow_statuses(server.uri)] == ["RUNNING"] * 2
    result = robustqa.run(experiment)
    assert list_reused_flags(result) == [True, True]
    assert [status for _, status in list_mlflow_statuses(server.uri)] == ["FINISHED"] * 3
    client = create_mlflow_client(server.uri)
    for stage in list_stages(result):
        steps = [point.step for point in client.get_metric_history(stage["run_id"], "loss")]
        assert sorted(steps) == list(range(1, stage["steps"] + 1))
        artifacts = {file.path for file in client.list_artifacts(stage["run_id"])}
        assert artifacts == {"experiment.json", "scores.json"}
    assert list(home.glob("outbox/*/*")) == []
    received = [server.directory / "mlflow.db", *server.directory.glob("mlartifacts/**/*.json")]
    assert len(received) == 5
    for path in (home, Path(experiment["model"]).parent):
        assert not any(bytes(path) in file.read_bytes() for file in received)
