"""What MLflow receives: a relocatable experiment, and outside the home no text from the data."""

import json
import shutil
from pathlib import Path
from types import SimpleNamespace

import pytest
from support.engine import list_mlflow_runs, list_reused_flags, list_stages

import robustqa
from robustqa.experiment.schema import Experiment
from robustqa.serialization import structure, unstructure
from robustqa.store.home import Home
from robustqa.store.runs import RunRepository
from robustqa.tracking import redaction


@pytest.fixture
def external_uri(home, empty_database, tmp_path, monkeypatch):
    uri = f"sqlite:///{shutil.copy(empty_database, tmp_path)}"
    monkeypatch.setenv("MLFLOW_TRACKING_URI", uri)
    return uri


def read_logged_text(uri, home):
    """Every run's name, parameters, tags, metric names, inputs and artifacts."""
    runs = [(run.info.run_name, run.data, run.inputs) for run in list_mlflow_runs(uri)]
    files = [path.read_text() for path in home.glob("mlartifacts/**/*.json*")]
    return "\n".join([repr(runs), *files])


def find_logged_experiment(home, stage):
    return home / "mlartifacts" / stage["run_id"] / "artifacts" / "experiment.json"


def test_external_backend_receives_data_only_on_request(
    experiment, home, external_uri, tmp_path, monkeypatch
):
    model = shutil.copytree(experiment["model"], tmp_path / "private directory" / "model")
    row = {"id": "q", "question": "Who?", "context": "Ann", "answers": ["private answer"]}
    (tmp_path / "bad.jsonl").write_text(json.dumps(row))
    data_directory = str(Path(experiment["model"]).parent)
    experiment["description"] = f"Notes are in {tmp_path}/notes.txt"
    experiment["sweep"] = {
        "model": [str(model)],
        "data.train.logs": [experiment["data"]["train"]["logs"], str(tmp_path / "bad.jsonl")],
    }
    with pytest.raises(robustqa.SweepError) as error:
        robustqa.run(experiment)
    assert "private answer" in error.value.result["variants"][1]["error"]
    (stage,) = list_stages(error.value.result)
    runs = RunRepository(Home.resolve(home))
    prediction = runs.get_evaluation(runs.get(stage["id"]), "val").predictions_path.read_text()
    private = ["private answer", "private directory", str(tmp_path), data_directory, prediction]

    logged = read_logged_text(external_uri, home)
    assert [text for text in private if text in logged] == []
    assert sorted(run.info.status for run in list_mlflow_runs(external_uri))[0] == "FAILED"
    assert "Notes are in notes.txt" in logged

    monkeypatch.setenv("ROBUSTQA_MLFLOW_SEND_DATA", "true")
    with pytest.raises(robustqa.SweepError):
        robustqa.run(experiment)
    logged = read_logged_text(external_uri, home)
    assert [text for text in private if text not in logged] == []


def test_logged_experiment_runs_from_another_directory(experiment, home, external_uri, tmp_path):
    (stage,) = list_stages(robustqa.run(experiment))
    checkout = shutil.copytree(Path(experiment["model"]).parent, tmp_path / "coauthor")
    file = shutil.copy(find_logged_experiment(home, stage), checkout)
    data_dir = (checkout / "data").rename(tmp_path / "elsewhere")
    (rerun,) = list_stages(robustqa.run(file, data_dir=data_dir))
    assert (rerun["key"], rerun["scores"]) == (stage["key"], stage["scores"])


def test_experiment_logged_with_absolute_paths_is_logged_again(experiment, home):
    (stage,) = list_stages(robustqa.run(experiment))
    file = find_logged_experiment(home, stage)
    # Release 0.1 wrote the resolved experiment and an empty receipt.
    file.write_text(
        json.dumps(unstructure(RunRepository(Home.resolve(home)).get(stage["id"]).experiment))
    )
    next(home.glob("runs/*/mlflow-*")).write_text("")
    assert robustqa.runs()["runs"][0]["run_id"] == stage["run_id"]
    data_dir = Path(experiment["model"]).with_name("data")
    assert list_reused_flags(robustqa.run(file, data_dir=data_dir)) == [True]


@pytest.mark.parametrize(
    ("suite", "paths", "expected"),
    [
        ("small", {"race": "/srv/qa/oodomain_val/race"}, Path("/srv/qa")),
        ("small", {"race": "/srv/qa/edited/race"}, Path("/srv/qa/edited")),
        (None, {"a": "/srv/qa/x/a.csv", "b": "/srv/qa/y/z/b.csv"}, Path("/srv/qa")),
        (None, {"a": "/srv/ann/a.csv", "b": "/mnt/ann/b.csv"}, None),
    ],
)
def test_data_directory_follows_the_suite_or_else_the_common_parent(suite, paths, expected):
    data = {"ood_val": {name: {"path": path} for name, path in paths.items()}}
    run = SimpleNamespace(
        suite=suite, experiment=structure({"model": "any", "data": data, "stages": {}}, Experiment)
    )
    assert redaction.find_data_directory(run) == expected
