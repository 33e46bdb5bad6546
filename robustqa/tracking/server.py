"""`robustqa.ui`."""

import atexit
import socket
import subprocess
import sys
import tempfile
import time
import webbrowser
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from http.client import HTTPConnection
from pathlib import Path
from typing import TypedDict
from urllib.parse import quote

import orjson

from robustqa.errors import UserError
from robustqa.files import PathLike
from robustqa.store.home import Home
from robustqa.tracking.backend import TrackingBackend
from robustqa.tracking.library import get_subprocess_environment
from robustqa.tracking.sync import MlflowSync

HOST = "127.0.0.1"
DEFAULT_PORT = 5000
STARTUP_TIMEOUT_SECONDS = 180
_EXPERIMENT_ENDPOINT = "/api/2.0/mlflow/experiments/get-by-name?experiment_name={}"
# Without the query, MLflow shows its menus for generative models.
_RUNS_PAGE = "#/experiments/{}/runs?workflowType=machine_learning"

ServerProcess = subprocess.Popen[bytes]


class UiResult(TypedDict):
    url: str
    home: str
    pid: int | None
    """The server's process id. None if `MLFLOW_TRACKING_URI` points to an existing server."""


def ui(*, port: int | None = None, browser: bool = True, home: PathLike | None = None) -> UiResult:
    """Serve the MLflow UI on 127.0.0.1 until the Python process exits.

    Args:
        port: The port to listen on. Defaults to 5000, or to any free port if 5000 is in use.
        browser: Open the UI in a web browser.
        home: The store directory. Defaults to `$ROBUSTQA_HOME`, then `./.robustqa`.

    Returns:
        A dict with the `url` of the runs page, the `home` and the server's `pid`. If
        `MLFLOW_TRACKING_URI` points to a server, none is started and `pid` is None.

    Raises:
        UserError: If the home has no runs, `port` is unavailable, the MLflow backend cannot be
            opened, or the server fails to start.
    """
    stack = ExitStack()
    result, _ = stack.enter_context(serve_ui(port=port, browser=browser, home=home))
    atexit.register(stack.close)
    return result


@contextmanager
def serve_ui(
    *, port: int | None, browser: bool, home: PathLike | None
) -> Iterator[tuple[UiResult, ServerProcess | None]]:
    store = Home.resolve(home)
    mlflow_sync = MlflowSync(store)
    backend, server = mlflow_sync.backend, None
    if not backend.is_missing:
        mlflow_sync.check_backend()
    mlflow_sync.flush_outbox()
    with ExitStack() as stack:
        if backend.is_server:
            url = backend.redact_credentials(backend.uri)
        elif backend.is_missing:
            raise UserError(f"{store.path}: holds no runs. Use `robustqa run` first, or --home.")
        else:
            port = _select_port(port)
            log_path = Path(stack.enter_context(tempfile.TemporaryDirectory()), "server.log")
            server = stack.enter_context(_start_server(backend, port, log_path))
            stack.callback(server.terminate)
            url = f"http://{HOST}:{port}/{_wait_for_runs_page(server, backend, port, log_path)}"
        if browser:
            webbrowser.open(url)
        yield {"url": url, "home": str(store.path), "pid": server.pid if server else None}, server


def _select_port(requested_port: int | None) -> int:
    for port in [DEFAULT_PORT, 0] if requested_port is None else [requested_port]:
        with suppress(OSError, OverflowError), socket.create_server((HOST, port)) as listener:
            return int(listener.getsockname()[1])
    raise UserError(
        f"--port {requested_port}: is in use or not allowed. Choose another or omit it."
    )


def _start_server(backend: TrackingBackend, port: int, log_path: Path) -> ServerProcess:
    environment = get_subprocess_environment() | {
        # The URI may contain a password, and other users can read command-line arguments.
        "MLFLOW_BACKEND_STORE_URI": backend.uri,
        # The UI needs neither the AI gateway nor job worker processes.
        "MLFLOW_ENABLE_AI_GATEWAY": "false",
        "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
    }
    command = [sys.executable, "-m", "mlflow", "server", "--host", HOST, "--port", str(port)]
    command += ["--workers", "1", "--no-serve-artifacts"]
    command += ["--default-artifact-root", str(backend.artifact_location)]
    with log_path.open("wb") as output:
        return subprocess.Popen(
            command, cwd=log_path.parent, env=environment, stdout=output, stderr=output
        )


def _wait_for_runs_page(
    server: ServerProcess, backend: TrackingBackend, port: int, log_path: Path
) -> str:
    """Wait until the server responds, and return the URL fragment of the runs page."""
    deadline = time.monotonic() + STARTUP_TIMEOUT_SECONDS
    while server.poll() is None and time.monotonic() < deadline:
        connection = HTTPConnection(HOST, port, timeout=STARTUP_TIMEOUT_SECONDS)
        try:
            connection.request("GET", _EXPERIMENT_ENDPOINT.format(quote(backend.experiment_name)))
            experiment = orjson.loads(connection.getresponse().read()).get("experiment")
            return _RUNS_PAGE.format(experiment["experiment_id"]) if experiment else ""
        except OSError:
            time.sleep(0.2)
        finally:
            connection.close()
    output = backend.redact_credentials(log_path.read_text(errors="replace"))
    last_line = output.strip().rpartition("\n")[2]
    cause = last_line or f"no response in {STARTUP_TIMEOUT_SECONDS} seconds"
    raise UserError(f"MLflow's server did not start ({cause}). Fix that cause, and try again.")
