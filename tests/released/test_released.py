"""Files that a release wrote still load without loss. `write_fixture.py` wrote the archive."""

import json
import sqlite3
import tarfile
from contextlib import closing
from pathlib import Path

import pytest
from support.engine import list_mlflow_runs

import robustqa
from robustqa.model.passages import digest_passage, read_passage_digests

ARCHIVE = Path(__file__).with_name("format_1.tar.xz")
PLUGINS = ["plugin.py"]
VALIDATION_FILES = [f"data/val/{name}.jsonl" for name in ("letters", "logs", "rules")]
FP32 = {"compute.precision": "fp32"}


@pytest.fixture
def expected(tmp_path, monkeypatch):
    """The release's results. Its files are extracted into the working directory."""
    with tarfile.open(ARCHIVE) as archive:
        archive.extractall(tmp_path, filter="data")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("ROBUSTQA_HOME", str(tmp_path / "home"))
    return json.loads(Path("expected.json").read_text())


def assert_contains(actual, expected):
    """Later releases may add keys."""
    if isinstance(expected, dict):
        for key, value in expected.items():
            assert_contains(actual[key], value)
    elif isinstance(expected, list):
        for pair in zip(actual, expected, strict=True):
            assert_contains(*pair)
    else:
        assert actual == (
            pytest.approx(expected, abs=1e-3) if type(expected) is float else expected
        )


def find_run(expected, variant):
    return next(run for run in expected["runs"] if run["variant"] == variant)


def test_runs_are_listed_with_their_scores_and_models(expected):
    runs = robustqa.runs()["runs"]
    has_model = [bool(run.pop("model")) for run in expected["runs"]]
    assert_contains(runs, expected["runs"])
    assert [bool(run["model"]) and Path(run["model"]).is_dir() for run in runs] == has_model
    assert len(robustqa.gc()["items"]) == sum(has_model)


def test_mlflow_keeps_every_run_and_its_artifacts(expected):
    robustqa.runs()
    home = Path("home").resolve()
    assert {run["run_id"] for run in expected["runs"]} <= {
        r.info.run_id for r in list_mlflow_runs(home)
    }
    with closing(sqlite3.connect(home / "mlflow.db")) as database:
        uris = [uri for (uri,) in database.execute("SELECT artifact_uri FROM runs")]
    assert all(uri.startswith(home.as_uri()) for uri in uris)


@pytest.mark.parametrize("reference", ["sweep", "sweep.json"])
def test_sweep_comparison_is_unchanged(expected, reference):
    comparison = robustqa.compare(reference, suite="suite.json", plugins=PLUGINS)
    for key in ("systems", "differences"):
        assert_contains(comparison[key], expected["comparison"][key])


def test_report_uses_stored_models(expected):
    report = robustqa.report("sweep", "chain", plugins=PLUGINS)
    assert (len(report["probes"]), report["omitted"]) == (3, [])
    assert "sweep method=suffix" in Path("report.html").read_text()


@pytest.mark.parametrize("model", ["model", "adapted"])
def test_model_scores_are_unchanged(expected, model):
    robustqa.predict(model, VALIDATION_FILES, "answers.jsonl", plugins=PLUGINS, overrides=FP32)
    scores = robustqa.score("answers.jsonl", VALIDATION_FILES)
    assert_contains(scores, expected["scores"][model])


def test_run_id_resolves_to_its_model(expected):
    run = find_run(expected, "sweep method=suffix, seed=2")
    scores = robustqa.evaluate(run["run_id"], VALIDATION_FILES, plugins=PLUGINS, overrides=FP32)
    assert_contains(scores, run["scores"]["val"])


def test_export_overwrites_released_outputs(expected):
    import mlflow.pyfunc

    row = {"question": "Where is the kettle?", "context": "the kettle is in the old mill"}
    (before,) = mlflow.pyfunc.load_model("served").predict([row])
    robustqa.export("model", "served", format="mlflow", plugins=PLUGINS, overwrite=True)
    (after,) = mlflow.pyfunc.load_model("served").predict([row])
    assert after["text"] == before["text"] != ""
    run = find_run(expected, "sweep method=plain, seed=1")
    assert "model.onnx" in robustqa.export(run["id"], "adapted", overwrite=True)["files"]
    assert not Path("adapted/model.safetensors").exists()


def test_experiment_files_run_in_the_same_home(expected):
    result = robustqa.run("chain.json", suite="suite.json")
    assert [stage["name"] for stage in result["variants"][0]["stages"]] == ["train", "finetune"]
    assert {run["id"] for run in expected["runs"]} <= {run["id"] for run in robustqa.runs()["runs"]}


def test_a_model_trained_from_an_adapted_one_records_its_passages(expected):
    # The archived model kept its base weights. Listing domains makes it one that was trained.
    Path("adapted/robustqa.json").write_text('{"domains": ["letters", "logs", "rules"]}')
    overrides = {"model": "adapted", "stages.train.train": ["val"], "stages.train.max_steps": 1}
    result = robustqa.run("base.json", suite="suite.json", overrides=overrides)
    digests = read_passage_digests(Path(result["variants"][0]["stages"][0]["model"]))
    labels = robustqa.read_data("data/train/logs.jsonl").examples
    assert {digest_passage(example.context) for example in labels} <= digests
