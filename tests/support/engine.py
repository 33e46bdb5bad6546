"""Helpers for tests that call `robustqa.run`: result accessors, MLflow queries, fault injection."""

import json
import multiprocessing
import os
import signal
import socket
import sys
from contextlib import contextmanager, nullcontext
from pathlib import Path
from unittest import mock

from mlflow import MlflowClient

import robustqa

PRELOADED_MODULES = [
    "robustqa.engine.train",
    "robustqa.tracking.client",
    "mlflow.store.tracking.sqlalchemy_store",
    "transformers.models.distilbert.modeling_distilbert",
    "transformers.models.bert.tokenization_bert",
    "torch._dynamo",
]
# A fork of the server starts immediately, whereas a new interpreter spends seconds on imports.
FORK_CONTEXT = multiprocessing.get_context("forkserver")
FORK_CONTEXT.set_forkserver_preload(PRELOADED_MODULES)


def list_stages(result):
    return [stage for variant in result["variants"] for stage in variant["stages"]]


def list_reused_flags(result):
    return [stage["reused"] for stage in list_stages(result)]


def read_weights(stage):
    return Path(stage["model"], "model.safetensors").read_bytes()


def add_finetune_stage(experiment, **settings):
    experiment["stages"]["finetune"] = {**experiment["stages"]["train"], **settings}
    return experiment


def create_mlflow_client(location):
    """`location` is the path of a home, or a tracking URI string."""
    uri = location if isinstance(location, str) else f"sqlite:///{location}/mlflow.db"
    return MlflowClient(uri)


def list_mlflow_runs(location):
    client = create_mlflow_client(location)
    return client.search_runs([client.get_experiment_by_name("robustqa").experiment_id])


def list_mlflow_statuses(location):
    return sorted((run.info.run_name, run.info.status) for run in list_mlflow_runs(location))


def find_free_port():
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return listener.getsockname()[1]


@contextmanager
def spy_on(target, call_number=None, action=None, predicate=lambda *args: True):
    """Yield a list with one item per call of `target`, an (owner, attribute name) pair.

    Calls `action` after call number `call_number` returns. Only calls whose positional arguments
    satisfy `predicate` are counted.
    """
    original, calls = getattr(*target), []

    def wrapper(*args, **kwargs):
        result = original(*args, **kwargs)
        if predicate(*args):
            calls.append(None)
            if len(calls) == call_number:
                action()
        return result

    with mock.patch.object(*target, wrapper):
        yield calls


def inject_signal(target, call_number, signal_number, path_name=None):
    """Signal this process after a call of `target`. `path_name` filters calls of a Path method."""
    return spy_on(
        target,
        call_number,
        lambda: os.kill(os.getpid(), signal_number),
        lambda path, *_: path_name is None or path.name == path_name,
    )


class RunProcess:
    """Calls `robustqa.run` in a subprocess, in the context `fault_injector(*injector_args)`."""

    def __init__(self, experiment, home, fault_injector=nullcontext, *injector_args, **options):
        self._receiver, sender = FORK_CONTEXT.Pipe(duplex=False)
        args = sender, dict(os.environ), experiment, home, fault_injector, injector_args, options
        self.process = FORK_CONTEXT.Process(target=_run_in_subprocess, args=args, daemon=True)
        self.process.start()
        sender.close()

    def wait(self):
        """Return the result, the exception as text, or the negated number of a fatal signal."""
        self.process.join(240)
        assert self.process.exitcode is not None, "The subprocess timed out."
        assert self.process.exitcode <= 0, "The subprocess crashed. See its stderr."
        return self.process.exitcode or json.loads(self._receiver.recv())


def _run_in_subprocess(
    sender, environment, experiment, home, fault_injector, injector_args, options
):
    # The fork server ignores an ImportError from a preloaded module.
    missing_modules = [name for name in PRELOADED_MODULES if name not in sys.modules]
    assert not missing_modules, f"The fork server could not import {missing_modules}."
    # A shell starts background jobs with SIGINT ignored, and subprocesses inherit that.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    os.environ.clear()
    os.environ.update(environment)
    try:
        with fault_injector(*injector_args):
            outcome = robustqa.run(experiment, home=home, **options)
    except (KeyboardInterrupt, Exception) as error:
        outcome = f"{type(error).__name__}: {error}"
    sender.send(json.dumps(outcome))
