"""An index of a home's finished runs, with the settings and code that identify each."""

from functools import cache
from pathlib import Path
from typing import Any

from attrs import frozen

from robustqa.experiment.identity import Settings, identify_method
from robustqa.experiment.variant import Variant
from robustqa.files import digest_json
from robustqa.model.pretrained import digest_checkpoint
from robustqa.store.diff import diff_manifests
from robustqa.store.home import Home
from robustqa.store.keys import CodeIdentity, digest_scoring_code, identify_code
from robustqa.store.runs import Curves, Run, RunRepository
from robustqa.store.stages import StoredStage


@frozen
class Provenance:
    """The base weights and code of a run. Runs are pooled only if these are equal."""

    base_weights_digest: str
    scoring_code: str | None
    stages: dict[str, CodeIdentity]

    def to_json(self) -> dict[str, Any]:
        stages = {name: code.to_json() for name, code in self.stages.items()}
        return {
            "base weights": self.base_weights_digest,
            "scoring code": self.scoring_code,
        } | stages

    def diff(self, other: Provenance) -> list[str]:
        return [change.path for change in diff_manifests(self.to_json(), other.to_json())]


class RunIndex:
    def __init__(self, home: Home) -> None:
        self.home, self.runs = home, RunRepository(home)
        runs_by_id = {run.id: run for run in self.runs.list_runs()}
        self.corrupt_ids = set(self.runs.list_ids()) - runs_by_id.keys()

        def is_readable(run: Run | None) -> bool:
            return run is None or (
                run.upstream not in self.corrupt_ids
                and is_readable(runs_by_id.get(run.upstream or ""))
            )

        self.finished_runs = {
            run.id: run
            for run in runs_by_id.values()
            if run.status == "finished" and is_readable(run)
        }
        """By id, oldest first."""
        self._read_manifest = cache(lambda key: StoredStage(home, key).read_manifest())

    def get_lineage(self, run: Run) -> list[Run]:
        """Return the runs of the upstream stages in order, followed by `run`."""
        upstream_run = self.finished_runs.get(run.upstream or "")
        return [*(self.get_lineage(upstream_run) if upstream_run else []), run]

    def read_curves(self, run: Run) -> Curves:
        """Read the training curves. For a reused stage, they belong to the original run."""
        return self.runs.read_curves(self.runs.get(run.original or run.id) or run)

    def identify_method(self, run: Run) -> Settings:
        """Return the settings and data digests that determine a run's predictions."""
        digests = {
            group: digest
            for stage_run in self.get_lineage(run)
            for group, digest in stage_run.datasets.items()
        }
        return identify_method(run.experiment, run.stage, digests)

    def get_provenance(self, run: Run) -> Provenance | None:
        """Return None if the manifest of a stage in the run's lineage was deleted."""
        manifests = {}
        for stage_run in self.get_lineage(run):
            if (manifest := self._read_manifest(stage_run.key)) is None:
                return None
            manifests[stage_run.stage] = manifest
        base_weights_digest = next(iter(manifests.values())).initial_weights_digest
        stages = {name: manifest.code for name, manifest in manifests.items()}
        return Provenance(base_weights_digest, run.scoring_code, stages)

    def has_same_base_model(self, run: Run, variant: Variant) -> bool:
        """Compare a local base model by digest if the run has one, and otherwise by name."""
        directory, provenance = Path(variant.experiment.model), self.get_provenance(run)
        if directory.is_absolute() and directory.is_dir() and provenance:
            return provenance.base_weights_digest == digest_checkpoint(directory)
        return run.experiment.model == variant.experiment.model

    def list_code_changes(self, run: Run, variant: Variant) -> list[str]:
        """List the code and library changes that would make `robustqa run` repeat `variant`."""
        if (old := self.get_provenance(run)) is None:
            return []
        stages = {name: identify_code(variant, name) for name in old.stages}
        return old.diff(
            Provenance(old.base_weights_digest, digest_json(digest_scoring_code()), stages)
        )


def identify_variant_method(variant: Variant, last_stage: str) -> Settings:
    """Return what `RunIndex.identify_method` would return for a run of `variant`."""
    digests = {
        group: variant.get_data_digests(group)
        for stage in variant.experiment.truncate_after(last_stage).stages.values()
        for group in (*stage.train, *stage.scored_groups)
    }
    return identify_method(variant.experiment, last_stage, digests)
