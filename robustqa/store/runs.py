"""Runs: one record for each variant and stage, whether it was trained or reused."""

import logging
import time
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal

from attrs import asdict, evolve, field, frozen

from robustqa.errors import UserError, format_truncated_list
from robustqa.experiment.schema import Experiment
from robustqa.files import read_json_or_none, write_json
from robustqa.serialization import ConfigError, structure, unstructure
from robustqa.store.evaluations import GroupScores, StoredEvaluation
from robustqa.store.home import Home
from robustqa.store.stages import StageLockedError, StoredStage

Status = Literal["running", "finished", "failed", "killed"]
Curves = dict[str, list[list[float]]]

MIN_ID_PREFIX_LENGTH = 6

log = logging.getLogger(__name__)


@frozen(kw_only=True)
class Run:
    id: str
    study: str
    variant: str
    stage: str
    suite: str | None
    choices: dict[str, Any]
    """The variant's value on each axis of its sweep."""
    experiment: Experiment
    """The resolved experiment, which serializes to a valid experiment file."""
    key: str
    """The key of the stored stage. Empty if the run failed before it had one."""
    training: str
    """The `StageMetadata.id` of the training that produced the weights."""
    upstream: str | None
    """The run id of the previous stage."""
    datasets: dict[str, dict[str, str]]
    """The SHA-256 of each data set, by group."""
    versions: dict[str, str | None]
    runtime: dict[str, Any]
    started: float
    status: Status = "running"
    error: str | None = None
    ended: float | None = None
    original: str | None = None
    """The id of the run that trained the stage, if this run reused it."""
    model: str | None = None
    """The model directory, relative to the home."""
    weights_digest: str | None = None
    scoring_code: str | None = None
    """The digest of the code that scored it. The first release recorded neither digest."""
    steps: int = 0
    kept_step: int = 0
    tokens_per_second: float = 0.0
    scores: dict[str, GroupScores] = field(factory=dict)
    evaluations: dict[str, str] = field(factory=dict)
    """The key of each group's `StoredEvaluation`."""

    @property
    def name(self) -> str:
        return f"{self.variant} / {self.stage}"


@frozen
class RunRepository:
    home: Home

    def get(self, run_id: str) -> Run | None:
        """Return None if the run does not exist or, with a warning, if its file is damaged."""
        path = self.home.runs_directory / run_id / "run.json"
        if not path.exists():
            return None
        try:
            document = read_json_or_none(path)
            return Run(**document | {"experiment": structure(document["experiment"], Experiment)})
        except TypeError, KeyError, ConfigError:
            log.warning(
                "%s: is damaged, so that run is skipped. Repeat its `robustqa run` command to "
                "write the file again, or delete the file.",
                path,
            )
            return None

    def list_ids(self) -> list[str]:
        return [path.parent.name for path in self.home.runs_directory.glob("*/run.json")]

    def list_runs(self) -> list[Run]:
        """Return all runs, oldest first."""
        return sorted(filter(None, map(self.get, self.list_ids())), key=lambda run: run.started)

    def find(self, reference: str) -> Run | None:
        """Find a run by a prefix of its store id or of its MLflow id."""
        if len(reference) < MIN_ID_PREFIX_LENGTH or not reference.isalnum():
            return None
        directory = self.home.runs_directory
        ids = {path.name for path in directory.glob(f"{reference}*")}
        ids |= {path.parent.name for path in directory.glob(f"*/mlflow-*-{reference}*")}
        if len(ids) > 1:
            matches = format_truncated_list(sorted(ids))
            raise UserError(f"'{reference}' matches the runs {matches}. Use a longer id prefix.")
        return self.get(ids.pop()) if ids else None

    def save(self, run: Run) -> None:
        document = asdict(run, recurse=False) | {"experiment": unstructure(run.experiment)}
        write_json(self.home.runs_directory / run.id / "run.json", document)

    def mark_killed_if_dead(self, run: Run) -> bool:
        """Mark a running run as killed if its stage is not locked. Returns whether it did."""
        with suppress(StageLockedError), StoredStage(self.home, run.key).lock():
            if (latest := self.get(run.id)) and latest.status == "running":
                self.save(evolve(latest, status="killed", ended=time.time()))
                return True
        return False

    def read_curves(self, run: Run) -> Curves:
        """Return each metric's [step, value] pairs. A run that reused its stage has none."""
        path = self.home.runs_directory / run.id / "curves.json"
        if (curves := read_json_or_none(path)) is None and path.exists():
            log.warning(
                "%s: is damaged, so its curves are skipped. `robustqa run --force` records them "
                "again.",
                path,
            )
        return curves or {}

    def save_curves(self, run: Run, curves: Curves) -> None:
        write_json(self.home.runs_directory / run.id / "curves.json", curves)

    def get_evaluation(self, run: Run, group: str) -> StoredEvaluation:
        return StoredEvaluation(self.home, run.evaluations[group])

    def verify_evaluations(self, run: Run) -> bool:
        return all(self.get_evaluation(run, group).verify() for group in run.evaluations)

    def find_model(self, run: Run) -> Path | None:
        """Return the run's model directory, unless it was freed or now holds other weights."""
        directory = self.home.path / run.model if run.model else None
        metadata = StoredStage(self.home, run.key).read_metadata()
        if directory is None or metadata is None or not directory.exists():
            return None
        is_match = metadata.id == run.training or metadata.weights_digest == run.weights_digest
        return directory if is_match else None

    def verify_model(self, run: Run) -> Path:
        """Return the run's model directory. Raises `UserError` if it is missing or modified."""
        directory = self.find_model(run)
        if directory and StoredStage(self.home, run.key).verify(directory):
            return directory
        subject = f"the model of the run '{run.id}' ({run.name})"
        if directory:
            raise UserError(
                f"{subject} was modified or damaged in {directory}. Run '{run.study}' again to "
                "restore it."
            )
        cause = "was removed or retrained" if run.model else "was never finished"
        for other in reversed(self.list_runs()):
            if (other.name, other.suite) == (run.name, run.suite) and self.find_model(other):
                raise UserError(f"{subject} {cause}. Use '{other.id}', the newest with that name.")
        raise UserError(
            f"{subject} {cause}. Run '{run.study}' again. If that gives other weights, use the "
            "new run's id, which `robustqa runs` lists."
        )
