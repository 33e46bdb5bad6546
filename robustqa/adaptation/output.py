"""Writes the adapted model's directory and its model card."""

from collections import Counter
from pathlib import Path

from robustqa.adaptation.labels import Labels
from robustqa.adaptation.results import RECALIBRATED, ZERO_SHOT, AdaptationResult
from robustqa.adaptation.splitting import LabelSplit
from robustqa.adaptation.summary import build_conclusions, build_tables
from robustqa.files import digest_file
from robustqa.model.card import format_base_model_name, render_card, write_model_directory
from robustqa.model.passages import write_passage_digests
from robustqa.model.settings import ModelSettings
from robustqa.outputs import write_output_directory
from robustqa.tables import escape_markdown, render_markdown_table


def save_adapted_model(
    weights_directory: Path,
    settings: ModelSettings,
    labels: Labels,
    split: LabelSplit,
    result: AdaptationResult,
    *,
    overwrite: bool,
) -> None:
    base_name = format_base_model_name(result["started_from"])
    passages = split.adapted_passages
    if result["recipe"] == ZERO_SHOT:
        origin = f"The weights of {base_name}, which no recipe improved on the data below."
        passages = split.base_passages
    elif result["recipe"] == RECALIBRATED:
        origin = f"The weights of {base_name}, with decoding settings fitted to the data below."
    else:
        origin = f"Adapted with robustqa from {base_name}."
    sections = [*_render_data_section(labels), *_render_scores_section(result)]
    card = render_card(origin, sections, settings)
    with write_output_directory(Path(result["output"]), overwrite=overwrite) as temp_path:
        write_model_directory(temp_path, weights_directory, settings, card, link=False)
        write_passage_digests(temp_path, passages.digests)


def _render_data_section(labels: Labels) -> list[str]:
    totals = Counter(example.domain for example in labels.examples)
    unanswerable = Counter(example.domain for example in labels.examples if example.unanswerable)
    domain_lines = [
        f"- {escape_markdown(str(domain))}: {count:,} questions, "
        f"{unanswerable[domain]:,} unanswerable"
        for domain, count in totals.items()
    ]
    # `store.provenance` searches model cards for the phrase "SHA-256 begins".
    checksum = f"As robustqa stored them, their SHA-256 begins {digest_file(labels.path)[:16]}."
    return ["## Data", "", *domain_lines, "", checksum, ""]


def _render_scores_section(result: AdaptationResult) -> list[str]:
    lines = ["## Scores", "", *build_conclusions(result)]
    for table in build_tables(result):
        lines += ["", f"### {table.title}", "", render_markdown_table(table)]
    return lines
