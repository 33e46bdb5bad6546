"""`robustqa.runs`: filters and sorts the stored runs."""

from collections.abc import Sequence
from datetime import UTC, datetime
from fnmatch import fnmatchcase
from typing import Literal, TypedDict

from attrs import evolve

from robustqa.files import PathLike
from robustqa.store.evaluations import GroupScores
from robustqa.store.home import Home
from robustqa.store.runs import Run, RunRepository, Status
from robustqa.tracking.sync import MlflowSync

Order = Literal["started", "em", "f1"]


class ListedRun(TypedDict):
    id: str
    run_id: str | None
    """The MLflow run id."""
    study: str
    variant: str
    stage: str
    suite: str | None
    seed: int
    status: Status
    error: str | None
    started: str
    reused: bool
    steps: int
    model: str | None
    """The model directory. None if the run is unfinished, or the model was deleted or retrained."""
    scores: dict[str, GroupScores]


class RunList(TypedDict):
    home: str
    runs: list[ListedRun]


def runs(
    *names: str,
    suite: str | None = None,
    stage: str | None = None,
    status: Status | None = None,
    group: str | None = None,
    min_f1: float | None = None,
    sort: Order = "started",
    limit: int | None = None,
    home: PathLike | None = None,
) -> RunList:
    """List the stored runs, and sync pending updates to MLflow.

    Args:
        *names: Studies, variants or run ids to match, with the wildcards * and ?. Default: all.
        suite: Include only runs on this suite.
        stage: Include only runs of this stage.
        status: Include only runs with this status.
        group: Include only scores on this data group. `min_f1` and `sort` use this group, or else
            each run's last scored group.
        min_f1: The minimum pooled F1, from 0 to 100.
        sort: "started" for newest first; "em" or "f1" for highest first.
        limit: The maximum number of runs.
        home: The directory of stored runs.

    Returns:
        The path of the home, and the matching runs with their status, model and scores.
    """
    resolved_home = Home.resolve(home)
    mlflow_sync, repository = MlflowSync(resolved_home), RunRepository(resolved_home)
    mlflow_sync.flush_outbox()
    filters = {"suite": suite, "stage": stage, "status": status}
    matches = [
        run
        for run in reversed(repository.list_runs())
        if _matches_any_pattern(run, names)
        and all(value in (None, getattr(run, field)) for field, value in filters.items())
    ]
    if group is not None:
        matches = [
            evolve(run, scores={group: run.scores[group]}) for run in matches if group in run.scores
        ]
    if min_f1 is not None:
        matches = [run for run in matches if _get_last_group_score(run, "f1") >= min_f1]
    if sort != "started":
        matches.sort(key=lambda run: -_get_last_group_score(run, sort))
    return {
        "home": str(resolved_home.path),
        "runs": [_describe_run(run, repository, mlflow_sync) for run in matches[:limit]],
    }


def _matches_any_pattern(run: Run, patterns: Sequence[str]) -> bool:
    return not patterns or any(
        name == pattern or fnmatchcase(name, pattern)
        for name in (run.study, run.variant, run.id)
        for pattern in patterns
    )


def _get_last_group_score(run: Run, metric: Literal["em", "f1"]) -> float:
    return [*run.scores.values()][-1]["pooled"][metric] if run.scores else -1.0


def _describe_run(run: Run, repository: RunRepository, mlflow_sync: MlflowSync) -> ListedRun:
    model = repository.find_model(run)
    return {
        "id": run.id,
        "run_id": mlflow_sync.get_mlflow_id(run.id),
        "study": run.study,
        "variant": run.variant,
        "stage": run.stage,
        "suite": run.suite,
        "seed": run.experiment.seed,
        "status": run.status,
        "error": run.error,
        "started": datetime.fromtimestamp(run.started, UTC).isoformat(timespec="seconds"),
        "reused": run.original is not None,
        "steps": run.steps,
        "model": str(model) if model else None,
        "scores": run.scores,
    }
