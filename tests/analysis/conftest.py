import copy
import json
import shutil
from types import SimpleNamespace

import pytest

import robustqa


@pytest.fixture(scope="session")
def study(tmp_path_factory, shared_experiment, empty_database):
    """A finished sweep, `alphas`, of two alphas and two seeds. Tests must not modify it."""
    directory = tmp_path_factory.mktemp("study")
    experiment = copy.deepcopy(shared_experiment)
    stages = experiment["stages"]
    stages["train"] |= {"evaluate": ["train", "val"], "log_every": 1}
    stages["finetune"] = {**stages["train"], "keep_best": "val", "eval_every": 2, "lr": 1e-2}
    stages["train"]["losses"] = {"critic": {}}
    experiment["sweep"] = {"stages.train.losses.critic.alpha": [0, 0.5], "seed": [1, 2]}
    file, home = directory / "alphas.json", directory / "home"
    file.write_text(json.dumps(experiment))
    home.mkdir()
    shutil.copy(empty_database, home)
    result = robustqa.run(file, home=home)
    stage_results = {
        variant["name"]: {stage["name"]: stage for stage in variant["stages"]}
        for variant in result["variants"]
    }
    return SimpleNamespace(file=file, home=home, experiment=experiment, stages=stage_results)


@pytest.fixture
def home_copy(study, tmp_path):
    """A copy of the study's home, which a test may modify."""
    return shutil.copytree(study.home, tmp_path / "copy")


@pytest.fixture
def write_data(tmp_path):
    """Return a function that writes a data file, and returns it with a predictions writer."""

    def write_file(count=60, *, domain=lambda n: "ab"[n % 2], passage=lambda n: f"text {n}"):
        rows = [
            {
                "id": f"q{n}",
                "question": "Who is right?" if n % 3 else "How many?",
                "context": f"right or wrong, {passage(n)}",
                "answers": {"text": ["right"], "answer_start": [0]},
                "domain": domain(n),
            }
            for n in range(count)
        ]
        data = tmp_path / "questions.jsonl"
        data.write_text("".join(json.dumps(row) + "\n" for row in rows))

        def write_predictions(
            name, correct_indexes, wrong_text="wrong", answered_indexes=range(count)
        ):
            texts = {
                f"q{n}": "right" if n in correct_indexes else wrong_text for n in answered_indexes
            }
            (tmp_path / name).write_text(json.dumps(texts))
            return tmp_path / name

        return data, write_predictions

    return write_file
