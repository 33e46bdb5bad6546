"""Invalid input produces one short message with the file, the JSON path, the cause and the fix."""

import json
import subprocess
import sys

import pytest

import robustqa
from robustqa import UserError


def patch_finetune(**settings):
    return {"stages": {"finetune": settings}}


INVALID_PATCHES = [
    ({"sead": 1}, "sead: unknown key. Did you mean 'seed'?"),
    ({"sweeps": {}}, "sweeps: unknown key. Did you mean 'sweep'?"),
    (patch_finetune(epoch=2), "stages.finetune.epoch: unknown key. Did you mean 'epochs'?"),
    (patch_finetune(lr="fast"), 'stages.finetune.lr: expected a number, but got "fast"'),
    (patch_finetune(epochs=1.5), "stages.finetune.epochs: expected an integer, but got 1.5"),
    (patch_finetune(epochs=True), "stages.finetune.epochs: expected an integer, but got true"),
    (patch_finetune(lr=-1), "stages.finetune.lr: must be > 0"),
    (patch_finetune(train="ood_train"), "stages.finetune.train: expected a list"),
    (patch_finetune(train=[]), "stages.finetune.train: must name at least one"),
    (
        patch_finetune(evaluate=["ood_vall"]),
        "evaluate: unknown data group 'ood_vall'. Did you mean",
    ),
    (patch_finetune(keep_best="oodval"), "keep_best: unknown data group 'oodval'. Did you mean"),
    (
        patch_finetune(schedule={"decay": "cosin"}),
        "decay: 'cosin' is not allowed. Did you mean 'cosine'",
    ),
    (patch_finetune(losses={"critik": {}}), "unknown loss 'critik'. Did you mean 'critic'?"),
    (
        patch_finetune(losses={"critic": {"alfa": 1}}),
        "critic.alfa: unknown key. Did you mean 'alpha'?",
    ),
    (
        patch_finetune(sampler={"temperature": {"temperature": 0}}),
        "temperature.temperature: must be > 0",
    ),
    ({"formatters": {"prefx": {}}}, "formatters.prefx: unknown formatter 'prefx'. Did you mean"),
    ({"formatters": ["prefix"]}, "formatters: expected an object"),
    ({"stages": {"finetun": {"lr": 1}}}, "stages.finetun: unknown name. Did you mean 'finetune'?"),
    ({"stages": {"finetun": None}}, "stages.finetun: unknown name. Did you mean 'finetune'?"),
    ({"stages": {"third": {"lr": 1}}}, "stages.third.train: is required"),
    ({"stages": {"train": None, "finetune": None}}, "stages: is empty"),
    ({"windows": {"length": 64}}, "windows: an overlap of 128 is too large"),
    ({"decoding": {"min_answer_tokens": 20}}, "decoding.min_answer_tokens: must not exceed"),
    ({"holdout": {"group": "ood_train", "fold": 5}}, "holdout.fold: must be < folds (5), but is 5"),
    ({"max_questions": {"in_val": 0}}, "max_questions.in_val: must be >= 1"),
    ({"search": {"steps": 100}}, "search: needs a sweep of candidates"),
    ({"data": {"ood_val": "invald.json"}}, "no such file. Did you mean 'invalid.json'?"),
    ({"data": {"ood_val": ["a/x.csv", "b/x.csv"]}}, "data.ood_val: two files have the same name"),
    ({"sweep": {"seed": []}}, "sweep.seed: expected a non-empty list of values"),
    ({"sweep": {"seed": [1, "two"]}}, "sweep.seed: seed: expected an integer"),
    ({"sweep": {"stages.finetune.lrr": [1]}}, "lrr: unknown key. Did you mean 'lr'?"),
    ({"sweep": {"stages.finetune.epochs": [5, 10]}}, "are identical after the suite's limits"),
    ({"extends": "builtin:bsae"}, "no such built-in experiment. Did you mean 'base'?"),
    ({"extends": ["a.json"]}, "extends: expected a file name"),
    ({"extends": "invalid.json"}, "a cycle (invalid.json -> invalid.json)"),
    ({"extends": None, "extend": "builtin:base"}, "extend: unknown key. Did you mean 'extends'?"),
    ({"format": 2}, "format: 2 is not allowed"),
]
MALFORMED_FILES = [
    ('{"extends": "builtin:base", "stages": {', "line 1, column 40: not valid JSON"),
    ("", "not valid JSON"),
    ("[]", "expected a JSON object"),
    ('{"stages": {"a": {"lr": 1, "epochs": 1, "lr": 2}}}', "stages.a.lr: duplicate key"),
    ('{"sweep": {"optimizer": [{}, {"eps": 1, "eps": 2}]}}', "optimizer.1.eps: duplicate key"),
    ('{"a":' * 40 + "1" + "}" * 40, "nested more than"),
]
INVALID_FILES = [
    (json.dumps({"extends": "builtin:base", **patch}), expected)
    for patch, expected in INVALID_PATCHES
]
INVALID_FILES += MALFORMED_FILES


def get_error_message(*arguments, **options):
    with pytest.raises(UserError) as error_info:
        robustqa.run(*arguments, **options)
    return str(error_info.value)


@pytest.mark.parametrize(
    ("text", "expected"), INVALID_FILES, ids=[case[1][:40] for case in INVALID_FILES]
)
def test_invalid_file_is_rejected(text, expected, tmp_path):
    path = tmp_path / "invalid.json"
    path.write_text(text)
    message = get_error_message(path, suite="sample", home=tmp_path / "home")
    assert message.startswith(str(path))
    assert expected in message
    assert "\n" not in message
    assert len(message.replace(str(tmp_path), "")) < 220
    assert not (tmp_path / "home").exists()


def test_validation_does_not_import_torch(tmp_path):
    script = """
import contextlib, json, pathlib, sys, robustqa
for text in json.load(sys.stdin):
    pathlib.Path("invalid.json").write_text(text)
    with contextlib.suppress(robustqa.UserError):
        robustqa.run("invalid.json", suite="sample")
print({"torch", "transformers", "mlflow"} & set(sys.modules))
"""
    texts = json.dumps([text for text, _ in INVALID_FILES]).encode()
    imported = subprocess.check_output([sys.executable, "-c", script], input=texts, cwd=tmp_path)
    assert imported.strip() == b"set()"


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"overrides": ["seed"]}, "--set seed: expected PATH=VALUE"),
        ({"overrides": ["stages.train.lr=fast"]}, "--set stages.train.lr: expect"),
        ({"overrides": ["formatters.prefx=null"]}, "Did you mean 'prefix'?"),
        ({"overrides": {"stages.train.lr": float("nan")}}, "Use JSON-serializable values"),
        ({"suite": "smal"}, "--suite smal: no such suite. Did you mean 'small'?"),
        ({"suite": "small"}, "--suite small needs --data-dir"),
        ({"suite": "full", "data_dir": "missing"}, "indomain_train/squad: no such file"),
        ({"data_dir": "."}, "--data-dir has no effect on the suite 'sample'"),
    ],
)
def test_invalid_option_is_rejected(options, expected):
    assert expected in get_error_message("builtin:prefix", **options)


def test_error_names_the_file_with_the_invalid_value(tmp_path):
    parent, child = tmp_path / "parent.json", tmp_path / "child.json"
    parent.write_text(json.dumps({"extends": "builtin:base", **patch_finetune(lr=0)}))
    child.write_text(json.dumps({"extends": "parent.json", **patch_finetune(epochs=1)}))
    assert get_error_message(child).startswith(f"{parent}: stages.finetune.lr")
    parent.write_text('{"data": {}, "stages": {"finetune": {"train": ["all"]}}}')
    assert get_error_message(child, overrides=["seed=1"]).startswith(f"{child}: model: is required")
    parent.write_text('{"extends": "child.json"}')
    assert "child.json -> parent.json -> child.json" in get_error_message(child)
    assert "no such file. Did you mean 'child.json'?" in get_error_message(tmp_path / "chlid.json")


def test_unknown_group_in_suite_limits_is_rejected(tmp_path):
    suite = tmp_path / "suite.json"
    suite.write_text('{"data": {"in_train": "a.csv"}, "max_epochs": {"in_trian": 1}}')
    assert get_error_message("builtin:base", suite=suite) == (
        f"{suite}: max_epochs.in_trian: unknown data group. Did you mean 'in_train'?"
    )


def test_command_prints_one_error_line_and_fails(run_cli):
    process = run_cli(
        "run", "builtin:base", "--set", "stages.train.epochs=1.5", "--json", check=False
    )
    assert process.stdout == ""
    assert process.stderr.splitlines() == [
        "Error: --set stages.train.epochs: expected an integer, but got 1.5."
    ]
