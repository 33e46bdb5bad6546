"""Stateless seeding: each generator derives from the seed, a stream and indices such as the step.

A resumed stage therefore needs no saved RNG state, and no component affects another's draws.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from enum import IntEnum

import numpy as np
import torch


class RngStream(IntEnum):
    """The values are part of the seeds, so changing one changes training results."""

    NEGATIVE_WINDOWS = 0
    DATA_ORDER = 1
    DROPOUT = 2
    AUXILIARY_INIT = 3
    AUXILIARY_STEP = 4
    AUGMENTATION = 5


def create_generator(seed: int, stream: RngStream, *indices: int) -> np.random.Generator:
    return np.random.default_rng([seed, stream, *indices])


def seed_torch(seed: int, stream: RngStream, *indices: int) -> None:
    torch_seed = int(create_generator(seed, stream, *indices).integers(2**62))
    torch.default_generator.manual_seed(torch_seed)
    if torch.cuda.is_initialized():
        torch.cuda.manual_seed(torch_seed)


@contextmanager
def deterministic_algorithms(device: torch.device) -> Iterator[None]:
    """Make CUDA accumulate attention gradients in a fixed order, so that runs are reproducible."""
    if device.type != "cuda" or torch.are_deterministic_algorithms_enabled():
        yield
        return
    torch.use_deterministic_algorithms(True)
    try:
        yield
    finally:
        torch.use_deterministic_algorithms(False)
