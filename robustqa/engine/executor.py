"""Executes variants, concurrently with any other process that uses the same home."""

import logging
import time
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from itertools import chain

from attrs import evolve, frozen

from robustqa.engine.evaluate import StageEvaluator
from robustqa.engine.planner import Planner, StagePlan, create_unplanned_run
from robustqa.errors import UserError
from robustqa.experiment.variant import Variant
from robustqa.store.runs import Run, RunRepository
from robustqa.store.stages import StageLockedError, StageMetadata, StoredStage
from robustqa.tracking.sync import MlflowSync
from robustqa.training.distributed import DistributedContext, RankFailureError
from robustqa.training.state import TrainerState

POLL_INTERVAL_SECONDS = 0.5
SYNC_INTERVAL_SECONDS = 60

log = logging.getLogger(__name__)


@frozen
class StageOutcome:
    run: Run
    reused: bool


@frozen
class VariantOutcome:
    variant: Variant
    stages: Sequence[StageOutcome]
    """The stages that finished."""
    error: Exception | None


class Executor:
    """Reuses or trains each stage that `planner` yields, scores it, and records its run."""

    def __init__(self, planner: Planner, distributed: DistributedContext) -> None:
        self._planner, self._distributed = planner, distributed
        self._data_cache = planner.data_cache
        self._runs, self._mlflow_sync = RunRepository(planner.home), MlflowSync(planner.home)
        self._trained_run_ids: set[str] = set()
        self._errors_by_variant: dict[str, Exception] = {}
        self._errors_by_key: dict[str, Exception] = {}
        self._unvalidated: list[Variant] = []
        self._continue_on_error = False
        self._logged_device: str | None = None

    def execute(self, variants: Sequence[Variant]) -> list[VariantOutcome]:
        """Finish every variant that can be finished. A failure is returned, not raised."""
        self._mlflow_sync.flush_outbox()
        self._unvalidated, self._continue_on_error = list(variants), len(variants) > 1
        runs: dict[str, list[Run]] = {}

        def try_all(pending: Sequence[Variant]) -> list[Variant]:
            for variant in pending:
                with suppress(StageLockedError):
                    runs[variant.name] = self._execute_variant(variant)
            return [variant for variant in pending if variant.name not in runs]

        if pending := try_all(variants):
            log.info("Waiting for stages that another process has locked.")
        while pending:
            time.sleep(POLL_INTERVAL_SECONDS)
            pending = try_all(pending)
        self._mlflow_sync.flush_outbox()
        return [
            VariantOutcome(
                variant,
                [StageOutcome(r, r.id not in self._trained_run_ids) for r in runs[variant.name]],
                self._errors_by_variant.get(variant.name),
            )
            for variant in variants
        ]

    def _execute_variant(self, variant: Variant) -> list[Run]:
        """Raises `StageLockedError` if another process has locked a stage."""
        runs: list[Run] = []
        plans = self._planner.iter_stages(variant)
        try:
            try:
                first_plan = next(plans)
            except Exception as error:
                first_stage, *_ = variant.experiment.stages
                self._record_failure(create_unplanned_run(variant, first_stage), error)
                raise
            with ExitStack() as leases:
                for plan in chain([first_plan], plans):
                    with plan.stored.lock():
                        leases.enter_context(plan.stored.lease())
                        runs.append(self._execute_stage(plan))
        except StageLockedError, RankFailureError:
            raise
        except Exception as error:
            self._fail_variant(variant, error)
        return runs

    def _execute_stage(self, plan: StagePlan) -> Run:
        plan.stored.repair(plan.manifest)
        if metadata := self._planner.find_reusable_stage(plan):
            run = self._runs.get(plan.create_run(metadata.id).id)
            if run and run.status == "finished" and self._verify_run(run, plan.stored):
                self._mlflow_sync.sync_if_missing(run)
                return run
        self._validate_variants()
        self._log_device(plan)
        known_error = self._errors_by_variant.get(plan.variant.name)
        known_error = known_error or self._errors_by_key.get(plan.stored.key)
        run = plan.create_run(metadata.id if metadata else plan.stored.begin_training())
        try:
            if known_error:
                raise known_error
            metadata = metadata or self._train(plan, run)
            run = StageEvaluator(plan, metadata, self._data_cache).finish_run(run)
        except BaseException as error:
            self._record_failure(run, error)
            raise
        self._save_run(run)
        return run

    def _verify_run(self, run: Run, stage: StoredStage) -> bool:
        model = self._runs.find_model(run)
        is_model_intact = model is not None and stage.verify(model, cache_result=True)
        return is_model_intact and self._runs.verify_evaluations(run)

    def _validate_variants(self) -> None:
        """This reads all the data, so it is deferred until a stage needs training or scoring."""
        while self._unvalidated:
            variant = self._unvalidated.pop(0)
            try:
                self._data_cache.validate_variant(variant)
            except Exception as error:
                self._fail_variant(variant, error)

    def _log_device(self, plan: StagePlan) -> None:
        if (device := plan.runtime.describe_device()) != self._logged_device:
            log.info("Device: %s.", device)
            self._logged_device = device

    def _train(self, plan: StagePlan, run: Run) -> StageMetadata:
        # Imported late: a command that reuses every stage does not need transformers.
        from robustqa.engine.train import train_stage

        last_sync_time, latest_state = time.monotonic(), TrainerState()

        def report_progress(state: TrainerState) -> None:
            nonlocal last_sync_time, latest_state
            latest_state = state
            if time.monotonic() - last_sync_time > SYNC_INTERVAL_SECONDS:
                self._runs.save_curves(run, state.curves)
                self._save_run(run)
                last_sync_time = time.monotonic()

        if plan.stage.max_steps != 0:
            log.info("%s: training on %s.", plan, ", ".join(plan.stage.train))
        self._save_run(run)
        try:
            metadata = train_stage(plan, run, self._data_cache, self._distributed, report_progress)
        except Exception as error:
            self._errors_by_key[plan.stored.key] = error
            with suppress(OSError):
                self._runs.save_curves(run, latest_state.curves)
            raise
        self._trained_run_ids.add(run.id)
        return metadata

    def _save_run(self, run: Run) -> None:
        with self._mlflow_sync.sync_after_write(run.id):
            self._runs.save(run)

    def _fail_variant(self, variant: Variant, error: Exception) -> None:
        if self._continue_on_error and variant.name not in self._errors_by_variant:
            traceback = None if isinstance(error, UserError | OSError) else error
            log.error("%s failed: %s", variant.name, error, exc_info=traceback)
        self._errors_by_variant[variant.name] = error

    def _record_failure(self, run: Run, error: BaseException) -> None:
        run = evolve(run, status="killed", ended=time.time())
        if isinstance(error, Exception):
            run = evolve(run, status="failed", error=str(error))
        # A full disk must not hide the original error.
        with suppress(OSError):
            self._save_run(run)
