import json
import socket
import subprocess
import sys
from contextlib import closing
from http.client import HTTPConnection
from itertools import takewhile
from urllib.parse import urlsplit

import pytest
from mlflow import MlflowClient

import robustqa


def test_runs_filters_and_sorts(study):
    def list_runs(*names, **options):
        return robustqa.runs(*names, home=study.home, **options)["runs"]

    assert len(list_runs()) == len(list_runs("alphas")) == 8
    assert len(list_runs("*alpha=0.5*", stage="train")) == 2
    assert list_runs(status="failed") == list_runs(suite="full") == list_runs("alpha") == []
    sorted_runs = list_runs(group="train", sort="f1")
    assert {group for run in sorted_runs for group in run["scores"]} == {"train"}
    scores = [run["scores"]["train"]["pooled"]["f1"] for run in sorted_runs]
    assert scores == sorted(scores, reverse=True) != [scores[0]] * 8
    assert len(list_runs(group="train", min_f1=scores[0])) == scores.count(scores[0])
    [newest] = list_runs(limit=1)
    stage = study.stages["alphas alpha=0.5, seed=2"]["finetune"]
    assert all(newest[key] == stage[key] for key in ("id", "run_id", "model", "scores"))


def test_the_table_marks_scores_used_for_model_selection(study, run_cli):
    table = run_cli("runs", "--stage", "finetune", "--home", study.home).stdout
    assert table.count("val*") == table.count("last step") == 4


def test_mlflow_shows_a_sweeps_axes_by_their_short_names(study):
    run_id = study.stages["alphas alpha=0.5, seed=2"]["finetune"]["run_id"]
    run = MlflowClient(f"sqlite:///{study.home}/mlflow.db").get_run(run_id)
    assert run.info.run_name == "alpha=0.5, seed=2 / finetune"
    assert run.data.params["alpha"] == "0.5"


def test_read_only_commands_do_not_create_a_home(tmp_path):
    assert robustqa.runs(home=tmp_path / "none")["runs"] == []
    with pytest.raises(robustqa.UserError, match="holds no runs"):
        robustqa.ui(home=tmp_path / "none")
    assert not list(tmp_path.iterdir())


def test_ui_rejects_a_port_in_use(study):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
        with pytest.raises(robustqa.UserError, match="in use"):
            robustqa.ui(port=port, browser=False, home=study.home)


def test_ui_serves_a_copied_homes_artifacts_until_it_is_stopped(study, home_copy):
    run_id = study.stages["alphas alpha=0, seed=1"]["train"]["run_id"]
    [artifact] = home_copy.glob(f"mlartifacts/{run_id}/**/scores.json")
    artifact.write_text("only in the copy")
    command = [sys.executable, "-m", "robustqa", "ui", "--no-browser", "--json", "--port", "0"]
    with subprocess.Popen([*command, "--home", home_copy], stdout=subprocess.PIPE) as process:
        try:
            document = b"".join(takewhile(lambda line: line != b"}\n", process.stdout)) + b"}"
            url = urlsplit(json.loads(document)["url"])
            assert url.hostname == "127.0.0.1"
            assert url.fragment.startswith("/experiments/1/runs")
            with closing(HTTPConnection(url.netloc)) as connection:
                connection.request("GET", f"/get-artifact?path=scores.json&run_uuid={run_id}")
                assert connection.getresponse().read() == b"only in the copy"
        finally:
            process.terminate()
    assert process.returncode == 0
    with socket.create_server(("127.0.0.1", url.port)):
        pass
