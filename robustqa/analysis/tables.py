"""Builds the tables of a comparison, for the terminal and for reports."""

from collections.abc import Sequence

from robustqa.analysis.comparison import Comparison, SubsetScores, SystemScores
from robustqa.analysis.systems import METRICS
from robustqa.scoring.answerability import ABSTENTION_COLUMNS, AbstentionMetric
from robustqa.scoring.bootstrap import format_interval
from robustqa.tables import Table

POOLED = "pooled"


def format_title(subject: str, comparison: Comparison) -> str:
    suite, group = comparison["suite"], comparison["group"]
    title = f"{subject} on {group}" if group else subject
    return f"{title} (suite '{suite}')" if suite else f"{title} (no suite)"


def format_system_name(system: SystemScores) -> str:
    """An asterisk marks scores with selection bias."""
    return system["name"] + "*" * bool(system["chose"])


def count_seeds(system: SystemScores) -> int:
    """A predictions file or a model counts as one seed."""
    return len(system["seeds"]) or 1


def get_abstention_metrics(comparison: Comparison) -> list[AbstentionMetric]:
    return list(comparison["systems"][0]["pooled"].get("abstention", ()))


def build_results_table(comparison: Comparison) -> Table:
    """One row per system, with its scores and its pooled difference from the baseline."""
    systems, metric = comparison["systems"], comparison["metric"]
    datasets = list(systems[0]["datasets"]) if len(systems[0]["datasets"]) > 1 else []
    has_last_step = any(system["last_step"] for system in systems)
    abstention = [name for name in get_abstention_metrics(comparison) if name != "answerable_em"]
    header = [
        *["System", "Seeds", "EM", "F1"],
        *["Last step EM / F1"] * has_last_step,
        *(ABSTENTION_COLUMNS[name] for name in abstention),
        *(f"{name} {metric.upper()}" for name in datasets),
    ]
    rows = [
        [
            format_system_name(system),
            str(count_seeds(system)),
            *_format_scores(system["pooled"]),
            *[" / ".join(_format_last_step(system))] * has_last_step,
            *_format_abstention(system["pooled"], abstention),
            *(format_interval(system["datasets"][name][metric]) for name in datasets),
        ]
        for system in systems
    ]
    if differences := [item for item in comparison["differences"] if item["dataset"] is None]:
        header += [f"{metric.upper()} difference", "Verdict"]
        rows[0] += ["", "baseline"]
        for row, difference in zip(rows[1:], differences, strict=True):
            row += [format_interval(difference, signed=True), difference["verdict"]]
    return Table(_format_scores_title(comparison), header, rows)


def build_scores_table(comparison: Comparison) -> Table:
    """One row per system and data set, which is narrow enough for a terminal."""
    rows = []
    for system in comparison["systems"]:
        name, seed_count = format_system_name(system), count_seeds(system)
        rows.append([name, str(seed_count), POOLED, *_format_scores(system["pooled"])])
        if last_step := _format_last_step(system):
            rows.append(["", "", "pooled, last step", *last_step])
        if len(system["datasets"]) > 1:
            for dataset, scores in system["datasets"].items():
                rows.append(["", "", dataset, *_format_scores(scores)])
    header = ["System", "Seeds", "Data set", "EM", "F1"]
    return Table(_format_scores_title(comparison), header, rows)


def build_abstention_table(comparison: Comparison) -> Table:
    """One row per system and data set. It has no rows if there are no abstention metrics."""
    metrics, rows = get_abstention_metrics(comparison), []
    for system in comparison["systems"] if metrics else ():
        name = format_system_name(system)
        rows.append([name, POOLED, *_format_abstention(system["pooled"], metrics)])
        rows += [
            ["", dataset, *_format_abstention(scores, metrics)]
            for dataset, scores in system["datasets"].items()
            if len(system["datasets"]) > 1 and "abstention" in scores
        ]
    header = ["System", "Data set", *(ABSTENTION_COLUMNS[metric] for metric in metrics)]
    return Table(format_title("Abstention", comparison), header, rows)


def build_differences_table(comparison: Comparison) -> Table:
    rows = [
        [
            difference["system"] + "*" * difference["chose"],
            difference["dataset"] or POOLED,
            format_interval(difference, signed=True),
            f"{difference['p_holm']:.3f}" if difference["p_holm"] >= 0.001 else "<0.001",
            difference["verdict"],
            "" if difference["detectable"] is None else f"{difference['detectable']:.1f}",
        ]
        for difference in comparison["differences"]
    ]
    subject = f"{comparison['metric'].upper()} against {comparison['baseline']}"
    header = ["System", "Data set", "Difference", "p (Holm)", "Verdict", "Detectable gain"]
    return Table(format_title(subject, comparison), header, rows)


def build_auxiliary_table(comparison: Comparison) -> Table:
    entries = [(s["name"], entry) for s in comparison["systems"] for entry in s["auxiliary"]]
    metrics = sorted({metric for _, entry in entries for metric in entry["metrics"]})
    rows = [
        [name, entry["stage"], entry["loss"]]
        + [f"{entry['metrics'][m]:z.3f}" if m in entry["metrics"] else "" for m in metrics]
        for name, entry in entries
    ]
    title = "Auxiliary losses, over the last quarter of their stage's steps"
    return Table(title, ["System", "Stage", "Loss", *metrics], rows)


def _format_scores_title(comparison: Comparison) -> str:
    pooled = comparison["systems"][0]["pooled"]
    size = f"{pooled['questions']:,} questions, {pooled['passages']:,} passages"
    return f"{format_title('Scores', comparison)}: {size}, 95% intervals"


def _format_scores(scores: SubsetScores) -> list[str]:
    return [format_interval(scores[metric]) for metric in METRICS]


def _format_last_step(system: SystemScores) -> list[str]:
    scores = system["last_step"]
    return [f"{scores[metric]:.1f}" for metric in METRICS] if scores else []


def _format_abstention(scores: SubsetScores, metrics: Sequence[AbstentionMetric]) -> list[str]:
    intervals = scores.get("abstention", {})
    return [format_interval(intervals[name]) if name in intervals else "" for name in metrics]
