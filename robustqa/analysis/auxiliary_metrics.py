"""Summarizes the metrics that a system's auxiliary losses logged."""

from collections import defaultdict
from collections.abc import Sequence
from statistics import fmean
from typing import TypedDict

from robustqa.analysis.run_index import RunIndex
from robustqa.store.runs import Run

FINAL_STEP_FRACTION = 0.25


class AuxiliaryMetrics(TypedDict):
    stage: str
    loss: str
    metrics: dict[str, float]
    """Means over the seeds and over the last quarter of the stage's steps."""


def summarize_auxiliary_metrics(runs: Sequence[Run], run_index: RunIndex) -> list[AuxiliaryMetrics]:
    """Return one entry per auxiliary loss of the stage of `runs` and of its upstream stages."""
    means: dict[tuple[str, str], dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    for run in (stage_run for last_run in runs for stage_run in run_index.get_lineage(last_run)):
        losses = run.experiment.stages[run.stage].losses
        for name, points in run_index.read_curves(run).items() if losses else ():
            loss, _, metric = name.partition("/")
            if loss in losses:
                means[run.stage, loss][metric].append(_average_final_steps(points))
    return [
        {"stage": stage, "loss": loss, "metrics": {m: fmean(values[m]) for m in sorted(values)}}
        for (stage, loss), values in means.items()
    ]


def _average_final_steps(points: Sequence[Sequence[float]]) -> float:
    """Each point is a mean over the steps since the previous one, so it is weighted by steps."""
    steps, values = zip(*points, strict=True)
    first_step = (1 - FINAL_STEP_FRACTION) * steps[-1]
    step_ranges = zip((0, *steps), steps, strict=False)
    return fmean(values, [max(0, end - max(start, first_step)) for start, end in step_ranges])
