"""Validation of checkpoints on loading, and the permissions of saved files."""

import json
import os
import shutil
import stat

import pytest
import sentencepiece
import torch
import transformers
from safetensors.torch import load_file, save_file
from support.checkpoints import build_tokenizer, save_checkpoint
from support.models import build_input_format, flatten_weights, load_qa_model

from robustqa import Example, UserError
from robustqa.model.pretrained import find_model

SECOND_SHARD = "model-00002-of-00002.safetensors"


@pytest.fixture
def directory(get_tiny_model, tmp_path):
    return shutil.copytree(get_tiny_model("bert"), tmp_path / "model")


@pytest.fixture
def sharded_directory(directory):
    model = transformers.AutoModelForQuestionAnswering.from_pretrained(directory)
    model.save_pretrained(directory, max_shard_size="100KB")
    (directory / "model.safetensors").unlink(missing_ok=True)
    return directory


def rewrite_weights(directory, transform):
    path = directory / "model.safetensors"
    weights = {key: tensor.clone() for key, tensor in load_file(path).items()}
    save_file(transform(weights), path, metadata={"format": "pt"})


def test_weights_under_a_wrappers_prefix_are_rejected(directory):
    rewrite_weights(directory, lambda weights: {f"_orig_mod.{k}": v for k, v in weights.items()})
    cause = r"lack the encoder's bert\.embeddings\..* unused keys _orig_mod\.bert\."
    with pytest.raises(UserError, match=cause):
        load_qa_model(directory)


def test_one_missing_encoder_weight_is_named(directory):
    key = "bert.encoder.layer.1.output.dense.weight"
    rewrite_weights(directory, lambda weights: {k: v for k, v in weights.items() if k != key})
    with pytest.raises(UserError, match=f"lack the encoder's {key}, which would be randomly"):
        load_qa_model(directory)


def test_a_weight_of_another_shape_is_named(directory):
    rewrite_weights(directory, lambda weights: {**weights, "qa_outputs.bias": torch.zeros(3)})
    with pytest.raises(UserError, match=r"qa_outputs\.bias is \[3\], not \[2\]"):
        load_qa_model(directory)


@pytest.mark.parametrize("model_type", ["bert", "modernbert", "splinter", "squeezebert"])
def test_only_the_answer_head_and_the_unused_pooler_may_be_missing(tmp_path, model_type):
    save_checkpoint(tmp_path, model_type, build_tokenizer("Splinter"))
    encoder = transformers.AutoModel.from_pretrained(tmp_path)
    expected = {key: value for key, value in encoder.state_dict().items() if "pooler" not in key}
    rewrite_weights(tmp_path, lambda weights: {k: v.clone() for k, v in expected.items()})
    loaded = load_qa_model(tmp_path).model.base_model.state_dict()
    torch.testing.assert_close({key: loaded[key] for key in expected}, expected)


def test_a_tokenizer_loads_from_a_sentencepiece_model_alone(tmp_path):
    save_checkpoint(tmp_path, "albert", build_tokenizer("Albert"))
    (tmp_path / "tokenizer.json").unlink()
    (tmp_path / "tokenizer_config.json").unlink()
    text = "we left the kettle in the attic"
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter([text]),
        model_prefix=str(tmp_path / "spiece"),
        vocab_size=24,
        hard_vocab_limit=False,
        pad_id=0,
        unk_id=1,
        bos_id=-1,
        eos_id=-1,
        control_symbols=["[CLS]", "[SEP]", "[MASK]"],
        minloglevel=2,
    )
    window_builder = load_qa_model(find_model(tmp_path)).create_window_builder(
        build_input_format(length=120, overlap=8)
    )
    ((window,),) = window_builder.build_windows([Example("1", "the kettle", text)])
    processor = sentencepiece.SentencePieceProcessor(str(tmp_path / "spiece.model"))
    assert window.passage.ids.tolist() == processor.encode(text)


def test_sharded_weights_load(sharded_directory, get_tiny_model):
    actual, expected = (
        load_qa_model(find_model(sharded_directory)),
        load_qa_model(get_tiny_model("bert")),
    )
    assert torch.equal(flatten_weights(actual.model), flatten_weights(expected.model))


@pytest.mark.parametrize("name", [SECOND_SHARD, "model.safetensors.index.json"])
def test_a_missing_shard_or_index_is_named(sharded_directory, name):
    (sharded_directory / name).unlink()
    with pytest.raises(UserError, match=f"has no {name}"):
        find_model(sharded_directory)


def test_an_index_without_a_weight_map_is_named(sharded_directory):
    (sharded_directory / "model.safetensors.index.json").write_text(json.dumps({"metadata": {}}))
    with pytest.raises(UserError, match=r"index\.json: has no weight_map"):
        find_model(sharded_directory)


@pytest.mark.parametrize("size", [0, 20, -1])
def test_a_truncated_shard_is_named(sharded_directory, size):
    path = sharded_directory / SECOND_SHARD
    path.write_bytes(path.read_bytes()[:size])
    with pytest.raises(UserError, match=f"{SECOND_SHARD}: is truncated"):
        find_model(sharded_directory)


def test_a_git_lfs_pointer_is_named(directory):
    (directory / "model.safetensors").write_text("version https://git-lfs.github.com/spec/v1\n")
    with pytest.raises(UserError, match=r"model\.safetensors: is truncated.*git lfs pull"):
        find_model(directory)


def test_unreadable_weights_are_named(directory):
    (directory / "model.safetensors").chmod(0)
    if os.access(directory / "model.safetensors", os.R_OK):
        pytest.skip("root can read any file; .ci/check-non-root runs this test")
    with pytest.raises(UserError, match=r"model\.safetensors: cannot be read \(Permission denied"):
        find_model(directory)


@pytest.mark.parametrize(("umask", "mode"), [(0o022, 0o644), (0o002, 0o664), (0o077, 0o600)])
def test_saved_files_have_the_mode_of_the_umask(directory, tmp_path, umask, mode):
    qa_model, previous_umask = load_qa_model(directory), os.umask(umask)
    try:
        qa_model.save(tmp_path / "saved")
    finally:
        os.umask(previous_umask)
    assert {stat.S_IMODE(file.stat().st_mode) for file in (tmp_path / "saved").iterdir()} == {mode}
