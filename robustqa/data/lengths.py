"""Text lengths, in words or in a model's tokens."""

import re
from collections.abc import Callable, Iterable
from statistics import median_low
from typing import NamedTuple, TypedDict

from robustqa.data.text import SPACED_WORD

# Tokenizers split off punctuation too, so a text seldom has fewer tokens than these words.
_WORD = re.compile(rf"{SPACED_WORD.pattern}|\S")


class LengthStats(TypedDict):
    min: int
    median: int
    max: int


class LengthCounter(NamedTuple):
    unit: str
    measure: Callable[[Iterable[str]], list[int]]


WORD_COUNTER = LengthCounter("words", lambda texts: [len(_WORD.findall(text)) for text in texts])


def compute_length_stats(lengths: list[int]) -> LengthStats:
    return {"min": min(lengths), "median": median_low(lengths), "max": max(lengths)}
