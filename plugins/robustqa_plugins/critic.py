from collections.abc import Sequence
from typing import TYPE_CHECKING, Literal

from attrs import field, frozen
from attrs.validators import ge, gt, le, optional

from robustqa import AuxiliaryLoss, LossSetup, hookimpl

if TYPE_CHECKING:
    from robustqa import AuxiliaryModule


@frozen
class Critic:
    """Domain-adversarial training against a domain classifier, the critic.

    Each step updates the critic first, then trains the reader to make its features
    domain-invariant.
    """

    alpha: float = field(default=0.05, validator=ge(0))
    """The weight of the reader's adversarial loss."""
    objective: Literal["cross_entropy", "kl"] = "cross_entropy"
    """The adversarial loss: the critic's negated cross-entropy, or KL(uniform || critic)."""
    pooling: Literal["first", "mean"] = "first"
    """The critic's input: the first token's hidden state, or the mean over the window."""
    width: int = field(default=1024, validator=[ge(1), le(16_384)])
    """The size of each of the critic's two hidden layers."""
    lr: float | None = field(default=None, validator=optional(gt(0)))
    """The critic's learning rate. Defaults to the stage's."""

    def check(self, domains: Sequence[str]) -> None:
        if len(domains) < 2:
            raise ValueError(
                "the critic classifies domains, so it needs at least two, but this stage "
                f"trains only on '{domains[0]}'. Add a data set, or remove the critic"
            )

    def build(self, setup: LossSetup) -> AuxiliaryModule:
        # Imported lazily, so that loading an experiment file does not import torch.
        from robustqa_plugins.critic_module import CriticModule

        return CriticModule(
            hidden_size=setup.hidden_size,
            domain_count=len(setup.domains),
            width=self.width,
            alpha=self.alpha,
            objective=self.objective,
            pooling=self.pooling,
            lr=self.lr or setup.lr,
        )


@hookimpl
def robustqa_auxiliary_losses() -> dict[str, type[AuxiliaryLoss]]:
    return {"critic": Critic}
