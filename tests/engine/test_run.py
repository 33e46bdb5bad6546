import json
import subprocess
import sys
from pathlib import Path

import pytest
from support.engine import (
    add_finetune_stage,
    list_mlflow_runs,
    list_reused_flags,
    list_stages,
    read_weights,
)

import robustqa
from robustqa.store.home import Home
from robustqa.store.runs import RunRepository


def test_stages_chain_and_are_shared_between_variants_and_files(experiment, home):
    add_finetune_stage(experiment)
    swept = robustqa.run(experiment, overrides={"sweep.stages.finetune.lr": [1e-3, 2e-3]})
    assert list_reused_flags(swept) == [False, False, True, False]
    assert len({read_weights(stage) for stage in list_stages(swept)}) == 3
    renamed = robustqa.run(experiment, name="renamed")
    assert list_reused_flags(renamed) == [True, True]
    assert [s["scores"] for s in list_stages(renamed)] == [
        s["scores"] for s in list_stages(swept)[:2]
    ]


def test_experiments_in_one_command_share_stages(experiment, home, tmp_path, run_cli):
    (tmp_path / "base.json").write_text(json.dumps(add_finetune_stage(experiment)))
    faster = {"extends": "base.json", "stages": {"finetune": {"lr": 2e-3}}}
    (tmp_path / "faster.json").write_text(json.dumps(faster))
    result = json.loads(run_cli("run", "base.json", "faster.json", "--json").stdout)
    assert [variant["name"] for variant in result["variants"]] == ["base", "faster"]
    assert list_reused_flags(result) == [False, False, True, False]


@pytest.mark.parametrize(
    ("experiments", "cause"),
    [
        ([], "at least one"),
        (["builtin:base", "builtin:swap", "builtin:base"], "Two experiments are named 'base'"),
        (["builtin:base", "builtin:format_search"], "format_search: is a search"),
        (["builtin:base", "custom"], "defines data"),
    ],
)
def test_incompatible_experiments_are_rejected(experiment, home, experiments, cause):
    with pytest.raises(robustqa.UserError, match=cause):
        robustqa.run([experiment if name == "custom" else name for name in experiments])


def test_warning_shared_by_experiments_is_shown_once(home, run_cli):
    process = run_cli(
        "run", "builtin:critic", "builtin:critic_alphas", "builtin:critic", check=False
    )
    assert process.stderr.count("The suite 'sample' limits") == 1


def test_run_id_can_be_the_base_model(experiment, home):
    first, second = list_stages(robustqa.run(add_finetune_stage(experiment)))
    del experiment["stages"]["train"]
    (stage,) = list_stages(robustqa.run(experiment, overrides={"model": first["run_id"]}))
    assert (stage["reused"], stage["key"]) == (True, second["key"])


def test_decoding_change_rescores_and_is_saved_with_the_model(experiment, home):
    experiment["formatters"] = {"prefix": {}}
    experiment["stages"]["train"] |= {"epochs": 6, "lr": 5e-3}
    (default,) = list_stages(robustqa.run(experiment))
    (modified,) = list_stages(robustqa.run(experiment, overrides={"decoding.min_answer_tokens": 6}))
    assert modified["reused"]
    assert modified["scores"] != default["scores"]
    files = list(experiment["data"]["val"].values())
    for stage in (default, modified):
        assert robustqa.evaluate(stage["model"], files) == stage["scores"]["val"]
    settings = robustqa.Reader.load(modified["model"]).settings
    assert [formatter.name for formatter in settings.formatters] == ["prefix"]
    assert settings.decoding.min_answer_tokens == 6


def test_keep_best_selects_the_best_checkpoint_and_marks_its_group(experiment, home):
    add_finetune_stage(experiment, max_steps=1)
    experiment["stages"]["train"] |= {"epochs": 3, "lr": 1e-2, "eval_every": 1, "keep_best": "val"}
    first, second = list_stages(robustqa.run(experiment))
    runs = RunRepository(Home.resolve())
    run = runs.get(first["id"])
    curve = dict(runs.read_curves(run)["validation/val/f1"])
    scores = first["scores"]["val"]
    assert list(curve) == list(range(1, run.steps + 1))
    assert run.kept_step == max(curve, key=curve.get) < run.steps
    assert scores["pooled"]["f1"] == max(curve.values())
    assert scores["last_step"]["f1"] == curve[run.steps]
    assert scores["chose"] == "the checkpoint"
    assert second["scores"]["val"]["chose"] == "the checkpoint of the stage 'train'"
    assert "selection bias" in Path(first["model"], "README.md").read_text()
    assert all(
        "robustqa.val.chose" in mlflow_run.data.tags for mlflow_run in list_mlflow_runs(home)
    )


def test_no_answer_threshold_is_fitted_on_held_out_data(experiment, home, tmp_path):
    for group in ("train", "val"):
        lines = Path(experiment["data"][group]["logs"]).read_text().splitlines()
        rows = [json.loads(line) for line in lines]
        unanswerable = {"question": "Who?", "answers": {"text": [], "answer_start": []}}
        rows += [{**row, **unanswerable, "id": f"{row['id']}-no"} for row in rows]
        path = tmp_path / f"{group}.jsonl"
        path.write_text("".join(json.dumps(row) + "\n" for row in rows))
        experiment["data"][group] = {"logs": str(path)}
    experiment["holdout"] = {"group": "train", "folds": 2}
    experiment["stages"]["train"] |= {"evaluate": ["val", "held_out"], "epochs": 5}
    (stage,) = list_stages(robustqa.run(experiment))
    held_out, val = stage["scores"]["held_out"], stage["scores"]["val"]
    assert held_out["chose"] == "the no-answer threshold"
    assert held_out["pooled"]["questions"] == 8
    assert held_out["pooled"]["f1"] >= 50
    assert "chose" not in val
    assert val["datasets"]["logs"]["unanswerable"]["em"] > 0
    assert robustqa.evaluate(stage["model"], path)["pooled"] == val["pooled"]


def test_leakage_into_a_later_stage_is_reported(experiment, home, caplog):
    experiment["data"]["other"] = {"logs": experiment["data"]["train"]["logs"]}
    robustqa.run(add_finetune_stage(experiment, train=["val"], evaluate=["other"]), dry_run=True)
    (warning,) = (message for message in caplog.messages if "shares" in message)
    assert warning.startswith(
        "other shares 8 of its 8 questions and 8 of its 8 passages with train"
    )


def test_force_retrains_every_stage_once(experiment, home):
    experiment["sweep"] = {"stages.finetune.lr": [1e-3, 2e-3]}
    first = robustqa.run(add_finetune_stage(experiment))
    before = list(map(read_weights, list_stages(first)))
    forced = robustqa.run(experiment, force=True)
    assert list_reused_flags(forced) == [False, False, True, False]
    assert list(map(read_weights, list_stages(forced))) == before
    assert list_stages(forced)[0]["id"] != list_stages(first)[0]["id"]


def test_fully_reused_run_imports_neither_transformers_nor_mlflow(experiment, home, tmp_path):
    file = tmp_path / "study.json"
    file.write_text(json.dumps(add_finetune_stage(experiment, losses={"critic": {}})))
    first = robustqa.run(file)
    command = [sys.executable, "-X", "importtime", "-m", "robustqa", "run", file, "--json"]
    process = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in process.stderr.splitlines()}
    assert imported & {"torch", "transformers", "mlflow"} == {"torch"}
    assert list_stages(json.loads(process.stdout)) == [
        {**s, "reused": True} for s in list_stages(first)
    ]
    assert len(list_mlflow_runs(home)) == 2


def test_summary_names_the_suite_the_model_and_mlflow(experiment, home, tmp_path, capsys):
    from robustqa.cli.run import run

    suite, file = tmp_path / "custom.json", tmp_path / "method.json"
    suite.write_text(json.dumps({key: experiment.pop(key) for key in ("model", "data")}))
    experiment["stages"]["train"] |= {"epochs": 2, "keep_best": "val"}
    file.write_text(json.dumps(experiment))
    run([str(file)], suite=str(suite), dry_run=True)
    assert "Plan on the suite 'custom'" in capsys.readouterr().out
    run([str(file)], suite=str(suite))
    output = capsys.readouterr().out
    for expected in (
        "Scores on the suite 'custom'",
        "pooled, last step",
        "* val was used to select the checkpoint, so its scores have selection bias.",
        f"Model of method: {home / 'stages'}",
        f"Open MLflow: robustqa ui --home {home}",
    ):
        assert expected in output
