"""Progress bars on standard error."""

import logging
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from datetime import timedelta

from rich.console import Console
from rich.markup import escape
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TaskProgressColumn

from robustqa.errors import escape_control_characters

LOG_INTERVAL_SECONDS = 30

log = logging.getLogger(__name__)
stderr = Console(stderr=True, highlight=False, markup=False, emoji=False, soft_wrap=True)


@contextmanager
def show_progress(label: str, total: int, initial: int = 0) -> Iterator[Callable[[int], None]]:
    """Yield a function that advances a progress bar from `initial` towards `total`.

    Without a terminal, it logs at most one line every `LOG_INTERVAL_SECONDS` instead.
    """
    label = escape_control_characters(label)
    bar = Progress(
        "{task.description}",
        BarColumn(),
        TaskProgressColumn(),
        "{task.fields[eta]}",
        MofNCompleteColumn(),
        console=stderr,
        transient=True,
        refresh_per_second=2,
        disable=not (stderr.is_terminal or stderr.is_jupyter),
    )
    bar.add_task(escape(label), total=total, completed=initial, eta="-:--:--")
    (task,) = bar.tasks
    start_time = last_log_time = time.monotonic()

    def advance(amount: int) -> None:
        nonlocal last_log_time
        now = time.monotonic()
        # Calls arrive in bursts, and the ETA is accurate only after one: log before updating.
        if bar.disable and now - last_log_time > LOG_INTERVAL_SECONDS:
            last_log_time = now
            if task.completed > initial:
                log.info("%s: %d of %d, %s left", label, task.completed, total, task.fields["eta"])
        completed = task.completed + amount
        eta_seconds = (now - start_time) * (total - completed) / (completed - initial)
        bar.update(task.id, completed=completed, eta=str(timedelta(seconds=round(eta_seconds))))

    with bar:
        yield advance


def track_progress[T](items: Iterable[T], label: str, total: int) -> Iterator[T]:
    """Yield `items` while showing a progress bar."""
    with show_progress(label, total) as advance:
        for item in items:
            advance(1)
            yield item
