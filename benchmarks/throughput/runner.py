"""Runs implementations round-robin, each in a separate process to isolate its peak memory."""

import logging
import multiprocessing
import random
import re
import time
from collections.abc import Callable, Mapping
from multiprocessing.connection import Connection
from pathlib import Path

import torch
import transformers
from attrs import define, field, frozen

from robustqa.data.loader import read_datasets
from robustqa.model.allocator import tune_allocator
from robustqa.records import Example

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
WARMUP_ROUNDS = 2
"""An optimizer allocates its state at the end of the first step, so the second is slow too."""

EndRound = Callable[[float], None]
"""Reports the tokens or questions processed in a round, and blocks until the next round."""


@frozen
class BenchmarkConfig:
    model: Path
    files: list[Path]
    timed_rounds: int
    temp_directory: Path

    @property
    def total_rounds(self) -> int:
        return WARMUP_ROUNDS + self.timed_rounds

    def sample_examples(self, count: int) -> list[Example]:
        """Return a fixed random sample, with repeats only if the files have too few examples."""
        pool = [example for dataset in read_datasets(self.files) for example in dataset.examples]
        random.Random(0).shuffle(pool)
        return [pool[index % len(pool)] for index in range(count)]


Implementation = Callable[[BenchmarkConfig, EndRound], None]


@define
class Measurement:
    throughputs: list[float] = field(factory=list)
    """One value per timed round."""
    peak_megabytes: int = 0


def run_round_robin(
    implementations: Mapping[str, Implementation], config: BenchmarkConfig
) -> dict[str, Measurement]:
    """Run one round of each implementation at a time, so that load changes affect all equally."""
    context = multiprocessing.get_context("spawn")
    connections, processes = {}, []
    for name, implementation in implementations.items():
        connections[name], child_connection = context.Pipe()
        arguments = implementation, config, child_connection
        processes.append(context.Process(target=_run_worker, args=arguments))
        processes[-1].start()
        child_connection.close()
    measurements = {name: Measurement() for name in implementations}
    try:
        for connection in connections.values():
            connection.recv()
        for round_index in range(config.total_rounds):
            for name, connection in connections.items():
                connection.send("start")
                throughput, measurements[name].peak_megabytes = connection.recv()
                if round_index >= WARMUP_ROUNDS:
                    measurements[name].throughputs.append(throughput)
    finally:
        for process in processes:
            process.kill()
    return measurements


def _run_worker(
    implementation: Implementation, config: BenchmarkConfig, connection: Connection
) -> None:
    logging.getLogger("robustqa").setLevel(logging.ERROR)
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    # The robustqa command tunes the allocator, so the baselines get the same settings.
    tune_allocator()
    connection.send("ready")
    connection.recv()
    start_time = time.perf_counter()

    def end_round(item_count: float) -> None:
        nonlocal start_time
        if DEVICE == "cuda":
            torch.cuda.synchronize()
        connection.send((item_count / (time.perf_counter() - start_time), _read_peak_megabytes()))
        connection.recv()
        # Wait for the previous implementation's threads to stop spinning.
        time.sleep(0.2)
        start_time = time.perf_counter()

    implementation(config, end_round)


def _read_peak_megabytes() -> int:
    # getrusage would report the parent's peak, if that is higher.
    (kilobytes,) = re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())
    return int(kilobytes) // 1024
