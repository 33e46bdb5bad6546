"""Per-window attention on a CPU, with a custom backward pass.

Autograd would save one more attention matrix per window, and copy the gradients twice.
"""

import math
from collections.abc import Sequence
from itertools import islice
from typing import Any, NamedTuple

import torch
from torch import Tensor

from robustqa.model.packed.dropout import Dropout, apply_mask
from robustqa.model.packed.kernels import softmax, softmax_backward


class WindowRows(NamedTuple):
    """One window's rows. Matmuls run on `aligned_length` rows, and mask those past `length`."""

    start: int
    length: int
    aligned_length: int

    def read(self, rows: Tensor) -> Tensor:
        """A contiguous copy, [..., aligned length, head size]."""
        view = rows[self.start : self.start + self.aligned_length].movedim(0, -2)
        return view.clone(memory_format=torch.contiguous_format)

    def write(self, rows: Tensor, values: Tensor) -> None:
        rows[self.start : self.start + self.length] = values[:, : self.length].transpose(0, 1)


class CpuAttentionFunction(torch.autograd.Function):
    """From [rows, 3, heads, head size] to [rows, heads, head size]."""

    @staticmethod
    def forward(
        ctx: Any, qkv: Tensor, windows: Sequence[WindowRows], dropout_p: float, dropout: Dropout
    ) -> Tensor:
        saved: list[Tensor | None] = []
        ctx.windows = windows
        ctx.scales = score_scale, dropout_scale = qkv.shape[-1] ** -0.5, 1 / (1 - dropout_p)
        output = _allocate_like(qkv[:, 0], windows)
        for window in windows:
            query, key, value = window_qkv = window.read(qkv)
            scores = _scaled_bmm(query, key.mT, score_scale)
            scores[..., window.length :] = -math.inf
            weights = softmax(scores)
            mask = dropout.sample_mask(weights, dropout_p) if dropout_p else None
            window.write(output, _scaled_bmm(apply_mask(weights, mask), value, dropout_scale))
            if qkv.requires_grad:
                saved += window_qkv, weights, mask
        ctx.save_for_backward(*saved)
        return output

    @staticmethod
    def backward(ctx: Any, grad_output: Tensor) -> tuple[Tensor, None, None, None]:
        score_scale, dropout_scale = ctx.scales
        grad_qkv = _allocate_like(grad_output[:, None].expand(-1, 3, -1, -1), ctx.windows)
        grad_query, grad_key, grad_value = grad_qkv.unbind(1)
        saved = iter(ctx.saved_tensors)
        for window in ctx.windows:
            (query, key, value), weights, mask = islice(saved, 3)
            grad = window.read(grad_output)
            grad[:, window.length :] = 0
            window.write(grad_value, _scaled_bmm(apply_mask(weights, mask).mT, grad, dropout_scale))
            grad_weights = apply_mask(_scaled_bmm(grad, value.mT, dropout_scale), mask)
            grad_scores = softmax_backward(grad_weights, weights)
            window.write(grad_query, _scaled_bmm(grad_scores, key, score_scale))
            window.write(grad_key, _scaled_bmm(grad_scores.mT, query, score_scale))
        return grad_qkv, None, None, None


def _allocate_like(like: Tensor, windows: Sequence[WindowRows]) -> Tensor:
    """The rows after the last window are zero. The others are uninitialized."""
    rows = like.new_empty(like.shape)
    rows[windows[-1].start + windows[-1].length :] = 0
    return rows


def _scaled_bmm(left: Tensor, right: Tensor, scale: float) -> Tensor:
    return torch.baddbmm(left.new_empty(()), left, right, beta=0, alpha=scale)
