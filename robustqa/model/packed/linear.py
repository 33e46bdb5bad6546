"""Linear layers that compute with cached copies of the model's fp32 weights."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from robustqa.model.packed import kernels

MIN_ROWS_TO_REORDER = 640
"""Training reorders weights for oneDNN at every step. Fewer rows do not amortize that cost."""


class FusedLinear:
    """Several `nn.Linear` layers that share an input, as one matrix multiplication.

    The weights are copied once for all micro-batches, and gradients accumulate directly in the
    fp32 parameters. Create a new instance when the parameters change.
    """

    def __init__(self, layers: Sequence[nn.Linear], dtype: torch.dtype) -> None:
        self._layers = layers
        self._weight = _concatenate([layer.weight for layer in layers], dtype)
        self._bias = _concatenate([layer.bias for layer in layers], dtype)
        self._use_onednn = kernels.is_onednn_faster(self._weight)

    def __call__(self, inputs: Tensor, *, gelu: bool = False) -> Tensor:
        if not inputs.requires_grad:
            return self.forward_inference(inputs, gelu=gelu)
        outputs: Tensor = _FusedLinearFunction.apply(inputs, self)
        return functional.gelu(outputs) if gelu else outputs

    def forward_inference(self, inputs: Tensor, *, gelu: bool) -> Tensor:
        if self._use_onednn:
            return kernels.linear(inputs, self._reordered_weight, self._bias, gelu=gelu)
        outputs = functional.linear(inputs, self._weight, self._bias)
        return functional.gelu(outputs) if gelu else outputs

    def forward(self, inputs: Tensor) -> Tensor:
        if self._use_onednn and len(inputs) < MIN_ROWS_TO_REORDER:
            return kernels.linear(inputs, self._weight, self._bias)
        return self.forward_inference(inputs, gelu=False)

    def backward(self, inputs: Tensor, grad_output: Tensor) -> Tensor:
        """Accumulate the parameters' gradients, and return the gradient of `inputs`."""
        sizes = [layer.out_features for layer in self._layers]
        grad_weights = self._matmul(grad_output.T, inputs).split(sizes)
        grad_biases = grad_output.sum(0).split(sizes)
        for layer, grad_weight, grad_bias in zip(
            self._layers, grad_weights, grad_biases, strict=True
        ):
            _accumulate_gradient(layer.weight, grad_weight)
            _accumulate_gradient(layer.bias, grad_bias)
        if self._use_onednn and len(inputs) >= MIN_ROWS_TO_REORDER:
            return kernels.linear(grad_output, self._reordered_transpose)
        return self._matmul(grad_output, self._weight)

    @cached_property
    def _reordered_weight(self) -> Tensor:
        return kernels.reorder_weight(self._weight)

    @cached_property
    def _reordered_transpose(self) -> Tensor:
        return kernels.reorder_weight(self._weight.T)

    def _matmul(self, left: Tensor, right: Tensor) -> Tensor:
        # torch already dispatches bf16 matmuls to oneDNN.
        if self._use_onednn and left.dtype == torch.float32:
            return kernels.linear(left, right.T)
        return left @ right


class _FusedLinearFunction(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, inputs: Tensor, linear: FusedLinear) -> Tensor:
        ctx.linear = linear
        ctx.save_for_backward(inputs)
        return linear.forward(inputs)

    @staticmethod
    def backward(ctx: Any, grad_output: Tensor) -> tuple[Tensor, None]:
        return ctx.linear.backward(*ctx.saved_tensors, grad_output), None


def _concatenate(parameters: Sequence[Tensor], dtype: torch.dtype) -> Tensor:
    first, *others = (parameter.detach() for parameter in parameters)
    if not others:
        return first.to(dtype)
    return torch.cat([first, *others], out=first.new_empty(0, dtype=dtype))


def _accumulate_gradient(parameter: Tensor, gradient: Tensor) -> None:
    if parameter.grad is None:
        parameter.grad = gradient.float()
    else:
        parameter.grad += gradient
