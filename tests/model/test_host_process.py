"""The Python API leaves the global state of its process unchanged."""

import ctypes
import logging
import platform
from unittest import mock

import huggingface_hub
import pytest
import torch
from huggingface_hub import constants
from huggingface_hub.utils import are_progress_bars_disabled, disable_progress_bars
from transformers.utils import logging as transformers_logging

import robustqa
from robustqa.model import allocator
from robustqa.model.hub import HubModel


@pytest.fixture
def libc(monkeypatch):
    """Records allocator calls, in a process whose allocator is not tuned."""
    recorder = mock.Mock()
    for name in ("mallopt", "malloc_trim"):
        monkeypatch.setattr(ctypes.CDLL, name, getattr(recorder, name), raising=False)
    monkeypatch.setattr(platform, "libc_ver", lambda: ("glibc", "2.41"))
    monkeypatch.setattr(allocator, "_tuned_libc", None)
    # Any heap size then counts as too much growth.
    monkeypatch.setattr(allocator, "MAX_HEAP_GROWTH_BYTES", -(2**60))
    return recorder


def test_reader_load_and_run_do_not_call_the_allocator(libc, experiment, home):
    robustqa.Reader.load(experiment["model"]).answer("Where?", "In the attic.")
    robustqa.run(experiment)
    assert libc.mock_calls == []


@pytest.mark.skipif(platform.system() != "Linux", reason="the heap guard reads /proc")
def test_the_heap_guard_trims_only_a_tuned_allocator(libc):
    def run_steps():
        guard = allocator.HeapGuard()
        for _ in range(3):
            guard.after_step()

    run_steps()
    assert libc.mock_calls == []
    allocator.tune_allocator()
    run_steps()
    assert (libc.mallopt.call_count, libc.malloc_trim.call_count) == (2, 1)


def test_loading_is_silent_and_restores_logging_progress_bars_and_rng(
    get_tiny_model, caplog, capfd
):
    directory = get_tiny_model("bert")
    caplog.set_level(logging.NOTSET, "transformers")
    rng_state = torch.get_rng_state()
    capfd.readouterr()
    disable_progress_bars("application")
    robustqa.Reader.load(directory)
    assert are_progress_bars_disabled("application")
    assert capfd.readouterr() == ("", "")
    assert logging.getLogger("transformers").level == logging.NOTSET
    assert transformers_logging.set_tqdm_hook(None) is None
    assert torch.equal(torch.get_rng_state(), rng_state)


def test_hub_timeouts_are_limited_only_during_a_download(monkeypatch):
    def get_timeouts():
        return constants.HF_HUB_ETAG_TIMEOUT, constants.HF_HUB_DOWNLOAD_TIMEOUT

    def snapshot_download(*arguments, **options):
        raise OSError(f"timeouts {get_timeouts()}")

    monkeypatch.setattr(constants, "HF_HUB_ETAG_TIMEOUT", 10**9)
    monkeypatch.setattr(constants, "HF_HUB_DOWNLOAD_TIMEOUT", 5)
    monkeypatch.setattr(huggingface_hub, "snapshot_download", snapshot_download)
    with pytest.raises(robustqa.UserError, match=r"timeouts \(86400, 5\)"):
        HubModel.parse("someone/tiny").download_snapshot([])
    assert get_timeouts() == (10**9, 5)
