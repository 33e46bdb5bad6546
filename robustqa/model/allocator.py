"""Tunes glibc's allocator for steps that repeatedly allocate the same large buffers."""

import ctypes
import mmap
import platform
from pathlib import Path

MAX_HEAP_GROWTH_BYTES = 600 << 20
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3

_tuned_libc: ctypes.CDLL | None = None


def tune_allocator() -> None:
    """Keep freed memory in the heap, so that each step does not page-fault its buffers in again.

    `mallopt` cannot be undone, so only a program's entry point calls this, never the Python API.
    """
    global _tuned_libc
    if platform.libc_ver()[0] == "glibc":
        _tuned_libc = ctypes.CDLL(None)
        _tuned_libc.mallopt(_M_MMAP_THRESHOLD, 128 << 20)
        _tuned_libc.mallopt(_M_TRIM_THRESHOLD, 1 << 30)


def trim_heap() -> None:
    """Return freed memory to the system, if `tune_allocator` was called."""
    if _tuned_libc:
        _tuned_libc.malloc_trim(0)


class HeapGuard:
    """Trims a tuned heap when fragmentation has grown it by `MAX_HEAP_GROWTH_BYTES`."""

    def __init__(self) -> None:
        self._baseline_sizes: list[int] = []

    def after_step(self) -> None:
        if not _tuned_libc:
            return
        resident_size = int(Path("/proc/self/statm").read_text().split()[1]) * mmap.PAGESIZE
        # The first steps after a trim measure a step's memory use without fragmentation.
        if len(self._baseline_sizes) < 2:
            self._baseline_sizes.append(resident_size)
        elif resident_size > max(self._baseline_sizes) + MAX_HEAP_GROWTH_BYTES:
            trim_heap()
            self._baseline_sizes.clear()
