from itertools import combinations

from attrs import field, frozen, validators
from torch import Tensor

from robustqa import AuxiliaryModule, LossSetup, hookimpl


@frozen
class Coral:
    """CORAL: aligns the covariances of the first-token hidden states across domains."""

    weight: float = field(default=1.0, validator=validators.ge(0))
    """The weight of this loss relative to the span loss."""

    def build(self, setup: LossSetup) -> AuxiliaryModule:
        return CoralLoss(self.weight)


class CoralLoss(AuxiliaryModule):
    def __init__(self, weight: float) -> None:
        super().__init__()
        self.weight = weight

    def forward(self, features: Tensor, domains: Tensor) -> Tensor:
        groups = [features[domains == domain] for domain in domains.unique()]
        covariances = [group.T.cov() for group in groups if len(group) > 1]
        distances = [(a - b).square().mean() / 4 for a, b in combinations(covariances, 2)]
        distance = sum(distances, features.new_zeros(())) / max(len(distances), 1)
        return (self.weight * distance).expand(len(features))


@hookimpl
def robustqa_auxiliary_losses() -> dict[str, type]:
    return {"coral": Coral}
