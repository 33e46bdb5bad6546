import numpy as np
from attrs import field, frozen, validators

from robustqa import WindowPool, hookimpl


@frozen
class Curriculum:
    """Orders windows from short to long, annealing to a random order by the last epoch."""

    strength: float = field(default=1.0, validator=[validators.ge(0), validators.le(1)])
    """The weight of length in the first epoch: 1 sorts by length, and 0 shuffles."""

    def sample(self, pool: WindowPool, rng: np.random.Generator) -> list[int]:
        weight = self.strength * (1 - pool.epoch / max(pool.epochs - 1, 1))
        # Break ties at random, because many windows have the maximum length.
        ranks = np.lexsort([rng.random(len(pool.lengths)), pool.lengths]).argsort()
        order = np.argsort(weight * ranks + (1 - weight) * rng.permutation(len(ranks)))
        return [int(index) for index in order]


@hookimpl
def robustqa_samplers() -> dict[str, type]:
    return {"curriculum": Curriculum}
