import numpy as np
from attrs import field, frozen
from attrs.validators import ge, gt, optional
from numpy.typing import NDArray

from robustqa import Sampler, WindowPool, hookimpl


@frozen
class Temperature:
    """Temperature sampling: a data set of n windows has weight min(n, cap)^(1/temperature).

    Each epoch draws as many windows as the training data contains.
    """

    temperature: float = field(default=2.0, validator=gt(0))
    """1 samples data sets in proportion to their size; large values approach uniform sampling."""
    cap: int | None = field(default=None, validator=optional(ge(1)))
    """The maximum data set size, in windows, used to compute the weights."""

    def sample(self, pool: WindowPool, rng: np.random.Generator) -> NDArray[np.integer]:
        _, domains, sizes = np.unique(pool.domains, return_inverse=True, return_counts=True)
        capped_sizes = np.minimum(sizes, self.cap or sizes)
        weights = (capped_sizes / capped_sizes.max()) ** (1 / self.temperature)
        drawn_domains = rng.choice(len(sizes), size=len(domains), p=weights / weights.sum())
        order = np.empty_like(drawn_domains)
        for domain in range(len(sizes)):
            # Sample without replacement: a window repeats only once its data set is exhausted.
            indices = rng.permutation(np.flatnonzero(domains == domain))
            is_drawn = drawn_domains == domain
            order[is_drawn] = np.resize(indices, np.count_nonzero(is_drawn))
        return order


@hookimpl
def robustqa_samplers() -> dict[str, type[Sampler]]:
    return {"temperature": Temperature}
