"""Writes a model directory: a transformers checkpoint, `robustqa.json` and a model card."""

import os
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import orjson

from robustqa.files import write_json
from robustqa.model.passages import PASSAGES_FILE
from robustqa.model.pretrained import SETTINGS_FILE, list_checkpoint_files
from robustqa.model.settings import ModelSettings
from robustqa.serialization import unstructure
from robustqa.tables import Table, escape_markdown, render_markdown_table

CARD_FILE = "README.md"
_HEADER = """---
library_name: transformers
pipeline_tag: question-answering
---

# Extractive question answering model

{origin}
`robustqa.Reader.load(directory)` applies the input format below.
With transformers alone, load it with `AutoModelForQuestionAnswering` and apply the format yourself.
"""


def write_model_directory(
    directory: Path, weights: Path, settings: ModelSettings, card: str, *, link: bool = True
) -> None:
    """With `link`, read-only weight files are hard links, which use no extra disk space."""
    directory.mkdir(parents=True)
    for file in [*list_checkpoint_files(weights), *weights.glob(PASSAGES_FILE)]:
        can_link = link and file.suffix == ".safetensors" and not file.stat().st_mode & 0o222
        try:
            (os.link if can_link else shutil.copyfile)(file.resolve(), directory / file.name)
        except OSError:
            shutil.copyfile(file, directory / file.name)
    write_json(directory / SETTINGS_FILE, unstructure(settings))
    (directory / CARD_FILE).write_text(card, encoding="utf-8")


def build_model_card(
    base_model: str,
    settings: ModelSettings,
    datasets: Mapping[str, str],
    scores: Mapping[str, Mapping[str, Any]],
) -> str:
    """`datasets` maps each training set to its SHA-256, and `scores` each group to its scores."""
    lines = ["## Training data", ""]
    lines += [f"- {escape_markdown(name)} (SHA-256 {sha[:16]})" for name, sha in datasets.items()]
    table = _build_scores_table(scores)
    lines += ["", f"## {table.title}", "", render_markdown_table(table)]
    origin = f"Trained with robustqa from {format_base_model_name(base_model)}."
    return render_card(origin, lines, settings)


def _build_scores_table(scores: Mapping[str, Mapping[str, Any]]) -> Table:
    rows = []
    for group, result in scores.items():
        note = f" (selection bias: used to select {result['chose']})" if "chose" in result else ""
        for name, row in [*result["datasets"].items(), ("pooled", result["pooled"])]:
            rows.append([group + note, name, str(row["questions"]), *_format_metrics(row)])
        if last_step := result.get("last_step"):
            rows.append([group, "last step", "", *_format_metrics(last_step)])
    return Table("Scores", ["Group", "Data set", "Questions", "EM", "F1"], rows)


def _format_metrics(scores: Mapping[str, Any]) -> list[str]:
    return [f"{scores['em']:.1f}", f"{scores['f1']:.1f}"]


def render_card(origin: str, body: Sequence[str], settings: ModelSettings) -> str:
    """Render the sentence `origin`, the Markdown lines `body`, and the input format."""
    settings_json = orjson.dumps(unstructure(settings), option=orjson.OPT_INDENT_2).decode()
    lines = [
        _HEADER.format(origin=origin),
        *body,
        "",
        "## Input format and decoding",
        "",
        "The question comes first and the context second, unless a formatter changes that.",
        "Formatters apply in the order listed. Sizes are in tokens.",
        "",
        *(f"    {line}" for line in settings_json.split("\n")),
    ]
    return "\n".join(lines) + "\n"


def format_base_model_name(base_model: str) -> str:
    """The base model's name, escaped for Markdown. A directory's parents are omitted."""
    return escape_markdown(Path(base_model).name if Path(base_model).is_dir() else base_model)
