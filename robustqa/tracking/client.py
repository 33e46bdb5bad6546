"""Idempotent updates of MLflow runs.

Import and use this module only inside `configure_mlflow`.
"""

import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from mlflow import MlflowClient
from mlflow.entities import Dataset, DatasetInput, InputTag, Metric, Param, RunTag, ViewType
from mlflow.exceptions import MlflowException
from mlflow.store.tracking.sqlalchemy_store import SqlAlchemyStore

from robustqa.files import digest_json
from robustqa.serialization import unstructure
from robustqa.store.runs import Run, RunRepository
from robustqa.tracking import redaction
from robustqa.tracking.backend import TrackingBackend
from robustqa.tracking.failures import DeletedExperimentError
from robustqa.tracking.mapping import (
    MAX_KEY_LENGTH,
    build_params,
    build_tags,
    iter_final_metrics,
    sanitize_key,
)

ID_TAG = "robustqa.id"
SWEEP_TAG = "robustqa.sweep"


class TrackingClient:
    def __init__(self, backend: TrackingBackend) -> None:
        self._backend, self._runs = backend, RunRepository(backend.home)
        # MLflow's connection pool may point to a database file that was deleted and rebuilt.
        if engine := SqlAlchemyStore._engine_map.get(backend.uri):
            engine.dispose()
        self._mlflow = MlflowClient(backend.uri)

    def open_experiment(self) -> None:
        """Find or create the MLflow experiment. Call this before `update_run`."""
        name, location = self._backend.experiment_name, self._backend.artifact_location
        if (experiment := self._mlflow.get_experiment_by_name(name)) is None:
            # Without the tag, MLflow opens the experiment on its tracing pages.
            tags = {"mlflow.experimentKind": "custom_model_development"}
            with _suppress_error_code("RESOURCE_ALREADY_EXISTS"):
                self._mlflow.create_experiment(name, location, tags)
            experiment = self._mlflow.get_experiment_by_name(name)
        assert experiment is not None
        self._experiment_id = str(experiment.experiment_id)
        if experiment.lifecycle_stage == "deleted":
            raise DeletedExperimentError(
                f"the experiment '{name}', with the id {self._experiment_id}, is deleted"
            )

    def contains_run(self, mlflow_id: str) -> bool:
        """A soft-deleted run counts as present, so that it is not recreated."""
        return self._search_run(f"attributes.run_id = '{mlflow_id}'", ViewType.ALL) is not None

    def update_run(self, run: Run) -> str:
        """Create or update the MLflow run for `run`, and return its MLflow id."""
        data_directory = redaction.find_data_directory(run)
        run = redaction.make_data_paths_relative(run, data_directory)
        if not self._backend.receives_data:
            run, data_directory = redaction.remove_private_data(run), None
        parent_id = self._get_or_create_parent(run) if run.choices else None
        tags = {"mlflow.parentRunId": parent_id} if parent_id else {}
        mlflow_run = self._find_run(run.id) or self._create_run(run.id, run.name, run.started, tags)
        mlflow_id: str = mlflow_run.info.run_id
        is_active = mlflow_run.info.lifecycle_stage == "active"
        if is_active:
            self._log_batch(run, mlflow_run, data_directory)
            self._set_status(mlflow_id, run.status.upper(), run.ended)
        if parent_id:
            query = f"tags.`mlflow.parentRunId` = '{parent_id}' AND status = 'RUNNING'"
            status = "RUNNING" if self._search_run(query) else "FINISHED"
            self._set_status(parent_id, status, run.ended)
        # Artifacts are logged last, so that a rejected upload leaves no run in the RUNNING state.
        if is_active and run.status != "running":
            self._log_artifacts(run, mlflow_id)
        return mlflow_id

    def _get_or_create_parent(self, run: Run) -> str:
        """Return the MLflow id of the parent run that groups a sweep."""
        sweep_id = digest_json([run.study, run.suite])
        parent = self._search_run(f"tags.`{SWEEP_TAG}` = '{sweep_id}'")
        if parent is None:
            name = f"{run.study} ({run.suite})" if run.suite else run.study
            tags = {SWEEP_TAG: sweep_id, "robustqa.suite": run.suite or "none"}
            parent = self._create_run(sweep_id, name, run.started, tags)
        return str(parent.info.run_id)

    def _find_run(self, run_id: str) -> Any:
        return self._search_run(f"tags.`{ID_TAG}` = '{run_id}'", ViewType.ALL)

    def _search_run(self, query: str, view_type: int = ViewType.ACTIVE_ONLY) -> Any:
        matches = self._mlflow.search_runs([self._experiment_id], query, view_type, max_results=1)
        return next(iter(matches), None)

    def _create_run(self, run_id: str, name: str, started: float, tags: Mapping[str, str]) -> Any:
        all_tags = {ID_TAG: run_id, "mlflow.source.name": "robustqa", **tags}
        return self._mlflow.create_run(
            self._experiment_id, _to_milliseconds(started), all_tags, name[:MAX_KEY_LENGTH]
        )

    def _log_batch(self, run: Run, mlflow_run: Any, data_directory: Path | None) -> None:
        """Log the tags, and the metrics and parameters that `mlflow_run` does not have yet."""
        mlflow_id, logged = mlflow_run.info.run_id, mlflow_run.data
        timestamp = _to_milliseconds(time.time())
        final_values = {name: [[run.steps, v]] for name, v in iter_final_metrics(run)}
        metrics = []
        for name, curve in (self._runs.read_curves(run) | final_values).items():
            key = sanitize_key(name)
            history = (
                self._mlflow.get_metric_history(mlflow_id, key) if key in logged.metrics else []
            )
            logged_steps = {metric.step for metric in history}
            metrics += [
                Metric(key, value, timestamp, int(step))
                for step, value in curve
                if step not in logged_steps
            ]
        original = run.original and self._find_run(run.original)
        original_id = original.info.run_id if original else run.original
        tags = [RunTag(*tag) for tag in build_tags(run, original_id, data_directory).items()]
        params = [Param(k, v) for k, v in build_params(run).items() if k not in logged.params]
        self._mlflow.log_batch(mlflow_id, metrics, params, tags)
        if run.error is None and "robustqa.error" in logged.tags:
            self._mlflow.delete_tag(mlflow_id, "robustqa.error")

    def _log_artifacts(self, run: Run, mlflow_id: str) -> None:
        self._mlflow.log_dict(mlflow_id, unstructure(run.experiment), "experiment.json")
        if run.scores:
            self._mlflow.log_dict(mlflow_id, run.scores, "scores.json")
        for group in run.evaluations:
            path = self._runs.get_evaluation(run, group).predictions_path
            self._mlflow.log_artifact(mlflow_id, str(path), sanitize_key(group))
        inputs = [
            DatasetInput(
                Dataset(name, sha256[:32], "local", "{}"), [InputTag("mlflow.data.context", group)]
            )
            for group, datasets in run.datasets.items()
            for name, sha256 in datasets.items()
        ]
        if inputs:
            self._mlflow.log_inputs(mlflow_id, inputs)

    def _set_status(self, mlflow_id: str, status: str, ended: float | None) -> None:
        if status == "RUNNING":
            self._mlflow.update_run(mlflow_id, status)
        else:
            self._mlflow.set_terminated(mlflow_id, status, _to_milliseconds(ended or time.time()))


@contextmanager
def _suppress_error_code(error_code: str) -> Iterator[None]:
    try:
        yield
    except MlflowException as error:
        if error.error_code != error_code:
            raise


def _to_milliseconds(seconds: float) -> int:
    return int(seconds * 1000)
