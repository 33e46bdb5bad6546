"""Loads and saves a transformers checkpoint. It never unpickles a file or runs a model's code."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from attrs import frozen
from transformers import AutoConfig, AutoModelForQuestionAnswering, AutoTokenizer
from transformers.utils import logging as transformers_logging

from robustqa.errors import UserError, format_truncated_list
from robustqa.model.architectures import UNDECLARED_TOKEN_TYPES
from robustqa.model.library_errors import summarize_error, suppress_log_warnings
from robustqa.model.pretrained import SAVED_BY_KEY

LOCAL_ONLY: dict[str, Any] = {"local_files_only": True, "trust_remote_code": False}


@frozen
class Pretrained:
    model: Any
    tokenizer: Any
    original_dropout: dict[str, float]
    """The checkpoint's values of the config fields that `dropout` replaced."""

    @classmethod
    def load(cls, directory: Path, seed: int | None, dropout: float | None) -> Pretrained:
        """`seed` initializes a missing answer head. `dropout` overrides every dropout field."""
        try:
            with _suppress_transformers_output(), torch.random.fork_rng(devices=[]):
                torch.default_generator.manual_seed(seed or 0)
                config = AutoConfig.from_pretrained(directory, **LOCAL_ONLY)
                original_dropout = {} if dropout is None else _replace_dropout(config, dropout)
                # With left padding, Splinter's template expects the question second.
                options = {"padding_side": "right"} if config.model_type == "splinter" else {}
                tokenizer = AutoTokenizer.from_pretrained(directory, **options, **LOCAL_ONLY)
                model, loading_info = AutoModelForQuestionAnswering.from_pretrained(
                    directory,
                    config=config,
                    dtype=torch.float32,
                    use_safetensors=True,
                    output_loading_info=True,
                    # `_check_weights` rejects them. transformers' error does not name them.
                    ignore_mismatched_sizes=True,
                    # Otherwise transformers runs kernels from the hub, and any that config names.
                    use_kernels=False,
                    attn_implementation=None,
                    **LOCAL_ONLY,
                )
        except Exception as error:
            raise build_load_error(directory, summarize_error(error)) from None
        if not hasattr(tokenizer, "backend_tokenizer") or config.is_encoder_decoder:
            raise UserError(
                f"{directory}: is not an encoder with a fast tokenizer. Use a BERT-like model."
            )
        _check_weights(directory, model.base_model_prefix, loading_info, needs_head=seed is None)
        if config.model_type in UNDECLARED_TOKEN_TYPES:
            # `init_kwargs` is what gets saved, so saved and exported tokenizers return them too.
            names = ["input_ids", "token_type_ids", "attention_mask"]
            tokenizer.model_input_names = tokenizer.init_kwargs["model_input_names"] = names
        if config.model_type == "big_bird":
            # BigBird switches permanently at its first short input: logits would depend on order.
            model.base_model.set_attention_type("original_full")
        return cls(model, tokenizer, original_dropout)

    def save(self, directory: Path) -> None:
        """The saved config has `original_dropout`, not the `dropout` override."""
        config = self.model.config
        current_dropout = {name: getattr(config, name) for name in self.original_dropout}
        config.update({**self.original_dropout, SAVED_BY_KEY: "robustqa"})
        try:
            with _suppress_transformers_output():
                self.model.save_pretrained(directory)
                self.tokenizer.save_pretrained(directory)
        finally:
            config.update(current_dropout)
        # safetensors creates its files with mode 0600. config.json has the umask's mode.
        for weights_file in directory.glob("*.safetensors"):
            shutil.copymode(directory / "config.json", weights_file)


def build_load_error(directory: Path, cause: str) -> UserError:
    return UserError(
        f"{directory}: does not load as an extractive question answering model ({cause}). "
        "Use a complete transformers encoder checkpoint that needs no remote code."
    )


def _replace_dropout(config: Any, dropout: float) -> dict[str, float]:
    """Returns the previous values. Many layers read the config and have no `nn.Dropout`."""
    previous_values = {
        name: value
        for name, value in config.to_dict().items()
        if "dropout" in name and type(value) in (int, float)
    }
    config.update(dict.fromkeys(previous_values, float(dropout)))
    return previous_values


def _check_weights(
    directory: Path, encoder_prefix: str, loading_info: dict[str, Any], *, needs_head: bool
) -> None:
    """transformers randomly initializes each weight that is missing from the checkpoint."""
    if mismatched := sorted(loading_info["mismatched_keys"]):
        shapes = [f"{key} is {[*saved]}, not {[*expected]}" for key, saved, expected in mismatched]
        raise UserError(
            f"{directory}: its weights do not have the shapes that config.json describes: "
            f"{format_truncated_list(shapes, 3)}. Use the config.json that was saved with them."
        )
    # No answer head reads the pooler, which masked language models do not save.
    missing = sorted(key for key in loading_info["missing_keys"] if ".pooler." not in key)
    if encoder_keys := [key for key in missing if key.startswith(f"{encoder_prefix}.")]:
        unused = format_truncated_list(sorted(loading_info["unexpected_keys"]), 3)
        raise UserError(
            f"{directory}: its weights lack the encoder's "
            f"{format_truncated_list(encoder_keys, 3)}, which would be randomly initialized. "
            f"{f'They have the unused keys {unused}. ' if unused else ''}"
            "Save the model again with save_pretrained(), without any wrapper such as "
            "torch.compile or DistributedDataParallel."
        )
    if missing and needs_head:
        raise UserError(
            f"{directory}: has no trained answer head ({format_truncated_list(missing, 3)}), so "
            "its answers would be random. Train it with `robustqa run` first, or use a model "
            "fine-tuned for question answering."
        )


@contextmanager
def _suppress_transformers_output() -> Iterator[None]:
    # `disable_progress_bar` would also overwrite huggingface_hub's progress bar settings.
    previous_hook = transformers_logging.set_tqdm_hook(
        lambda factory, args, kwargs: transformers_logging.EmptyTqdm(*args, **kwargs)
    )
    try:
        with suppress_log_warnings("transformers"):
            yield
    finally:
        transformers_logging.set_tqdm_hook(previous_hook)
