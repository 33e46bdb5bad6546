"""The `Encoder` protocol, and its padded implementation, which calls transformers' forward pass."""

import inspect
from typing import Protocol

import torch
from attrs import evolve
from torch import Tensor
from transformers import PreTrainedModel

from robustqa.model.architectures import CLASSIFICATION_TOKEN_LAST
from robustqa.model.batches import Batch, to_device


class Encoder(Protocol):
    padded: bool
    sparse_embeddings: bool
    """Whether the word embeddings get a sparse gradient."""

    def __call__(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """The last hidden state [tokens, hidden size], and fp32 start and end logits [tokens, 2].

        Dropout follows the model's training flag and torch's random state.
        """

    def invalidate_weight_cache(self) -> None:
        """Call this after changing the model's parameters."""


class PaddedEncoder:
    padded = True
    sparse_embeddings = False

    def __init__(self, model: PreTrainedModel, dtype: torch.dtype) -> None:
        self._model = model
        self._dtype = dtype
        self._accepts_token_types = accepts_token_types(model)

    def __call__(self, batch: Batch) -> tuple[Tensor, Tensor]:
        if self._model.config.model_type in CLASSIFICATION_TOKEN_LAST:
            # `pad` then moves each window's first token to its end, and `unpad` moves it back.
            lengths = to_device(batch.lengths, batch.device)[batch.window_indices]
            batch = evolve(batch, positions=(batch.positions - 1) % lengths)
        inputs = {
            "input_ids": batch.pad(batch.input_ids, self._model.config.pad_token_id or 0),
            "attention_mask": batch.get_attention_mask().long(),
            **_build_question_inputs(self._model.config.model_type, batch),
        }
        if self._accepts_token_types:
            inputs["token_type_ids"] = batch.pad(batch.token_type_ids)
        use_autocast = self._dtype != torch.float32
        with torch.autocast(batch.device.type, torch.bfloat16, enabled=use_autocast):
            output = self._model(**inputs, output_hidden_states=True)
        logits = torch.stack([output.start_logits, output.end_logits], dim=-1)
        return batch.unpad(output.hidden_states[-1]), batch.unpad(logits).float()

    def invalidate_weight_cache(self) -> None:
        pass


def accepts_token_types(model: PreTrainedModel) -> bool:
    return "token_type_ids" in inspect.signature(model.forward).parameters


def _build_question_inputs(model_type: str, batch: Batch) -> dict[str, Tensor]:
    """Locate the question for models that otherwise assume that it precedes the context."""
    if model_type not in {"big_bird", "longformer"}:
        return {}
    bounds = [
        (context.start, context.stop, length)
        for context, length in zip(batch.context_slices, batch.lengths, strict=True)
    ]
    start, stop, length = to_device(bounds, batch.device).split(1, dim=1)
    if model_type == "big_bird":
        # BigBird masks the logits of this many leading tokens, except the first.
        return {"question_lengths": start}
    # <s> and the question attend globally. Two separators are between question and context.
    position = torch.arange(max(batch.lengths), device=batch.device)
    in_question = (position < start - 2) | ((stop + 2 <= position) & (position < length - 1))
    return {"global_attention_mask": (in_question | (position == 0)).long()}
