"""Scores split by answerability, which show how abstention affects a pooled score."""

from collections.abc import Sequence
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from robustqa.records import Example
from robustqa.scoring.bootstrap import Estimate, PassageBootstrap

AbstentionMetric = Literal[
    "answerable_em", "answerable_f1", "unanswerable", "abstention_rate", "always_abstain"
]
"""`unanswerable` and `always_abstain` are both EM and F1, which are equal for them."""

ABSTENTION_COLUMNS: dict[AbstentionMetric, str] = {
    "answerable_em": "Answerable EM",
    "answerable_f1": "Answerable F1",
    "unanswerable": "Unanswerable",
    "abstention_rate": "Abstention rate",
    "always_abstain": "Always abstaining",
}


class AnswerabilitySplit:
    """The answerable and the unanswerable questions of `examples`, with resamples of each."""

    def __init__(self, examples: Sequence[Example]) -> None:
        self.is_unanswerable = np.array([example.unanswerable for example in examples])
        self._all = _create_bootstrap(examples)
        answerable = [example for example in examples if not example.unanswerable]
        unanswerable = [example for example in examples if example.unanswerable]
        self._answerable = _create_bootstrap(answerable) if answerable else None
        self._unanswerable = _create_bootstrap(unanswerable) if unanswerable else None

    def estimate_metrics(
        self, em: ArrayLike, f1: ArrayLike, abstained: ArrayLike
    ) -> dict[AbstentionMetric, Estimate]:
        """Each argument is [questions] or [seeds, questions], from 0 to 1.

        A metric is omitted if there is no question to compute it on.
        """
        em, f1 = np.asarray(em), np.asarray(f1)
        estimates: dict[AbstentionMetric, Estimate] = {}
        if self._answerable:
            estimates["answerable_em"] = self._answerable.estimate_mean(
                em[..., ~self.is_unanswerable]
            )
            estimates["answerable_f1"] = self._answerable.estimate_mean(
                f1[..., ~self.is_unanswerable]
            )
        if self._unanswerable:
            estimates["unanswerable"] = self._unanswerable.estimate_mean(
                f1[..., self.is_unanswerable]
            )
        estimates["abstention_rate"] = self._all.estimate_mean(abstained)
        if self._unanswerable:
            estimates["always_abstain"] = self._all.estimate_mean(self.is_unanswerable)
        return estimates


def _create_bootstrap(examples: Sequence[Example]) -> PassageBootstrap:
    return PassageBootstrap([e.context for e in examples], [e.domain for e in examples])
