"""Tokenizing texts, and arranging a question and a context in the model's input layout."""

from collections.abc import Sequence
from itertools import batched, chain

import numpy as np
import orjson
from attrs import frozen
from numpy.typing import NDArray
from tokenizers import Encoding, Tokenizer, models

IntArray = NDArray[np.int32]

TOKENIZER_BATCH_SIZE = 512
_MAX_SPACE_CODE_POINT = 0x3000
_IS_SPACE = np.array([chr(code).isspace() for code in range(_MAX_SPACE_CODE_POINT + 2)])


@frozen(eq=False)
class TokenizedContext:
    """A context with its token ids and character offsets."""

    text: str
    ids: IntArray
    starts: IntArray
    ends: IntArray
    """Each token's character span without outer whitespace. It is empty for a whitespace token."""


@frozen(eq=False)
class WindowTemplate:
    """The tokens around the context in each window: the question and the special tokens."""

    prefix: IntArray
    suffix: IntArray
    """Both have shape [2, tokens]: token ids and token type ids."""
    context_type: int

    @property
    def size(self) -> int:
        return int(self.prefix.shape[1] + self.suffix.shape[1])


class PairTokenizer:
    """Builds templates that start with the classification token, whose logits mean "no answer".

    With `classification_token_last`, the model expects that token last, and its encoder moves it
    back there. The `question_suffix_length` tokens after the question move with the question.
    """

    def __init__(
        self,
        backend: Tokenizer,
        *,
        token_types: bool,
        classification_token_last: bool = False,
        question_suffix_length: int = 0,
    ) -> None:
        # Copied, since the original is saved with the model and must keep its settings.
        self._tokenizer = _copy_tokenizer(backend)
        self._tokenizer.no_truncation()
        self._tokenizer.no_padding()
        # A literal "[SEP]" in the input must not become a special token.
        self._tokenizer.encode_special_tokens = True

        pair = self._tokenizer.encode("a", "a")
        layout = np.array([pair.ids, np.multiply(pair.type_ids, token_types)], np.int32)
        first_positions, second_positions = (
            np.flatnonzero(np.array(pair.sequence_ids) == n) for n in (0, 1)
        )
        suffix_start = first_positions[-1] + 1
        separator_start = suffix_start + question_suffix_length
        self._prefix = layout[:, : first_positions[0]]
        self._question_suffix = layout[:, suffix_start:separator_start]
        self._separator = layout[:, separator_start : second_positions[0]]
        self._suffix = layout[:, second_positions[-1] + 1 :]
        if classification_token_last:
            self._prefix = np.concatenate([self._suffix[:, -1:], self._prefix], axis=1)
            self._suffix = self._suffix[:, :-1]
        self._type_ids = int(layout[1, first_positions[0]]), int(layout[1, second_positions[0]])
        self.special_token_count = len(pair.ids) - len(first_positions) - len(second_positions)

    def encode_texts(self, texts: Sequence[str]) -> list[list[int]]:
        return [
            encoding.ids
            for batch in _batch_texts(texts)
            for encoding in self._tokenizer.encode_batch_fast(batch, add_special_tokens=False)
        ]

    def tokenize_contexts(self, texts: Sequence[str]) -> dict[str, TokenizedContext]:
        """Tokenize each distinct context once."""
        passages: dict[str, TokenizedContext] = {}
        for batch in _batch_texts(list(dict.fromkeys(texts))):
            encodings = self._tokenizer.encode_batch(batch, add_special_tokens=False)
            for text, encoding in zip(batch, encodings, strict=True):
                passages[text] = _build_tokenized_context(text, encoding)
        return passages

    def build_template(self, question: Sequence[int], *, context_first: bool) -> WindowTemplate:
        question_type, context_type = self._type_ids[::-1] if context_first else self._type_ids
        question_tokens = np.array([question, [question_type] * len(question)], np.int32)
        question_tokens = np.concatenate([question_tokens, self._question_suffix], axis=1)
        if context_first:
            after = np.concatenate([self._separator, question_tokens, self._suffix], axis=1)
            return WindowTemplate(self._prefix, after, context_type)
        before = np.concatenate([self._prefix, question_tokens, self._separator], axis=1)
        return WindowTemplate(before, self._suffix, context_type)


def _copy_tokenizer(backend: Tokenizer) -> Tokenizer:
    """Copy `backend`, so that its Unigram model, if any, never matches special tokens in text."""
    if not isinstance(backend.model, models.Unigram):
        return Tokenizer.from_str(backend.to_str())
    # Special tokens are Unigram pieces too, with the best score. Renaming them keeps every id.
    # No text matches a new name, since spaces are replaced or split on before the model runs.
    state = orjson.loads(backend.to_str())
    pieces = state["model"]["vocab"]
    for token in state["added_tokens"]:
        if token["special"] and token["id"] < len(pieces):
            token["content"] = pieces[token["id"]][0] = f"special token {token['id']}"
    return Tokenizer.from_str(orjson.dumps(state).decode())


def _batch_texts(texts: Sequence[str]) -> list[list[str]]:
    """Split `texts` into batches, to bound the memory used by `Encoding` objects."""
    return list(map(list, batched(texts, TOKENIZER_BATCH_SIZE, strict=False)))


def _build_tokenized_context(text: str, encoding: Encoding) -> TokenizedContext:
    offsets = np.fromiter(chain.from_iterable(encoding.offsets), np.int32)
    starts, ends = offsets[0::2].copy(), offsets[1::2].copy()
    code_points = np.frombuffer(f"{text}.".encode("utf-32-le"), np.uint32)
    is_space = _IS_SPACE[np.minimum(code_points, _MAX_SPACE_CODE_POINT + 1)]
    while (leading := is_space[starts] & (starts < ends)).any():
        starts += leading
    while (trailing := is_space[ends - 1] & (starts < ends)).any():
        ends -= trailing
    return TokenizedContext(text, np.array(encoding.ids, np.int32), starts, ends)
