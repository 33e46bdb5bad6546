"""Dynamically quantized int8 linear layers, for inference on an x86 CPU."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from robustqa.model.packed import kernels
from robustqa.model.packed.linear import FusedLinear
from robustqa.records import Example

INT8_MAX = 127
INTEGER_DTYPES_BY_SIZE = {2: torch.int16, 4: torch.int32}
CALIBRATION_EXAMPLE = Example(
    "calibration",
    "Who built the bridge?",
    "The old bridge, 120 metres long, was built in 1874 by Anna Berg. It closed after a flood, "
    "and nobody knows when it will open again.",
)
"""A model's outlier channels are the same for any ordinary text."""


class Int8Linear(FusedLinear):
    """Quantizes weights per output channel, and inputs per token.

    The first call calibrates it, and must be for `CALIBRATION_EXAMPLE`, so that an answer depends
    neither on the other windows in its batch nor on earlier batches.
    """

    def __init__(self, layers: Sequence[nn.Linear], dtype: torch.dtype) -> None:
        super().__init__(layers, torch.float32)
        self._is_calibrated = False
        self._smoothing: tuple[Tensor, Tensor] | None = None

    def forward_inference(self, inputs: Tensor, *, gelu: bool) -> Tensor:
        if not self._is_calibrated:
            self._calibrate(inputs)
        if self._smoothing:
            offset, factor = self._smoothing
            inputs = torch.addcmul(offset, inputs, factor)
        quantized, input_scales = _quantize_rows(inputs, INT8_MAX)
        outputs = kernels.int8_linear(
            quantized, self._weight, self._weight_scales, self._weight_zero_points, inputs.dtype
        )
        torch.addcmul(self._bias, outputs, input_scales, out=outputs)
        if gelu:
            kernels.gelu_in_place(outputs)
        return outputs

    def _calibrate(self, inputs: Tensor) -> None:
        weight, bias = self._weight, self._bias
        # The qkv and up_proj inputs follow a LayerNorm, whose outlier channels would dominate the
        # per-token scale. As in SmoothQuant, move the square root of each channel's standard
        # deviation into the weights. Its mean moves into the bias.
        if len(weight) > weight.shape[1]:
            std, mean = torch.std_mean(inputs.float(), 0)
            factor = std.clamp(min=std.median() / 10).rsqrt().to(inputs.dtype)
            offset = (-mean * factor).to(inputs.dtype)
            self._smoothing, weight = (offset, factor), weight / factor
            bias = bias - weight @ offset.float()
        features = torch.cpu.get_capabilities()
        # Without VNNI, intermediate sums have 16 bits, and full-range weights would overflow them.
        has_vnni = features.get("avx512_vnni") or features.get("avx_vnni")
        weight, scales = _quantize_rows(weight, INT8_MAX if has_vnni else INT8_MAX // 2)
        self._weight, self._weight_scales = kernels.prepack_int8_weight(weight), scales.flatten()
        self._weight_zero_points = torch.zeros(len(weight), dtype=torch.long)
        self._bias, self._is_calibrated = bias.to(inputs.dtype), True


def _quantize_rows(rows: Tensor, max_value: int) -> tuple[Tensor, Tensor]:
    """Symmetric absmax quantization. Returns the int8 rows and their scales, [rows, 1]."""
    # Positive floats have the order of their bit patterns, and integer amax is four times as fast.
    integer_dtype = INTEGER_DTYPES_BY_SIZE[rows.element_size()]
    absmax = (rows.view(integer_dtype) & torch.iinfo(integer_dtype).max).amax(1, keepdim=True)
    # The margin of 0.5 allows for rounding error in the scale.
    scales = absmax.view(rows.dtype).clamp_(min=1e-12) / (max_value - 0.5)
    return (rows / scales).round_().to(torch.int8), scales
