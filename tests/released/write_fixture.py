"""Writes what a user of the installed robustqa stores, as an archive: `write_fixture.py ARCHIVE`.

Run it with a release that introduces a format version. Existing archives never change.
"""

import contextlib
import json
import shutil
import sys
import tarfile
import tempfile
from pathlib import Path

import transformers

import robustqa
from robustqa.testing import tiny_data, tiny_model

PLUGIN = '''import attrs

import robustqa


@attrs.frozen
class Suffix:
    """Appends a text to the question."""

    text: str = " !"

    def format(self, prompt):
        return attrs.evolve(prompt, question=prompt.question + self.text)


@robustqa.hookimpl
def robustqa_formatters():
    return {"suffix": Suffix}
'''
STAGE = {"train": ["train"], "evaluate": ["val"], "epochs": 4, "batch_size": 8, "lr": 2e-2}
DOCUMENTS = {
    "base.json": {
        "windows": {"length": 64, "overlap": 16},
        "stages": {"train": STAGE},
        "compute": {"device": "cpu", "precision": "fp32"},
    },
    "sweep.json": {
        "extends": "base.json",
        "sweep": {
            "method": {"plain": {}, "suffix": {"formatters": {"prefix": {}, "suffix": {}}}},
            "seed": [1, 2],
        },
    },
    "chain.json": {
        "extends": "base.json",
        "stages": {
            "train": {"losses": {"critic": {"width": 8}}},
            "finetune": {**STAGE, "epochs": 2, "keep_best": "val"},
        },
    },
}


def write_files():
    sizes = {"dim": 8, "hidden_dim": 16, "n_layers": 1, "max_position_embeddings": 64}
    config = transformers.AutoConfig.from_pretrained(tiny_model("base_model"), **sizes)
    transformers.AutoModelForQuestionAnswering.from_config(config).save_pretrained("base_model")
    data = {
        group: {name: f"data/{group}/{name}.jsonl" for name in files}
        for group, files in tiny_data("data").items()
    }
    for name, document in {
        **DOCUMENTS,
        "suite.json": {"model": "base_model", "data": data},
    }.items():
        Path(name).write_text(json.dumps(document, indent=2))
    Path("plugin.py").write_text(PLUGIN)

    options = {"home": "home", "plugins": ["plugin.py"]}
    result = robustqa.run(["sweep.json", "chain.json"], suite="suite.json", **options)
    shutil.copytree(result["variants"][3]["stages"][0]["model"], "model")
    labels = list(data["train"].values())
    robustqa.adapt(labels, "adapted", model="base_model", recipes=["brief"], **options)
    robustqa.export("model", "served", format="mlflow", **options)
    validation = list(data["val"].values())
    expected = {
        "runs": robustqa.runs(home="home")["runs"],
        "comparison": robustqa.compare("sweep", home="home"),
        "scores": {
            model: robustqa.evaluate(model, validation, **options) for model in ("model", "adapted")
        },
    }
    Path("expected.json").write_text(json.dumps(expected, indent=2))


if __name__ == "__main__":
    with (
        tarfile.open(sys.argv[1], "w:xz") as archive,
        tempfile.TemporaryDirectory() as directory,
        contextlib.chdir(directory),
    ):
        write_files()
        archive.add(".")
