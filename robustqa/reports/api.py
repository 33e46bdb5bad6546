"""`robustqa.report`: writes a comparison as an HTML page, a table or a figure."""

import base64
from collections.abc import Sequence
from pathlib import Path
from typing import TypedDict, Unpack

from jinja2 import Environment, PackageLoader, StrictUndefined

from robustqa.analysis import tables
from robustqa.analysis.comparison import Comparison, ReportedInterval, build_comparison
from robustqa.analysis.loader import ComparisonOptions, Reference, load_comparison_data
from robustqa.analysis.systems import ComparisonData, Metric
from robustqa.data.loader import list_sources
from robustqa.errors import UserError, escape_control_characters
from robustqa.files import PathLike, atomic_write
from robustqa.outputs import check_output_file
from robustqa.reports.breakdowns import build_breakdown_tables
from robustqa.reports.disagreements import find_disagreements
from robustqa.reports.embeddings import EmbeddingPanel, build_panels
from robustqa.reports.table_formats import RENDERERS_BY_EXTENSION
from robustqa.store.home import Home


class ProbeResult(TypedDict):
    system: str
    datasets: list[str]
    accuracy: ReportedInterval | None


class Report(TypedDict):
    """JSON-serializable."""

    output: str
    comparison: Comparison
    probes: list[ProbeResult]
    omitted: list[str]
    """Which embeddings could not be plotted, and why."""


def report(
    *references: Reference,
    output: PathLike = "report.html",
    overwrite: bool = False,
    embeddings: bool = True,
    metric: Metric = "f1",
    **options: Unpack[ComparisonOptions],
) -> Report:
    """Write a comparison as one self-contained file.

    Args:
        *references: The systems, as for `compare`.
        output: An .html file gets the full report; .md, .csv or .tex only the results table; and
            .svg only the embeddings figure.
        overwrite: Whether to replace an existing `output`.
        embeddings: Whether to plot the embeddings, which loads and runs the stored models.
        metric: The metric to test and plot: "em" or "f1".
        **options: As for `compare`.

    Returns:
        The output path, the comparison, the domain probes' accuracies and the omitted embeddings.

    Raises:
        UserError: `output` has an unsupported extension, is an input, or exists without
            `overwrite`; an .svg has no embeddings to plot; or `compare` would raise.
    """
    path = Path(output)
    extension = path.suffix.lower().removeprefix(".")
    if extension not in ("html", "svg", *RENDERERS_BY_EXTENSION):
        raise UserError(f"{path}: unsupported report format. Use .html, .md, .csv, .tex or .svg.")
    sources = list_sources(data_option) if (data_option := options.get("data")) else []
    inputs = [*references, *sources, options.get("suite"), Home.resolve(options.get("home")).path]
    check_output_file(path, overwrite=overwrite, inputs=inputs)

    data = load_comparison_data(references, options)
    comparison = build_comparison(data, metric)
    needs_panels = embeddings and extension not in RENDERERS_BY_EXTENSION
    panels, omitted = build_panels(data, options.get("plugins", ())) if needs_panels else ([], [])
    if extension == "html":
        text = escape_control_characters(_render_html(data, comparison, panels, omitted))
    elif extension == "svg":
        text = _render_svg(path, panels, omitted)
    else:
        text = RENDERERS_BY_EXTENSION[extension](comparison)
    with atomic_write(path) as temp_path:
        temp_path.write_bytes(text.encode())
    probes = [
        ProbeResult(system=panel.system, datasets=[*panel.datasets], accuracy=panel.probe_accuracy)
        for panel in panels
    ]
    return {"output": str(path), "comparison": comparison, "probes": probes, "omitted": omitted}


def _render_svg(path: Path, panels: Sequence[EmbeddingPanel], omitted: Sequence[str]) -> str:
    from robustqa.reports.figures import plot_embeddings

    if (svg := plot_embeddings(panels)) is None:
        reason = " ".join(omitted) or "Pass a stored run, without --no-embeddings."
        raise UserError(f"{path}: there are no embeddings to plot. {reason}")
    return svg


def _render_html(
    data: ComparisonData,
    comparison: Comparison,
    panels: Sequence[EmbeddingPanel],
    omitted: Sequence[str],
) -> str:
    # Lazy import: the table formats do not need matplotlib.
    from robustqa.reports import figures

    environment = Environment(
        loader=PackageLoader("robustqa.reports", "."),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["base64"] = lambda text: base64.b64encode(text.encode()).decode()
    return environment.get_template("report.html").render(
        title=tables.format_title("Comparison", comparison),
        comparison=comparison,
        results=tables.build_results_table(comparison),
        exports={name: render(comparison) for name, render in RENDERERS_BY_EXTENSION.items()},
        differences=tables.build_differences_table(comparison),
        differences_figure=figures.plot_differences(comparison),
        sweep_figure=figures.plot_sweeps(data, comparison),
        curves_figure=figures.plot_training_curves(data),
        auxiliary=tables.build_auxiliary_table(comparison),
        breakdowns=build_breakdown_tables(data, comparison),
        embeddings_figure=figures.plot_embeddings(panels),
        stages=list(dict.fromkeys(panel.stage for panel in panels)),
        omitted=omitted,
        disagreements=list(find_disagreements(data)),
    )
