"""Renders a comparison's results as Markdown, CSV or LaTeX."""

import csv
import io
from collections.abc import Callable, Iterable, Iterator

from robustqa.analysis.comparison import Comparison, ReportedInterval
from robustqa.analysis.systems import METRICS
from robustqa.analysis.tables import (
    POOLED,
    build_results_table,
    count_seeds,
    get_abstention_metrics,
)
from robustqa.data.formats.formulas import escape_formula
from robustqa.tables import escape_markdown, format_single_line, render_markdown_table

_LATEX_ESCAPES = {
    **{character: f"\\{character}" for character in "&%$#_{}"},
    **{character: f"{{{character}}}" for character in "[*"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
}


def render_markdown(comparison: Comparison) -> str:
    table = build_results_table(comparison)
    notes = map(escape_markdown, comparison["notes"])
    return "\n\n".join([escape_markdown(table.title), render_markdown_table(table), *notes]) + "\n"


def render_latex(comparison: Comparison) -> str:
    title, header, rows = build_results_table(comparison)
    caption = _escape_latex(" ".join([f"{title}.", *comparison["cautions"]]))
    head, *body = (" & ".join(map(_escape_latex, row)) + r" \\" for row in [header, *rows])
    lines = [
        r"\begin{table}",
        rf"\caption{{{caption}}}",
        rf"\begin{{tabular}}{{l{'r' * (len(header) - 1)}}}",
        *[r"\toprule", head, r"\midrule", *body, r"\bottomrule"],
        r"\end{tabular}",
        r"\end{table}",
    ]
    return "\n".join(lines) + "\n"


def _escape_latex(text: str) -> str:
    return format_single_line(text).translate(str.maketrans(_LATEX_ESCAPES))


def render_csv(comparison: Comparison) -> str:
    """One row per system and data set, with one number per cell."""
    header = [
        *["system", "suite", "group", "seeds", "dataset", "questions"],
        *_list_interval_columns(METRICS),
        *["chose", "last_step_em", "last_step_f1"],
        *_list_interval_columns([f"{comparison['metric']}_difference"]),
        *["p_holm", "verdict"],
        *_list_interval_columns(get_abstention_metrics(comparison)),
    ]
    buffer = io.StringIO()
    rows = (map(_format_cell, row) for row in _build_csv_rows(comparison))
    csv.writer(buffer).writerows([header, *rows])
    return buffer.getvalue()


def _build_csv_rows(comparison: Comparison) -> Iterator[list[object]]:
    differences = {(item["system"], item["dataset"]): item for item in comparison["differences"]}
    abstention_metrics = get_abstention_metrics(comparison)
    for system in comparison["systems"]:
        for dataset, scores in [(None, system["pooled"]), *system["datasets"].items()]:
            last_step = (system["last_step"] if dataset is None else None) or {}
            difference = differences.get((system["name"], dataset))
            yield [
                *[system["name"], system["suite"], comparison["group"], count_seeds(system)],
                *[dataset or POOLED, scores["questions"]],
                *_flatten_intervals(scores[metric] for metric in METRICS),
                *[system["chose"], *map(last_step.get, METRICS)],
                *_flatten_intervals([difference]),
                f"{difference['p_holm']:.2g}" if difference else None,
                difference["verdict"] if difference else None,
                *_flatten_intervals(map(scores.get("abstention", {}).get, abstention_metrics)),
            ]


def _list_interval_columns(names: Iterable[str]) -> list[str]:
    return [f"{name}{suffix}" for name in names for suffix in ("", "_low", "_high")]


def _flatten_intervals(intervals: Iterable[ReportedInterval | None]) -> Iterator[float | None]:
    for item in intervals:
        yield from (item["value"], item["low"], item["high"]) if item else (None, None, None)


def _format_cell(value: object) -> object:
    if isinstance(value, float):
        return round(value, 2)
    return escape_formula(value) if isinstance(value, str) else value


RENDERERS_BY_EXTENSION: dict[str, Callable[[Comparison], str]] = {
    "md": render_markdown,
    "csv": render_csv,
    "tex": render_latex,
}
