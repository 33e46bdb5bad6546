"""Data-parallel training under `torchrun`. In a single process, the collectives are no-ops."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import Any

import torch
from attrs import frozen
from torch import Tensor, distributed

# The other ranks wait while rank 0 evaluates, which can take hours.
COLLECTIVE_TIMEOUT = timedelta(days=1)


class RankFailureError(Exception):
    """Rank 0 failed during a step, so the ranks are out of sync and cannot continue."""


@frozen
class DistributedContext:
    rank: int = 0
    world_size: int = 1

    @property
    def is_main_process(self) -> bool:
        return self.rank == 0

    def all_reduce_sum(self, tensors: Iterable[Tensor]) -> None:
        """Sum each tensor over all ranks, in place."""
        if self.world_size > 1:
            for work in [distributed.all_reduce(tensor, async_op=True) for tensor in tensors]:
                work.wait()

    def all_reduce_any(self, flag: bool) -> bool:
        """Return whether `flag` is true on any rank."""
        self.all_reduce_sum([true_count := torch.tensor(int(flag))])
        return bool(true_count)

    def broadcast(self, message: Any = None) -> Any:
        """Return rank 0's `message` on every rank."""
        objects = [message]
        if self.world_size > 1:
            distributed.broadcast_object_list(objects, src=0, device=torch.device("cpu"))
        return objects[0]


@contextmanager
def init_distributed() -> Iterator[DistributedContext]:
    # Launchers such as Slurm also set WORLD_SIZE for independent workers, so require LOCAL_RANK.
    if int(os.environ.get("WORLD_SIZE", 1)) == 1 or "LOCAL_RANK" not in os.environ:
        yield DistributedContext()
        return
    backend = "cpu:gloo,cuda:nccl" if torch.cuda.is_available() else "gloo"
    distributed.init_process_group(backend, timeout=COLLECTIVE_TIMEOUT)
    try:
        yield DistributedContext(distributed.get_rank(), distributed.get_world_size())
    finally:
        distributed.destroy_process_group()
