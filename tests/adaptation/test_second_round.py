import json
import shutil
import tarfile
from pathlib import Path

import pytest

import robustqa
from robustqa import ReadOptions, UserError
from robustqa.model.passages import (
    PASSAGES_FILE,
    digest_passage,
    read_passage_digests,
    write_passage_digests,
)
from robustqa.store.home import Home
from robustqa.store.provenance import TrainingPassages, find_training_passages
from robustqa.store.runs import RunRepository

READ_OPTIONS = ReadOptions(no_answer=("none given",))


def digest_rows(rows):
    return {digest_passage(row["context"]) for row in rows}


@pytest.fixture
def base_directory(experiment, tmp_path):
    return shutil.copytree(experiment["model"], tmp_path / "base")


def test_second_round_scores_only_new_passages_and_trains_on_all(
    adapt, set_recipes, make_rows, home, tmp_path
):
    set_recipes("effective")
    first, second = tmp_path / "first", tmp_path / "second"
    old_rows = make_rows(unanswerable_every=3)
    adapt(old_rows, output=first, read=READ_OPTIONS)
    assert read_passage_digests(first) == digest_rows(old_rows)

    new_rows = make_rows(20, seed=1, answer="lantern anchor ladder")
    reformatted_rows = [{**row, "context": f" {row['context'].upper()}"} for row in old_rows[:12]]
    general = [old_rows[13], new_rows[0], *make_rows(4, seed=2)]
    result = adapt(
        reformatted_rows + new_rows, model=first, output=second, general=general, read=READ_OPTIONS
    )

    assert (result["questions"], result["excluded_questions"]) == (20, 12)
    expected = robustqa.evaluate(first, new_rows)["pooled"]["f1"]
    assert result["start"]["f1"]["value"] == pytest.approx(expected)
    assert (result["general"]["questions"], result["general"]["excluded_questions"]) == (4, 2)
    assert result["recipe"] == "effective"
    # 6 epochs in batches of 8, on 12 old labels and 10 new ones in a fold, or 20 in the final run.
    steps = [
        run.steps
        for run in RunRepository(Home.resolve(home)).list_runs()
        if run.experiment.model == str(first)
    ]
    assert sorted(filter(None, steps)) == [18, 18, 24]
    assert read_passage_digests(second) == digest_rows(old_rows + new_rows)
    first_settings, second_settings = (
        robustqa.Reader.load(model).settings for model in (first, second)
    )
    assert first_settings.decoding.no_answer_threshold is not None
    assert second_settings.decoding == first_settings.decoding
    assert "exclude 12 labels" in (second / "README.md").read_text()

    # Without `PASSAGES_FILE`, the passages are recovered from the model card and the home.
    for model in (first, second):
        (model / PASSAGES_FILE).unlink()
    expected = TrainingPassages(frozenset(digest_rows(old_rows)))
    assert find_training_passages(first, Home.resolve(home)) == expected
    with pytest.raises(UserError, match="trained on the passages of 24 of the 24 labels"):
        adapt(old_rows, model=first, read=READ_OPTIONS)
    with pytest.raises(UserError, match=r"no copy of its labels.*Pass the --home"):
        adapt(new_rows, model=first, home=tmp_path / "another_home")


def test_passages_of_all_rounds_are_recovered_from_cards_and_the_home(
    adapt, set_recipes, make_rows, home, tmp_path
):
    set_recipes("effective")
    first, second = tmp_path / "first", tmp_path / "second"
    adapt(make_rows(), output=first)
    set_recipes("no_op")
    adapt(make_rows(seed=1), model=first, output=second)
    for model in (first, second):
        (model / PASSAGES_FILE).unlink()

    expected = TrainingPassages(frozenset(digest_rows(make_rows() + make_rows(seed=1))))
    assert find_training_passages(second, Home.resolve(home)) == expected
    shutil.rmtree(first)
    assert not find_training_passages(second, Home.resolve(home)).is_complete


def test_threshold_fitting_passages_of_a_released_model_are_recovered(tmp_path):
    with tarfile.open(Path(__file__).parents[1] / "released" / "format_1.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    model, home = tmp_path / "adapted", Home.resolve(tmp_path / "home")
    # The model has the base model's weights and no threshold, so no labels affected it.
    assert find_training_passages(model, home) == TrainingPassages()

    (model / "robustqa.json").write_text(json.dumps({"decoding": {"no_answer_threshold": -2}}))
    files = (tmp_path / "data" / "train").iterdir()
    rows = [json.loads(line) for file in files for line in file.read_text().splitlines()]
    assert find_training_passages(model, home).digests == digest_rows(rows)


def test_base_decoding_is_kept_when_the_labels_cannot_refit_it(
    adapt, set_recipes, make_rows, base_directory, tmp_path
):
    set_recipes("effective")
    decoding = {"max_answer_tokens": 30, "min_answer_tokens": 2, "no_answer_threshold": -1.5}
    settings = {"decoding": decoding, "domains": ["unrecorded"]}
    (base_directory / "robustqa.json").write_text(json.dumps(settings))
    result = adapt(make_rows(), model=base_directory)

    assert result["recipe"] == "effective"
    saved = json.loads((tmp_path / "model" / "robustqa.json").read_text())["decoding"]
    assert saved.items() >= decoding.items()
    assert not result["are_base_passages_known"]


def test_too_few_new_passages_are_rejected_before_training(adapt, make_rows, base_directory, home):
    write_passage_digests(base_directory, digest_rows(make_rows()[4:]))
    with pytest.raises(UserError, match=r"20 of the 24 labels. That leaves 4 new passages"):
        adapt(make_rows(), model=base_directory)
    assert not RunRepository(Home.resolve(home)).list_runs()


def test_general_set_within_the_labels_is_rejected(adapt, make_rows):
    with pytest.raises(UserError, match=r"--general .* cannot measure forgetting"):
        adapt(make_rows(), general=make_rows()[:3])


def test_changed_formatter_code_must_be_accepted(
    adapt, set_recipes, make_rows, base_directory, tmp_path
):
    set_recipes("effective")
    plugin = tmp_path / "plugin.py"
    plugin.write_text(
        "import attrs, robustqa\n\n\n"
        "@attrs.frozen\n"
        "class Identity:\n"
        "    def format(self, prompt):\n"
        "        return prompt\n\n\n"
        "@robustqa.hookimpl\n"
        "def robustqa_formatters():\n"
        "    return {'identity': Identity}\n"
    )
    formatter = {"name": "identity", "package": "plugin.py", "options": {}, "digest": "0" * 16}
    (base_directory / "robustqa.json").write_text(json.dumps({"formatters": [formatter]}))
    options = {"model": base_directory, "plugins": [plugin]}
    with pytest.raises(UserError, match="--accept-formatter-changes"):
        adapt(make_rows(), **options)

    assert adapt(make_rows(), accept_formatter_changes=True, **options)["recipe"] == "effective"
    robustqa.Reader.load(tmp_path / "model", plugins=[plugin])
