"""Block-diagonal self-attention: each token attends only to tokens of the same window.

`pad_rows` appends the alignment rows that an implementation needs, and `unpad_rows` removes them.
A call takes `qkv` as [rows, 3, heads, head size], and returns [rows, hidden size].
"""

import math
from itertools import accumulate

import torch
from torch import Tensor
from torch.nn import functional

from robustqa.model.batches import Batch, to_device
from robustqa.model.packed.cpu_attention import CpuAttentionFunction, WindowRows
from robustqa.model.packed.dropout import Dropout
from robustqa.model.packed.kernels import flash_attention

ROW_ALIGNMENT = 16
BUCKETS_PER_DOUBLING = 16


class _NoRowPadding:
    def pad_rows(self, tokens: Tensor) -> Tensor:
        return tokens

    def unpad_rows(self, rows: Tensor) -> Tensor:
        return rows


class FlashAttention(_NoRowPadding):
    """For recent GPUs in bf16: one variable-length kernel over the packed windows.

    Padded windows would be dispatched to cuDNN, which builds a plan for every new batch shape.
    """

    def __init__(self, batch: Batch, *, training: bool) -> None:
        self._cu_seqlens = to_device([*accumulate(batch.lengths, initial=0)], batch.device).int()
        self._max_length = max(batch.lengths)

    def __call__(self, qkv: Tensor, dropout_p: float, dropout: Dropout) -> Tensor:
        return flash_attention(qkv, self._cu_seqlens, self._max_length, dropout_p).flatten(1)


class FusedAttention(_NoRowPadding):
    """For any GPU: one fused kernel over all windows, which are padded for attention only."""

    def __init__(self, batch: Batch, *, training: bool) -> None:
        self._batch, self._mask = batch, batch.get_attention_mask()[:, None, None]

    def __call__(self, qkv: Tensor, dropout_p: float, dropout: Dropout) -> Tensor:
        query, key, value = self._batch.pad(qkv).permute(2, 0, 3, 1, 4)
        output = functional.scaled_dot_product_attention(query, key, value, self._mask, dropout_p)
        return self._batch.unpad(output.transpose(1, 2)).flatten(1)


class CpuAttention:
    """For CPUs: two batched matmuls per window, which is twice as fast as the fused kernel.

    oneDNN compiles and caches a kernel for each shape, and each new kernel fragments the heap.
    Each window's length is therefore aligned, and in training the total row count is bucketed.
    """

    def __init__(self, batch: Batch, *, training: bool) -> None:
        *starts, self._token_count = accumulate(batch.lengths, initial=0)
        self._windows = [
            WindowRows(start, length, _round_up(length, ROW_ALIGNMENT))
            for start, length in zip(starts, batch.lengths, strict=True)
        ]
        min_rows = max(window.start + window.aligned_length for window in self._windows)
        bucket_width = 2 ** min_rows.bit_length() // (2 * BUCKETS_PER_DOUBLING) if training else 0
        self._row_count = _round_up(min_rows, max(bucket_width, ROW_ALIGNMENT))

    def pad_rows(self, tokens: Tensor) -> Tensor:
        return functional.pad(tokens, (0, 0, 0, self._row_count - self._token_count))

    def unpad_rows(self, rows: Tensor) -> Tensor:
        return rows[: self._token_count]

    def __call__(self, qkv: Tensor, dropout_p: float, dropout: Dropout) -> Tensor:
        output: Tensor = CpuAttentionFunction.apply(qkv, self._windows, dropout_p, dropout)
        return output.flatten(1)


def select_attention(
    device: torch.device, dtype: torch.dtype, head_size: int
) -> type[FlashAttention | FusedAttention | CpuAttention]:
    if device.type == "cpu":
        return CpuAttention
    has_flash = (
        device.type == "cuda"
        and torch.backends.cuda.is_flash_attention_available()
        and torch.cuda.is_bf16_supported(including_emulation=False)
    )
    is_supported = dtype == torch.bfloat16 and head_size % 8 == 0 and head_size <= 128
    return FlashAttention if has_flash and is_supported else FusedAttention


def _round_up(number: int, multiple: int) -> int:
    return math.ceil(number / multiple) * multiple
