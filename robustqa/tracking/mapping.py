"""Maps a run to MLflow parameters, tags and metrics."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from robustqa.experiment.sweeps import format_choices, format_value, shorten_axes
from robustqa.files import digest_json
from robustqa.serialization import unstructure
from robustqa.store.diff import flatten_json
from robustqa.store.runs import Run

MAX_KEY_LENGTH = 240
MAX_VALUE_LENGTH = 6000


def sanitize_key(key: str) -> str:
    """One invalid key fails an entire MLflow batch. A digest keeps sanitized keys distinct."""
    sanitized = re.sub(r"[^\w\-./ ]|(?<![^/])[./]+|/$", "_", key)[: MAX_KEY_LENGTH - 7]
    return key if sanitized == key else f"{sanitized}-{digest_json(key)[:6]}"


def build_params(run: Run) -> dict[str, str]:
    """Include earlier stages' settings, so that fine-tuned runs can be filtered by them."""
    settings = unstructure(run.experiment.truncate_after(run.stage))
    for key in ("description", "data", "compute", "format"):
        del settings[key]
    values = {
        # MLflow's columns and menus truncate a full path.
        **{axis: value for axis, value in shorten_axes(run.choices).items() if "." not in axis},
        **flatten_json({**settings, "runtime": run.runtime, "sha256": run.datasets}),
        "formatters": ", ".join(settings["formatters"]) or None,
        "suite": run.suite,
        "stage": run.stage,
        **{axis: value for axis, value in run.choices.items() if "." not in axis},
    }
    return _sanitize_items(values)


def build_tags(run: Run, original_id: str | None, data_directory: Path | None) -> dict[str, str]:
    values = {
        "mlflow.runName": _format_run_name(run)[:MAX_KEY_LENGTH],
        "robustqa.experiment": run.study,
        "robustqa.variant": run.variant,
        "robustqa.stage": run.stage,
        "robustqa.suite": run.suite,
        "robustqa.key": run.key,
        "robustqa.data_dir": data_directory and str(data_directory),
        "robustqa.reused_from": original_id,
        "robustqa.error": run.error,
        "mlflow.note.content": run.experiment.description or None,
        **{f"version.{name}": version for name, version in run.versions.items()},
        **{f"robustqa.{group}.chose": scores.get("chose") for group, scores in run.scores.items()},
    }
    return _sanitize_items(values)


def _format_run_name(run: Run) -> str:
    """Omit the study, which the sweep's parent run shows, to fit MLflow's narrow column."""
    return f"{format_choices(run.choices)} / {run.stage}" if run.choices else run.name


def iter_final_metrics(run: Run) -> Iterator[tuple[str, float]]:
    if run.status == "finished" and run.original is None:
        yield "tokens_per_second", run.tokens_per_second
        yield "kept_step", run.kept_step
    for group, scores in run.scores.items():
        for metric in ("em", "f1"):
            yield f"{group}/{metric}", scores["pooled"][metric]
            yield f"{group}/macro_{metric}", scores["macro"][metric]
            for name, dataset in scores["datasets"].items():
                yield f"{group}/{name}/{metric}", dataset[metric]
        for name, value in scores.get("last_step", {}).items():
            yield f"{group}/last_step_{name}", value


def _sanitize_items(values: dict[str, Any]) -> dict[str, str]:
    return {
        sanitize_key(key): format_value(value)[:MAX_VALUE_LENGTH]
        for key, value in values.items()
        if value is not None
    }
