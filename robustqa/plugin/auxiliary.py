"""The base class of auxiliary loss modules, and their input."""

from collections.abc import Mapping

import torch
from attrs import frozen
from torch import Tensor, nn


@frozen(kw_only=True)
class Encoded:
    """The output of the model's forward pass over one micro-batch."""

    hidden: Tensor
    """[tokens, hidden size]: the last hidden states of all windows, concatenated, unpadded."""
    lengths: Tensor
    """[windows]: the number of tokens in each window."""
    logits: Tensor
    """[windows, max length, 2]: start and end logits, with -inf at padded positions."""
    labels: Tensor
    """[windows, 2]: the gold span's first and last token index, or (0, 0) if it is absent."""

    def first_token(self) -> Tensor:
        """Return the hidden state of each window's first token, [windows, hidden size], in fp32."""
        return self.hidden[self.lengths.cumsum(0) - self.lengths].float()

    def mean(self) -> Tensor:
        """Return each window's mean hidden state, [windows, hidden size], in fp32."""
        return torch.segment_reduce(self.hidden.float(), "mean", lengths=self.lengths, unsafe=True)


class AuxiliaryModule(nn.Module):
    """Computes an auxiliary loss. Override `forward`, and the other methods as needed.

    `features` receives one micro-batch at a time. The other methods receive the features of the
    global batch, from all processes, so they may use batch statistics. Parameters and buffers are
    saved in checkpoints; other attributes are not.
    """

    def features(self, encoded: Encoded) -> Tensor:
        """Extract the input of `forward`. The default is the first token's hidden state.

        Args:
            encoded: The model's output for one micro-batch.

        Returns:
            [windows, ...]. Each row must depend on its window only.
        """
        return encoded.first_token()

    def forward(self, features: Tensor, domains: Tensor) -> Tensor:
        """Compute the loss of each window. The mean is added to the span loss.

        Args:
            features: [windows, ...], the output of `features` for the global batch.
            domains: [windows], indices into `LossSetup.domains`.

        Returns:
            [windows].
        """
        raise NotImplementedError(f"{type(self).__name__} must define forward(features, domains)")

    def own_optimizer(self) -> torch.optim.Optimizer | None:
        """Create a separate optimizer for this module, as an adversary needs.

        Returns:
            The optimizer that minimises `own_loss`. With None, the default, the model's optimizer
            trains this module's parameters.
        """
        return None

    def own_loss(self, features: Tensor, domains: Tensor) -> Mapping[str, Tensor]:
        """Compute the loss that `own_optimizer` minimises.

        Args:
            features: [windows, ...], as in `forward`.
            domains: [windows], as in `forward`.

        Returns:
            Scalar tensors by name: "loss", and any other metrics to log.
        """
        raise NotImplementedError(f"{type(self).__name__} has an optimizer but no own_loss")
