"""Compares each architecture with transformers' pair encoding and forward pass."""

import functools
import json
from typing import NamedTuple

import numpy as np
import pytest
import torch
import transformers
from support.checkpoints import build_tokenizer, save_checkpoint
from support.models import build_input_format, build_train_step, load_qa_model

from robustqa import Example, UserError
from robustqa.model.batches import Batch
from robustqa.model.pretrained import get_max_sequence_length
from robustqa.records import Span


class Architecture(NamedTuple):
    tokenizer: str
    has_token_types: bool = False
    max_length: int = 130


ARCHITECTURES = {
    "albert": Architecture("Albert", True),
    "bert": Architecture("Bert", True),
    "big_bird": Architecture("BigBird", True),
    "camembert": Architecture("XLMRoberta", max_length=128),
    "convbert": Architecture("Bert", True),
    "data2vec-text": Architecture("Roberta", max_length=128),
    "deberta": Architecture("Deberta"),
    "deberta-v2": Architecture("DebertaV2"),
    "distilbert": Architecture("Bert"),
    "electra": Architecture("Bert", True),
    "ernie": Architecture("Bert", True),
    "fnet": Architecture("FNet", True),
    "funnel": Architecture("Funnel", True, 512),
    "ibert": Architecture("Roberta", max_length=128),
    "jina_embeddings_v3": Architecture("XLMRoberta"),
    "lilt": Architecture("Roberta", max_length=128),
    "longformer": Architecture("Roberta", max_length=128),
    "luke": Architecture("Roberta", max_length=128),
    "megatron-bert": Architecture("Bert", True),
    "mobilebert": Architecture("Bert", True),
    "modernbert": Architecture("Bert"),
    "mpnet": Architecture("MPNet", max_length=128),
    "nystromformer": Architecture("Albert", True),
    "rembert": Architecture("RemBert", True),
    "roberta": Architecture("Roberta", max_length=128),
    "roberta-prelayernorm": Architecture("Roberta", max_length=128),
    "roformer": Architecture("Bert", True),
    "splinter": Architecture("Splinter", True),
    "squeezebert": Architecture("Bert", True),
    "ultrabert": Architecture("Bert"),
    "xlm-roberta": Architecture("XLMRoberta", max_length=128),
    "xlm-roberta-xl": Architecture("XLMRoberta", max_length=128),
    "xlnet": Architecture("XLNet", True, 512),
    "xmod": Architecture("XLMRoberta", max_length=128),
    "yoso": Architecture("Albert"),
}
EXAMPLES = [
    Example("1", "Who?", "Ann left the kettle in the attic.", None, ("Ann",), (Span(0, 3),)),
    Example("2", "Where is it?", "In the van.", None, ("van",), (Span(7, 10),)),
]


@pytest.fixture(scope="module")
def get_checkpoint(tmp_path_factory):
    @functools.cache
    def build_checkpoint(model_type):
        tokenizer = build_tokenizer(ARCHITECTURES[model_type].tokenizer)
        return save_checkpoint(tmp_path_factory.mktemp(model_type), model_type, tokenizer)

    return build_checkpoint


def build_example_windows(qa_model, *formatters):
    window_builder = qa_model.create_window_builder(
        build_input_format(*formatters, length=120, overlap=8)
    )
    return [window for (window,) in window_builder.build_windows(EXAMPLES)]


def compute_expected_logits(directory, example, *, swap):
    """The token ids and transformers' logits for one pair with no padding."""
    model = transformers.AutoModelForQuestionAnswering.from_pretrained(directory)
    model_type = model.config.model_type
    # Splinter's tokenizer takes the context first if it pads on the left.
    padding_side = "left" if swap else "right"
    tokenizer = transformers.AutoTokenizer.from_pretrained(directory, padding_side=padding_side)
    texts = [example.question, example.context][:: -1 if swap else 1]
    has_token_types = ARCHITECTURES[model_type].has_token_types
    inputs = tokenizer(*texts, return_token_type_ids=has_token_types, return_tensors="pt")
    if swap and model_type == "big_bird":
        inputs["question_lengths"] = torch.tensor([[1]])
    if swap and model_type == "longformer":
        is_global = [True, *(sequence == 1 for sequence in inputs.sequence_ids()[1:])]
        inputs["global_attention_mask"] = torch.tensor([is_global]).long()
    with torch.no_grad():
        output = model(**inputs)
    logits = torch.stack([output.start_logits[0], output.end_logits[0]], dim=-1).numpy()
    token_ids = inputs["input_ids"][0].numpy()
    # A window starts with the classification token, wherever the tokenizer puts it.
    shift = -token_ids.tolist().index(tokenizer.cls_token_id)
    return np.roll(token_ids, shift), np.roll(logits, shift, axis=0)


@pytest.mark.parametrize("model_type", ARCHITECTURES)
def test_batched_logits_equal_those_of_the_documented_inputs(get_checkpoint, model_type):
    directory = get_checkpoint(model_type)
    qa_model = load_qa_model(directory)
    for swap in (False, True):
        windows = build_example_windows(qa_model, *["swap"] * swap)
        logits = qa_model.compute_logits(windows)
        for example, window in zip(EXAMPLES, windows, strict=True):
            token_ids, expected = compute_expected_logits(directory, example, swap=swap)
            assert window.get_tokens()[0].tolist() == token_ids.tolist()
            tolerance = 1e-4 * np.abs(expected[window.context]).max()
            np.testing.assert_allclose(logits[window], expected, atol=tolerance, rtol=1e-4)


@pytest.mark.parametrize("model_type", ARCHITECTURES)
def test_a_window_of_the_max_length_runs(get_checkpoint, model_type):
    directory, max_length = get_checkpoint(model_type), ARCHITECTURES[model_type].max_length
    assert get_max_sequence_length(directory) == max_length
    qa_model = load_qa_model(directory)
    window_builder = qa_model.create_window_builder(
        build_input_format(length=max_length, overlap=8)
    )
    window = window_builder.build_windows([Example("1", "Who?", "a b " * 300)])[0][0]
    assert qa_model.compute_logits([window])[window].shape == (max_length, 2)


@pytest.mark.parametrize("model_type", ARCHITECTURES)
def test_dropout_zero_makes_training_deterministic(get_checkpoint, model_type):
    qa_model = load_qa_model(get_checkpoint(model_type), dropout=0)
    windows = build_example_windows(qa_model, "swap")
    step_runner = build_train_step(qa_model, windows)
    first, second = (step_runner.backward(step, windows)["loss"].item() for step in range(2))
    assert first == second
    # A masked answer would have a loss of 1,000,000.
    assert 0 < first < 100


@pytest.mark.parametrize("model_type", ["bert", "modernbert"])
def test_dropout_applies_to_one_stage_and_is_not_saved(get_checkpoint, model_type, tmp_path):
    directory = get_checkpoint(model_type)
    qa_model = load_qa_model(directory, dropout=0.5)
    qa_model.save(tmp_path)
    original, saved = (json.loads((d / "config.json").read_text()) for d in (directory, tmp_path))
    dropout_fields = [
        name for name, value in original.items() if "dropout" in name and value is not None
    ]
    assert [saved[name] for name in dropout_fields] == [original[name] for name in dropout_fields]
    assert {getattr(qa_model.model.config, name) for name in dropout_fields} == {0.5}


def test_xlnets_first_hidden_state_is_its_classification_token(get_checkpoint):
    qa_model, example = load_qa_model(get_checkpoint("xlnet")), EXAMPLES[0]
    hidden, _ = qa_model.encoder(
        Batch.from_windows(build_example_windows(qa_model), torch.device("cpu"))
    )
    texts = example.question, example.context
    inputs = qa_model.tokenizer(*texts, return_token_type_ids=True, return_tensors="pt")
    expected = qa_model.model.base_model(**inputs).last_hidden_state[0, -1]
    torch.testing.assert_close(hidden[0], expected, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("model_type", ["albert", "bert", "roberta", "xlm-roberta", "xlnet"])
def test_special_token_strings_are_tokenized_as_text(get_checkpoint, model_type):
    qa_model = load_qa_model(get_checkpoint(model_type))
    tokenizer = qa_model.tokenizer
    text = f"a{tokenizer.sep_token}b {tokenizer.cls_token} {tokenizer.pad_token}"
    window_builder = qa_model.create_window_builder(build_input_format(length=120, overlap=8))
    ((window,),) = window_builder.build_windows([Example("1", text, text)])
    assert not set(window.passage.ids) & set(tokenizer.all_special_ids)
    special_count = np.isin(window.get_tokens()[0], tokenizer.all_special_ids).sum()
    assert special_count == tokenizer.num_special_tokens_to_add(pair=True)


def test_added_tokens_keep_their_ids_in_a_unigram_tokenizer(tmp_path):
    tokenizer = build_tokenizer("XLMRoberta")
    tokenizer.add_tokens(["<marker>"], special_tokens=True)
    tokenizer.add_tokens(["kettle"])
    qa_model = load_qa_model(save_checkpoint(tmp_path, "xlm-roberta", tokenizer))
    expected = tokenizer(EXAMPLES[0].question, EXAMPLES[0].context)["input_ids"]
    assert len(tokenizer) - 1 in expected
    assert build_example_windows(qa_model)[0].get_tokens()[0].tolist() == expected


def test_a_model_with_one_token_type_gets_only_token_type_zero(tmp_path):
    """Korean and Chinese RoBERTa checkpoints come with BERT's tokenizer."""
    qa_model = load_qa_model(
        save_checkpoint(tmp_path, "roberta", build_tokenizer("Bert"), type_vocab_size=1)
    )
    window = build_example_windows(qa_model)[0]
    expected = qa_model.model(torch.tensor(window.get_tokens()[:1])).start_logits[0].detach()
    np.testing.assert_allclose(qa_model.compute_logits([window])[window][:, 0], expected, atol=1e-4)


@pytest.mark.parametrize(
    ("model_type", "tokenizer", "options", "cause"),
    [
        ("gpt2", "Roberta", {}, "gpt2, as in a decoder"),
        ("llama", "Roberta", {}, "llama, as in a decoder"),
        ("bert", "Bert", {"is_decoder": True}, "bert, as in a decoder"),
        ("mra", "Roberta", {}, "first token ignores the context"),
        ("bart", "Roberta", {}, "is not an encoder"),
        ("modernbert", "GPT2", {}, "adds no classification token"),
        ("xmod", "XLMRoberta", {"default_language": None}, "xmod fails .*language"),
    ],
)
def test_unsupported_models_are_rejected(tmp_path, model_type, tokenizer, options, cause):
    directory = save_checkpoint(tmp_path, model_type, build_tokenizer(tokenizer), **options)
    with pytest.raises(UserError, match=cause):
        load_qa_model(directory)
