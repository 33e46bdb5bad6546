import io
import logging
from types import SimpleNamespace

import pytest
from rich.console import Console

from robustqa import progress
from robustqa.progress import show_progress


@pytest.fixture
def clock(monkeypatch):
    clock = SimpleNamespace(now=0)
    monkeypatch.setattr(progress, "time", SimpleNamespace(monotonic=lambda: clock.now))
    return clock


def simulate_work(clock, advance, *, burst_count, burst_size, seconds):
    for _ in range(burst_count):
        clock.now += seconds
        for _ in range(burst_size):
            advance(1)


def test_eta_is_correct_for_bursts_of_updates(clock, caplog):
    with caplog.at_level(logging.INFO, "robustqa"), show_progress("Scoring", 6000) as advance:
        simulate_work(clock, advance, burst_count=3, burst_size=2000, seconds=60)
    assert caplog.messages == [
        "Scoring: 2000 of 6000, 0:02:00 left",
        "Scoring: 4000 of 6000, 0:01:00 left",
    ]


def test_eta_excludes_progress_from_before_a_resume(clock, caplog):
    with caplog.at_level(logging.INFO, "robustqa"), show_progress("Training", 100, 90) as advance:
        simulate_work(clock, advance, burst_count=4, burst_size=1, seconds=10)
    assert caplog.messages == ["Training: 93 of 100, 0:01:10 left"]


def test_terminal_shows_the_escaped_label_and_the_eta(clock, monkeypatch):
    terminal = io.StringIO()
    monkeypatch.setattr(progress, "stderr", Console(file=terminal, force_terminal=True, width=100))
    with show_progress("seed=[red]{0}\x1b[5m", 6000) as advance:
        simulate_work(clock, advance, burst_count=1, burst_size=2000, seconds=60)
    assert r"seed=[red]{0}\u001b[5m" in terminal.getvalue()
    assert "0:02:00" in terminal.getvalue()
