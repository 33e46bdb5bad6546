"""Which settings change the training key, only the scoring key, or neither."""

import json
import shutil
import typing
from pathlib import Path

import attrs
import pytest

from robustqa.engine.data_cache import DataCache
from robustqa.engine.planner import Planner
from robustqa.experiment.loader import load_variants
from robustqa.experiment.schema import Experiment
from robustqa.plugin.registry import Registry
from robustqa.store import keys
from robustqa.store.diff import diff_manifests
from robustqa.store.home import Home
from robustqa.store.keys import digest_scoring_code, digest_training_code
from robustqa.testing import tiny_model

STAGE, FILE = "stages.train", "data.train.logs"
RETRAINS = {
    "seed": 1,
    f"{FILE}.columns": {"id": "qid"},
    f"{FILE}.no_answer": ["none"],
    f"{FILE}.real_answers": ["none"],
    f"{FILE}.encoding": "latin-1",
    f"{FILE}.sheet": "Questions",
    f"{FILE}.strict": True,
    f"{FILE}.skip_missing_answers": True,
    "max_questions": {"train": 4},
    "holdout.group": "val",
    "holdout.folds": 3,
    "holdout.fold": 1,
    "windows.length": 80,
    "windows.overlap": 8,
    "windows.step": 8,
    "windows.max_question_tokens": 8,
    "formatters": {"swap": {}},
    f"{STAGE}.train": ["train", "val"],
    f"{STAGE}.epochs": 2,
    f"{STAGE}.max_steps": 0,
    f"{STAGE}.batch_size": 2,
    f"{STAGE}.gradient_accumulation": 2,
    f"{STAGE}.lr": 1e-4,
    f"{STAGE}.optimizer.beta1": 0.5,
    f"{STAGE}.optimizer.beta2": 0.5,
    f"{STAGE}.optimizer.eps": 1e-8,
    f"{STAGE}.optimizer.weight_decay": 0.1,
    f"{STAGE}.optimizer.max_grad_norm": 1,
    f"{STAGE}.schedule.decay": "linear",
    f"{STAGE}.schedule.warmup": 0.1,
    f"{STAGE}.dropout": 0,
    f"{STAGE}.max_empty_windows": 1,
    f"{STAGE}.augmenters": {"mentions": {}},
    f"{STAGE}.sampler": {"temperature": {}},
    f"{STAGE}.losses": {"critic": {}},
    f"{STAGE}.keep_best": "val",
    f"{STAGE}.keep_start": 0.5,
    "compute.precision": "bf16",
    "compute.packed": False,
    "compute.micro_batch_tokens": 100,
}
RESCORES = {
    "decoding.max_answer_tokens": 5,
    "decoding.min_answer_tokens": 2,
    "decoding.score": "probabilities",
    "decoding.no_answer_threshold": 0,
    "scoring_rule": "squad2",
}
RETRAINS_UNDER_KEEP_BEST = {**RESCORES, f"{STAGE}.eval_every": 2}
NO_EFFECT = {
    "description": "other",
    f"{STAGE}.evaluate": ["val", "held_out"],
    f"{STAGE}.log_every": 1,
    "compute.retained_tokens": 0,
    "compute.checkpoint_seconds": 1,
    "search.steps": 9,
    "search.keep": 0.3,
}
TESTED_SEPARATELY = {"model", f"{FILE}.path", "compute.device", "format"}

PLUGIN = """
import attrs, robustqa

@attrs.frozen
class Loud:
    def format(self, prompt):
        return attrs.evolve(prompt, question=prompt.question + "!")

@robustqa.hookimpl
def robustqa_formatters():
    return {"loud": Loud}
"""


def iter_field_paths(hint, path=""):
    """Yield the dotted path of every leaf field, with the tiny experiment's mapping keys."""
    names = {"stages": "train", "data": "train", "data.train": "logs"}
    type_args = typing.get_args(hint)
    if path in names:
        yield from iter_field_paths(type_args[1], f"{path}.{names[path]}")
    elif cls := next(filter(attrs.has, (hint, *type_args)), None):
        for name, field_hint in typing.get_type_hints(cls).items():
            yield from iter_field_paths(field_hint, f"{path}.{name}".lstrip("."))
    else:
        yield path


@pytest.fixture
def create_plan(experiment, tmp_path):
    experiment |= {"holdout": {"group": "train"}, "search": {"steps": 5}}

    def create(overrides=(), *, plugins=(), name=None, world_size=1):
        (variant,) = load_variants(experiment, Registry(plugins), overrides=overrides, name=name)
        home = Home.resolve(tmp_path)
        return next(Planner(home, DataCache(home), world_size).iter_stages(variant))

    return create


def classify_change(before, after):
    if before.stored.key != after.stored.key:
        assert diff_manifests(before.manifest.to_json(), after.manifest.to_json())
        return "retrains"
    if before.digest_scoring_manifest("val") != after.digest_scoring_manifest("val"):
        return "rescores"
    return "none"


def test_every_field_of_the_schema_is_classified():
    classified = {*RETRAINS, *RETRAINS_UNDER_KEEP_BEST, *NO_EFFECT, *TESTED_SEPARATELY}
    assert set(iter_field_paths(Experiment)) == classified


@pytest.mark.parametrize(
    ("path", "value"), {**RETRAINS, **RETRAINS_UNDER_KEEP_BEST, **NO_EFFECT}.items(), ids=str
)
def test_field_changes_only_the_expected_keys(path, value, create_plan):
    expected = "retrains" if path in RETRAINS else "rescores" if path in RESCORES else "none"
    before, after = create_plan(), create_plan({path: value})
    assert before.variant.experiment != after.variant.experiment, "The value is the default."
    assert classify_change(before, after) == expected
    if path not in {f"{STAGE}.keep_best", f"{STAGE}.keep_start"}:
        keep_best = {f"{STAGE}.keep_best": "val"}
        expected = "retrains" if path in RETRAINS_UNDER_KEEP_BEST else expected
        assert (
            classify_change(create_plan(keep_best), create_plan({**keep_best, path: value}))
            == expected
        )


@pytest.mark.parametrize(("group", "expected"), [("train", "retrains"), ("val", "rescores")])
def test_data_is_identified_by_content_and_name(group, expected, create_plan, experiment, tmp_path):
    json_path = f"data.{group}.logs"
    moved = Path(shutil.copy(experiment["data"][group]["logs"], tmp_path / "moved.jsonl"))
    assert classify_change(create_plan(), create_plan({json_path: moved})) == "none"
    assert (
        classify_change(create_plan(), create_plan({json_path: None, f"{json_path}2": moved}))
        == expected
    )
    moved.write_text(moved.read_text().replace("location", "position", 1))
    assert classify_change(create_plan(), create_plan({json_path: moved})) == expected


def test_base_model_is_identified_by_its_weights(create_plan, experiment, tmp_path):
    moved = shutil.copytree(experiment["model"], tmp_path / "moved")
    assert classify_change(create_plan(), create_plan({"model": moved})) == "none"
    assert (
        classify_change(create_plan(), create_plan({"model": tiny_model(moved, seed=1)}))
        == "retrains"
    )


def test_device_and_world_size_are_in_the_key(create_plan):
    assert create_plan().manifest.runtime["device"] == "cpu"
    assert classify_change(create_plan(), create_plan(world_size=2)) == "retrains"


def test_formatter_order_and_options_are_in_the_key(create_plan):
    both = create_plan({"formatters": {"prefix": {}, "swap": {}}})
    assert (
        classify_change(both, create_plan({"formatters": {"swap": {}, "prefix": {}}})) == "retrains"
    )
    for separator, expected in [(": ", "none"), (" - ", "retrains")]:
        formatters = {"prefix": {"separator": separator}, "swap": {}}
        assert classify_change(both, create_plan({"formatters": formatters})) == expected


def test_plugin_source_is_in_the_key_only_if_used(create_plan, tmp_path):
    file, overrides = tmp_path / "loud.py", {"formatters.loud": {}}
    file.write_text(PLUGIN)
    before = create_plan(overrides, plugins=[file])
    assert classify_change(before, create_plan(overrides, plugins=[file])) == "none"
    assert classify_change(create_plan(), create_plan(plugins=[file])) == "none"
    file.write_text(PLUGIN.replace("!", "?"))
    assert classify_change(before, create_plan(overrides, plugins=[file])) == "retrains"


def test_name_and_later_stages_are_not_in_the_key(create_plan):
    assert (
        classify_change(
            create_plan(), create_plan({"stages.later": {"train": ["val"]}}, name="renamed")
        )
        == "none"
    )


def test_hashed_modules_are_pinned():
    """Add a new module to the file, or exclude it in `store/keys.py` if no result depends on it."""
    expected = json.loads(Path(__file__).with_name("hashed_modules.json").read_text())
    assert {"training": [*digest_training_code()], "scoring": [*digest_scoring_code()]} == expected


def test_library_versions_are_in_the_scoring_key(create_plan, monkeypatch):
    before = create_plan().digest_scoring_manifest("val")
    monkeypatch.setattr(keys, "get_library_versions", lambda: {"torch": "0"})
    assert create_plan().digest_scoring_manifest("val") != before
