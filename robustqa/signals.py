"""Handlers that turn SIGINT and SIGTERM into `KeyboardInterrupt`."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager

from attrs import frozen


def raise_on_interrupt() -> AbstractContextManager[None]:
    def raise_interrupt() -> None:
        raise KeyboardInterrupt

    return _install_handlers(raise_interrupt)


@contextmanager
def defer_interrupts() -> Iterator[threading.Event]:
    """Yield an event that the first signal sets. A second signal raises immediately."""
    stop_requested = threading.Event()

    def request_stop() -> None:
        if stop_requested.is_set():
            raise KeyboardInterrupt
        stop_requested.set()

    with _install_handlers(request_stop):
        yield stop_requested


@frozen
class _Handler:
    action: Callable[[], None]

    def __call__(self, *_: object) -> None:
        self.action()


@contextmanager
def _install_handlers(action: Callable[[], None]) -> Iterator[None]:
    """Temporarily replace the default handlers. A handler of the host program stays installed."""
    is_main_thread = threading.current_thread() is threading.main_thread()
    previous_handlers = {}
    for signal_number in (signal.SIGINT, signal.SIGTERM) if is_main_thread else ():
        handler = signal.getsignal(signal_number)
        if isinstance(handler, _Handler) or handler in (signal.SIG_DFL, signal.default_int_handler):
            previous_handlers[signal_number] = signal.signal(signal_number, _Handler(action))
    try:
        yield
    finally:
        for signal_number, handler in previous_handlers.items():
            signal.signal(signal_number, handler)
