"""A stage's training progress. It is JSON-serializable and does not import torch."""

from attrs import define, field


@define(kw_only=True)
class TrainerState:
    global_step: int = 0
    """The number of optimizer steps completed."""
    tokens: int = 0
    seconds: float = 0.0
    """The time spent in training steps, excluding validation and checkpointing."""
    curves: dict[str, list[list[float]]] = field(factory=dict)
    """Each metric's [step, value] pairs."""
    metric_buffer: dict[str, list[float]] = field(factory=dict)
    """Each metric's per-step values since it was last logged."""
    best_step: int | None = None
    best_f1: float | None = None
    last_scores: dict[str, float] | None = None
    """The latest pooled EM and F1 on the `keep_best` group."""

    @property
    def tokens_per_second(self) -> float:
        return self.tokens / self.seconds if self.seconds else 0.0

    def log_metric(self, name: str, value: float) -> None:
        self.curves.setdefault(name, []).append([self.global_step, value])
