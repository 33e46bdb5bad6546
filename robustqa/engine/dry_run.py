"""Reports what `run` would train, and how long that would take. It writes nothing."""

from collections.abc import Sequence
from functools import cached_property

from attrs import frozen

from robustqa.engine.estimates import CostEstimator
from robustqa.engine.planner import Planner, StagePlan
from robustqa.experiment.variant import Variant
from robustqa.store.diff import Change, diff_manifests
from robustqa.store.keys import StageManifest
from robustqa.store.stages import StoredStage


@frozen
class StageEstimate:
    plan: StagePlan
    steps: int
    seconds: float = 0.0
    changes: list[Change] | None = None
    """Its differences from the most similar stored stage. None if it is reused."""


@frozen
class VariantEstimate:
    variant: Variant
    stages: Sequence[StageEstimate]


class DryRun:
    def __init__(self, planner: Planner) -> None:
        self._planner = planner
        self._estimator = CostEstimator(planner.data_cache, planner.world_size)
        self._steps_by_key: dict[str, int] = {}

    def estimate_variant(self, variant: Variant) -> VariantEstimate:
        """A stage that an earlier call planned to train counts as reused."""
        self._planner.data_cache.validate_variant(variant)
        plans = self._planner.iter_stages(variant)
        return VariantEstimate(variant, [self._estimate_stage(plan) for plan in plans])

    def _estimate_stage(self, plan: StagePlan) -> StageEstimate:
        if metadata := self._planner.find_reusable_stage(plan):
            return StageEstimate(plan, metadata.steps)
        if plan.stored.key in self._steps_by_key:
            return StageEstimate(plan, self._steps_by_key[plan.stored.key])
        steps, seconds = self._estimator.estimate_cost(plan)
        self._steps_by_key[plan.stored.key] = steps
        diffs = (diff_manifests(old.to_json(), plan.manifest.to_json()) for old in self._manifests)
        return StageEstimate(plan, steps, seconds, min(diffs, key=len, default=[]))

    @cached_property
    def _manifests(self) -> Sequence[StageManifest]:
        home = self._planner.home
        stages = StoredStage.list_stages(home, home.stages_directory)
        return list(filter(None, (stage.read_manifest() for stage in stages)))
