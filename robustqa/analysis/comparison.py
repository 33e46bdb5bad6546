"""`robustqa.compare`: scores with confidence intervals, and tests against the baseline."""

import math
from collections.abc import Iterator, Mapping
from statistics import fmean
from typing import Literal, NotRequired, TypedDict, Unpack

from robustqa.analysis.auxiliary_metrics import AuxiliaryMetrics, summarize_auxiliary_metrics
from robustqa.analysis.loader import ComparisonOptions, Reference, load_comparison_data
from robustqa.analysis.systems import METRICS, ComparisonData, Metric, Subset, System
from robustqa.errors import UserError, format_suggestion, format_truncated_list
from robustqa.scoring.answerability import AbstentionMetric
from robustqa.scoring.bootstrap import CONFIDENCE, Estimate, Interval, adjust_holm, build_interval

Verdict = Literal["better", "worse", "not distinguishable"]
ReportedInterval = Interval[float | None]
"""The bounds are None for a single passage."""


class SubsetScores(TypedDict):
    questions: int
    passages: int
    em: ReportedInterval
    f1: ReportedInterval
    abstention: NotRequired[dict[AbstentionMetric, ReportedInterval]]
    """Present if one of these questions is unanswerable, or any system abstained on one."""


class SystemScores(TypedDict):
    name: str
    suite: str | None
    stage: str | None
    runs: list[str]
    seeds: list[int]
    pooled: SubsetScores
    datasets: dict[str, SubsetScores]
    chose: str | None
    """What these questions were used to select. If set, the scores have selection bias."""
    last_step: dict[str, float] | None
    """Pooled EM and F1 at the last step, if these questions selected the checkpoint."""
    auxiliary: list[AuxiliaryMetrics]


class Difference(Interval[float | None]):
    """A system's score minus the baseline's."""

    system: str
    dataset: str | None
    """None for all questions, pooled."""
    p: float
    p_holm: float
    verdict: Verdict
    detectable: float | None
    """The minimum detectable effect at 80% power."""
    chose: bool
    """Whether either system used these questions for model selection."""


class Comparison(TypedDict):
    """JSON-serializable."""

    suite: str | None
    group: str | None
    metric: Metric
    baseline: str
    systems: list[SystemScores]
    differences: list[Difference]
    notes: list[str]
    cautions: list[str]
    """Statistical limitations, for a table caption. Excludes notes on the state of the home."""


def compare(
    *references: Reference, metric: Metric = "f1", **options: Unpack[ComparisonOptions]
) -> Comparison:
    """Score systems with 95% confidence intervals, and test each against the first.

    Runs that differ only in seed are one system, and a sweep gives one system per variant.

    Args:
        *references: Experiments, names of stored studies or variants, run ids, predictions files,
            model directories or hub names. The first system is the baseline.
        metric: The metric to test: "em" or "f1".
        **options: `stage` and `group` select the scores (default: the last of each). `suite`,
            `data_dir`, `overrides` and `plugins` must be those that an experiment ran with.
            `data` holds the labelled questions for predictions files and models, and `read` its
            read options. `rule` rescores all systems. `accept_formatter_changes` loads a model
            whose formatter code changed. `home` is the directory of stored runs.

    Returns:
        Scores per system, differences from the baseline with Holm-corrected verdicts, and notes.

    Raises:
        UserError: A reference is unknown or ambiguous, or the systems were scored on different
            questions or by different rules.
    """
    return build_comparison(load_comparison_data(references, options), metric)


def build_comparison(data: ComparisonData, metric: Metric) -> Comparison:
    if metric not in METRICS:
        raise UserError(f"'{metric}' is not a metric. {format_suggestion(metric, METRICS)}")
    datasets = data.evaluation_set.datasets
    suites = dict.fromkeys(run.suite for system in data.systems for run in system.runs)
    cautions = [*data.cautions, *_describe_limitations(data)]
    return {
        "suite": " and ".join(filter(None, suites)) or None,
        "group": data.group,
        "metric": metric,
        "baseline": data.systems[0].name,
        "systems": [_summarize_system(system, data) for system in data.systems],
        "differences": [
            *_test_differences(data, {None: data.evaluation_set.pooled}, metric),
            *_test_differences(data, datasets if len(datasets) > 1 else {}, metric),
        ],
        "notes": [*cautions, *data.notes],
        "cautions": [*cautions, *_describe_missing_predictions(data)],
    }


def build_reported_interval(estimate: Estimate, min_value: float = 0) -> ReportedInterval:
    if math.isinf(estimate.standard_error):
        return {"value": estimate.value, "low": None, "high": None}
    return build_interval(estimate, min_value=min_value)


def estimate_score(system: System, subset: Subset, metric: Metric) -> ReportedInterval:
    scores = subset.get_scores(system, metric)
    return build_reported_interval(subset.bootstrap.estimate_mean(scores))


def _summarize_subset(system: System, subset: Subset, data: ComparisonData) -> SubsetScores:
    scores: SubsetScores = {
        "questions": subset.bootstrap.question_count,
        "passages": subset.bootstrap.passage_count,
        "em": estimate_score(system, subset, "em"),
        "f1": estimate_score(system, subset, "f1"),
    }
    if subset.involves_abstention(data.systems):
        estimates = subset.answerability.estimate_metrics(
            subset.get_scores(system, "em"),
            subset.get_scores(system, "f1"),
            system.abstained[:, subset.indexes],
        )
        scores["abstention"] = {
            name: build_reported_interval(estimate) for name, estimate in estimates.items()
        }
    return scores


def _summarize_system(system: System, data: ComparisonData) -> SystemScores:
    return {
        "name": system.name,
        "suite": system.runs[0].suite if system.runs else None,
        "stage": system.runs[0].stage if system.runs else None,
        "runs": [run.id for run in system.runs],
        "seeds": system.seeds,
        "pooled": _summarize_subset(system, data.evaluation_set.pooled, data),
        "datasets": {
            name: _summarize_subset(system, subset, data)
            for name, subset in data.evaluation_set.datasets.items()
        },
        "chose": _get_selection_target(system, data),
        "last_step": _average_last_step_scores(system, data),
        "auxiliary": summarize_auxiliary_metrics(system.runs, data.run_index),
    }


def _average_last_step_scores(system: System, data: ComparisonData) -> dict[str, float] | None:
    seed_scores = [run.scores[data.group or ""].get("last_step", {}) for run in system.runs]
    if not seed_scores or not all(seed_scores):
        return None
    return {metric: fmean(scores[metric] for scores in seed_scores) for metric in METRICS}


def _get_selection_target(system: System, data: ComparisonData) -> str | None:
    """Return what the compared group was used to select, such as "the checkpoint"."""
    targets = (run.scores[data.group or ""].get("chose") for run in system.runs)
    return next(filter(None, targets), None)


def _test_differences(
    data: ComparisonData, subsets: Mapping[str, Subset] | Mapping[None, Subset], metric: Metric
) -> Iterator[Difference]:
    """Test every system on every subset, as one family for the Holm correction."""
    baseline, *others = data.systems
    tests = [(system, name, subset) for system in others for name, subset in subsets.items()]
    estimates = [
        subset.bootstrap.estimate_difference(
            subset.get_scores(baseline, metric),
            subset.get_scores(system, metric),
            paired_seeds=system.seeds == baseline.seeds,
        )
        for system, _, subset in tests
    ]
    p_values = adjust_holm([estimate.p_value for estimate in estimates])
    for (system, dataset, _), estimate, p_holm in zip(tests, estimates, p_values, strict=True):
        min_effect = estimate.compute_min_detectable_effect(len(tests))
        yield {
            "system": system.name,
            "dataset": dataset,
            **build_reported_interval(estimate, min_value=-100),
            "p": estimate.p_value,
            "p_holm": p_holm,
            "verdict": _get_verdict(estimate.value, p_holm),
            "detectable": None if math.isinf(min_effect) else min_effect,
            "chose": any(_get_selection_target(side, data) for side in (system, baseline)),
        }


def _get_verdict(difference: float, p_value: float) -> Verdict:
    if p_value >= 1 - CONFIDENCE:
        return "not distinguishable"
    return "better" if difference > 0 else "worse"


def _describe_missing_predictions(data: ComparisonData) -> Iterator[str]:
    """Give only the count: `data.notes` lists the ids. Every system lacks the same predictions."""
    predictions = data.systems[0].predictions
    if missing_count := sum(prediction.text is None for prediction in predictions):
        yield f"Questions with no prediction score 0: {missing_count:,} of {len(predictions):,}."


def _describe_limitations(data: ComparisonData) -> Iterator[str]:
    systems, datasets = data.systems, data.evaluation_set.datasets
    targets = dict.fromkeys(_get_selection_target(system, data) for system in systems)
    for target in filter(None, targets):
        yield f"* {data.group} was used to select {target}, so these scores have selection bias."
    if names := [system.name for system in systems if len(system.runs) < 2]:
        subject = "each system" if len(names) == len(systems) else format_truncated_list(names, 3)
        yield f"One seed for {subject}: seed variance is not included."
    if any(len(system.runs) == 2 for system in systems):
        yield "Two seeds give an imprecise estimate of seed variance. Use three or more."
    if names := [name for name, subset in datasets.items() if subset.bootstrap.passage_count < 2]:
        yield f"A single passage gives no interval: {format_truncated_list(names)}."
    if len(systems) > 2:
        yield "If you select the best of these systems, its score here has selection bias."
