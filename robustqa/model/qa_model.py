"""A transformers model with its tokenizer, and the encoder that runs its forward pass."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from robustqa.data.tokenization import PairTokenizer
from robustqa.data.windows import InputFormat, Window, WindowBuilder
from robustqa.errors import UserError
from robustqa.model.allocator import trim_heap
from robustqa.model.architectures import (
    CLASSIFICATION_TOKEN_LAST,
    PADDING_SENSITIVE,
    QUESTION_SUFFIX_LENGTHS,
)
from robustqa.model.batches import Batch, split_micro_batches
from robustqa.model.checkpoint_io import Pretrained, build_load_error
from robustqa.model.encoder import Encoder, PaddedEncoder, accepts_token_types
from robustqa.model.library_errors import summarize_error
from robustqa.model.packed import kernels
from robustqa.model.packed.architectures import match_architecture
from robustqa.model.packed.encoder import PackedEncoder
from robustqa.model.packed.int8 import CALIBRATION_EXAMPLE, Int8Linear
from robustqa.model.pretrained import get_max_sequence_length
from robustqa.model.runtime import Runtime
from robustqa.records import Example, Windowing

FORWARD_CHECK_EXAMPLES = [
    Example("1", "When is it fired?", "The kiln is fired on Mondays."),
    Example("2", "When is it fired?", "Nobody has lit it since 1984, they say."),
]


class QAModel:
    """`seed` initializes a missing answer head. If it is None, the checkpoint must have one."""

    def __init__(
        self,
        directory: Path,
        runtime: Runtime,
        *,
        seed: int | None = None,
        dropout: float | None = None,
        int8: bool = False,
    ) -> None:
        trim_heap()
        self.runtime = runtime
        self._pretrained = Pretrained.load(directory, seed, dropout)
        self.model, self.tokenizer = self._pretrained.model, self._pretrained.tokenizer
        self.uses_token_types = _uses_token_types(self.model, self.tokenizer)
        self._max_length = get_max_sequence_length(directory)
        self._pair_tokenizer = self._build_pair_tokenizer(directory)
        if match_architecture(self.model) is None:
            self._check_forward_pass(directory)
        self.model.to(runtime.device)
        self.encoder = _create_encoder(self.model, runtime, int8)
        if int8:
            self.compute_logits(self._build_first_windows([CALIBRATION_EXAMPLE]))

    def create_window_builder(self, input_format: InputFormat) -> WindowBuilder:
        return WindowBuilder(self._pair_tokenizer, input_format, self._max_length)

    def split_micro_batches(self, windows: Sequence[Window]) -> list[list[Window]]:
        if self.model.config.model_type in PADDING_SENSITIVE:
            return [[window] for window in sorted(windows, key=len, reverse=True)]
        max_tokens = self.runtime.micro_batch_tokens
        return list(split_micro_batches(windows, max_tokens, padded=self.encoder.padded))

    def set_training(self, training: bool) -> None:
        # `train` visits every module, which measurably slows a single short question.
        if self.model.training != training:
            self.model.train(training)

    def compute_logits(self, windows: Sequence[Window]) -> dict[Window, NDArray[np.float32]]:
        """Each window's start and end logits, [length, 2], without dropout."""
        self.set_training(False)
        micro_batches = self.split_micro_batches(windows)
        with torch.no_grad():
            outputs = [
                self.encoder(Batch.from_windows(micro_batch, self.runtime.device))[1]
                for micro_batch in micro_batches
            ]
        # Copying to the CPU synchronizes, so it comes after all kernels are queued.
        logits: dict[Window, NDArray[np.float32]] = {}
        for micro_batch, output in zip(micro_batches, outputs, strict=True):
            splits = output.cpu().split([len(window) for window in micro_batch])
            logits.update(zip(micro_batch, (split.numpy() for split in splits), strict=True))
        return logits

    def save(self, directory: Path) -> None:
        self._pretrained.save(directory)

    def _build_first_windows(self, examples: Sequence[Example]) -> list[Window]:
        builder = self.create_window_builder(
            InputFormat(Windowing(length=self._max_length, overlap=0))
        )
        return [windows[0] for windows in builder.build_windows(examples)]

    def _build_pair_tokenizer(self, directory: Path) -> PairTokenizer:
        model_type = self.model.config.model_type
        try:
            return PairTokenizer(
                self.tokenizer.backend_tokenizer,
                token_types=self.uses_token_types,
                classification_token_last=model_type in CLASSIFICATION_TOKEN_LAST,
                question_suffix_length=QUESTION_SUFFIX_LENGTHS.get(model_type, 0),
            )
        except Exception as error:  # tokenizers raises nothing more specific.
            raise build_load_error(directory, summarize_error(error)) from None

    def _check_forward_pass(self, directory: Path) -> None:
        """The model must need only text, and its no-answer logits must depend on the context."""
        windows = self._build_first_windows(FORWARD_CHECK_EXAMPLES)
        encoder, model_type = PaddedEncoder(self.model, torch.float32), self.model.config.model_type
        try:
            with torch.no_grad():
                first, second = (
                    encoder(Batch.from_windows([window], self.model.device))[0][0]
                    for window in windows
                )
        except Exception as error:
            cause = f"{model_type} fails on a question and a context: {summarize_error(error)}"
            raise build_load_error(directory, cause) from None
        if (first - second).norm() <= 1e-5 * first.norm():
            cause = f"in this {model_type}, as in a decoder, the first token ignores the context"
            raise build_load_error(directory, cause)
        if windows[0].get_tokens()[0, 0] not in self.tokenizer.all_special_ids:
            raise build_load_error(directory, "its tokenizer adds no classification token")


def _uses_token_types(model: Any, tokenizer: Any) -> bool:
    return (
        "token_type_ids" in tokenizer.model_input_names
        and accepts_token_types(model)
        # XLNet and Funnel only compare token types, so they have no embedding table for them.
        and getattr(model.config, "type_vocab_size", 2) > 1
    )


def _create_encoder(model: Any, runtime: Runtime, int8: bool) -> Encoder:
    modules = match_architecture(model) if runtime.packed else None
    if not int8:
        return (
            PackedEncoder(modules, runtime.dtype)
            if modules
            else PaddedEncoder(model, runtime.dtype)
        )
    if not (modules and kernels.HAS_ONEDNN and runtime.device.type == "cpu"):
        raise UserError(
            "int8 needs an x86 CPU and the packed forward pass, which supports DistilBERT, BERT "
            "and RoBERTa. Remove --int8 or, on a machine with a GPU, add --set compute.device=cpu."
        )
    return PackedEncoder(modules, runtime.dtype, Int8Linear)
