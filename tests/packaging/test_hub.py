"""Loads models by hub name, from a mock hub on loopback."""

import hashlib
import json
import os
import socket
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from types import SimpleNamespace
from urllib.parse import urlsplit

import pytest
from support.models import load_qa_model

NAME, COMMIT, NEWER_COMMIT = "someone/tiny", "a" * 40, "b" * 40
ROBUSTQA_FILES = {"robustqa.json": b"{}", "robustqa_passages.json": b"[]"}
FIND_MODEL_SCRIPT = f"from robustqa.model.pretrained import find_model; print(find_model('{NAME}'))"


@pytest.fixture
def run_python(tmp_path):
    """The hub's client reads its settings on import, so each call is a fresh process."""

    def run(port, *arguments, **settings):
        environment = {key: value for key, value in os.environ.items() if "HF_" not in key}
        environment |= {
            "HF_HOME": str(tmp_path / "hf"),
            "HF_ENDPOINT": f"http://127.0.0.1:{port}",
            "NO_PROXY": "127.0.0.1",
            **settings,
        }
        command = [sys.executable, *arguments]
        return subprocess.run(
            command, cwd=tmp_path, env=environment, capture_output=True, text=True, timeout=200
        )

    return run


@pytest.fixture
def unresponsive_socket():
    """A bound socket. Connections fail until `listen`, and then hang."""
    with socket.socket() as bound_socket:
        bound_socket.bind(("127.0.0.1", 0))
        yield bound_socket


@pytest.fixture
def files(experiment):
    return read_files(experiment["model"])


@pytest.fixture
def hub(files):
    """One repository. `errors` maps a part of a URL path to a status and an error code."""
    state = SimpleNamespace(commits={COMMIT: files}, refs={"main": COMMIT}, errors={}, requests=[])

    class Handler(BaseHTTPRequestHandler):
        def do_HEAD(self):
            state.requests.append(self.path)
            status, headers, body = build_response(state, urlsplit(self.path).path)
            self.send_response(status)
            for name, value in {**headers, "Content-Length": len(body)}.items():
                self.send_header(name, str(value))
            self.end_headers()
            return body

        def do_GET(self):
            self.wfile.write(self.do_HEAD())

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        state.port = server.server_port
        yield state
        server.shutdown()


def build_response(hub, path):
    for part, (status, code) in hub.errors.items():
        if part in path:
            return status, {"X-Error-Code": code}, b""
    route, revision, name = [*path.partition(NAME)[2].split("/")[1:], "", "", ""][:3]
    commit = hub.refs.get(revision or "main", revision)
    if commit not in hub.commits:
        return 404, {"X-Error-Code": "RevisionNotFound"}, b""
    files, headers = hub.commits[commit], {"X-Repo-Commit": commit}
    hashes = {file: hashlib.sha1(body).hexdigest() for file, body in files.items()}
    if route == "resolve":
        if name not in files:
            return 404, {**headers, "X-Error-Code": "EntryNotFound"}, b""
        return 200, {**headers, "ETag": hashes[name]}, files[name]
    listing = [{"type": "file", "path": f, "size": len(files[f]), "oid": hashes[f]} for f in files]
    info = {"id": NAME, "sha": commit, "siblings": [{"rfilename": file} for file in files]}
    return 200, headers, json.dumps(listing if route == "tree" else info).encode()


def read_files(directory):
    return {file.name: file.read_bytes() for file in Path(directory).iterdir()}


@pytest.fixture
def find_in_subprocess(run_python, hub):
    """`find_model` in a new process. It returns the directory, or raises with standard error."""

    def find_model(model=NAME, *, weights=True, port=hub.port, **settings):
        code = (
            "from robustqa.model.pretrained import find_model\n"
            f"print(find_model({model!r}, require_weights={weights}))"
        )
        result = run_python(port, "-c", code, **settings)
        if result.returncode:
            raise RuntimeError(result.stderr.splitlines()[-1])
        return Path(result.stdout.strip())

    return find_model


@pytest.fixture
def write_cache(tmp_path):
    """Cache files as a per-file download does: with no listing of the repository."""

    def write_snapshot(files):
        repository = tmp_path / "hf" / "hub" / "models--someone--tiny"
        snapshot = repository / "snapshots" / COMMIT
        snapshot.mkdir(parents=True)
        for name, body in files.items():
            (snapshot / name).write_bytes(body)
        (repository / "refs").mkdir()
        (repository / "refs" / "main").write_text(COMMIT)
        return snapshot

    return write_snapshot


def test_a_run_on_a_cached_model_never_connects(
    run_python, find_in_subprocess, hub, experiment, home, tmp_path
):
    find_in_subprocess()
    hub.requests.clear()
    (tmp_path / "experiment.json").write_text(
        json.dumps({**experiment, "model": f"{NAME}@{COMMIT}"})
    )
    result = run_python(hub.port, "-m", "robustqa", "run", "experiment.json")
    assert result.returncode == 0, result.stderr
    assert hub.requests == []


def test_an_uncached_model_without_a_network_is_a_short_error(run_python, unresponsive_socket):
    stderr = run_python(unresponsive_socket.getsockname()[1], "-c", FIND_MODEL_SCRIPT).stderr
    assert f"UserError: the model '{NAME}' is not a directory" in stderr
    assert "Retrying" not in stderr


def test_a_model_is_downloaded_once_and_without_code_or_pickles(find_in_subprocess, hub, files):
    hub.commits[COMMIT] = {**files, "pytorch_model.bin": b"1", "modeling.py": b"2"}
    directory = find_in_subprocess()
    assert read_files(directory) == files
    hub.requests.clear()
    assert (find_in_subprocess(), hub.requests) == (directory, [])


def test_weights_are_downloaded_only_once_they_are_needed(find_in_subprocess, files):
    assert read_files(find_in_subprocess(weights=False)).keys() == files.keys() - {
        "model.safetensors"
    }
    assert read_files(find_in_subprocess()) == files


def test_a_timeout_of_many_years_still_downloads(find_in_subprocess, files):
    timeouts = dict.fromkeys(["HF_HUB_ETAG_TIMEOUT", "HF_HUB_DOWNLOAD_TIMEOUT"], "1000000000")
    assert read_files(find_in_subprocess(**timeouts)) == files


def test_a_model_that_transformers_cached_gets_the_settings_of_the_same_commit(
    run_python, find_in_subprocess, hub, files
):
    hub.commits[COMMIT] = {**files, **ROBUSTQA_FILES}
    code = (
        "from transformers import AutoModelForQuestionAnswering, AutoTokenizer\n"
        f"AutoModelForQuestionAnswering.from_pretrained({NAME!r})\n"
        f"AutoTokenizer.from_pretrained({NAME!r})"
    )
    result = run_python(hub.port, "-c", code)
    assert result.returncode == 0, result.stderr
    hub.commits[NEWER_COMMIT], hub.refs["main"] = files, NEWER_COMMIT

    directory = find_in_subprocess()
    assert read_files(directory) == {**files, **ROBUSTQA_FILES}
    hub.requests.clear()
    assert (find_in_subprocess(), hub.requests) == (directory, [])


def test_the_hub_is_queried_once_for_a_cached_model_without_settings(
    find_in_subprocess, hub, files, write_cache
):
    snapshot = write_cache(files)
    assert find_in_subprocess() == snapshot
    hub.requests.clear()
    assert (find_in_subprocess(), hub.requests) == (snapshot, [])


@pytest.mark.parametrize(
    "missing_file", ["model-00002-of-00002.safetensors", "tokenizer_config.json"]
)
def test_an_interrupted_download_is_completed(find_in_subprocess, hub, files, missing_file):
    shards = {f"model-0000{n}-of-00002.safetensors": files["model.safetensors"] for n in (1, 2)}
    index = {"weight_map": {f"key_of_{name}": name for name in shards}}
    files |= {**shards, "model.safetensors.index.json": json.dumps(index).encode()}
    del files["model.safetensors"]
    (find_in_subprocess() / missing_file).unlink()
    with pytest.raises(RuntimeError, match=f"UserError: .*{missing_file}"):
        find_in_subprocess(HF_HUB_OFFLINE="1")
    assert read_files(find_in_subprocess()) == files


def test_offline_a_cached_model_without_settings_is_used(find_in_subprocess, files, write_cache):
    snapshot = write_cache(files)
    assert find_in_subprocess(HF_HUB_OFFLINE="1") == snapshot


def test_a_hub_that_hangs_does_not_block_a_cached_model(
    find_in_subprocess, unresponsive_socket, files, write_cache
):
    snapshot = write_cache(files)
    unresponsive_socket.listen()
    assert (
        find_in_subprocess(port=unresponsive_socket.getsockname()[1], HF_HUB_ETAG_TIMEOUT="1")
        == snapshot
    )


def test_offline_a_robustqa_model_is_never_used_without_its_settings(
    find_in_subprocess, experiment, write_cache, tmp_path
):
    load_qa_model(experiment["model"]).save(tmp_path / "saved")
    snapshot = write_cache(read_files(tmp_path / "saved"))
    with pytest.raises(RuntimeError, match=r"UserError: .* lacks robustqa\.json"):
        find_in_subprocess(HF_HUB_OFFLINE="1")
    (snapshot / "robustqa.json").write_text("{}")
    assert find_in_subprocess(HF_HUB_OFFLINE="1") == snapshot


def test_offline_a_redundant_vocabulary_is_not_needed(find_in_subprocess, files):
    files["vocab.txt"] = b"[PAD]"
    directory = find_in_subprocess()
    (directory / "vocab.txt").unlink()
    assert find_in_subprocess(HF_HUB_OFFLINE="1") == directory


def test_a_revision_selects_the_files_of_its_commit(find_in_subprocess, hub, files):
    hub.commits[NEWER_COMMIT], hub.refs["v2"] = {**files, **ROBUSTQA_FILES}, NEWER_COMMIT
    assert read_files(find_in_subprocess()) == files
    assert read_files(find_in_subprocess(f"{NAME}@v2")) == {**files, **ROBUSTQA_FILES}
    hub.requests.clear()
    assert (find_in_subprocess(f"{NAME}@v2").name, hub.requests) == (NEWER_COMMIT, [])
    with pytest.raises(RuntimeError, match=r"UserError: .* has no revision 'v3'"):
        find_in_subprocess(f"{NAME}@v3")


@pytest.mark.parametrize(
    ("errors", "cause"),
    [
        ({"/resolve/": (401, "GatedRepo")}, "is gated"),
        ({"/resolve/": (403, "GatedRepo")}, "is gated"),
        ({"/": (401, "RepoNotFound")}, "is private or does not exist"),
    ],
)
def test_a_restricted_model_error_explains_how_to_log_in(find_in_subprocess, hub, errors, cause):
    hub.errors = errors
    with pytest.raises(RuntimeError, match=f"UserError: .*{cause}.*hf auth login"):
        find_in_subprocess()
