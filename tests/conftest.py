import copy
import functools
import gc
import json
import os
import shutil
import subprocess
import sys

import pytest
from hypothesis import settings

# Tiny models gain nothing from threads, and tests run in parallel.
os.environ["OMP_NUM_THREADS"] = "1"
os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"
os.environ["HF_HUB_OFFLINE"] = "1"
for name in ("MLFLOW_TRACKING_URI", "ROBUSTQA_HOME"):
    os.environ.pop(name, None)

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="module", autouse=True)
def freeze_imported_objects():
    """Each stage collects garbage, which takes half a second if it scans all imported libraries."""
    gc.collect()
    gc.freeze()
    yield
    gc.unfreeze()


@pytest.fixture(scope="session")
def shared_experiment(tmp_path_factory):
    from robustqa.testing import tiny_experiment

    return tiny_experiment(tmp_path_factory.mktemp("tiny"))


@pytest.fixture
def experiment(shared_experiment):
    """A tiny experiment. A test may modify its settings, but its files are shared."""
    return copy.deepcopy(shared_experiment)


@pytest.fixture(scope="session")
def full_suite_directory(tmp_path_factory):
    """Empty files in the layout of the `full` suite. Loading an experiment does not read them."""
    from robustqa.experiment.layers import get_builtin_directory

    directory = tmp_path_factory.mktemp("course")
    suite = json.loads((get_builtin_directory() / "suites/full.json").read_text())
    for group in suite["data"].values():
        for path in group.values():
            (directory / path).parent.mkdir(exist_ok=True)
            (directory / path).touch()
    return directory


@pytest.fixture(scope="session")
def empty_database(tmp_path_factory):
    from robustqa.store.home import Home
    from robustqa.tracking.backend import TrackingBackend

    backend = TrackingBackend.from_home(Home.resolve(tmp_path_factory.mktemp("template")))
    backend.create_database()
    return backend.database_path


@pytest.fixture
def home(tmp_path, empty_database, monkeypatch):
    """The default home. Its MLflow database is copied, because creating one takes seconds."""
    directory = tmp_path / "home"
    directory.mkdir()
    shutil.copy(empty_database, directory)
    monkeypatch.setenv("ROBUSTQA_HOME", str(directory))
    return directory


@pytest.fixture
def run_cli(tmp_path):
    """Runs the command in a subprocess in `tmp_path`. `check=False` asserts that it fails."""

    def run(*arguments, check=True):
        command = [sys.executable, "-m", "robustqa", *map(str, arguments)]
        result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=300)
        assert (result.returncode == 0) == check, result.stderr
        return result

    return run


@pytest.fixture(scope="session")
def get_tiny_model(tmp_path_factory):
    """Returns the directory of a tiny model, given the name of its architecture."""
    from robustqa.testing import tiny_model

    return functools.cache(lambda name: tiny_model(tmp_path_factory.mktemp(name), name))
