import json
import shutil
from pathlib import Path

import pytest
from attrs import evolve

import robustqa
from robustqa import Example, Reader, UserError
from robustqa.model.settings import SavedFormatter
from robustqa.plugin.registry import Registry

PLUGIN = """
import attrs, robustqa

@attrs.frozen
class Suffix:
    def format(self, prompt):
        return attrs.evolve(prompt, question=prompt.question + " original")

@robustqa.hookimpl
def robustqa_formatters():
    return {"suffix": Suffix}
"""
EDITED_PLUGIN = PLUGIN.replace("original", "edited")


def write_plugin(directory, source):
    (directory / "suffix.py").write_text(source)
    return [directory / "suffix.py"]


def format_question(reader):
    return reader.predictor.format.build_prompt(Example("id", "Where?", "Here.")).question


@pytest.fixture(scope="module")
def trained_model(shared_experiment, empty_database, tmp_path_factory):
    home = tmp_path_factory.mktemp("home")
    shutil.copy(empty_database, home)
    plugins = write_plugin(tmp_path_factory.mktemp("plugin"), PLUGIN)
    experiment = {**shared_experiment, "formatters": {"suffix": {}}}
    result = robustqa.run(experiment, plugins=plugins, home=home)
    return Path(result["variants"][0]["stages"][0]["model"])


def test_an_edited_formatter_is_rejected_unless_accepted(trained_model, tmp_path):
    plugins = write_plugin(tmp_path, EDITED_PLUGIN)
    with pytest.raises(UserError, match=r"'suffix' from suffix\.py differs.*--accept-formatter"):
        Reader.load(trained_model, plugins=plugins)
    reader = Reader.load(trained_model, plugins=plugins, accept_formatter_changes=True)
    assert format_question(reader) == "Where? edited"


def test_a_moved_and_commented_formatter_is_unchanged(trained_model, tmp_path):
    plugins = write_plugin(tmp_path, f'"""A docstring."""\n# A comment.\n{PLUGIN}')
    assert format_question(Reader.load(trained_model, plugins=plugins)) == "Where? original"


def test_a_model_saved_without_a_digest_is_not_checked(get_tiny_model, tmp_path):
    model = shutil.copytree(get_tiny_model("bert"), tmp_path / "model")
    saved = {"name": "suffix", "package": "suffix.py", "options": {}}
    (model / "robustqa.json").write_text(json.dumps({"formatters": [saved]}))
    reader = Reader.load(model, plugins=write_plugin(tmp_path, EDITED_PLUGIN))
    assert format_question(reader) == "Where? edited"


def test_a_built_in_formatter_may_change_between_releases():
    formatter = Registry().create("formatter", "prefix", {})
    upgraded = evolve(formatter.spec, portable_digest="new", source_digest="new")
    assert SavedFormatter.from_component(formatter).matches_code(upgraded)


def test_a_formatter_without_a_source_file_is_checked_by_its_loaded_code():
    def create_formatter(source):
        namespace = {"__name__": "__main__"}
        exec(source, namespace)
        return Registry([namespace["robustqa_formatters"]]).create("formatter", "suffix", {})

    saved = SavedFormatter.from_component(create_formatter(PLUGIN))
    assert saved.matches_code(create_formatter(PLUGIN).spec)
    assert not saved.matches_code(create_formatter(EDITED_PLUGIN).spec)
