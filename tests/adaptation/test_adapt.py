import json
import logging
import re
import shutil
from pathlib import Path

import pytest
from typer.testing import CliRunner

import robustqa
from robustqa import ReadOptions, UserError
from robustqa.adaptation.cross_validation import CrossValidator
from robustqa.adaptation.profiler import WorkloadProfiler
from robustqa.cli.app import app
from robustqa.model.passages import read_passage_digests
from robustqa.records import MAX_ANSWER_TOKENS
from robustqa.serialization import unstructure
from robustqa.store.home import Home
from robustqa.store.runs import RunRepository
from robustqa.tracking.sync import MlflowSync

READ_OPTIONS = ReadOptions(no_answer=("none given",))


def list_runs(home):
    return RunRepository(Home.resolve(home)).list_runs()


def test_adapt_saves_the_best_recipe_with_its_scores_and_runs(
    adapt, set_recipes, make_rows, write_csv, experiment, home, tmp_path, caplog
):
    import mlflow
    from transformers import AutoModelForQuestionAnswering, AutoTokenizer

    set_recipes("no_op", "effective")
    general = experiment["data"]["val"]["letters"]
    result = adapt(write_csv(make_rows()), general=general)

    assert json.loads(json.dumps(result)) == result
    assert result["recipe"] == "effective"
    assert result["start"]["f1"]["high"] < result["adapted"]["f1"]["low"]
    assert result["candidates"]["no_op"]["scores"] == result["start"]
    # Leakage between a fold's training and held-out passages would log a warning.
    assert [record.message for record in caplog.records if record.levelno >= logging.WARNING] == []

    directory = tmp_path / "model"
    assert robustqa.evaluate(directory, make_rows(seed=1))["pooled"]["f1"] > 90
    general_f1 = robustqa.evaluate(directory, general)["pooled"]["f1"]
    assert result["general"]["adapted"]["f1"]["value"] == pytest.approx(general_f1)
    assert not robustqa.Reader.load(directory).can_abstain
    AutoModelForQuestionAnswering.from_pretrained(directory)
    AutoTokenizer.from_pretrained(directory)
    card = (directory / "README.md").read_text()
    for text in ("labels: 24 questions", f"{result['start']['f1']['value']:.1f} [", "overlap"):
        assert text in card
    # This directory contains the base model, the labels and the home.
    assert str(tmp_path.parent) not in card

    assert len(list((home / "stages").iterdir())) == 1, "only the final model's weights are kept"
    assert (directory / "model.safetensors").stat().st_nlink == 1
    client = mlflow.MlflowClient(f"sqlite:///{home}/mlflow.db")
    mlflow_runs = client.search_runs([e.experiment_id for e in client.search_experiments()])
    runs = list_runs(home)
    # The base model is evaluated on the labels and on the general set.
    assert [(run.choices["recipe"], run.choices.get("holdout.fold")) for run in runs] == [
        ("untouched", None),
        ("no_op", 0),
        ("no_op", 1),
        ("effective", 0),
        ("effective", 1),
        ("effective", None),
        ("untouched", None),
    ]
    sync = MlflowSync(Home.resolve(home))
    expected_ids = sorted(sync.get_mlflow_id(run.id) for run in runs)
    (parent,) = (run for run in mlflow_runs if "mlflow.parentRunId" not in run.data.tags)
    assert sorted(run.info.run_id for run in mlflow_runs if run is not parent) == expected_ids


def test_base_model_is_kept_when_no_recipe_is_better(
    adapt, set_recipes, make_rows, experiment, tmp_path
):
    set_recipes("no_op")
    rows = make_rows(answer=" ".join(["red barn"] * 10))
    result = adapt(iter(rows))

    assert result["recipe"] == "untouched"
    assert result["adapted"] == result["start"]
    assert result["gain"]["f1"] == {"value": 0, "low": 0, "high": 0}
    assert result["max_answer_tokens"] == MAX_ANSWER_TOKENS
    assert read_passage_digests(tmp_path / "model") == frozenset()
    directory = tmp_path / "model"
    base_weights = Path(experiment["model"], "model.safetensors")
    assert (directory / base_weights.name).read_bytes() == base_weights.read_bytes()
    expected_f1 = robustqa.evaluate(directory, rows)["pooled"]["f1"]
    assert result["start"]["f1"]["value"] == pytest.approx(expected_f1)


def test_harmful_recipe_is_not_selected(adapt, set_recipes, make_rows, tmp_path):
    set_recipes("effective")
    adapt(make_rows(), output=tmp_path / "trained")
    set_recipes("harmful")
    result = adapt(make_rows(seed=1), model=tmp_path / "trained")

    assert result["candidates"]["harmful"]["gain"]["f1"]["high"] < 0
    assert result["recipe"] == "untouched"


def test_requested_recipe_replaces_the_defaults(adapt, set_recipes, make_rows, home):
    set_recipes("no_op")
    result = adapt(make_rows(), recipes=["varied"])

    assert list(result["candidates"]) == ["untouched", "varied"]
    fold_run = next(run for run in list_runs(home) if run.choices["recipe"] == "varied")
    stage = unstructure(fold_run.experiment.stages["adapt"])
    assert (list(stage["augmenters"]), stage["keep_start"]) == (["word_dropout", "mentions"], 0.25)
    # Half of the 24 questions, each three times, in batches of 8.
    assert fold_run.steps == 5
    assert result["plan"]["training_windows"] == result["plan"]["windows"] == 24 * 3


def test_model_learns_to_abstain_from_unanswerable_questions(
    adapt, set_recipes, make_rows, tmp_path
):
    set_recipes("effective")
    result = adapt(make_rows(36, unanswerable_every=3), read=READ_OPTIONS)

    reader = robustqa.Reader.load(tmp_path / "model")
    assert reader.settings.decoding.no_answer_threshold == result["no_answer_threshold"]
    test_rows = make_rows(seed=1, unanswerable_every=3)
    (scores,) = robustqa.evaluate(reader, test_rows, read=READ_OPTIONS)["datasets"].values()
    assert min(scores["answerable"]["f1"], scores["unanswerable"]["f1"]) > 80


def test_base_scores_and_abstention_metrics_match_evaluate(
    adapt, set_recipes, make_rows, experiment, tmp_path
):
    set_recipes("no_op")
    rows = make_rows(36, unanswerable_every=2)
    result = adapt(rows, read=READ_OPTIONS)

    evaluation = robustqa.evaluate(experiment["model"], rows, read=READ_OPTIONS)
    (expected,) = evaluation["datasets"].values()
    assert result["start"]["f1"]["value"] == pytest.approx(expected["f1"])
    assert result["candidates"]["untouched"]["scores"] == result["start"]
    # A threshold that always abstains would score 50, far above this random model.
    assert expected["f1"] < 30
    assert (result["recipe"], result["is_threshold_fitted"]) == ("untouched", False)
    base, adapted = map(robustqa.Reader.load, (experiment["model"], tmp_path / "model"))
    assert adapted.settings == base.settings
    answers = adapted.answer_many((row["question"], row["context"]) for row in rows)
    reported = {name: score["value"] for name, score in result["abstention"]["adapted"].items()}
    assert reported == pytest.approx(
        {
            "answerable_em": expected["answerable"]["em"],
            "answerable_f1": expected["answerable"]["f1"],
            "unanswerable": expected["unanswerable"]["f1"],
            "abstention_rate": 100 * sum(not answer.text for answer in answers) / 36,
            "always_abstain": 50,
        }
    )
    card = (tmp_path / "model" / "README.md").read_text()
    assert "| Answerable F1 | Unanswerable | Abstention rate | Always abstaining |" in card
    assert "not significantly above that of always abstaining, 50.0" in card


def test_gain_from_decoding_alone_is_reported_against_the_base_model(
    adapt, set_recipes, make_rows, experiment, tmp_path
):
    set_recipes("no_op")
    base = shutil.copytree(experiment["model"], tmp_path / "base")
    (base / "robustqa.json").write_text(json.dumps({"decoding": {"max_answer_tokens": 1}}))
    rows = make_rows(answer=" ".join(["red barn"] * 10))
    general = make_rows(6, seed=1, answer=rows[0]["answer"])
    result = adapt(rows, model=base, general=general)

    assert (result["recipe"], result["max_answer_tokens"]) == ("recalibrated", 20)
    for comparison, data in [(result, rows), (result["general"], general)]:
        for key, model in [("start", base), ("adapted", tmp_path / "model")]:
            expected = robustqa.evaluate(model, data)["pooled"]["f1"]
            assert comparison[key]["f1"]["value"] == pytest.approx(expected)
    assert result["gain"]["f1"]["low"] > 0


def test_repeated_call_resumes_with_the_same_plan(adapt, set_recipes, make_rows, home, monkeypatch):
    set_recipes("effective")
    train_fold = CrossValidator.train_fold

    def interrupt_second_fold(self, recipe, fold):
        if fold == 1:
            raise KeyboardInterrupt
        return train_fold(self, recipe, fold)

    with monkeypatch.context() as patch:
        patch.setattr(CrossValidator, "train_fold", interrupt_second_fold)
        with pytest.raises(KeyboardInterrupt):
            adapt(make_rows())
    runs_before_resume = list_runs(home)
    monkeypatch.delattr(WorkloadProfiler, "measure_speed")

    result = adapt(make_rows())
    all_runs = list_runs(home)
    assert (len(runs_before_resume), len(all_runs)) == (2, 4)
    assert all_runs[:2] == runs_before_resume
    assert adapt(make_rows(), overwrite=True) == result
    assert list_runs(home) == all_runs


def test_truncated_label_copy_and_speed_file_are_rewritten(adapt, set_recipes, make_rows, home):
    set_recipes("no_op")
    expected = adapt(make_rows())["start"]
    for path in (home / "adaptations").iterdir():
        path.write_bytes(b"".join(path.read_bytes().splitlines(keepends=True)[:3]))
    assert adapt(make_rows(), overwrite=True)["start"] == expected


def test_base_model_formatters_and_settings_are_kept(
    adapt, set_recipes, make_rows, experiment, tmp_path
):
    set_recipes("effective")
    trained = robustqa.run({**experiment, "formatters": {"swap": {}, "prefix": {}}})
    base_stage = trained["variants"][0]["stages"][0]
    rows = [{**row, "domain": "sheds"} for row in make_rows(filler_word_count=90)]
    result = adapt(rows, model=base_stage["id"])

    base = robustqa.Reader.load(base_stage["model"]).settings
    adapted = robustqa.Reader.load(tmp_path / "model").settings
    assert adapted.formatters == base.formatters
    assert adapted.windows == base.windows
    assert adapted.decoding == base.decoding
    assert result["plan"]["training_windows"] < result["plan"]["windows"]
    assert "a sample of the negative windows" in (tmp_path / "model" / "README.md").read_text()


def test_insufficient_budget_is_rejected_before_training(adapt, make_rows, home, tmp_path):
    with pytest.raises(UserError, match=r"too small.*--minutes \d+ for the smallest"):
        adapt(make_rows(), minutes=0.001)
    assert not list_runs(home)
    assert not (tmp_path / "model").exists()


@pytest.mark.parametrize(
    ("build_rows", "message"),
    [
        (lambda make_rows: make_rows(19), "too few labels"),
        (
            lambda make_rows: [
                {**row, "question": f"{index}?"} for index, row in enumerate(make_rows(4) * 9)
            ],
            "passages: 4",
        ),
        (
            lambda make_rows: [{**row, "answer": "porch"} for row in make_rows()],
            "not in its context",
        ),
        (
            lambda make_rows: [{"question": "?", "context": row["context"]} for row in make_rows()],
            "no answers",
        ),
        (lambda make_rows: make_rows(unanswerable_every=1), "no question has an answer"),
    ],
)
def test_invalid_labels_are_rejected(adapt, make_rows, write_csv, build_rows, message):
    with pytest.raises(UserError, match=rf"labels\.csv.*{re.escape(message)}"):
        adapt(write_csv(build_rows(make_rows)), read=READ_OPTIONS)


def test_output_cannot_replace_inputs_or_user_files(adapt, make_rows, write_csv, experiment, home):
    (home.parent / "data").mkdir()
    labels = write_csv(make_rows(), "data/labels.csv")
    for output in (labels, labels.parent, experiment["model"], home):
        with pytest.raises(UserError, match="would replace"):
            adapt(labels, output=output, overwrite=True)
    with pytest.raises(UserError, match="already exists"):
        adapt(make_rows(), output=labels.parent)


def test_command_logs_the_plan_before_training_and_prints_the_scores(
    make_rows, write_csv, experiment, home, tmp_path, caplog
):
    caplog.set_level("INFO", "robustqa")
    options = ["--output", str(tmp_path / "model"), "--model", experiment["model"]]
    command = ["adapt", str(write_csv(make_rows())), "--recipe", "brief", *options]
    stdout = CliRunner().invoke(app, command, catch_exceptions=False).stdout

    assert caplog.text.index("Plan: compare the base model") < caplog.text.index("recipe=")
    for row_name in ("start", "adapted"):
        assert re.search(rf"{row_name} +[\d.]+ \[[\d.]+, [\d.]+\] +[\d.]+ \[", stdout)
    assert (tmp_path / "model" / "robustqa.json").exists()
