import json
import shutil

import pytest

import robustqa
from robustqa import UserError, compare
from robustqa.analysis.models import is_model_reference
from robustqa.model.passages import digest_passage, write_passage_digests


@pytest.fixture
def model_directory(experiment, tmp_path):
    return shutil.copytree(experiment["model"], tmp_path / "model")


def record_passages(model_directory, indexes):
    contexts = [f"Right or wrong,  text {index}" for index in indexes]
    write_passage_digests(model_directory, map(digest_passage, contexts))


def test_model_directories_score_as_evaluate_does(experiment, model_directory, tmp_path):
    settings = {"decoding": {"max_answer_tokens": 1}, "domains": ["unrecorded"]}
    (model_directory / "robustqa.json").write_text(json.dumps(settings))
    models, data = [experiment["model"], model_directory], list(experiment["data"]["val"].values())
    result = robustqa.report(*models, data=data, output=tmp_path / "report.html")["comparison"]

    expected = [robustqa.evaluate(model, data)["pooled"]["f1"] for model in models]
    assert expected[0] != expected[1]
    assert [s["pooled"]["f1"]["value"] for s in result["systems"]] == pytest.approx(expected)
    assert result["cautions"][0].startswith(f"{model_directory} does not record all the passages")
    with pytest.raises(UserError, match="Add --data FILE"):
        compare(*models)


def test_training_passages_are_excluded_for_every_system(write_data, model_directory):
    data, write_predictions = write_data()
    record_passages(model_directory, range(20))
    file = write_predictions("file.json", range(30))
    result = compare(model_directory, file, data=data)

    assert [system["name"] for system in result["systems"]] == [str(model_directory), str(file)]
    assert [system["pooled"]["questions"] for system in result["systems"]] == [40, 40]
    assert result["systems"][1]["pooled"]["f1"]["value"] == 25
    assert "exclude 20 of the 60 questions" in result["notes"][0]
    assert result["notes"][0] in result["cautions"]

    record_passages(model_directory, range(60))
    with pytest.raises(UserError, match="trained on the passages of all 60 questions"):
        compare(model_directory, file, data=data)


def test_only_model_directories_and_hub_names_are_models(model_directory, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "study").mkdir()
    models = ["model", "./model/", "deepset/tinyroberta-squad2", "owner/bert-v1.1"]
    others = ["study", "study/typo", "base / train", "typo/answers.json", "3fa2c1"]

    assert list(filter(is_model_reference, models + others)) == models
