"""Tiny random checkpoints of any architecture, with the matching tokenizer class and template."""

import string

import torch
import transformers
from tokenizers import pre_tokenizers

CHARACTERS = string.ascii_letters + string.digits + string.punctuation
DEFAULT_SIZES = {
    "hidden_size": 16,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "intermediate_size": 16,
    "max_position_embeddings": 130,
}
SIZE_OVERRIDES = {
    "albert": {"embedding_size": 8},
    "bart": {"encoder_layers": 1, "decoder_layers": 1, "decoder_attention_heads": 2},
    "big_bird": {"block_size": 16},
    "convbert": {"embedding_size": 16},
    "distilbert": {"hidden_dim": 16},
    "electra": {"embedding_size": 8},
    "lilt": {"hidden_size": 48},
    "longformer": {"attention_window": 8},
    "luke": {"entity_vocab_size": 4, "entity_emb_size": 8},
    "mobilebert": {"embedding_size": 8, "intra_bottleneck_size": 8},
    "modernbert": {"local_attention": 8, "attention_dropout": 0.1},
    "nystromformer": {"num_landmarks": 64, "segment_means_seq_len": 64},
    "rembert": {"input_embedding_size": 8, "output_embedding_size": 8},
    "squeezebert": {"embedding_size": 16},
    "ultrabert": {"attention_dropout": 0.1, "prediction_head_size": 16},
    "xmod": {"default_language": "en_XX"},
}
NONSTANDARD_SIZES = {
    "funnel": {"d_model": 16, "n_head": 2, "d_head": 8, "d_inner": 16, "block_sizes": [1, 1]},
    "xlnet": {"d_model": 16, "n_layer": 2, "n_head": 2, "d_head": 8, "d_inner": 16},
}


def build_tokenizer(class_name):
    """A character-level tokenizer. Special tokens have the ids that the class hard-codes."""
    tokenizer_class = getattr(transformers, f"{class_name}Tokenizer")
    default_tokenizer = tokenizer_class()
    default_vocabulary = default_tokenizer.get_vocab()
    special = sorted(default_vocabulary, key=default_vocabulary.get)
    match type(default_tokenizer.backend_tokenizer.model).__name__:
        case "Unigram":
            # As in a converted SentencePiece model, special tokens have the best score.
            pieces = [(piece, -3.0) for piece in f"▁{CHARACTERS}" if piece not in special]
            return tokenizer_class(vocab=[*((token, 0.0) for token in special), *pieces])
        case "BPE":
            special = ["<s>", "<pad>", "</s>", "<unk>", "<mask>", *special]
            tokens, options = sorted(pre_tokenizers.ByteLevel.alphabet()), {"merges": []}
        case _:
            tokens, options = [*CHARACTERS, *(f"##{piece}" for piece in CHARACTERS)], {}
    if class_name == "MPNet":
        special = ["<s>", "<pad>", "</s>", "[UNK]", "<mask>"]
    vocabulary = {token: index for index, token in enumerate(dict.fromkeys([*special, *tokens]))}
    return tokenizer_class(vocab=vocabulary, **options)


def save_checkpoint(directory, model_type, tokenizer, **options):
    sizes = NONSTANDARD_SIZES.get(model_type, DEFAULT_SIZES) | SIZE_OVERRIDES.get(model_type, {})
    token_ids = {
        f"{name}_token_id": getattr(tokenizer, f"{name}_token_id", None)
        for name in ("pad", "sep", "cls", "bos", "eos", "question")
    }
    settings = {"vocab_size": len(tokenizer), "initializer_range": 0.3, **token_ids, **sizes}
    config = transformers.AutoConfig.for_model(model_type, **settings | options)
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        model = transformers.AutoModelForQuestionAnswering.from_config(config)
        # After training, biases and the padding embedding are not zero either.
        for parameter in model.parameters():
            parameter.data += 0.05 * torch.randn_like(parameter)
    model.save_pretrained(directory)
    tokenizer.save_pretrained(directory)
    return directory
