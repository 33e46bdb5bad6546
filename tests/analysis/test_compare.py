import json
import subprocess
import sys
from pathlib import Path
from statistics import fmean

import pytest
from attrs import evolve

import robustqa
from robustqa import UserError, compare
from robustqa.analysis.tables import build_differences_table, build_scores_table
from robustqa.store.home import Home
from robustqa.store.runs import RunRepository

FIRST_VARIANT = "alphas alpha=0, seed=1"
SINGLE_SEED_NOTE = "seed variance is not included"


def get_names(comparison):
    return [system["name"] for system in comparison["systems"]]


def has_note(comparison, phrase):
    return any(phrase in note for note in comparison["notes"])


def save_run_copy(home, stage, **changes):
    runs = RunRepository(Home.resolve(home))
    runs.save(evolve(runs.get(stage["id"]), id="f" * 16, started=2e9, **changes))


def test_verdicts_overall_and_by_data_set(write_data):
    data, write_predictions = write_data()
    first_half = set(range(30))
    files = [
        write_predictions("base.json", first_half),
        write_predictions("good.json", first_half | set(range(30, 60, 2))),
        write_predictions("bad.json", set()),
        write_predictions("same.json", first_half | {31}),
    ]
    result = compare(*files, data=data)
    differences = {(d["system"], d["dataset"]): d for d in result["differences"]}
    good, bad, same = ([differences[str(file), s] for s in (None, "a", "b")] for file in files[1:])
    assert [d["verdict"] for d in good] == ["better", "better", "not distinguishable"]
    assert [d["value"] for d in good] == pytest.approx([25, 50, 0])
    assert [d["verdict"] for d in bad] == ["worse"] * 3
    assert same[0]["verdict"] == "not distinguishable"
    assert same[0]["low"] < 0 < same[0]["value"] < same[0]["high"] < same[0]["detectable"]
    assert has_note(result, SINGLE_SEED_NOTE)
    assert json.loads(json.dumps(result, allow_nan=False)) == result


def test_p_values_are_corrected_for_multiple_comparisons(write_data):
    data, write_predictions = write_data()
    baseline, improved = (
        write_predictions("base.json", range(30)),
        write_predictions("improved.json", range(35)),
    )
    single_test = compare(baseline, improved, data=data)["differences"][0]
    four_tests = compare(baseline, improved, baseline, baseline, baseline, data=data)[
        "differences"
    ][0]
    assert (single_test["verdict"], four_tests["verdict"]) == ("better", "not distinguishable")
    assert four_tests["p_holm"] == pytest.approx(4 * single_test["p"])
    assert four_tests["detectable"] > single_test["detectable"]


def test_one_passage_gives_no_interval_and_no_verdict(write_data):
    data, write_predictions = write_data(domain=lambda n: "a", passage=lambda n: "")
    result = compare(
        write_predictions("a.json", ()), write_predictions("b.json", range(60)), data=data
    )
    [difference] = result["differences"]
    assert (difference["low"], difference["verdict"]) == (None, "not distinguishable")
    assert build_differences_table(result).rows[0][2] == "+100.0"


def test_files_must_answer_the_same_questions(write_data):
    data, write_predictions = write_data()
    complete, partial = (
        write_predictions("a.json", ()),
        write_predictions("b.json", (), answered_indexes=range(59)),
    )
    with pytest.raises(UserError, match=r"different questions.*q59"):
        compare(complete, partial, data=data)
    assert has_note(compare(partial, partial, data=data), "q59")
    with pytest.raises(UserError, match="--data"):
        compare(complete, complete)


def test_a_sweep_gives_one_system_per_variant_with_pooled_seeds(study):
    result = compare(study.file, home=study.home)
    assert result == compare("alphas", home=study.home)
    assert get_names(result) == ["alphas alpha=0", "alphas alpha=0.5"]
    first = result["systems"][0]
    stages = [study.stages[f"alphas alpha=0, seed={n}"]["finetune"] for n in (1, 2)]
    assert (first["seeds"], first["runs"]) == ([1, 2], [stage["id"] for stage in stages])
    scores = [stage["scores"]["val"] for stage in stages]
    assert first["pooled"]["f1"]["value"] == pytest.approx(fmean(s["pooled"]["f1"] for s in scores))
    assert first["last_step"]["f1"] == pytest.approx(fmean(s["last_step"]["f1"] for s in scores))


def test_only_single_seed_systems_get_the_seed_variance_note(study):
    assert has_note(compare(FIRST_VARIANT, home=study.home), SINGLE_SEED_NOTE)
    assert not has_note(compare("alphas", home=study.home), SINGLE_SEED_NOTE)


def test_only_scores_used_for_model_selection_are_marked(study):
    biased = compare("alphas", home=study.home)
    assert [row[0] for row in build_scores_table(biased).rows[:1]] == ["alphas alpha=0*"]
    assert build_scores_table(biased).rows[1][2] == "pooled, last step"
    assert all(difference["chose"] for difference in biased["differences"])
    for options in ({"stage": "train"}, {"group": "train"}):
        unbiased = compare("alphas", home=study.home, **options)
        assert [system["chose"] for system in unbiased["systems"]] == [None, None]


def test_the_critics_metrics_are_means_over_seeds_and_the_last_quarter(study, home_copy, run_cli):
    runs = RunRepository(Home.resolve(home_copy))
    for seed, last_accuracy in [(1, 0.5), (2, 0.9)]:
        trained = runs.get(study.stages[f"alphas alpha=0, seed={seed}"]["train"]["id"])
        accuracy = [[20, 0.0], [36, 0.2], [40, last_accuracy]]
        runs.save_curves(trained, {"loss": [[40, 3.0]], "critic/accuracy": accuracy})
    edited, unedited = (s["auxiliary"] for s in compare("alphas", home=home_copy)["systems"])
    expected = {"accuracy": pytest.approx(0.6 * 0.2 + 0.4 * 0.7)}
    assert edited == [{"stage": "train", "loss": "critic", "metrics": expected}]
    assert list(unedited[0]["metrics"]) == ["accuracy", "chance", "loss", "reader_loss"]
    assert "0.400" in run_cli("compare", "alphas", "--home", home_copy).stdout


def test_ids_names_and_files_can_be_combined(study):
    stages = study.stages[FIRST_VARIANT]
    runs = RunRepository(Home.resolve(study.home))
    file = runs.get_evaluation(runs.get(stages["train"]["id"]), "val").predictions_path
    references = [stages["train"]["run_id"], stages["finetune"]["id"][:8], file]
    result = compare(*references, home=study.home)
    assert get_names(result) == [
        f"{FIRST_VARIANT} / train",
        f"{FIRST_VARIANT} / finetune",
        str(file),
    ]
    assert result["differences"][1]["value"] == 0
    reordered = compare("alphas alpha=0.5", "alphas", home=study.home)
    assert get_names(reordered) == ["alphas alpha=0.5", "alphas alpha=0"]


def test_overrides_select_runs_and_notes_list_the_excluded_seeds(study):
    result = compare(study.file, overrides={"seed": 2}, home=study.home)
    assert result["systems"][0]["seeds"] == [2]
    assert has_note(result, "sweep.seed=[1, 2]")
    assert has_note(
        compare(study.file, overrides={"sweep.seed": [1, 7]}, home=study.home), "seed=7"
    )


def test_an_edited_experiment_does_not_match_old_runs(study, tmp_path):
    with pytest.raises(UserError, match=r"stages.train.lr: 0.001 -> 0.5"):
        compare(study.file, overrides={"stages.train.lr": 0.5}, home=study.home)
    moved = tmp_path / "logs.jsonl"
    moved.write_bytes(Path(study.experiment["data"]["train"]["logs"]).read_bytes())
    overrides = {"data.train.logs": str(moved), "stages.train.log_every": 9}
    assert len(compare(study.file, overrides=overrides, home=study.home)["systems"]) == 2
    moved.write_bytes(moved.read_bytes().replace(b"location", b"position"))
    with pytest.raises(UserError, match=r"sha256\.train\.logs"):
        compare(study.file, overrides=overrides, home=study.home)


def test_runs_of_older_code_are_reported_as_stale(study, home_copy):
    phrase = "alphas is stale"
    assert not has_note(compare(study.file, home=home_copy), phrase)
    manifest = home_copy / "stages" / study.stages[FIRST_VARIANT]["train"]["key"] / "manifest.json"
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"code": ["older"]}))
    assert has_note(compare(study.file, home=home_copy), phrase)


def test_runs_that_predate_a_setting_match_their_experiment_file(study, home_copy):
    expected = compare(study.file, home=home_copy)
    for path in home_copy.glob("runs/*/run.json"):
        run = json.loads(path.read_text())
        for stage in run["experiment"]["stages"].values():
            del stage["augmenters"], stage["keep_start"]
        path.write_text(json.dumps(run))
    assert compare(study.file, home=home_copy) == expected


def test_an_ambiguous_name_is_rejected_or_resolved_with_a_note(study, home_copy):
    stage = study.stages[FIRST_VARIANT]["finetune"]
    save_run_copy(home_copy, stage, suite="small")
    with pytest.raises(UserError, match="--suite"):
        compare("alphas", home=home_copy)
    result = compare("alphas", suite="small", home=home_copy)
    assert "suite 'small'" in build_scores_table(result).title

    runs = RunRepository(Home.resolve(home_copy))
    settings = runs.get(stage["id"]).experiment
    save_run_copy(home_copy, stage, experiment=evolve(settings, model="other"))
    with pytest.raises(UserError, match="different settings"):
        compare("alphas", home=home_copy)

    other = runs.get(study.stages[FIRST_VARIANT]["train"]["id"])
    save_run_copy(home_copy, stage, evaluations=other.evaluations)
    result = compare("alphas", home=home_copy)
    assert result["systems"][0]["runs"][0] == "f" * 16
    assert has_note(result, "more than once")


def test_runs_on_different_questions_are_rejected(study, home_copy):
    stage = study.stages[FIRST_VARIANT]["train"]
    evaluations = RunRepository(Home.resolve(home_copy)).get(stage["id"]).evaluations
    save_run_copy(home_copy, stage, evaluations={"val": evaluations["train"]})
    with pytest.raises(UserError, match="scored on different questions"):
        compare(stage["id"], "f" * 16, home=home_copy)


@pytest.mark.parametrize(
    ("reference", "options", "expected_message"),
    [
        ("alphaz", {}, "Did you mean 'alphas'"),
        ("alphas", {"group": "vall"}, "Did you mean 'val'"),
        ("alphas", {"stage": "last"}, "finetune, train"),
        ("alphas", {"overrides": ["seed=1"]}, "--set applies only"),
        ("builtin:base", {}, "no finished run"),
    ],
)
def test_error_messages_suggest_a_fix(study, reference, options, expected_message):
    with pytest.raises(UserError, match=expected_message):
        compare(reference, home=study.home, **options)


def test_the_command_loads_neither_torch_nor_mlflow(study):
    command = [sys.executable, "-X", "importtime", "-m", "robustqa", "compare", study.file]
    process = subprocess.run([*command, "--home", study.home], capture_output=True, text=True)
    imported = {line.rpartition("|")[2].strip() for line in process.stderr.splitlines()}
    assert "numpy" in imported
    assert not imported & {"torch", "mlflow"}
    assert "F1 against alphas alpha=0 on val (no suite)" in process.stdout


def test_runs_can_be_compared_after_their_models_are_deleted(study, home_copy):
    robustqa.gc(
        stages=[stage["key"] for stage in study.stages[FIRST_VARIANT].values()], home=home_copy
    )
    expected = compare("alphas", home=study.home)["systems"]
    assert compare(study.file, home=home_copy)["systems"] == expected
