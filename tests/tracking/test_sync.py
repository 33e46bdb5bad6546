import shutil
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from mlflow.exceptions import MlflowException
from mlflow.utils.validation import _validate_metric_name
from support.engine import (
    add_finetune_stage,
    create_mlflow_client,
    list_mlflow_runs,
    list_reused_flags,
    list_stages,
)

import robustqa
from robustqa.tracking.client import TrackingClient
from robustqa.tracking.mapping import sanitize_key


def list_artifacts(home, stage):
    return {file.path for file in create_mlflow_client(home).list_artifacts(stage["run_id"])}


def test_mlflow_run_has_params_curves_scores_and_artifacts(experiment, home):
    add_finetune_stage(experiment)
    experiment["stages"]["train"] |= {"losses": {"critic": {"alpha": 0.1}}, "log_every": 1}
    first, second = list_stages(robustqa.run(experiment))
    client = create_mlflow_client(home)
    first_run, second_run = (client.get_run(stage["run_id"]) for stage in (first, second))

    assert second_run.data.params["stages.train.losses.critic.alpha"] == "0.1"
    assert "stages.finetune.lr" in second_run.data.params.keys() - first_run.data.params.keys()
    assert len(first_run.data.params["sha256.train.logs"]) == 64
    assert len(first_run.inputs.dataset_inputs) == 6
    assert {"version.robustqa", "version.torch"} <= first_run.data.tags.keys()
    assert first_run.data.metrics["val/logs/f1"] == first["scores"]["val"]["datasets"]["logs"]["f1"]
    assert first_run.data.metrics["tokens_per_second"] > 0
    for curve in ("loss", "critic/loss", "critic/accuracy"):
        steps = [point.step for point in client.get_metric_history(first["run_id"], curve)]
        assert sorted(steps) == list(range(1, first["steps"] + 1))

    assert list_artifacts(home, second) == {"experiment.json", "scores.json", "val"}
    logged = client.download_artifacts(second["run_id"], "experiment.json", str(home.parent))
    data_dir = second_run.data.tags["robustqa.data_dir"]
    assert list_reused_flags(robustqa.run(logged, data_dir=data_dir)) == [True, True]


def test_sweep_has_one_parent_run_including_reused_stages(experiment, home):
    (original,) = list_stages(robustqa.run(experiment, name="earlier"))
    for _ in range(2):
        reused_stage, trained_stage = list_stages(
            robustqa.run(experiment, overrides={"sweep.seed": [42, 1]})
        )
    runs = {run.info.run_id: run for run in list_mlflow_runs(home)}
    (parent,) = runs.keys() - {original["run_id"], reused_stage["run_id"], trained_stage["run_id"]}
    assert runs[parent].info.status == "FINISHED"
    reused_data, trained_data = (
        runs[reused_stage["run_id"]].data,
        runs[trained_stage["run_id"]].data,
    )
    assert (
        reused_data.tags["mlflow.parentRunId"] == trained_data.tags["mlflow.parentRunId"] == parent
    )
    assert reused_data.tags["robustqa.reused_from"] == original["run_id"]
    assert "robustqa.reused_from" not in trained_data.tags
    assert reused_data.metrics["val/f1"] == original["scores"]["val"]["pooled"]["f1"]
    assert "loss" in trained_data.metrics.keys() - reused_data.metrics.keys()


def test_names_with_special_characters_are_logged_distinctly(experiment, home):
    names = ["Q&A (de)", "Q+A (de)", "../a//b"]
    files = experiment["data"].pop("val").values()
    experiment["data"]["../val's"] = dict(zip(names, files, strict=True))
    experiment["stages"]["train"]["evaluate"] = ["../val's", "train"]
    (stage,) = list_stages(
        robustqa.run(experiment, name="it's `odd`", overrides={"sweep.seed": [1]})
    )
    run = create_mlflow_client(home).get_run(stage["run_id"])
    assert len([key for key in run.data.metrics if "val" in key and key.count("f1")]) == 5
    assert set(names) < {item.dataset.name for item in run.inputs.dataset_inputs}
    assert len(list_artifacts(home, stage)) == 4


@given(st.lists(st.text("a./ &é\n") | st.text(max_size=300), unique=True, min_size=2, max_size=2))
def test_sanitized_keys_are_valid_and_distinct(names):
    first, second = keys = [sanitize_key(f"{name}/f1") for name in names]
    assert first != second
    for key in keys:
        _validate_metric_name(key)


@pytest.mark.parametrize("relocate", [shutil.move, shutil.copytree])
def test_relocated_home_keeps_its_models_scores_and_artifacts(relocate, experiment, home, tmp_path):
    (before,) = list_stages(robustqa.run(experiment))
    new_home = Path(relocate(home, tmp_path / "new 100% home"))
    original_paths = sorted(home.rglob("*"))
    old, new = list_stages(robustqa.run(add_finetune_stage(experiment), home=new_home))
    assert old["reused"]
    assert (old["run_id"], old["scores"]) == (before["run_id"], before["scores"])
    assert sorted(home.rglob("*")) == original_paths
    shutil.rmtree(home, ignore_errors=True)
    robustqa.Reader.load(old["run_id"], home=new_home)
    uri = f"sqlite:///{tmp_path}/new 100%25 home/mlflow.db"
    assert (
        list_artifacts(uri, old)
        == list_artifacts(uri, new)
        == {"experiment.json", "scores.json", "val"}
    )


def test_stored_runs_are_synced_to_a_new_backend(experiment, home, empty_database, monkeypatch):
    (stage,) = list_stages(robustqa.run(experiment))
    uri = f"sqlite:///{shutil.copy(empty_database, home.parent)}"
    monkeypatch.setenv("MLFLOW_TRACKING_URI", uri)
    (resynced,) = list_stages(robustqa.run(experiment))
    (run,) = list_mlflow_runs(uri)
    assert run.info.run_id == resynced["run_id"] != stage["run_id"]
    assert "loss" in run.data.metrics


def test_rejected_run_does_not_block_other_runs(experiment, home, monkeypatch, caplog):
    update_run = TrackingClient.update_run

    def reject_first_stage(client, run):
        if run.stage == "train":
            raise MlflowException("http://me:secret@127.0.0.1/api returned 400")
        return update_run(client, run)

    monkeypatch.setattr(TrackingClient, "update_run", reject_first_stage)
    rejected, accepted = list_stages(robustqa.run(add_finetune_stage(experiment)))
    assert (rejected["run_id"], bool(accepted["run_id"])) == (None, True)
    assert caplog.text.count("http://127.0.0.1/api returned 400") == 1
