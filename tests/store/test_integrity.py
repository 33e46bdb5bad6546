"""The store detects and repairs modified or damaged files."""

import json
import shutil
from pathlib import Path

import pytest
import transformers
from support.engine import add_finetune_stage, list_reused_flags, list_stages, read_weights, spy_on

import robustqa
from robustqa.experiment import groups
from robustqa.files import digest_file
from robustqa.model.passages import digest_passage, read_passage_digests
from robustqa.training.step import TrainStep

TRAIN_STEP = TrainStep, "step"


def truncate_file(path):
    path.chmod(0o644)
    with path.open("rb+") as file:
        file.truncate(path.stat().st_size // 2)


def overwrite_weights(model, base_model):
    (model / "model.safetensors").chmod(0o644)
    shutil.copyfile(base_model / "model.safetensors", model / "model.safetensors")


def save_other_model(model, base_model):
    transformers.AutoModelForQuestionAnswering.from_pretrained(base_model).save_pretrained(model)


MODIFICATIONS = {
    "cp": overwrite_weights,
    "save_pretrained": save_other_model,
    "delete": lambda model, _: (model / "model.safetensors").unlink(),
    "truncate": lambda model, _: truncate_file(model / "model.safetensors"),
    "settings": lambda model, _: (model / "robustqa.json").write_text("{}"),
}


@pytest.mark.parametrize("modify", MODIFICATIONS.values(), ids=MODIFICATIONS)
def test_modified_model_is_restored_and_never_trained_from(modify, experiment, home):
    (stage,) = list_stages(robustqa.run(experiment))
    robustqa.run(experiment)
    model, expected = Path(stage["model"]), read_weights(stage)
    assert not (model / "model.safetensors").stat().st_mode & 0o222
    modify(model, Path(experiment["model"]))
    modified_digests = set(map(digest_file, model.iterdir()))
    with pytest.raises(robustqa.UserError, match="modified or damaged"):
        robustqa.Reader.load(stage["id"])

    first, second = list_stages(robustqa.run(add_finetune_stage(experiment)))
    assert (read_weights(first), first["scores"]) == (expected, stage["scores"])
    kept_files = filter(Path.is_file, (home / "modified").rglob("*"))
    assert modified_digests <= set(map(digest_file, kept_files))
    child_weights = read_weights(second)
    assert read_weights(list_stages(robustqa.run(experiment, force=True))[1]) == child_weights


@pytest.fixture
def validation_file(experiment, tmp_path):
    path = Path(shutil.copy(experiment["data"]["val"]["logs"], tmp_path))
    experiment["data"]["val"] = str(path)
    return path


def keep_first_line(path):
    path.write_text(path.read_text().splitlines()[0])


def test_file_edited_during_training_is_scored_as_it_was_read(experiment, home, validation_file):
    with spy_on(TRAIN_STEP, 1, lambda: keep_first_line(validation_file)):
        (original,) = list_stages(robustqa.run(experiment))
    (edited,) = list_stages(robustqa.run(experiment))
    assert edited["reused"]
    for stage, count in [(original, 8), (edited, 1)]:
        assert stage["scores"]["val"]["pooled"]["questions"] == count
        assert f"| val | pooled | {count} |" in Path(stage["model"], "README.md").read_text()


def test_file_edited_while_it_is_read_is_rejected(experiment, home, validation_file):
    with (
        spy_on(
            (groups, "read_data"),
            1,
            lambda: keep_first_line(validation_file),
            lambda path, *_: path == validation_file,
        ),
        pytest.raises(robustqa.UserError, match="changed while it was being read"),
    ):
        robustqa.run(experiment)


@pytest.mark.parametrize(
    "pattern",
    [
        "runs/*/run.json",
        "scores/*/predictions.jsonl",
        "scores/*/summary.json",
        "questions/*.json",
        "stages/*/manifest.json",
        "stages/*/training.json",
    ],
)
def test_run_repairs_a_truncated_file(pattern, experiment, home):
    robustqa.run(experiment)
    expected = robustqa.compare("experiment")["systems"][0]["pooled"]
    truncate_file(path := next(home.glob(pattern)))
    assert len(robustqa.gc()["items"]) == 1
    assert len(robustqa.runs()["runs"]) == (path.name != "run.json")
    if pattern.startswith(("scores", "questions")):
        with pytest.raises(robustqa.UserError, match=f"{path}.*`robustqa run`"):
            robustqa.compare("experiment")
    assert list_reused_flags(robustqa.run(experiment)) == [path.name != "training.json"]
    assert robustqa.compare("experiment")["systems"][0]["pooled"] == expected
    content = path.read_text()
    assert json.loads(content.splitlines()[-1] if path.suffix == ".jsonl" else content)


def test_compare_names_a_damaged_run_and_uses_the_others(experiment, home, caplog):
    result = robustqa.run(add_finetune_stage(experiment), overrides={"sweep.seed": [1, 2]})
    truncate_file(path := home / "runs" / list_stages(result)[0]["id"] / "run.json")
    comparison = robustqa.compare("experiment")
    assert comparison["systems"][0]["seeds"] == [2]
    assert any(path.parent.name in note for note in comparison["notes"])
    assert f"{path}: is damaged" in caplog.text


def test_truncated_checkpoint_restarts_the_stage(experiment, home):
    def raise_interrupt():
        raise KeyboardInterrupt

    experiment["compute"]["checkpoint_seconds"] = 0
    with spy_on(TRAIN_STEP, 3, raise_interrupt), pytest.raises(KeyboardInterrupt):
        robustqa.run(experiment)
    truncate_file(next(home.glob("work/*/checkpoint.safetensors")))
    truncate_file(next(home.glob("work/*/id.json")))
    restarted = read_weights(*list_stages(robustqa.run(experiment)))
    assert read_weights(*list_stages(robustqa.run(experiment, force=True))) == restarted


def test_truncated_home_marker_error_includes_the_repair_command(tmp_path):
    (tmp_path / "home.json").write_text('{"form')
    with pytest.raises(robustqa.UserError, match=r"""echo '{"format": 1}' > .*home\.json"""):
        robustqa.runs(home=tmp_path)


def test_model_records_the_passages_of_all_its_stages(experiment, home):
    first, second = list_stages(robustqa.run(add_finetune_stage(experiment, train=["val"])))
    train, val = (
        {digest_passage(e.context) for f in files.values() for e in robustqa.read_data(f).examples}
        for files in experiment["data"].values()
    )
    assert read_passage_digests(Path(first["model"])) == train
    assert read_passage_digests(Path(second["model"])) == train | val
