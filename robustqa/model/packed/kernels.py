"""Every private torch operator that robustqa calls. Check these when upgrading torch.

Most are oneDNN kernels that torch includes but does not dispatch to by default.
"""

import platform
from functools import cache

import torch
from torch import Tensor

HAS_ONEDNN = torch.backends.mkldnn.is_available() and platform.machine() in {"x86_64", "AMD64"}
BATCH_SIZE_HINT = 1024
"""The row count for which oneDNN chooses a weight's layout."""
INT8_ZERO_POINT = 128


def _supports_onednn(tensor: Tensor) -> bool:
    return HAS_ONEDNN and tensor.is_cpu and (tensor.dtype == torch.float32 or _supports_bf16())


def is_onednn_faster(weight: Tensor) -> bool:
    """torch's default for fp32 matmul is MKL, which is faster without AVX-512 but not on AMD's."""
    return _supports_onednn(weight) and (weight.dtype != torch.float32 or _has_avx512())


@cache
def _has_avx512() -> bool:
    return torch.backends.cpu.get_cpu_capability() == "AVX512"


@cache
def _supports_bf16() -> bool:
    return bool(torch.ops.mkldnn._is_mkldnn_bf16_supported())


def reorder_weight(weight: Tensor) -> Tensor:
    """Copy `weight` into oneDNN's blocked layout."""
    reordered: Tensor = torch.ops.mkldnn._reorder_linear_weight(weight, BATCH_SIZE_HINT)
    return reordered


def linear(
    inputs: Tensor, weight: Tensor, bias: Tensor | None = None, *, gelu: bool = False
) -> Tensor:
    activation = ("gelu", (), "none") if gelu else ("none", (), "")
    outputs: Tensor = torch.ops.mkldnn._linear_pointwise(inputs, weight, bias, *activation)
    return outputs


def prepack_int8_weight(weight: Tensor) -> Tensor:
    prepacked: Tensor = torch.ops.onednn.qlinear_prepack(weight, [BATCH_SIZE_HINT, weight.shape[1]])
    return prepacked


def int8_linear(
    inputs: Tensor, weight: Tensor, scales: Tensor, zero_points: Tensor, dtype: torch.dtype
) -> Tensor:
    """Multiply int8 `inputs`, which are overwritten, by a prepacked `weight`."""
    # oneDNN's fast kernels take unsigned inputs. With signed inputs it is 1,000 times slower.
    unsigned = inputs.view(torch.uint8).add_(INT8_ZERO_POINT)
    no_bias_or_activation = None, 1.0, 0, dtype, "none", (), ""
    outputs: Tensor = torch.ops.onednn.qlinear_pointwise(
        unsigned, 1.0, INT8_ZERO_POINT, weight, scales, zero_points, *no_bias_or_activation
    )
    return outputs


def gelu_in_place(values: Tensor) -> None:
    torch.ops.aten.gelu_(values)


def softmax(scores: Tensor) -> Tensor:
    """oneDNN's softmax is a third faster than torch's, including the two copies."""
    if _supports_onednn(scores):
        return scores.to_mkldnn().softmax(-1).to_dense()
    return scores.softmax(-1)


def softmax_backward(grad_output: Tensor, output: Tensor) -> Tensor:
    return torch._softmax_backward_data(grad_output, output, -1, output.dtype)


def flash_attention(qkv: Tensor, cu_seqlens: Tensor, max_length: int, dropout_p: float) -> Tensor:
    """Variable-length FlashAttention. torch's public `varlen_attn` has no dropout."""
    sizes = cu_seqlens, cu_seqlens, max_length, max_length
    output: Tensor = torch.ops.aten._flash_attention_forward(
        *qkv.unbind(1), *sizes, dropout_p=dropout_p, is_causal=False, return_debug_mask=False
    )[0]
    return output


def get_sparse_rows(gradient: Tensor) -> tuple[Tensor, Tensor]:
    """The row indices [rows] and values [rows, hidden size] of a sparse embedding gradient.

    Indices may repeat. The public accessors require `coalesce`, which sorts and sums them first.
    """
    return gradient._indices()[0], gradient._values()
