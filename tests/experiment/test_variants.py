import codecs
import json
from pathlib import Path

import numpy as np
import pytest

from robustqa import UserError
from robustqa.experiment.layers import get_builtin_directory
from robustqa.experiment.loader import load_variants
from robustqa.plugin.registry import Registry
from robustqa.serialization import unstructure

REGISTRY = Registry()
RECIPES = ["best_base", "best_distilbert"]
METHODS = sorted({path.stem for path in get_builtin_directory().glob("*.json")} - {*RECIPES})
VARIANT_COUNTS = {"prefix_rates": 11, "critic_alphas": 5, "format_search": 8}


def load_all(source, **options):
    return load_variants(source, REGISTRY, **options)


def load_experiment(source, **options):
    (variant,) = load_all(source, **options)
    return variant.experiment


def write_json(path, content=None):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(content))
    return path


@pytest.mark.parametrize("suite", ["sample", "small", "full"])
@pytest.mark.parametrize("name", METHODS)
def test_every_builtin_experiment_loads_on_every_suite(name, suite, full_suite_directory):
    variants = load_all(
        f"builtin:{name}", suite=suite, data_dir=None if suite == "sample" else full_suite_directory
    )
    assert len(variants) == VARIANT_COUNTS.get(name, 1)
    assert {variant.suite for variant in variants} == {suite}


@pytest.mark.parametrize("name", RECIPES)
def test_best_recipes_define_data_and_do_not_use_validation_groups(name, full_suite_directory):
    (variant,) = load_all(f"builtin:{name}", data_dir=full_suite_directory)
    stages = variant.experiment.stages.values()
    assert variant.suite is None
    assert {group for stage in stages for group in stage.train} <= {"in_train", "ood_train"}
    assert {stage.keep_best for stage in stages} == {None}
    with pytest.raises(UserError, match="--data-dir"):
        load_all(f"builtin:{name}")


def test_prefix_bs1_has_the_published_hyperparameters(full_suite_directory):
    experiment = load_experiment("builtin:prefix_bs1", suite="full", data_dir=full_suite_directory)
    settings = [(s.batch_size, s.lr, s.epochs) for s in experiment.stages.values()]
    assert settings == [(16, 3e-5, 3), (1, 5.5e-5, 3)]
    assert list(experiment.formatters) == ["prefix"]
    assert experiment.model == "distilbert/distilbert-base-uncased"


def test_later_layers_override_earlier_ones(full_suite_directory):
    def get_epochs(file, suite, *overrides):
        source = {"extends": "builtin:base", **file}
        experiment = load_experiment(
            source, suite=suite, data_dir=full_suite_directory, overrides=overrides
        )
        return experiment.stages["finetune"].epochs

    file = {"stages": {"finetune": {"epochs": 7}}}
    swept = {**file, "sweep": {"stages.finetune.epochs": [8]}}
    assert get_epochs({}, "full") == 3
    assert get_epochs(file, "full") == 7
    assert get_epochs(swept, "full") == 8
    assert get_epochs(swept, "small") == 2
    assert get_epochs(swept, "small", "stages.finetune.epochs=9") == 9
    assert load_experiment({"extends": "builtin:base", "model": "user/model"}).model == "user/model"


def test_suite_limit_is_logged_only_when_applied(full_suite_directory, caplog):
    load_all("builtin:base")
    load_all("builtin:prefix_20_epochs", overrides=["stages.finetune.epochs=20"])
    assert caplog.messages == []
    load_all("builtin:critic_alphas", suite="small", data_dir=full_suite_directory)
    assert caplog.messages == [
        "The suite 'small' limits stages.train.epochs to 1 (from 6); stages.finetune.epochs to 2 "
        "(from 10); in_train to 500 questions per data set; in_val to 200 questions per data set."
    ]


def test_experiment_with_data_gets_no_default_suite(tmp_path):
    data = write_json(tmp_path / "study" / "faq.json")
    parent = {"model": "m/m", "data": {"all": "faq.json"}, "stages": {"only": {"train": ["all"]}}}
    write_json(tmp_path / "study" / "parent.json", parent)
    (variant,) = load_all(write_json(tmp_path / "child.json", {"extends": "study/parent.json"}))
    assert variant.suite is None
    assert variant.experiment.data["all"]["faq"].path == str(data)
    other_data = write_json(tmp_path / "other" / "faq.json")
    experiment = load_experiment(tmp_path / "child.json", data_dir=other_data.parent)
    assert experiment.data["all"]["faq"].path == str(other_data)


@pytest.mark.parametrize("group", ["news.json", ["news.json"], {"news": "news.json"}])
def test_path_is_relative_to_the_last_file_that_sets_it(group, tmp_path):
    data = write_json(tmp_path / "news.json")
    file = write_json(
        tmp_path / "study.json", {"extends": "builtin:base", "data": {"in_val": group}}
    )
    assert load_experiment(file, suite="sample").data["in_val"]["news"].path == str(data)


def test_override_sets_one_option_of_a_suite_data_file():
    experiment = load_experiment(
        "builtin:base", suite="sample", overrides=["data.in_val.news.strict=true"]
    )
    assert experiment.data["in_val"]["news"].strict
    assert Path(experiment.data["in_val"]["news"].path).is_relative_to(get_builtin_directory())


def test_bom_and_crlf_are_accepted(tmp_path):
    text = json.dumps({"extends": "builtin:swap", "description": "café"}, indent=2)
    path = tmp_path / "windows.json"
    path.write_bytes(codecs.BOM_UTF8 + text.replace("\n", "\r\n").encode())
    assert load_experiment(path) == load_experiment(json.loads(text))


def test_sweep_combines_path_axes_with_named_patches():
    alternatives = {"none": {"formatters": {"prefix": None}}, "both": {"formatters": {"swap": {}}}}
    source = {"extends": "builtin:prefix", "sweep": {"input": alternatives, "seed": [1, 2]}}
    actual = {v.name: (list(v.experiment.formatters), v.experiment.seed) for v in load_all(source)}
    assert actual == {
        "experiment input=none, seed=1": ([], 1),
        "experiment input=none, seed=2": ([], 2),
        "experiment input=both, seed=1": (["prefix", "swap"], 1),
        "experiment input=both, seed=2": (["prefix", "swap"], 2),
    }


@pytest.mark.parametrize(
    ("overrides", "count"),
    [
        (["sweep.seed=[1,2]"], 22),
        (["stages.finetune.lr=1e-4"], 1),
        (["stages.finetune=null"], 1),
        (["sweep=null"], 1),
        ({"sweep.stages.finetune.lr": np.linspace(1e-5, 3e-5, 3)}, 3),
    ],
)
def test_overrides_change_the_variant_count(overrides, count):
    assert len(load_all("builtin:prefix_rates", overrides=overrides)) == count


def test_resolved_experiment_round_trips(full_suite_directory):
    overrides = ["stages.train.evaluate=[]", "stages.finetune.evaluate=[]"]
    resolved = load_experiment(
        "builtin:temperature", suite="small", data_dir=full_suite_directory, overrides=overrides
    )
    assert load_experiment(unstructure(resolved)) == resolved
