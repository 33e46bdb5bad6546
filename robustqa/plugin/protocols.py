"""The component interfaces. A component is a frozen attrs class whose fields are its options."""

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Protocol

from attrs import frozen

from robustqa.records import Example, Prompt

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

    from robustqa.plugin.auxiliary import AuxiliaryModule


class Augmenter(Protocol):
    """Transforms a stage's training examples."""

    def augment(self, examples: Sequence[Example], rng: np.random.Generator) -> Iterable[Example]:
        """Add, change or drop examples.

        Args:
            examples: The training examples, after any earlier augmenters.
            rng: The only source of randomness that the method may use.

        Returns:
            The examples to train on instead of `examples`.
        """


class Formatter(Protocol):
    """Transforms the model's input, in both training and prediction."""

    def format(self, prompt: Prompt) -> Prompt:
        """Rewrite one prompt.

        Args:
            prompt: The prompt, after any earlier formatters.

        Returns:
            The prompt to tokenize. Its `context` must be unchanged.
        """


@frozen(kw_only=True)
class WindowPool:
    """The training windows of a stage, as a sampler receives them."""

    domains: Sequence[str]
    """The domain of each window."""
    lengths: Sequence[int]
    """The number of tokens in each window."""
    epoch: int
    """The zero-based index of the epoch to sample."""
    epochs: int
    """The number of epochs in the stage."""


class Sampler(Protocol):
    """Selects and orders the training windows of each epoch."""

    def sample(
        self, pool: WindowPool, rng: np.random.Generator
    ) -> Sequence[int] | NDArray[np.integer]:
        """Sample one epoch.

        Args:
            pool: The windows to sample from.
            rng: The only source of randomness that the method may use.

        Returns:
            Indices into `pool`, in training order. An index may repeat.
        """


@frozen(kw_only=True)
class LossSetup:
    """The properties of a stage that an auxiliary loss needs to build its module."""

    hidden_size: int
    """The encoder's hidden size."""
    domains: tuple[str, ...]
    """The names of the training domains. The module's `domains` tensor indexes this tuple."""
    lr: float
    """The stage's learning rate."""


class AuxiliaryLoss(Protocol):
    """Adds a term to the training loss.

    It may also define `check(domains)`, which raises `ValueError` for unsupported training domains.
    """

    def build(self, setup: LossSetup) -> AuxiliaryModule:
        """Create the module. torch's random state is forked and seeded during the call.

        Args:
            setup: The properties of the stage.

        Returns:
            The module that computes the loss.
        """
