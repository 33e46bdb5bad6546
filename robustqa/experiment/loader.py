"""Expands an experiment file into its variants.

Later layers override earlier ones: the suite's defaults, the files, the sweep, the suite's
limits, `--set`.
"""

import logging
from collections.abc import Iterator, Mapping, Sequence
from itertools import combinations
from pathlib import Path

from robustqa.errors import UserError
from robustqa.experiment.groups import GroupReader
from robustqa.experiment.identity import identify_experiment
from robustqa.experiment.layers import (
    ExperimentSource,
    Layer,
    Overrides,
    locate_experiment,
    merge_layers,
    parse_overrides,
    read_file_layers,
)
from robustqa.experiment.merge import build_experiment
from robustqa.experiment.schema import Experiment
from robustqa.experiment.suites import DEFAULT_SUITE, Suite
from robustqa.experiment.sweeps import extract_sweep
from robustqa.experiment.variant import Variant, resolve_variant
from robustqa.files import PathLike, digest_json
from robustqa.plugin.registry import Registry

log = logging.getLogger(__name__)


def load_variants(
    source: ExperimentSource,
    registry: Registry,
    *,
    suite: PathLike | None = None,
    data_dir: Path | None = None,
    overrides: Overrides = (),
    name: str | None = None,
    groups: GroupReader | None = None,
) -> list[Variant]:
    groups = groups or GroupReader()
    study = name or (
        "experiment" if isinstance(source, Mapping) else locate_experiment(source).stem
    )
    file_layers, override_layers = read_file_layers(source), parse_overrides(overrides)
    grid = extract_sweep(file_layers, override_layers)
    first_variant_layers = [*file_layers, *(choice.layer for choice in grid[0])]
    if suite is None and "data" not in merge_layers(first_variant_layers):
        suite = DEFAULT_SUITE
    active_suite = None if suite is None else Suite.load(suite, data_dir)
    default_layers = [active_suite.build_default_layer()] if active_suite else []
    variants: list[Variant] = []
    applied_limits: list[str] = []
    for choices in grid:
        base_layers = [*default_layers, *file_layers, *(choice.layer for choice in choices)]
        requested = build_experiment([*base_layers, *override_layers])
        limit_layers = [active_suite.build_limit_layer(requested)] if active_suite else []
        layers = [*base_layers, *limit_layers, *override_layers]
        experiment = build_experiment(layers)
        _check_data_dir(experiment, data_dir)
        variant = Variant(
            study=study,
            suite=active_suite.name if active_suite else None,
            choices={choice.axis: choice.value for choice in choices},
            experiment=experiment,
            layers=layers,
            registry=registry,
            groups=groups,
        )
        variants.append(resolve_variant(variant, data_dir))
        applied_limits += _describe_applied_limits(requested, variants[-1].experiment)
    _check_distinct_variants(variants, file_layers[-1])
    if active_suite and applied_limits:
        summary = "; ".join(dict.fromkeys(applied_limits))
        log.warning("The suite '%s' limits %s.", active_suite.name, summary)
    return variants


def check_compatible_studies(studies: Sequence[Sequence[Variant]]) -> None:
    """Raise `UserError` if the experiments cannot run as one sweep with one results table."""
    first_variants = [variants[0] for variants in studies]
    if not first_variants:
        raise UserError("Pass at least one experiment.")
    for earlier, variant in combinations(first_variants, 2):
        if earlier.study == variant.study:
            raise UserError(f"Two experiments are named '{variant.study}'. Rename or remove one.")
        if earlier.suite != variant.suite:
            raise UserError(
                f"Only one of {earlier.study} and {variant.study} defines data. "
                "Run them separately, or pass --suite."
            )
    searches = [variant.study for variant in first_variants if variant.experiment.search]
    if searches and len(studies) > 1:
        raise UserError(f"{searches[0]}: is a search. Run it separately.")


def _check_data_dir(experiment: Experiment, data_dir: Path | None) -> None:
    paths = [Path(file.path) for group in experiment.data.values() for file in group.values()]
    if data_dir is not None and all(path.is_absolute() for path in paths):
        raise UserError("--data-dir has no effect, since all data paths are absolute. Remove it.")


def _describe_applied_limits(requested: Experiment, limited: Experiment) -> Iterator[str]:
    for name, stage in limited.stages.items():
        if (requested_epochs := requested.stages[name].epochs) != stage.epochs:
            yield f"stages.{name}.epochs to {stage.epochs} (from {requested_epochs})"
    for group, limit in limited.max_questions.items():
        if requested.max_questions.get(group) != limit:
            yield f"{group} to {limit} questions per data set"


def _check_distinct_variants(variants: Sequence[Variant], file_layer: Layer) -> None:
    seen: dict[str, Variant] = {}
    for variant in variants:
        identity = digest_json(identify_experiment(variant.experiment))
        if (duplicate := seen.setdefault(identity, variant)) is not variant:
            raise UserError(
                f"{file_layer.origin}: sweep: '{duplicate.name}' and '{variant.name}' are "
                "identical after the suite's limits and --set. Remove one, or use another suite."
            )
