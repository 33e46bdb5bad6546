import math
from typing import Literal

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from robustqa import AuxiliaryModule, Encoded


class CriticModule(AuxiliaryModule):
    """The domain classifier and its adversarial loss. `Critic` documents the options."""

    window_counts: Tensor
    """[domains]: the number of training windows seen so far."""

    def __init__(
        self,
        *,
        hidden_size: int,
        domain_count: int,
        width: int,
        alpha: float,
        objective: Literal["cross_entropy", "kl"],
        pooling: Literal["first", "mean"],
        lr: float,
    ) -> None:
        super().__init__()
        self.alpha, self.objective, self.pooling, self.lr = alpha, objective, pooling, lr
        self.classifier = nn.Sequential(
            nn.Linear(hidden_size, width),
            nn.ReLU(),
            nn.Linear(width, width),
            nn.ReLU(),
            nn.Linear(width, domain_count),
        )
        self.register_buffer("window_counts", torch.zeros(domain_count, dtype=torch.long))

    def features(self, encoded: Encoded) -> Tensor:
        return encoded.mean() if self.pooling == "mean" else encoded.first_token()

    def forward(self, features: Tensor, domains: Tensor) -> Tensor:
        logits: Tensor = self.classifier(features)
        if self.objective == "kl":
            kl_divergence = -logits.log_softmax(-1).mean(-1) - math.log(logits.shape[-1])
            return self.alpha * kl_divergence
        return -self.alpha * cross_entropy(logits, domains, reduction="none")

    def own_optimizer(self) -> torch.optim.Optimizer:
        return torch.optim.AdamW(self.parameters(), self.lr, eps=1e-6, weight_decay=0, fused=True)

    def own_loss(self, features: Tensor, domains: Tensor) -> dict[str, Tensor]:
        logits = self.classifier(features)
        # Domains differ in size, so chance accuracy is that of the majority-class baseline.
        majority_accuracy = (domains == self.window_counts.argmax()).float().mean()
        self.window_counts.index_add_(0, domains, torch.ones_like(domains))
        return {
            "loss": cross_entropy(logits, domains),
            "accuracy": (logits.argmax(-1) == domains).float().mean(),
            "chance": majority_accuracy,
        }
