"""Counts tokens with a model's tokenizer, without loading its weights."""

from collections.abc import Iterable
from itertools import batched

from transformers import AutoTokenizer

from robustqa.data.lengths import LengthCounter
from robustqa.data.tokenization import TOKENIZER_BATCH_SIZE, PairTokenizer
from robustqa.errors import UserError
from robustqa.files import PathLike
from robustqa.model.library_errors import summarize_error
from robustqa.model.pretrained import find_model


def load_token_counter(model: PathLike) -> LengthCounter:
    directory = find_model(model, require_weights=False)
    try:
        tokenizer = AutoTokenizer.from_pretrained(
            directory, local_files_only=True, trust_remote_code=False
        )
        pair_tokenizer = PairTokenizer(tokenizer.backend_tokenizer, token_types=False)
    except Exception as error:  # tokenizers raises nothing more specific.
        cause = summarize_error(error)
        raise UserError(
            f"{model}: its tokenizer does not load ({cause}). Set --model to a model with a fast "
            "tokenizer, or omit it to count words."
        ) from None

    def count_tokens(texts: Iterable[str]) -> list[int]:
        chunks = batched(texts, TOKENIZER_BATCH_SIZE, strict=False)
        return [len(ids) for chunk in chunks for ids in pair_tokenizer.encode_texts(chunk)]

    return LengthCounter("tokens", count_tokens)
