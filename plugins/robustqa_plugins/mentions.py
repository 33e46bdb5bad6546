import re
from collections.abc import Iterator, Sequence

import numpy as np
from attrs import evolve, frozen

from robustqa import Augmenter, Example, Span, hookimpl


@frozen
class Mentions:
    """Labels every occurrence of the answer in the context as a gold span, as scoring does.

    Many data sets label the first mention of a name, not the one that answers the question.
    """

    def augment(self, examples: Sequence[Example], rng: np.random.Generator) -> Iterator[Example]:
        for example in examples:
            yield evolve(example, mentions=_find_mentions(example)) if example.spans else example


def _find_mentions(example: Example) -> tuple[Span, ...]:
    gold_span = example.spans[0]
    pattern = re.escape(example.context[slice(*gold_span)])
    matches = re.finditer(rf"(?<!\w){pattern}(?!\w)", example.context, re.IGNORECASE)
    spans = {*example.mentions, *(Span(*match.span()) for match in matches)}
    return tuple(sorted(spans - {gold_span}))


@hookimpl
def robustqa_augmenters() -> dict[str, type[Augmenter]]:
    return {"mentions": Mentions}
