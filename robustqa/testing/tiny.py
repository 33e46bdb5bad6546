"""A tiny model and a synthetic data set, which train in about a second."""

import io
import random
from contextlib import redirect_stderr
from pathlib import Path
from typing import Any

import orjson
import torch
import transformers
from tokenizers import pre_tokenizers

from robustqa.files import PathLike

ITEMS = ["kettle", "ladder", "lantern", "barrel", "anchor", "basket", "hammer", "mirror"]
ANSWERS = ["attic", "cellar", "garden", "north shed", "old mill", "blue van", "porch", "red barn"]
# Each domain's statement and question. Their words, with the placeholders, define the vocabulary.
TEMPLATES = {
    "letters": ("Dear friend, we left the {thing} in the {place}.", "Where is the {thing}?"),
    "logs": ("item {thing} ; moved to {place} ;", "location of {thing}"),
    "rules": ("Each {thing} shall stay at the {place}!", "What place holds each {thing}?"),
}


def tiny_model(folder: PathLike, architecture: str = "distilbert", *, seed: int = 0) -> Path:
    """Save a two-layer question answering model with random weights, and its tokenizer.

    Args:
        folder: The output directory. It is created if necessary.
        architecture: A transformers model type. "roberta" gets a byte-level BPE tokenizer, and
            any other type a WordPiece tokenizer.
        seed: The seed for weight initialization. The global RNG state is left unchanged.

    Returns:
        The model directory.

    Raises:
        ValueError: If transformers has no question answering model for `architecture`.
    """
    is_roberta = architecture == "roberta"
    tokenizer = _build_bpe_tokenizer() if is_roberta else _build_wordpiece_tokenizer()
    sizes = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2}
    config = transformers.AutoConfig.for_model(
        architecture,
        vocab_size=len(tokenizer),
        pad_token_id=tokenizer.pad_token_id,
        max_position_embeddings=514 if is_roberta else 512,
        initializer_range=0.1,
        **{"hidden_dim" if architecture == "distilbert" else "intermediate_size": 64},
        **sizes,
    )
    # Hide the progress bar that transformers prints while saving.
    with torch.random.fork_rng(devices=[]), redirect_stderr(io.StringIO()):
        torch.default_generator.manual_seed(seed)
        transformers.AutoModelForQuestionAnswering.from_config(config).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return Path(folder)


def _list_words() -> list[str]:
    text = " ".join([*ITEMS, *ANSWERS, *TEMPLATES, *map(" ".join, TEMPLATES.values())])
    return sorted({word for word, _ in pre_tokenizers.Whitespace().pre_tokenize_str(text.lower())})


def _build_wordpiece_tokenizer() -> Any:
    letters = [chr(code) for code in range(33, 127) if not chr(code).isupper()]
    special_tokens = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]
    subwords = [f"##{letter}" for letter in letters]
    tokens = dict.fromkeys([*special_tokens, *letters, *subwords, *_list_words()])
    return transformers.BertTokenizer(vocab={token: id_ for id_, token in enumerate(tokens)})


def _build_bpe_tokenizer() -> Any:
    # Byte-level BPE represents a leading space with this character.
    words = [f"\N{LATIN CAPITAL LETTER G WITH DOT ABOVE}{word}" for word in _list_words()]
    merges: Any = dict.fromkeys(
        (word[:index], word[index]) for word in words for index in range(1, len(word))
    )
    special_tokens = ["<s>", "<pad>", "</s>", "<unk>", "<mask>"]
    tokens = [*special_tokens, *sorted(pre_tokenizers.ByteLevel.alphabet()), *map("".join, merges)]
    vocab = {token: id_ for id_, token in enumerate(tokens)}
    return transformers.RobertaTokenizer(vocab=vocab, merges=list(merges))


def tiny_data(folder: PathLike, questions: int = 8, *, seed: int = 0) -> dict[str, dict[str, str]]:
    """Write synthetic JSON Lines data for three domains, in the groups `train` and `val`.

    Args:
        folder: The output directory. It is created if necessary.
        questions: The number of questions per domain in each group.
        seed: The seed for generating the questions.

    Returns:
        An experiment's `data` value: the absolute path of each file, by group and domain.
    """
    rng = random.Random(seed)
    data: dict[str, dict[str, str]] = {"train": {}, "val": {}}
    for group, files in data.items():
        Path(folder, group).mkdir(parents=True, exist_ok=True)
        for domain in TEMPLATES:
            rows = [
                _generate_row(f"{domain}-{group}-{index}", domain, rng)
                for index in range(questions)
            ]
            path = Path(folder, group, f"{domain}.jsonl").resolve()
            path.write_bytes(b"".join(orjson.dumps(row) + b"\n" for row in rows))
            files[domain] = str(path)
    return data


def _generate_row(example_id: str, domain: str, rng: random.Random) -> dict[str, Any]:
    statement, question = TEMPLATES[domain]
    fact_count = rng.randint(2, 7)
    facts = list(zip(rng.sample(ITEMS, fact_count), rng.sample(ANSWERS, fact_count), strict=True))
    context = " ".join(statement.format(thing=item, place=answer) for item, answer in facts)
    item, answer = rng.choice(facts)
    return {
        "id": example_id,
        "question": question.format(thing=item),
        "context": context,
        "answers": {"text": [answer], "answer_start": [context.index(answer)]},
    }


def tiny_experiment(folder: PathLike) -> dict[str, Any]:
    """Write a tiny model and tiny data, and return an experiment that uses them.

    Args:
        folder: The output directory. It is created if necessary.

    Returns:
        An experiment for `robustqa.run` with one stage, `train`, which runs on the CPU. Some of
        its contexts span several windows.
    """
    stage = {"train": ["train"], "evaluate": ["val"], "epochs": 1, "batch_size": 8, "lr": 1e-3}
    return {
        "model": str(tiny_model(Path(folder, "model")).resolve()),
        "data": tiny_data(Path(folder, "data")),
        "windows": {"length": 64, "overlap": 16},
        "stages": {"train": stage},
        "compute": {"device": "cpu", "precision": "fp32"},
    }
