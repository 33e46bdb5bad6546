from collections.abc import Iterator, Sequence
from itertools import compress

import numpy as np
from attrs import evolve, field, frozen
from attrs.validators import ge, gt, le, lt

from robustqa import Augmenter, Example, hookimpl


@frozen
class WordDropout:
    """Adds copies of each question with words dropped at random.

    This reduces the reader's reliance on lexical overlap between the question and the context.
    """

    copies: int = field(default=3, validator=[ge(1), le(1000)])
    """The number of copies to add per question."""
    rate: float = field(default=0.2, validator=[gt(0), lt(1)])
    """The dropout probability of each word."""

    def augment(self, examples: Sequence[Example], rng: np.random.Generator) -> Iterator[Example]:
        for example in examples:
            yield example
            words = example.question.split()
            for _ in range(self.copies):
                kept_words = compress(words, rng.random(len(words)) >= self.rate)
                yield evolve(example, question=" ".join(kept_words) or example.question)


@hookimpl
def robustqa_augmenters() -> dict[str, type[Augmenter]]:
    return {"word_dropout": WordDropout}
