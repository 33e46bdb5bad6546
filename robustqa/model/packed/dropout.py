"""Dropout with masks from 16-bit random integers. On a CPU, torch's is twenty times slower."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

RESOLUTION = 2**16
"""`dropout_p` is rounded to a multiple of 1 / `RESOLUTION`."""


class Dropout:
    """Samples the masks of one forward pass. It is seeded from torch's default generator."""

    def __init__(self, *, training: bool) -> None:
        self.training = training
        if training:
            self._generator = np.random.SFC64(int(torch.randint(2**62, ())))

    def __call__(
        self, values: Tensor, dropout_p: float, *, residual: Tensor | None = None
    ) -> Tensor:
        """Apply dropout to `values`, then add `residual`."""
        if self.training and dropout_p and values.is_cpu:
            mask, scale = self.sample_mask(values, dropout_p), 1 / (1 - dropout_p)
            if residual is None:
                return values * mask * scale
            return residual.addcmul(values, mask, value=scale)
        output = functional.dropout(values, dropout_p, self.training)
        return output if residual is None else output + residual

    def sample_mask(self, like: Tensor, dropout_p: float) -> Tensor:
        """A CPU tensor of ones, with a zero where a value is dropped."""
        samples = self._generator.random_raw(like.numel() // 4 + 1).view(np.int16)[: like.numel()]
        threshold = min(round(dropout_p * RESOLUTION), RESOLUTION - 1) - RESOLUTION // 2
        # A comparison with a float output is vectorized; multiplication by booleans is not.
        mask = like.new_empty(like.shape)
        return torch.ge(torch.from_numpy(samples).view(like.shape), threshold, out=mask)


def apply_mask(values: Tensor, mask: Tensor | None) -> Tensor:
    return values if mask is None else values * mask
