"""Collates windows into tensors, and splits them into micro-batches."""

from collections.abc import Iterator, Sequence

import numpy as np
import torch
from attrs import frozen
from torch import Tensor

from robustqa.data.windows import Window


@frozen(kw_only=True)
class Batch:
    """Concatenated windows, with no padding. The first four tensors are [tokens]."""

    input_ids: Tensor
    token_type_ids: Tensor
    positions: Tensor
    window_indices: Tensor
    """The index of each token's window."""
    labels: Tensor
    """[windows, 2]: start and end positions."""
    lengths: list[int]
    context_slices: list[slice]
    """The positions of each window's context tokens."""

    @classmethod
    def from_windows(cls, windows: Sequence[Window], device: torch.device) -> Batch:
        lengths = [len(window) for window in windows]
        tokens = np.concatenate([window.get_tokens() for window in windows], axis=1)
        positions = np.concatenate([np.arange(length) for length in lengths])
        window_indices = np.repeat(np.arange(len(windows)), lengths)
        stacked = to_device(np.stack([*tokens, positions, window_indices]), device)
        return cls(
            input_ids=stacked[0],
            token_type_ids=stacked[1],
            positions=stacked[2],
            window_indices=stacked[3],
            labels=to_device([window.label for window in windows], device),
            lengths=lengths,
            context_slices=[window.context for window in windows],
        )

    @property
    def device(self) -> torch.device:
        return self.input_ids.device

    def pad(self, values: Tensor, fill_value: float = 0) -> Tensor:
        """From [tokens, ...] to [windows, max length, ...]."""
        padded = values.new_full(
            (len(self.lengths), max(self.lengths), *values.shape[1:]), fill_value
        )
        return padded.index_put((self.window_indices, self.positions), values)

    def unpad(self, values: Tensor) -> Tensor:
        return values[self.window_indices, self.positions]

    def get_attention_mask(self) -> Tensor:
        """[windows, max length]: false for padding."""
        return self.pad(torch.ones_like(self.input_ids, dtype=torch.bool))


def to_device(integers: object, device: torch.device) -> Tensor:
    """Copy `integers` to `device` without synchronizing."""
    tensor = torch.as_tensor(integers, dtype=torch.long)
    return (tensor.pin_memory() if device.type == "cuda" else tensor).to(device, non_blocking=True)


def split_micro_batches(
    windows: Sequence[Window], max_tokens: int, *, padded: bool
) -> Iterator[list[Window]]:
    """Sort windows by descending length, and split them into similar sizes up to `max_tokens`."""
    total_tokens = sum(map(len, windows))
    target_tokens = total_tokens / -(-total_tokens // max_tokens) if windows else 0
    micro_batch: list[Window] = []
    token_count = 0
    for window in sorted(windows, key=len, reverse=True):
        length = len(micro_batch[0]) if padded and micro_batch else len(window)
        if micro_batch and (token_count + length > max_tokens or token_count >= target_tokens):
            yield micro_batch
            micro_batch, token_count, length = [], 0, len(window)
        micro_batch.append(window)
        token_count += length
    if micro_batch:
        yield micro_batch
