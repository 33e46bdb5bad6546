"""The JSON result of `run`, which the command prints with `--json`."""

from typing import TYPE_CHECKING, NotRequired, TypedDict

from robustqa.errors import UserError
from robustqa.store.evaluations import GroupScores
from robustqa.store.home import Home
from robustqa.tracking.sync import MlflowSync

if TYPE_CHECKING:
    from robustqa.engine.dry_run import StageEstimate, VariantEstimate
    from robustqa.engine.executor import VariantOutcome


class StageResult(TypedDict):
    name: str
    key: str | None
    """The stage's key in the store. None in a dry run if an earlier stage is not stored."""
    reused: bool
    model: str | None
    id: str | None
    """The run's id in the store."""
    run_id: str | None
    """The run's id in MLflow, or None while MLflow cannot be reached."""
    scores: dict[str, GroupScores]
    steps: int
    estimated_seconds: NotRequired[float]
    changes: NotRequired[list[str]]
    """In a dry run, the differences from the most similar stored stage."""


class VariantResult(TypedDict):
    name: str
    stages: list[StageResult]
    error: NotRequired[str]


class SearchWinner(TypedDict):
    name: str
    file: str


class RunResult(TypedDict):
    suite: str | None
    home: str
    variants: list[VariantResult]
    winner: NotRequired[SearchWinner]


class SweepError(UserError):
    """Raised by `run` if some variants failed, after the others have finished.

    Attributes:
        result: The result of every variant. A failed variant has an `error` key.
    """

    def __init__(self, result: RunResult) -> None:
        failed = [variant for variant in result["variants"] if "error" in variant]
        causes = "".join(f"\n  {variant['name']}: {variant['error']}" for variant in failed)
        super().__init__(f"{len(failed)} of {len(result['variants'])} variants failed:{causes}")
        self.result = result


def serialize_outcome(outcome: VariantOutcome, home: Home) -> VariantResult:
    mlflow_sync = MlflowSync(home)
    stages = [
        StageResult(
            name=stage.run.stage,
            key=stage.run.key,
            reused=stage.reused,
            model=str(home.path / str(stage.run.model)),
            id=stage.run.id,
            run_id=mlflow_sync.get_mlflow_id(stage.run.id),
            scores=stage.run.scores,
            steps=stage.run.steps,
        )
        for stage in outcome.stages
    ]
    result = VariantResult(name=outcome.variant.name, stages=stages)
    if outcome.error:
        result["error"] = str(outcome.error)
    return result


def serialize_estimate(estimate: VariantEstimate) -> VariantResult:
    stages = list(map(_serialize_stage_estimate, estimate.stages))
    return VariantResult(name=estimate.variant.name, stages=stages)


def _serialize_stage_estimate(estimate: StageEstimate) -> StageResult:
    plan, is_pending = estimate.plan, estimate.plan.initial_weights.is_pending
    result = StageResult(
        name=plan.name,
        key=None if is_pending else plan.stored.key,
        reused=estimate.changes is None,
        model=None,
        id=None,
        run_id=None,
        scores={},
        steps=estimate.steps,
        estimated_seconds=estimate.seconds,
    )
    if estimate.changes is not None:
        result["changes"] = [
            "start: the previous stage is retrained" if is_pending and c.path == "start" else str(c)
            for c in estimate.changes
        ]
    return result
