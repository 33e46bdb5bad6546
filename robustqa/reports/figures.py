"""The report's figures. Each is embedded as an SVG image, so its labels cannot inject HTML."""

import io
import math
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import wraps
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from robustqa.analysis.comparison import Comparison, ReportedInterval, SystemScores
from robustqa.analysis.systems import ComparisonData, Metric
from robustqa.analysis.tables import POOLED
from robustqa.errors import escape_control_characters
from robustqa.experiment.identity import omit_keys
from robustqa.experiment.sweeps import format_choices, format_value
from robustqa.reports.embeddings import EmbeddingPanel
from robustqa.scoring.bootstrap import format_interval

WIDTH_INCHES = 11
MAX_LINES = 20
MAX_CURVE_POINTS = 200
NEUTRAL_COLOR = "#39424e"
VERDICT_COLORS = {"better": "#12805c", "worse": "#c2372b", "not distinguishable": NEUTRAL_COLOR}
RC_PARAMS: Any = {
    "text.parse_math": False,
    "text.usetex": False,
    "svg.fonttype": "none",
    "svg.hashsalt": "robustqa",
    "font.size": 9,
    "axes.titlesize": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
}

_SweepLines = dict[str, list[tuple[Any, SystemScores]]]
"""For each combination of the other sweep axes: this axis's values, each with its scores."""


def _render_as_svg[**P](plot: Callable[P, Figure | None]) -> Callable[P, str | None]:
    @wraps(plot)
    def render_svg(*args: P.args, **kwargs: P.kwargs) -> str | None:
        with matplotlib.rc_context(RC_PARAMS), warnings.catch_warnings():
            # The browser renders the text, so glyphs missing from matplotlib's fonts do not matter.
            warnings.filterwarnings("ignore", "Glyph .* missing")
            if (figure := plot(*args, **kwargs)) is None:
                return None
            buffer = io.StringIO()
            figure.savefig(buffer, format="svg", metadata={"Date": None})
            # matplotlib writes control characters unescaped, which is not well-formed XML.
            return escape_control_characters(buffer.getvalue())

    return render_svg


def _create_subplots(count: int, max_columns: int, row_height: float) -> tuple[Figure, list[Axes]]:
    column_count = min(count, max_columns)
    row_count = math.ceil(count / column_count)
    size = WIDTH_INCHES if column_count > 1 else 7, row_count * row_height + 0.4
    figure = Figure(figsize=size, layout="constrained")
    return figure, [figure.add_subplot(row_count, column_count, i + 1) for i in range(count)]


def _compute_error_bars(scores: Sequence[ReportedInterval]) -> list[list[float]]:
    return [
        [0 if score["low"] is None else score["value"] - score["low"] for score in scores],
        [0 if score["high"] is None else score["high"] - score["value"] for score in scores],
    ]


@_render_as_svg
def plot_differences(comparison: Comparison) -> Figure | None:
    by_dataset = defaultdict(list)
    for difference in comparison["differences"]:
        by_dataset[difference["dataset"]].append(difference)
    if not by_dataset:
        return None
    row_count = len(by_dataset[None])
    figure, axes = _create_subplots(len(by_dataset), 4, 0.5 + 0.28 * row_count)
    for index, (dataset, differences) in enumerate(by_dataset.items()):
        ax = axes[index]
        for row, difference in enumerate(differences):
            color, errors = VERDICT_COLORS[difference["verdict"]], _compute_error_bars([difference])
            ax.errorbar(difference["value"], row, xerr=errors, fmt="o", color=color, capsize=3)
        names = [difference["system"] + "*" * difference["chose"] for difference in differences]
        ax.set_yticks(range(row_count), names if index % 4 == 0 else [""] * row_count)
        ax.axvline(0, color="#aab2bd", zorder=0)
        ax.set(title=dataset or POOLED, ylim=(row_count - 0.5, -0.5))
        ax.set_xlabel(f"{comparison['metric'].upper()} difference")
        if index:
            ax.sharex(axes[0])
    axes[0].autoscale(axis="x")
    return figure


@_render_as_svg
def plot_sweeps(data: ComparisonData, comparison: Comparison) -> Figure | None:
    if not (sweeps := list(_collect_sweeps(data, comparison))):
        return None
    figure, axes = _create_subplots(len(sweeps), 2, 2.8)
    metric = comparison["metric"]
    for ax, (title, sweep_axis, lines) in zip(axes, sweeps, strict=True):
        _plot_sweep_lines(ax, lines, metric)
        ax.set(title=title, xlabel=sweep_axis, ylabel=metric.upper())
        if ax.get_legend_handles_labels()[1] != [metric.upper()]:
            ax.legend(loc="upper left", bbox_to_anchor=(1, 1))
    return figure


def _collect_sweeps(
    data: ComparisonData, comparison: Comparison
) -> Iterator[tuple[str, str, _SweepLines]]:
    """Yield the title, name and lines of each sweep axis that has more than one value."""
    sweeps: dict[tuple[str, str], _SweepLines] = defaultdict(lambda: defaultdict(list))
    for system, scores in zip(data.systems, comparison["systems"], strict=True):
        for run in system.runs[:1]:
            for axis, value in omit_keys(run.choices, "seed").items():
                label = format_choices(omit_keys(run.choices, "seed", axis))
                tick = value if isinstance(value, int | float) else format_value(value)
                sweeps[f"{run.study} / {run.stage}", axis][label].append((tick, scores))
    for (title, axis), lines in sweeps.items():
        if any(len(line) > 1 for line in lines.values()):
            yield title, axis, lines


def _plot_sweep_lines(ax: Axes, lines: _SweepLines, metric: Metric) -> None:
    ticks = list(dict.fromkeys(tick for line in lines.values() for tick, _ in line))
    if is_numeric := not any(isinstance(tick, str) for tick in ticks):
        ticks.sort()
    for index, (label, line) in enumerate(list(lines.items())[:MAX_LINES]):
        line.sort(key=lambda point: ticks.index(point[0]))
        # The offset keeps the error bars of different lines from overlapping.
        positions = [ticks.index(tick) + 0.2 * index / len(lines) for tick, _ in line]
        scores = [system["pooled"][metric] for _, system in line]
        means, errors = [score["value"] for score in scores], _compute_error_bars(scores)
        asterisk = "*" * any(system["chose"] for _, system in line)
        style: Any = {"color": f"C{index}", "label": (label or metric.upper()) + asterisk}
        ax.errorbar(positions, means, errors, fmt="o-" if is_numeric else "o", capsize=3, **style)
        last_step_scores = {
            position: system["last_step"][metric]
            for position, (_, system) in zip(positions, line, strict=True)
            if system["last_step"]
        }
        if last_step_scores:
            style["label"] = None if index else "last step"
            ax.plot([*last_step_scores], [*last_step_scores.values()], "x", **style)
    ax.set_xticks(range(len(ticks)), [*map(format_value, ticks)], rotation=45 * (len(ticks) > 7))


@_render_as_svg
def plot_training_curves(data: ComparisonData) -> Figure | None:
    """Plot each system's first seed. A stage that several systems reuse is plotted once."""
    systems = [system for system in data.systems if system.runs][:MAX_LINES]
    curves: dict[str, dict[str, tuple[int, list[list[float]]]]] = defaultdict(dict)
    for index, system in enumerate(systems):
        for run in data.run_index.get_lineage(system.runs[0]):
            for name, points in data.run_index.read_curves(run).items():
                if points and name != "lr" and not name.endswith("/em"):
                    curves[f"{run.stage}: {name}"].setdefault(run.training, (index, points))
    if not curves:
        return None
    figure, axes = _create_subplots(len(curves), 3, 2.3)
    for ax, (title, lines) in zip(axes, curves.items(), strict=True):
        for index, points in lines.values():
            chunks = np.array_split(np.array(points, float), min(len(points), MAX_CURVE_POINTS))
            steps, values = np.array([chunk.mean(axis=0) for chunk in chunks]).T
            ax.plot(steps, values, marker="." if len(steps) < 20 else "", **_get_line_style(index))
        ax.set(title=title, xlabel="step")
        ax.locator_params("x", integer=True, nbins=6)
    handles = [Line2D([], [], **_get_line_style(index)) for index in range(len(systems))]
    figure.legend(handles, [system.name for system in systems], loc="outside lower center", ncols=3)
    return figure


def _get_line_style(index: int) -> dict[str, Any]:
    return {"color": f"C{index}", "linestyle": "--" if index >= 10 else "-", "linewidth": 1.2}


@_render_as_svg
def plot_embeddings(panels: Sequence[EmbeddingPanel]) -> Figure | None:
    if not panels:
        return None
    figure, axes = _create_subplots(len(panels), 3, 3.5)
    style: Any = {"vmin": 0, "vmax": 100, "s": 42, "edgecolors": NEUTRAL_COLOR, "linewidths": 0.4}
    handles = [Line2D([], [], color=NEUTRAL_COLOR, marker=marker, linestyle="") for marker in "o^"]
    for ax, panel in zip(axes, panels, strict=True):
        for mask, marker in [(~panel.is_second_dataset, "o"), (panel.is_second_dataset, "^")]:
            x, y = panel.points[mask].T
            scatter = ax.scatter(x, y, c=panel.f1[mask], marker=marker, **style)
        accuracy = panel.probe_accuracy
        accuracy_text = format_interval(accuracy) if accuracy else "too few passages"
        ax.set(title=f"{panel.system}\nprobe accuracy: {accuracy_text}", xticks=[], yticks=[])
        ax.set_xlabel(f"PC 1 ({panel.explained_variance_ratio[0]:.0%})")
        ax.set_ylabel(f"PC 2 ({panel.explained_variance_ratio[1]:.0%})")
        # One legend per panel: a data set can be in-domain for only some of the models.
        labels = [
            f"{name} (in-domain)" if name in panel.training_datasets else name
            for name in panel.datasets
        ]
        ax.legend(handles, labels, loc="upper center", bbox_to_anchor=(0.5, -0.1))
    figure.colorbar(scatter, ax=axes, label="F1", shrink=0.8, aspect=30)
    return figure
