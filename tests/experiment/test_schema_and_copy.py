"""The `schema` and `copy` commands."""

import json
import re
from pathlib import Path

import jsonschema
import pytest

import robustqa
from robustqa.experiment.layers import get_builtin_directory
from robustqa.experiment.loader import load_variants
from robustqa.plugin.registry import Registry

EXAMPLES = Path(__file__).parents[2] / "examples"
BUILTIN_FILES = sorted(get_builtin_directory().glob("*.json"))


@pytest.fixture(scope="module")
def validator():
    schema = robustqa.schema()
    jsonschema.Draft202012Validator.check_schema(schema)
    return jsonschema.Draft202012Validator(schema)


@pytest.mark.parametrize("file", BUILTIN_FILES, ids=lambda file: file.stem)
def test_builtin_experiment_is_valid_and_its_copy_is_equivalent(
    validator, file, full_suite_directory, tmp_path
):
    validator.validate(json.loads(file.read_text()))
    copied = robustqa.copy(file.stem, tmp_path / "copy.json")["output"]
    original, copy = (
        load_variants(source, Registry(), suite="full", data_dir=full_suite_directory)
        for source in (file, copied)
    )
    assert [v.experiment for v in copy] == [v.experiment for v in original]


@pytest.mark.parametrize(
    "document",
    [
        {"$schema": "schema.json", "extends": None, "holdout": None, "stages": {"train": None}},
        {"data": {"a": "a.json", "b": ["b.json"], "c": {"c": "c.csv", "d": {"path": "d.csv"}}}},
        {"formatters": {"prefix": None}, "sweep": {"seed": None}},
    ],
)
def test_shorthands_and_nulls_are_valid(validator, document):
    validator.validate(document)


@pytest.mark.parametrize(
    "patch",
    [
        {"sead": 1},
        {"seed": -1},
        {"format": True},
        {"formatters": ["prefix"]},
        {"formatters": {"critic": {}}},
        {"formatters": {"prefix": {"separator": 1}}},
        {"stages": {"train": {"lr": "3e-5"}}},
        {"stages": {"train": {"lr": 0}}},
        {"stages": {"train": {"dropout": 1}}},
        {"stages": {"train": {"train": "in_train"}}},
        {"stages": {"train": {"losses": {"critic": {"objective": "mse"}}}}},
        {"stages": {"train": {"sampler": {"temperature": {"cap": 0}}}}},
        {"sweep": {"seed": []}},
        {"sweep": {"method": {"one": {"sead": 1}}}},
    ],
    ids=str,
)
def test_schema_and_loader_reject_the_same_documents(validator, patch):
    document = {"extends": "builtin:base", **patch}
    assert not validator.is_valid(document)
    with pytest.raises(robustqa.UserError):
        load_variants(document, Registry())


def test_schema_includes_plugins_and_their_docstrings(validator):
    example = json.loads((EXAMPLES / "experiment.json").read_text())
    schema = robustqa.schema((EXAMPLES / "robustqa_example").glob("[!_]*.py"))
    jsonschema.validate(example, schema)
    assert not validator.is_valid(example)
    template = schema["properties"]["formatters"]["properties"]["template"]
    source = (EXAMPLES / "robustqa_example" / "template.py").read_text()
    class_docstring, field_docstring = re.findall(r'^    """(.+)"""$', source, re.MULTILINE)[:2]
    assert template["description"] == class_docstring
    assert template["properties"]["text"]["description"] == field_docstring


def test_plugin_output_does_not_corrupt_the_printed_schema(run_cli, tmp_path):
    source = (EXAMPLES / "robustqa_example" / "template.py").read_text()
    (tmp_path / "printing.py").write_text(f"{source}print('Hello')")
    actual = json.loads(run_cli("schema", "--plugin", "printing.py").stdout)
    assert actual == robustqa.schema([tmp_path / "printing.py"])


def test_copy_needs_overwrite_and_never_replaces_a_directory(run_cli, tmp_path):
    output = tmp_path / "copy.json"
    process = run_cli("copy", "swap", "--output", output, "--json")
    assert json.loads(process.stdout) == {"output": str(output)}
    with pytest.raises(robustqa.UserError, match="already exists"):
        robustqa.copy("prefix", output)
    robustqa.copy("builtin:prefix", output, overwrite=True)
    with pytest.raises(robustqa.UserError, match="is a directory"):
        robustqa.copy("swap", tmp_path, overwrite=True)
    with pytest.raises(robustqa.UserError, match="Did you mean 'prefix'"):
        robustqa.copy("prefx", output, overwrite=True)
    assert json.loads(output.read_text())["formatters"] == {"prefix": {}}
