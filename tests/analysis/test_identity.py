"""Runs are pooled only if their code and base weights are equal, and duplicates are excluded."""

import json
import shutil
from pathlib import Path

import pytest
from support.engine import list_reused_flags, list_stages

import robustqa
from robustqa.testing import tiny_model

TEMPLATE = Path(__file__).parents[2] / "examples" / "robustqa_example" / "template.py"


def list_seeds(comparison):
    return [system["seeds"] for system in comparison["systems"]]


@pytest.mark.parametrize("changed", ["base weights", "formatters.0.source"])
def test_seeds_with_other_code_or_weights_are_not_pooled(changed, experiment, home, tmp_path):
    plugin = Path(shutil.copy(TEMPLATE, tmp_path))
    experiment["model"] = str(shutil.copytree(experiment["model"], tmp_path / "model"))
    experiment["formatters"] = {"template": {}}

    def run_seed(seed):
        return list_stages(robustqa.run(experiment, overrides={"seed": seed}, plugins=[plugin]))[0]

    first = run_seed(1)
    if changed == "base weights":
        tiny_model(experiment["model"], seed=1)
    else:
        plugin.write_text(f"{plugin.read_text()}\nEDITED = True\n")
    second = run_seed(2)
    for keys in ([], [first["key"], second["key"]]):
        robustqa.gc(stages=keys)
        comparison = robustqa.compare("experiment")
        assert list_seeds(comparison) == [[1], [2]]
        assert any(changed in note for note in comparison["notes"])
    by_file = robustqa.compare(experiment, overrides={"sweep.seed": [1, 2]}, plugins=[plugin])
    assert [1, 2] not in list_seeds(by_file)
    run_seed(1)
    assert list(map(sorted, list_seeds(robustqa.compare("experiment")))) == [[1, 2]]


def test_a_change_to_robustqa_is_reported_with_its_module(experiment, home):
    (stage,) = list_stages(robustqa.run(experiment))
    directory = (home / "stages" / stage["key"]).rename(home / "stages" / ("0" * 16))
    manifest = json.loads((directory / "manifest.json").read_text())
    manifest["code"]["training/step.py"] = "old"
    (directory / "manifest.json").write_text(json.dumps(manifest))
    (planned,) = list_stages(robustqa.run(experiment, dry_run=True))
    assert [change.partition(":")[0] for change in planned["changes"]] == ["code.training/step.py"]


def test_limits_above_the_size_of_the_data_are_one_system(experiment, home, caplog):
    experiment["sweep"] = {"max_questions.train": [4, 8, 16]}
    assert list_reused_flags(robustqa.run(experiment)) == [False, False, True]
    assert "max_questions.train is 16, but its largest data set has 8" in caplog.text
    for reference in ("experiment", experiment):
        comparison = robustqa.compare(reference)
        names = [system["name"] for system in comparison["systems"]]
        assert names == ["experiment train=4", "experiment train=8"]
        assert any("train=16 is the same system" in note for note in comparison["notes"])


@pytest.mark.parametrize(
    "overrides",
    [
        {"stages.train.epochs": 10**9},
        {"stages.train.augmenters.word_dropout.copies": 10**9},
        {"holdout": {"group": "train", "folds": 10**9}},
    ],
    ids=["epochs", "copies", "folds"],
)
def test_a_huge_count_is_rejected(overrides, experiment, home):
    with pytest.raises(robustqa.UserError, match=r"must be <= 1[0,]+ but is 1"):
        robustqa.run(experiment, overrides=overrides)
