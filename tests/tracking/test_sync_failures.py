"""Recovery from MLflow failures, and the messages for those that need the user's action."""

import json
import logging
import os
import shutil
import signal
import sqlite3
import subprocess
import sys
import threading
from contextlib import closing
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import pytest
from alembic import command
from mlflow.environment_variables import MLFLOW_DISABLE_TELEMETRY, MLFLOW_HTTP_REQUEST_TIMEOUT
from mlflow.store.db.utils import _get_alembic_config
from support.engine import (
    RunProcess,
    create_mlflow_client,
    find_free_port,
    inject_signal,
    list_mlflow_runs,
    list_stages,
)

import robustqa
from robustqa.store.home import Home
from robustqa.tracking.backend import TrackingBackend
from robustqa.tracking.client import TrackingClient


@pytest.fixture
def stage(experiment, home):
    (stage,) = list_stages(robustqa.run(experiment))
    return stage


@pytest.fixture
def mock_server():
    """Responds to every request with `status`, and echoes the request's path."""
    state = SimpleNamespace(status=403)

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(state.status)
            self.end_headers()
            self.wfile.write(f"Rejected {self.path}".encode())

        def log_message(self, *arguments):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        state.address = f"127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield state
        server.shutdown()


def execute_sql(home, statement):
    with closing(sqlite3.connect(home / "mlflow.db")) as connection, connection:
        return connection.execute(statement).fetchall()


def dump_database(home):
    with closing(sqlite3.connect(home / "mlflow.db")) as connection:
        return list(connection.iterdump())


def downgrade_schema(home):
    command.downgrade(_get_alembic_config(f"sqlite:///{home}/mlflow.db"), "-2")


def test_killed_migration_changes_nothing_and_the_next_completes(stage, experiment, home):
    create_mlflow_client(home).set_tag(stage["run_id"], "note", "added manually")
    latest_revision = execute_sql(home, "SELECT * FROM alembic_version")
    downgrade_schema(home)
    before = dump_database(home)
    # Killed when the upgrade subprocess has exited, before the copy is written back.
    child = RunProcess(
        experiment,
        home,
        inject_signal,
        (subprocess.Popen, "communicate"),
        1,
        signal.SIGKILL,
        name="other",
    )
    assert child.wait() == -signal.SIGKILL
    assert dump_database(home) == before
    assert len(list(home.glob(".staging-*/*/mlflow.db"))) == 1

    (other,) = list_stages(robustqa.run(experiment, name="other"))
    assert execute_sql(home, "SELECT * FROM alembic_version") == latest_revision
    notes = {run.info.run_id: run.data.tags.get("note") for run in list_mlflow_runs(home)}
    assert notes == {stage["run_id"]: "added manually", other["run_id"]: None}
    assert list(home.glob(".staging-*")) == []


def test_ui_migrates_the_database(home):
    latest_revision = execute_sql(home, "SELECT * FROM alembic_version")
    downgrade_schema(home)
    # An invalid port ends the command after the migration, without the cost of a server.
    with pytest.raises(robustqa.UserError, match="--port"):
        robustqa.ui(port=-1, browser=False)
    assert execute_sql(home, "SELECT * FROM alembic_version") == latest_revision


def test_database_from_a_newer_mlflow_is_left_unchanged(home):
    execute_sql(home, "UPDATE alembic_version SET version_num = 'future'")
    before = dump_database(home)
    with pytest.raises(robustqa.UserError, match=r"'future'.*is unchanged.*upgrade MLflow"):
        robustqa.ui(browser=False)
    assert dump_database(home) == before


def test_corrupt_database_is_rebuilt_after_it_is_moved(stage, home, tmp_path, caplog):
    path = home / "mlflow.db"
    os.truncate(path, path.stat().st_size // 2)
    robustqa.runs()
    (message,) = caplog.messages
    assert f"{path} is corrupt" in message
    with pytest.raises(robustqa.UserError, match=r"is corrupt.*move it out of the home"):
        robustqa.ui(browser=False)

    shutil.move(path, tmp_path / "corrupt.db")
    (listed,) = robustqa.runs()["runs"]
    assert execute_sql(home, "SELECT run_uuid, status FROM runs") == [
        (listed["run_id"], "FINISHED")
    ]


@pytest.mark.parametrize("is_external", [False, True])
def test_purged_run_is_sent_again_and_a_deleted_one_is_not(
    is_external, experiment, home, empty_database, tmp_path, monkeypatch
):
    location = home
    if is_external:
        location = f"sqlite:///{shutil.copy(empty_database, tmp_path)}"
        monkeypatch.setenv("MLFLOW_TRACKING_URI", location)
    (first,) = list_stages(robustqa.run(experiment))
    client = create_mlflow_client(location)
    client.delete_run(first["run_id"])
    assert list_stages(robustqa.run(experiment))[0]["run_id"] == first["run_id"]
    assert list_mlflow_runs(location) == []

    # Equivalent to `mlflow gc`.
    client._tracking_client.store._hard_delete_run(first["run_id"])
    (second,) = list_stages(robustqa.run(experiment))
    (run,) = list_mlflow_runs(location)
    assert run.info.run_id == second["run_id"] != first["run_id"]
    assert run.data.metrics["val/f1"] == first["scores"]["val"]["pooled"]["f1"]


def test_deleted_experiment_stays_deleted(stage, experiment, home, monkeypatch, caplog):
    client = create_mlflow_client(home)
    client.delete_experiment(client.get_experiment_by_name("robustqa").experiment_id)
    (other,) = list_stages(robustqa.run(experiment, name="other"))
    assert other["run_id"] is None
    assert client.get_experiment_by_name("robustqa").lifecycle_stage == "deleted"
    assert caplog.text.count("is deleted). Restore it") == 1

    monkeypatch.setenv("MLFLOW_EXPERIMENT_NAME", "ann's runs")
    (listed,) = robustqa.runs("other")["runs"]
    experiment_id = client.get_run(listed["run_id"]).info.experiment_id
    assert client.get_experiment(experiment_id).name == "ann's runs"


def test_stored_run_is_sent_to_a_newly_named_experiment(stage, experiment, home, monkeypatch):
    monkeypatch.setenv("MLFLOW_EXPERIMENT_NAME", "custom")
    (resynced,) = list_stages(robustqa.run(experiment))
    client = create_mlflow_client(home)
    (run,) = client.search_runs([client.get_experiment_by_name("custom").experiment_id])
    assert run.info.run_id == resynced["run_id"] != stage["run_id"]


def test_each_http_error_suggests_a_specific_fix(
    stage, experiment, mock_server, monkeypatch, caplog
):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://{mock_server.address}")
    for mock_server.status, expected in [
        (401, "MLFLOW_TRACKING_PASSWORD"),
        (403, "set MLFLOW_EXPERIMENT_NAME"),
        (404, "every update will fail"),
        (503, "unreachable or busy"),
    ]:
        caplog.clear()
        robustqa.run(experiment)
        (message,) = caplog.messages
        assert expected in message
        assert ("sends the queued runs" in message) == (mock_server.status == 503)


def test_no_command_prints_a_credential(stage, experiment, mock_server, monkeypatch, caplog):
    for address in (mock_server.address, f"127.0.0.1:{find_free_port()}"):
        for template, is_ambiguous in [
            ("http://ann:s3cret s3cret@{}", False),
            ("http://ann:s3cret@s3cret@{}", False),
            ("http://{}?token=s3cret", False),
            ("http://{}/?a=b&token=s3cret s3cret", False),
            ("http://ann:s3cret/s3cret@{}", True),
            ("http://ann:s3cret?s3cret@{}", True),
        ]:
            monkeypatch.setenv("MLFLOW_TRACKING_URI", template.format(address))
            caplog.clear()
            robustqa.run(experiment)
            assert "could not be updated" in caplog.text
            if is_ambiguous:
                with pytest.raises(robustqa.UserError, match="Percent-encode") as error:
                    robustqa.ui(browser=False)
                assert "s3cret" not in str(error.value)
            else:
                assert robustqa.ui(browser=False)["url"].rstrip("/") == f"http://{address}"
            assert "s3cret" not in caplog.text


@pytest.mark.parametrize(
    ("uri", "expected"),
    [
        ("postgresql://ann:a b/c@db/mlflow?password=d e", "postgresql://db/mlflow"),
        ("postgresql://ann:a?b@db/mlflow", "postgresql://"),
        ("postgresql://db/mlflow?password=a@b", "postgresql://"),
        ("sqlite:////srv/ann@lab/mlflow.db", "sqlite:////srv/ann@lab/mlflow.db"),
    ],
)
def test_database_uris_are_redacted(uri, expected, tmp_path):
    backend = TrackingBackend(Home(tmp_path), uri)
    assert backend.redact_credentials(f"{uri} failed") == f"{expected} failed"


def test_update_changes_no_setting_for_other_threads(experiment, home, monkeypatch):
    def get_settings():
        return dict(os.environ), sys.stdout, MLFLOW_HTTP_REQUEST_TIMEOUT.get()

    def record_settings(client, run):
        assert (MLFLOW_HTTP_REQUEST_TIMEOUT.get(), MLFLOW_DISABLE_TELEMETRY.get()) == (10, True)
        thread = threading.Thread(target=lambda: recorded.append(get_settings()))
        thread.start()
        thread.join()
        return "id"

    robustqa.run(experiment)
    monkeypatch.delenv("MLFLOW_DISABLE_TELEMETRY")
    monkeypatch.setattr(TrackingClient, "update_run", record_settings)
    recorded, expected = [], get_settings()
    robustqa.run(experiment, name="other")
    assert recorded == [expected] == [get_settings()]


def test_telemetry_is_disabled_during_the_import_only(stage, home):
    (home / "outbox" / "home" / stage["id"]).touch()
    script = """
import json, os, sys, robustqa.analysis.listing
before, during_import = dict(os.environ), set()
def record_setting(event, arguments):
    if event == "import" and arguments[0] == "mlflow.telemetry.client":
        during_import.add(os.environ.get("MLFLOW_DISABLE_TELEMETRY"))
sys.addaudithook(record_setting)
robustqa.runs()
changed = [name for name, value in os.environ.items() if before.get(name) != value]
print(json.dumps([changed, list(during_import)]))
"""
    # PYTEST_CURRENT_TEST stays set, which keeps MLflow's telemetry off whatever robustqa does.
    environment = {key: value for key, value in os.environ.items() if "MLFLOW" not in key}
    output = subprocess.check_output([sys.executable, "-c", script], env=environment)
    assert json.loads(output) == [[], ["true"]]


def test_database_write_error_logs_no_traceback(experiment, home, caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("mlflow"), "propagate", True)
    with closing(sqlite3.connect(home / "mlflow.db")) as database:
        database.execute(
            "CREATE TRIGGER full BEFORE INSERT ON runs BEGIN SELECT abs(-9223372036854775808); END"
        )
    robustqa.run(experiment)
    assert "MLflow could not be updated" in caplog.text
    assert "Traceback" not in caplog.text
