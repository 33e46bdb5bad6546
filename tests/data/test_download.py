"""Downloads, against a server on the loopback address."""

import gzip
import hashlib
import json
import tempfile
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from robustqa import UserError, fetch_data, read_data
from robustqa.data.download import IN_TRAIN, OUT_OF_DOMAIN, RemoteFile


def build_paragraph(number):
    label = {"text": "two- person", "char_spans": [[2, 11]]}
    question = {"question": "Who?", "answers": ["two- person"], "detected_answers": [label]}
    return {
        "context": f"A two-person crew runs crane {number}.",
        "qas": [{**question, "qid": f"{number}-{n}"} for n in range(1 + number % 3)],
    }


LINES = [{"header": {"dataset": "Cranes"}}, *map(build_paragraph, range(210))]
BODY = gzip.compress("\n".join(map(json.dumps, LINES)).encode())
MD5 = hashlib.md5(BODY).hexdigest()
FILES = [
    RemoteFile("squad", IN_TRAIN, "ok.gz", MD5),
    RemoteFile("race", OUT_OF_DOMAIN, "ok.gz", MD5),
]


class DownloadHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(404 if self.path == "/absent.gz" else 200)
        self.send_header("Content-Length", str(len(BODY)))
        self.end_headers()
        self.wfile.write(
            {"/truncated.gz": BODY[:100], "/corrupt.gz": BODY[::-1]}.get(self.path, BODY)
        )


@pytest.fixture
def base_url(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with HTTPServer(("127.0.0.1", 0), DownloadHandler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def test_the_layout_splits_by_passage_and_keeps_gold_texts(tmp_path, base_url, caplog):
    fetch_data(tmp_path, base_url=base_url, files=FILES)
    assert "not the course's original split" in caplog.text
    examples = read_data(tmp_path / "indomain_train/squad").examples
    assert len(examples) == 420
    assert (examples[0].answers, examples[0].spans) == (("two- person",), ((2, 12),))
    parts = [read_data(tmp_path / directory / "race").examples for directory in OUT_OF_DOMAIN]
    assert [len(part) for part in parts] == [127, 127, 166]
    assert sum(len({example.context for example in part}) for part in parts) == 210


def test_the_seed_determines_the_split(tmp_path, base_url):
    def fetch_validation_split(directory, seed):
        fetch_data(tmp_path / directory, seed=seed, base_url=base_url, files=FILES[1:])
        return (tmp_path / directory / "oodomain_val/race").read_bytes()

    expected = fetch_validation_split("a", 0)
    assert fetch_validation_split("b", 0) == expected
    assert fetch_validation_split("c", 1) != expected


def test_existing_files_are_neither_overwritten_nor_downloaded(tmp_path, base_url):
    existing_paths = [tmp_path / "indomain_train/squad", tmp_path / "oodomain_val/race"]
    for path in existing_paths:
        path.parent.mkdir()
        path.write_text("existing")
    files = [FILES[0]._replace(path="absent.gz"), FILES[1]]
    written, kept = fetch_data(tmp_path, base_url=base_url, files=files)
    assert kept == existing_paths
    assert [path.read_text() for path in existing_paths] == ["existing", "existing"]
    assert [path.parent.name for path in written] == ["oodomain_train", "oodomain_test"]


@pytest.mark.parametrize("path", ["absent.gz", "truncated.gz", "corrupt.gz"])
def test_a_failed_download_leaves_no_files(tmp_path, base_url, path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    with pytest.raises(UserError, match=f"{path}: the download failed"):
        fetch_data(tmp_path / "data", base_url=base_url, files=[FILES[0]._replace(path=path)])
    assert not list(tmp_path.iterdir())
