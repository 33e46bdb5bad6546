import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import time
from contextlib import chdir, contextmanager, suppress
from http.client import HTTPConnection
from pathlib import Path

import pytest
from typer.testing import CliRunner

import robustqa
from robustqa import UserError
from robustqa.cli.app import app

PLUGIN = """
import attrs, robustqa

@attrs.frozen
class RepeatQuestion:
    def format(self, prompt):
        return attrs.evolve(prompt, question=prompt.question * 2)

@robustqa.hookimpl
def robustqa_formatters():
    return {"repeat": RepeatQuestion}
"""
SETTINGS = {
    "windows": {"length": 48, "overlap": 8},
    "formatters": [
        {"name": "repeat", "package": "repeat.py", "options": {}, "digest": "outdated"},
        {"name": "prefix", "package": "robustqa", "options": {}},
    ],
    "decoding": {"max_answer_tokens": 4, "no_answer_threshold": 50.0},
}
ROWS = [
    {"question": "Where?", "context": "The kettle is in the attic. " * 12, "domain": "letters"},
    {"question": "NA", "context": "Le café 😀 est in the old mill.", "domain": "logs"},
    {"question": "12", "context": "", "domain": "logs"},
    {"question": "Who?", "context": ["", "Ada signed it.", "Bo left."], "domain": "logs"},
]


def copy_model(parent, get_tiny_model):
    directory = shutil.copytree(get_tiny_model("distilbert"), parent / "model")
    (directory / "robustqa.json").write_text(json.dumps(SETTINGS))
    return directory


@pytest.fixture(scope="module")
def exported(get_tiny_model, tmp_path_factory):
    """An export whose sources are deleted, `Reader`'s answers, and the exported files' bytes."""
    tmp_path = tmp_path_factory.mktemp("exported")
    model, plugin = copy_model(tmp_path, get_tiny_model), tmp_path / "repeat.py"
    plugin.write_text(PLUGIN)
    (tmp_path / "pyproject.toml").write_text('[project]\nname = "private"\n')
    (tmp_path / "uv.lock").write_text("version = 1\n")
    reader = robustqa.Reader.load(model, plugins=[plugin], accept_formatter_changes=True)
    answers = reader.answer_many(ROWS)
    assert answers[0].alternatives
    assert answers[-1].context_index > 0
    command = ["export", "model", "--format", "mlflow", "--output", "out", "--plugin", plugin.name]
    command.append("--accept-formatter-changes")
    with chdir(tmp_path):
        result = CliRunner().invoke(app, [*command, "--json"], catch_exceptions=False)
    assert "MLmodel" in json.loads(result.stdout)["files"]
    shutil.rmtree(model)
    for name in (plugin.name, "pyproject.toml", "uv.lock"):
        (tmp_path / name).unlink()
    assert [path.name for path in tmp_path.iterdir()] == ["out"]
    contents = {
        path.name: path.read_bytes() for path in (tmp_path / "out").rglob("*") if path.is_file()
    }
    expected = [
        {**serialize_span(a), "alternatives": list(map(serialize_span, a.alternatives))}
        for a in answers
    ]
    return (tmp_path / "out").rename(tmp_path / "moved"), expected, contents


def serialize_span(answer):
    fields = {name: getattr(answer, name) for name in ("text", "start", "end", "context_index")}
    return {**fields, "score": pytest.approx(answer.score, rel=1e-4)}


@contextmanager
def serve_model(directory):
    """Yields a function that posts JSON to `mlflow models serve`."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]

    def request(method, path, body=None):
        connection = HTTPConnection("127.0.0.1", port, timeout=60)
        connection.request(method, path, body, {"Content-Type": "application/json"})
        with connection.getresponse() as response:
            return response.status, response.read()

    command = [sys.executable, "-m", "mlflow", "models", "serve", "--model-uri", directory]
    command += ["--env-manager", "local", "--host", "127.0.0.1", "--port", str(port)]
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    server = subprocess.Popen(command, env={**os.environ, "PATH": path}, start_new_session=True)
    try:
        for _ in range(1500):
            assert server.poll() is None
            with suppress(ConnectionError):
                request("GET", "/ping")
                break
            time.sleep(0.2)
        yield lambda document: request("POST", "/invocations", json.dumps(document))
    finally:
        with suppress(ProcessLookupError):
            os.killpg(server.pid, signal.SIGKILL)
        server.wait()


@pytest.mark.skipif(sys.platform == "win32", reason="The server is stopped by its process group.")
def test_the_server_gives_the_readers_answers(exported):
    directory, expected, _ = exported
    with serve_model(directory) as post:
        for layout in ("dataframe_records", "inputs"):
            status, body = post({layout: ROWS})
            assert (status, json.loads(body)) == (200, {"predictions": expected})
        assert post({"inputs": [{"question": "Where?", "context": "In the attic."}]})[0] == 200
        for row in ({"question": "Where?"}, {"question": "Where?", "context": 7}):
            status, body = post({"inputs": [row]})
            assert status == 400
            assert b"context" in body
        _, body = post({"inputs": ROWS[:1], "params": {"alternatives": 0}})
        assert json.loads(body) == {"predictions": [{**expected[0], "alternatives": []}]}


def test_an_export_has_no_project_files_or_absolute_paths(exported):
    directory, _, contents = exported
    assert not {"uv.lock", "pyproject.toml"} & contents.keys()
    for path in (directory.parent, Path(robustqa.__file__).parent):
        assert [name for name, data in contents.items() if bytes(path) in data] == []


def test_an_export_has_no_pickles_and_can_be_registered(exported, home, monkeypatch):
    import mlflow

    directory, expected, _ = exported
    assert not list(directory.rglob("*.pkl"))
    assert "robustqa==" in (directory / "requirements.txt").read_text()

    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{home}/mlflow.db")
    version = mlflow.register_model(directory.as_uri(), "reader").version
    assert mlflow.pyfunc.load_model(f"models:/reader/{version}").predict(ROWS) == expected


def test_a_missing_plugin_is_named_before_it_is_served(get_tiny_model, tmp_path):
    with pytest.raises(UserError, match=r"needs the formatter 'repeat' from repeat\.py"):
        robustqa.export(copy_model(tmp_path, get_tiny_model), tmp_path / "out", format="mlflow")
    assert not (tmp_path / "out").exists()


def test_an_edited_formatter_stops_the_export(get_tiny_model, tmp_path):
    plugin = tmp_path / "repeat.py"
    plugin.write_text(PLUGIN)
    model = copy_model(tmp_path, get_tiny_model)
    with pytest.raises(UserError, match="--accept-formatter-changes"):
        robustqa.export(model, tmp_path / "out", format="mlflow", plugins=[plugin])
    assert not (tmp_path / "out").exists()
