"""Resolves a model reference: a directory, a run id or a hub name, in that order."""

from pathlib import Path

from robustqa.files import PathLike
from robustqa.model.pretrained import find_model
from robustqa.store.home import Home
from robustqa.store.runs import RunRepository


def resolve_model(model: PathLike, home: Home) -> Path:
    runs = RunRepository(home)
    if Path(model).is_dir() or (run := runs.find(str(model))) is None:
        return find_model(model)
    return runs.verify_model(run)
