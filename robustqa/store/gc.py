"""`robustqa.gc`: reports and frees the disk space that stages and checkpoints use."""

import shutil
from collections.abc import Iterable
from pathlib import Path
from typing import Literal, TypedDict

from robustqa.errors import UserError
from robustqa.files import PathLike
from robustqa.store.home import Home
from robustqa.store.runs import MIN_ID_PREFIX_LENGTH, RunRepository
from robustqa.store.stages import StageLockedError, StoredStage

ItemKind = Literal["stage", "checkpoint"]


class GcItem(TypedDict):
    key: str
    kind: ItemKind
    runs: list[str]
    """The names of the runs that use the stage."""
    bytes: int
    outcome: Literal["kept", "freed", "in use"]


class GcResult(TypedDict):
    items: list[GcItem]
    freed_bytes: int


def gc(
    *, checkpoints: bool = False, stages: Iterable[str] = (), home: PathLike | None = None
) -> GcResult:
    """List finished stages and the checkpoints of unfinished ones, and free the requested ones.

    Scores, predictions and anything that a running command uses are never freed.

    Args:
        checkpoints: Free the checkpoints of all unfinished stages.
        stages: The finished stages to free, by stage key or run id.
        home: The store directory. Defaults to `$ROBUSTQA_HOME`, then `./.robustqa`.

    Returns:
        A dict with `items` and `freed_bytes`. Each item has its `key`, `kind`, `runs`, size in
        `bytes`, and `outcome`, which is `kept`, `freed` or `in use`.

    Raises:
        UserError: If an entry of `stages` matches no stage or run, or a run without a model.
    """
    store = Home.resolve(home)
    finished = StoredStage.list_stages(store, store.stages_directory)
    requested_keys = {_resolve_stage_key(reference, finished, store) for reference in stages}
    run_names_by_key: dict[str, list[str]] = {}
    for run in RunRepository(store).list_runs():
        run_names_by_key.setdefault(run.key, []).append(run.name)

    def process_item(stage: StoredStage, kind: ItemKind, should_free: bool) -> GcItem:
        size = _measure_size(stage.directory if kind == "stage" else stage.work_directory)
        outcome = _free_item(stage, kind) if should_free else "kept"
        run_names = list(dict.fromkeys(run_names_by_key.get(stage.key, [])))
        return GcItem(key=stage.key, kind=kind, runs=run_names, bytes=size, outcome=outcome)

    unfinished = [s for s in StoredStage.list_stages(store, store.work_directory) if s.has_progress]
    items = [process_item(stage, "checkpoint", checkpoints) for stage in unfinished]
    items += [process_item(stage, "stage", stage.key in requested_keys) for stage in finished]
    freed_bytes = sum(item["bytes"] for item in items if item["outcome"] == "freed")
    return {"items": items, "freed_bytes": freed_bytes}


def _resolve_stage_key(reference: str, stages: list[StoredStage], home: Home) -> str:
    keys = [stage.key for stage in stages if stage.key.startswith(reference)]
    if len(keys) == 1 and len(reference) >= MIN_ID_PREFIX_LENGTH:
        return keys[0]
    runs = RunRepository(home)
    if (run := runs.find(reference)) is None:
        raise UserError(
            f"{home.path}: no stage key or run id matches '{reference}'. "
            "`robustqa gc` lists the keys."
        )
    if runs.find_model(run) is None:
        # The stage under its key may now hold another run's model.
        raise UserError(f"{home.path}: the run '{reference}' has no model to free.")
    return run.key


def _free_item(stage: StoredStage, kind: ItemKind) -> Literal["freed", "in use"]:
    try:
        with stage.lock_if_unused():
            if kind == "stage":
                stage.delete()
            else:
                shutil.rmtree(stage.work_directory, ignore_errors=True)
    except StageLockedError:
        return "in use"
    return "freed"


def _measure_size(directory: Path) -> int:
    """Return the size in bytes, counting hard-linked files once."""
    try:
        stats = [path.stat() for path in directory.rglob("*") if path.is_file()]
    except FileNotFoundError:
        # Another process renamed a file during the scan.
        return _measure_size(directory)
    return sum({stat.st_ino: stat.st_size for stat in stats}.values())
