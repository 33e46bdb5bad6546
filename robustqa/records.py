"""Immutable records that all packages share."""

from typing import NamedTuple

from attrs import field, frozen
from attrs.validators import ge, optional

MAX_ANSWER_TOKENS = 64
"""The default maximum length of a predicted answer."""


class Span(NamedTuple):
    """The range `context[start:end]`, in code points. `end` is exclusive."""

    start: int
    end: int


@frozen
class Example:
    """One question about one context.

    A labelled example with no `answers` is unanswerable.
    """

    id: str
    question: str
    context: str
    domain: str | None = None
    """The name of the data set. Ids are unique within a domain."""
    answers: tuple[str, ...] = ()
    """The gold texts that predictions are scored against."""
    spans: tuple[Span, ...] = ()
    """The gold spans in the context. Training uses the first."""
    labelled: bool = True
    """False if the data file has no label for this question."""
    mentions: tuple[Span, ...] = ()
    """Other spans that the loss accepts as alternatives to `spans[0]`. Augmenters add them."""

    @property
    def key(self) -> tuple[str | None, str]:
        return self.domain, self.id

    @property
    def unanswerable(self) -> bool:
        return self.labelled and not self.answers


@frozen(kw_only=True)
class ReadOptions:
    """Options for reading a data file."""

    columns: dict[str, str] = field(factory=dict)
    """Maps a role to a column name in the file. The roles are id, question, context, answer,
    answer_start, answer_end, is_impossible, is_answerable and domain."""
    no_answer: tuple[str, ...] = ()
    """Answer texts that mark a question as unanswerable."""
    real_answers: tuple[str, ...] = ()
    """Answer texts that look like a no-answer marker but are real answers."""
    encoding: str | None = None
    """The text encoding, if it is not UTF-8."""
    sheet: str | None = None
    """The sheet to read, if a workbook has several with questions."""
    strict: bool = False
    """Reject incorrect answer offsets instead of repairing them."""
    skip_missing_answers: bool = False
    """Exclude questions whose answer is not in the context from training."""


@frozen(kw_only=True)
class Windowing:
    """How a context is split into windows. All sizes are in tokens.

    Raises:
        ValueError: A size is out of range, or `overlap` exceeds two thirds of `length`.
    """

    length: int = field(default=384, validator=ge(16))
    """The maximum window length, including the question and the special tokens."""
    overlap: int = field(default=128, validator=ge(0))
    """The number of context tokens that consecutive windows have in common."""
    step: int | None = field(default=None, validator=optional(ge(1)))
    """The offset between the starts of consecutive windows. If set, it overrides overlap."""
    max_question_tokens: int = field(default=128, validator=ge(1))
    """Longer questions are truncated."""

    def __attrs_post_init__(self) -> None:
        if self.step is None and self.overlap > self.length * 2 // 3:
            raise ValueError(
                f"an overlap of {self.overlap} is too large for a window length of {self.length}: "
                f"set overlap to at most {self.length * 2 // 3}"
            )


@frozen(kw_only=True)
class Prompt:
    """The input and output of a formatter, which may change any field except `context`."""

    question: str
    context: str
    domain: str | None = None
    context_first: bool = False
    """Whether the context precedes the question in each window."""
    windows: Windowing = Windowing()


@frozen
class Answer:
    """A prediction: `context[start:end]`, or "" with None offsets if the model abstains."""

    text: str
    start: int | None
    end: int | None
    score: float
    """The probability of `text`, summed over all spans with that text. From 0 to 1."""
    alternatives: tuple[Answer, ...] = ()
    """The next best spans, best first. They end at word boundaries and do not overlap."""
    no_answer_margin: float | None = None
    """The value compared with `no_answer_threshold`: the null answer's ranking score minus the
    best span's. None if there is no candidate span."""
    context_index: int = 0
    """The index of the context that contains the answer, if several were passed."""
    no_answer_score: float = 0.0
    """The no-answer probability. It is 0 in `alternatives`."""
