"""Plans the stages of a variant: their initial weights, manifests and keys."""

import time
from collections.abc import Iterator
from importlib.metadata import version
from pathlib import Path

from attrs import evolve, frozen

from robustqa.engine.data_cache import DataCache
from robustqa.experiment.schema import Stage
from robustqa.experiment.variant import Variant
from robustqa.files import digest_json
from robustqa.model.pretrained import digest_checkpoint
from robustqa.model.runtime import Runtime
from robustqa.store.home import Home
from robustqa.store.keys import (
    StageManifest,
    build_scoring_manifest,
    build_stage_manifest,
    digest_scoring_code,
    get_library_versions,
)
from robustqa.store.runs import Run, RunRepository
from robustqa.store.stages import StageMetadata, StoredStage


@frozen
class InitialWeights:
    """The weights that a stage trains from: the base model's, or the previous stage's."""

    directory: Path
    digest: str
    previous_stages: tuple[StageMetadata, ...] = ()
    previous_run_id: str | None = None
    is_pending: bool = False
    """Whether the previous stage is untrained. If so, `digest` is that stage's key, and
    `directory` holds earlier weights of the same architecture."""


@frozen(kw_only=True)
class StagePlan:
    """One stage of one variant, with its location in the store."""

    variant: Variant
    name: str
    initial_weights: InitialWeights
    runtime: Runtime
    manifest: StageManifest
    stored: StoredStage

    def __str__(self) -> str:
        return f"{self.variant.name} / {self.name}"

    @property
    def stage(self) -> Stage:
        return self.variant.experiment.stages[self.name]

    def digest_scoring_manifest(self, group: str) -> str:
        return build_scoring_manifest(self.variant, group, self.runtime.describe()).key

    def find_finished_run(self) -> Run | None:
        """Return a run of this plan with intact evaluations, even if its weights were freed."""
        runs = RunRepository(self.stored.home)
        for run in runs.list_runs():
            is_match = run.key == self.stored.key and run.id == self.create_run(run.training).id
            if is_match and run.status == "finished" and runs.verify_evaluations(run):
                return run
        return None

    def create_run(self, training_id: str) -> Run:
        """Create this stage's record. Its id is a digest, so a repeated command adds no run."""
        variant, scored_groups = self.variant, self.stage.scored_groups
        run = create_unplanned_run(variant, self.name)
        scoring = [[group, self.digest_scoring_manifest(group)] for group in scored_groups]
        upstream = self.initial_weights.previous_run_id
        groups = (*self.stage.train, *scored_groups)
        return evolve(
            run,
            id=digest_json(
                [run.id, training_id, upstream, scoring, variant.experiment.max_questions]
            ),
            key=self.stored.key,
            training=training_id,
            upstream=upstream,
            datasets={group: variant.get_data_digests(group) for group in groups},
            runtime=self.manifest.runtime,
            scoring_code=digest_json(digest_scoring_code()),
        )


@frozen
class Planner:
    """Yields the stages that the executor runs, and that a dry run or `adapt` inspects."""

    home: Home
    data_cache: DataCache
    world_size: int = 1
    force_timestamp: float = 0.0
    """Stages that finished before this time count as missing, which implements `--force`."""

    def iter_stages(self, variant: Variant) -> Iterator[StagePlan]:
        """Yield each stage's plan. A stage that the caller trains feeds the plan after it."""
        base_model = self.data_cache.resolve_base_model(variant)
        weights = InitialWeights(base_model, digest_checkpoint(base_model))
        runtime = Runtime.from_compute(variant.experiment.compute)
        runtime_settings = {**runtime.describe(), "processes": self.world_size}
        plan = None
        for name in variant.experiment.stages:
            weights = self._get_final_weights(plan) if plan else weights
            manifest = build_stage_manifest(variant, name, weights.digest, runtime_settings)
            plan = StagePlan(
                variant=variant,
                name=name,
                initial_weights=weights,
                runtime=runtime,
                manifest=manifest,
                stored=StoredStage(self.home, manifest.key),
            )
            yield plan

    def find_reusable_stage(self, plan: StagePlan) -> StageMetadata | None:
        """Return the metadata of the stored stage, unless it is missing, modified or forced."""
        metadata = plan.stored.read_metadata()
        is_recent = metadata and metadata.finished >= self.force_timestamp
        return metadata if is_recent and plan.stored.verify(plan.stored.weights_directory) else None

    def _get_final_weights(self, plan: StagePlan) -> InitialWeights:
        if (metadata := self.find_reusable_stage(plan)) is None:
            return evolve(plan.initial_weights, digest=plan.stored.key, is_pending=True)
        return InitialWeights(
            plan.stored.weights_directory,
            metadata.weights_digest,
            (*plan.initial_weights.previous_stages, metadata),
            plan.create_run(metadata.id).id,
        )


def create_unplanned_run(variant: Variant, stage: str) -> Run:
    """Create a run with no key, for a stage that has no plan yet."""
    plugins = {
        component.spec.package: component.spec.version
        for components in variant.create_all_components(stage).values()
        for component in components
    }
    return Run(
        id=digest_json([variant.study, variant.name, variant.suite, stage]),
        study=variant.study,
        variant=variant.name,
        stage=stage,
        suite=variant.suite,
        choices=variant.choices,
        experiment=variant.experiment,
        key="",
        training="",
        upstream=None,
        datasets={},
        versions={"robustqa": version("robustqa"), **get_library_versions(), **plugins},
        runtime={},
        started=time.time(),
    )
