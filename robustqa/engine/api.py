"""`robustqa.run`."""

import logging
import os
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING

from filelock import FileLock

from robustqa.engine.data_cache import DataCache
from robustqa.engine.results import RunResult, SweepError, serialize_estimate, serialize_outcome
from robustqa.engine.search import plan_trials, run_search, write_winner
from robustqa.experiment.groups import GroupReader
from robustqa.experiment.layers import ExperimentSource, Overrides
from robustqa.experiment.loader import check_compatible_studies, load_variants
from robustqa.experiment.variant import Variant
from robustqa.files import PathLike, digest_json, read_json_or_none, write_json
from robustqa.plugin.registry import Registry
from robustqa.progress import stderr
from robustqa.serialization import unstructure
from robustqa.signals import raise_on_interrupt
from robustqa.store.home import Home

if TYPE_CHECKING:
    from robustqa.engine.dry_run import VariantEstimate
    from robustqa.engine.executor import VariantOutcome
    from robustqa.training.distributed import DistributedContext


def run(
    experiment: ExperimentSource | list[ExperimentSource],
    *,
    suite: PathLike | None = None,
    data_dir: PathLike | None = None,
    overrides: Overrides = (),
    plugins: Iterable[object] = (),
    home: PathLike | None = None,
    name: str | None = None,
    dry_run: bool = False,
    force: bool = False,
) -> RunResult:
    """Train and evaluate every variant of an experiment, reusing stored stages.

    Args:
        experiment: A file path, `builtin:NAME`, a mapping with the content of an experiment
            file, or a list of these.
        suite: `sample`, `small`, `full` or a suite file, which supplies the model and the data.
            Defaults to `sample`, unless the experiment defines `data`.
        data_dir: The base directory of relative data paths.
        overrides: A mapping of dotted paths to values, or a list of `PATH=VALUE` strings.
        plugins: Python files, or modules and other objects that implement hooks.
        home: The store directory. Defaults to `$ROBUSTQA_HOME`, then `./.robustqa`.
        name: The experiment's name in MLflow and in tables. Defaults to the file's name.
        dry_run: Report which stages would train, with time estimates, and write nothing.
        force: Retrain stages that are already stored.

    Returns:
        A JSON-serializable dict with `suite`, `home` and `variants`, and `winner` after a search.
        Each variant lists its `stages`, with their `model` directory and `scores`. Under
        `torchrun`, `variants` is empty on every rank but 0.

    Raises:
        UserError: If the experiment, its data or its model is invalid, or training diverges.
        SweepError: If some of several variants fail. It is raised after the others have
            finished, and its `result` attribute holds the result of every variant.
    """
    with _silence_secondary_ranks():
        registry, store, groups = Registry(plugins), Home.resolve(home), GroupReader()
        data_directory = None if data_dir is None else Path(data_dir).expanduser()
        studies = [
            load_variants(
                source,
                registry,
                suite=suite,
                data_dir=data_directory,
                overrides=overrides,
                name=name,
                groups=groups,
            )
            for source in (experiment if isinstance(experiment, list) else [experiment])
        ]
        check_compatible_studies(studies)
        variants = [variant for study in studies for variant in study]
        search = variants[0].experiment.search
        planned_variants = plan_trials(variants, search) if search else variants

        # Imported late, so that configuration errors are reported before torch is loaded.
        from robustqa.training.distributed import init_distributed

        result: RunResult = {"suite": variants[0].suite, "home": str(store.path), "variants": []}
        with raise_on_interrupt(), init_distributed() as distributed:
            if not distributed.is_main_process:
                from robustqa.engine.train import run_secondary_rank

                run_secondary_rank(distributed, registry, DataCache(store))
            elif dry_run:
                estimates = _estimate_variants(planned_variants, store, distributed, force)
                result["variants"] = list(map(serialize_estimate, estimates))
            else:
                outcomes, winner = _execute_variants(variants, store, distributed, force)
                result["variants"] = [serialize_outcome(outcome, store) for outcome in outcomes]
                if winner:
                    winner_path = write_winner(winner, store)
                    result["winner"] = {"name": winner.name, "file": str(winner_path)}
                if errors := [outcome.error for outcome in outcomes if outcome.error]:
                    raise SweepError(result) if len(variants) > 1 else errors[0]
        return result


@contextmanager
def _silence_secondary_ranks() -> Iterator[None]:
    """Under `torchrun`, log only errors on ranks other than 0, which would repeat its output."""
    log = logging.getLogger("robustqa")
    previous_level, was_quiet = log.level, stderr.quiet
    if "LOCAL_RANK" in os.environ and os.environ.get("RANK", "0") != "0":
        log.setLevel(logging.ERROR)
        stderr.quiet = True
    try:
        yield
    finally:
        log.setLevel(previous_level)
        stderr.quiet = was_quiet


def _estimate_variants(
    variants: Sequence[Variant], home: Home, distributed: DistributedContext, force: bool
) -> list[VariantEstimate]:
    from robustqa.engine.dry_run import DryRun
    from robustqa.engine.planner import Planner

    # None makes the secondary ranks exit.
    distributed.broadcast(None)
    planner = Planner(home, DataCache(home), distributed.world_size, time.time() if force else 0)
    return list(map(DryRun(planner).estimate_variant, variants))


def _execute_variants(
    variants: Sequence[Variant], home: Home, distributed: DistributedContext, force: bool
) -> tuple[list[VariantOutcome], Variant | None]:
    """Return the outcomes and, for a search, the best variant."""
    from robustqa.engine.executor import Executor
    from robustqa.engine.planner import Planner

    home.create()
    data_cache = DataCache(home)
    with (
        _persist_force_timestamp(variants, home) if force else nullcontext(0.0) as force_timestamp,
        data_cache.lease_base_models(variants),
    ):
        planner = Planner(home, data_cache, distributed.world_size, force_timestamp)
        executor = Executor(planner, distributed)
        if search := variants[0].experiment.search:
            outcomes, winner = run_search(variants, search, executor.execute)
        else:
            outcomes, winner = executor.execute(variants), None
    distributed.broadcast(None)
    return outcomes, winner


@contextmanager
def _persist_force_timestamp(variants: Sequence[Variant], home: Home) -> Iterator[float]:
    """Yield the start time of the first attempt, so that a resumed `--force` keeps its progress."""
    digest = digest_json([unstructure(variant.experiment) for variant in variants])
    path = home.work_directory / f"force-{digest}.json"
    with FileLock(home.locks_directory / "force.lock"):
        if (timestamp := read_json_or_none(path)) is None:
            write_json(path, timestamp := time.time())
    yield timestamp
    path.unlink(missing_ok=True)
