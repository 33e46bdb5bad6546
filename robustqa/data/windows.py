"""Formatting examples as prompts, splitting their contexts into windows and labelling those."""

import logging
from collections.abc import Sequence

import numpy as np
from attrs import frozen

from robustqa.data.tokenization import IntArray, PairTokenizer, TokenizedContext, WindowTemplate
from robustqa.errors import UserError, format_truncated_list
from robustqa.plugin.component import Component
from robustqa.records import Example, Prompt, Span, Windowing

NO_ANSWER = (0, 0)
"""The label of a window without a complete answer: the classification token's position."""

log = logging.getLogger(__name__)


@frozen(eq=False)
class Window:
    """One model input: a range of context tokens, inserted into a template."""

    passage: TokenizedContext
    template: WindowTemplate
    token_start: int
    token_stop: int
    labels: tuple[tuple[int, int], ...]
    """The positions of the first and last token of each gold span in this window."""
    domain: str | None

    def __len__(self) -> int:
        return self.template.size + self.token_stop - self.token_start

    @property
    def label(self) -> tuple[int, int]:
        """The gold span if this window contains it, else another mention, else `NO_ANSWER`."""
        return self.labels[0]

    @property
    def context(self) -> slice:
        """The positions of the context tokens in this window."""
        start = self.template.prefix.shape[1]
        return slice(start, start + self.token_stop - self.token_start)

    def get_tokens(self) -> IntArray:
        """Return the token ids and token type ids, with shape [2, length]."""
        ids = self.passage.ids[self.token_start : self.token_stop]
        context_tokens = np.stack([ids, np.full_like(ids, self.template.context_type)])
        return np.concatenate([self.template.prefix, context_tokens, self.template.suffix], axis=1)


@frozen
class InputFormat:
    """The settings that determine the model's input for an example."""

    windows: Windowing = Windowing()
    formatters: Sequence[Component] = ()

    def build_prompt(self, example: Example) -> Prompt:
        prompt = Prompt(
            question=example.question.strip(),
            context=example.context,
            domain=example.domain,
            windows=self.windows,
        )
        for formatter in self.formatters:
            with formatter.wrap_plugin_errors():
                prompt = formatter.instance.format(prompt)
            if not isinstance(prompt, Prompt) or prompt.context != example.context:
                raise UserError(
                    f"{formatter.spec} must return a Prompt with its context unchanged, since "
                    "answers are slices of the context. Use attrs.evolve on the other fields."
                )
        return prompt


@frozen
class WindowBuilder:
    tokenizer: PairTokenizer
    format: InputFormat
    max_sequence_length: int
    """The model's maximum sequence length."""

    def build_windows(self, examples: Sequence[Example]) -> list[list[Window]]:
        """Return each example's windows, which together cover every token of its context."""
        prompts = [self.format.build_prompt(example) for example in examples]
        passages = self.tokenizer.tokenize_contexts([prompt.context for prompt in prompts])
        questions = self.tokenizer.encode_texts([prompt.question for prompt in prompts])
        windows, truncated = [], []
        for example, prompt, question in zip(examples, prompts, questions, strict=True):
            limit = self._get_max_question_tokens(prompt.windows)
            if len(question) > limit:
                truncated.append(f"{example.id} (to {limit} tokens)")
            template = self.tokenizer.build_template(
                question[:limit], context_first=prompt.context_first
            )
            windows.append(
                _split_into_windows(example, passages[prompt.context], template, prompt.windows)
            )
        if truncated:
            log.warning(
                "Long questions were truncated to fit a window: %s.",
                format_truncated_list(truncated),
            )
        return windows

    def _get_max_question_tokens(self, windowing: Windowing) -> int:
        if windowing.length > self.max_sequence_length:
            raise UserError(format_window_length_error(windowing.length, self.max_sequence_length))
        # Reserve enough context tokens for a stride of at least an eighth of the window.
        overlap = windowing.overlap if windowing.step is None else 0
        reserved_count = self.tokenizer.special_token_count + overlap + windowing.length // 8
        return max(1, min(windowing.max_question_tokens, windowing.length - reserved_count))


def format_window_length_error(length: int, max_length: int) -> str:
    return (
        f"a window of {length} tokens is too long for the model, which takes {max_length}. "
        f"Set the window's length to {max_length} or less."
    )


def _split_into_windows(
    example: Example, passage: TokenizedContext, template: WindowTemplate, windowing: Windowing
) -> list[Window]:
    if not example.question.strip() or not (passage.starts < passage.ends).any():
        return []
    token_count, capacity = len(passage.ids), windowing.length - template.size
    step = windowing.step
    stride = max(1, capacity - windowing.overlap if step is None else min(step, capacity))
    gold_spans = (*example.spans[:1], *example.mentions)
    token_ranges = list(filter(None, (_find_token_range(span, passage) for span in gold_spans)))
    windows = []
    for start in range(0, max(token_count - capacity, 0) + stride, stride):
        stop, shift = min(start + capacity, token_count), template.prefix.shape[1] - start
        labels = tuple(
            (first + shift, last + shift)
            for first, last in token_ranges
            if start <= first and last < stop
        ) or (NO_ANSWER,)
        windows.append(Window(passage, template, start, stop, labels, example.domain))
    return windows


def _find_token_range(span: Span, passage: TokenizedContext) -> tuple[int, int] | None:
    start, end = span
    overlapping = np.flatnonzero(np.maximum(passage.starts, start) < np.minimum(passage.ends, end))
    return (int(overlapping[0]), int(overlapping[-1])) if len(overlapping) else None
