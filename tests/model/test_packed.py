from types import SimpleNamespace

import numpy as np
import pytest
import torch
from support.models import build_tiny_windows, build_train_step, flatten_gradients, load_qa_model

from robustqa.model.batches import Batch, split_micro_batches
from robustqa.model.packed import kernels, linear
from robustqa.model.packed.attention import CpuAttention, FusedAttention
from robustqa.model.packed.cpu_attention import CpuAttentionFunction, WindowRows
from robustqa.model.packed.dropout import Dropout
from robustqa.model.packed.int8 import Int8Linear

PACKED_ARCHITECTURES = ["distilbert", "bert", "roberta"]


def compute_loss_and_gradients(qa_model, experiment, seed=0):
    windows = build_tiny_windows(qa_model, experiment)[::3]
    loss = build_train_step(qa_model, windows, seed=seed).backward(0, windows)["loss"]
    return loss.item(), flatten_gradients(qa_model.model)


@pytest.mark.parametrize("architecture", PACKED_ARCHITECTURES)
@pytest.mark.parametrize("attention", ["cpu", "fused"])
def test_packed_loss_and_gradients_equal_the_padded_ones(
    get_tiny_model, experiment, architecture, attention
):
    packed, padded = (
        load_qa_model(get_tiny_model(architecture)),
        load_qa_model(get_tiny_model(architecture), packed=False),
    )
    assert not packed.encoder.padded
    if attention == "fused":
        packed.encoder.attention = FusedAttention
    loss, gradients = compute_loss_and_gradients(packed, experiment)
    expected_loss, expected = compute_loss_and_gradients(padded, experiment)
    assert loss == pytest.approx(expected_loss, rel=1e-6)
    torch.testing.assert_close(gradients, expected, atol=2e-6, rtol=1e-4)


@pytest.mark.parametrize(
    "setting",
    [
        (linear, "MIN_ROWS_TO_REORDER", 0),
        (linear, "MIN_ROWS_TO_REORDER", 10**6),
        (kernels, "_has_avx512", lambda: False),
        (kernels, "HAS_ONEDNN", False),
    ],
)
def test_every_matmul_kernel_gives_the_same_gradients(
    get_tiny_model, experiment, monkeypatch, setting
):
    monkeypatch.setattr(kernels, "_has_avx512", lambda: True)  # covers each kernel on any CPU
    monkeypatch.setattr(*setting)
    actual, expected = (
        compute_loss_and_gradients(
            load_qa_model(get_tiny_model("bert"), packed=packed), experiment
        )[1]
        for packed in (True, False)
    )
    torch.testing.assert_close(actual, expected, atol=2e-6, rtol=1e-4)


@pytest.mark.parametrize("packed", [True, False])
def test_bf16_gradients_are_close_to_fp32_ones(get_tiny_model, experiment, packed):
    qa_model = load_qa_model(get_tiny_model("bert"), precision="bf16", packed=packed)
    loss, gradients = compute_loss_and_gradients(qa_model, experiment)
    expected_loss, expected = compute_loss_and_gradients(
        load_qa_model(get_tiny_model("bert"), packed=False), experiment
    )
    assert loss == pytest.approx(expected_loss, rel=0.01)
    assert 0 < (gradients - expected).norm() / expected.norm() < 0.05


def test_the_loss_is_twice_that_of_transformers(get_tiny_model, experiment):
    qa_model = load_qa_model(get_tiny_model("distilbert"))
    window = next(w for w in build_tiny_windows(qa_model, experiment) if w.label != (0, 0))
    loss = build_train_step(qa_model, [window]).backward(0, [window])["loss"]
    start, end = torch.tensor(window.label)[:, None]
    ids = torch.tensor(window.get_tokens()[:1]).long()
    transformers_loss = qa_model.model(ids, start_positions=start, end_positions=end).loss
    assert loss.item() == pytest.approx(2 * transformers_loss.item())


@pytest.mark.parametrize("architecture", ["deberta-v2", "albert"])
def test_other_architectures_train_with_the_padded_encoder(
    get_tiny_model, experiment, architecture
):
    qa_model = load_qa_model(get_tiny_model(architecture))
    windows = build_tiny_windows(qa_model, experiment)[:4]
    step_runner = build_train_step(qa_model, windows)
    losses = [step_runner.step(step, windows, 1e-3)["loss"] for step in range(8)]
    assert qa_model.encoder.padded
    assert losses[-1] < losses[0] - 0.5


@pytest.mark.parametrize("architecture", PACKED_ARCHITECTURES)
def test_dropout_gives_equal_variance_in_packed_and_padded_logits(
    get_tiny_model, experiment, architecture
):
    """A misplaced dropout, or a wrong `dropout_p`, would change the variance of the logits."""

    def compute_variance(qa_model):
        batch = Batch.from_windows(
            build_tiny_windows(qa_model, experiment)[:1] * 300, torch.device("cpu")
        )
        qa_model.set_training(True)
        torch.manual_seed(0)
        with torch.no_grad():
            return batch.pad(qa_model.encoder(batch)[1]).var(0).mean().item()

    packed, padded = (
        load_qa_model(get_tiny_model(architecture), dropout=None, packed=p) for p in (True, False)
    )
    assert compute_variance(packed) == pytest.approx(compute_variance(padded), rel=0.04)


def test_attention_gradients_under_dropout_match_finite_differences(monkeypatch):
    monkeypatch.setattr(kernels, "HAS_ONEDNN", False)
    windows = [WindowRows(0, 3, 4), WindowRows(3, 5, 6)]

    def attend(qkv):
        torch.manual_seed(0)
        return CpuAttentionFunction.apply(qkv, windows, 0.3, Dropout(training=True))

    qkv = torch.randn(9, 3, 2, 4, dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradcheck(attend, qkv)


def test_row_counts_are_bucketed_with_little_padding():
    def get_row_count(tokens):
        batch = SimpleNamespace(lengths=[tokens - 64, 64])
        return len(CpuAttention(batch, training=True).pad_rows(torch.empty(tokens, 1)))

    sizes = {tokens: get_row_count(tokens) for tokens in range(2049, 4096, 7)}
    assert len(set(sizes.values())) == 16
    assert all(1 <= size / tokens < 1.07 for tokens, size in sizes.items())


@pytest.mark.parametrize("dropout_p", [0.1, 0.5])
def test_dropout_has_the_requested_probability_and_preserves_the_mean(dropout_p):
    torch.manual_seed(0)
    dropped = Dropout(training=True)(torch.ones(2000, 1000), dropout_p)
    mask = (dropped > 0).float()
    assert 1 - mask.mean() == pytest.approx(dropout_p, abs=0.001)
    assert dropped.mean() == pytest.approx(1, abs=0.003)
    assert abs(np.corrcoef(mask.flatten()[1:], mask.flatten()[:-1])[0, 1]) < 0.003


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
def test_int8_logits_are_close_to_fp32_logits(get_tiny_model, experiment, precision):
    quantized, reference = (
        load_qa_model(get_tiny_model("bert"), int8=True, precision=precision),
        load_qa_model(get_tiny_model("bert")),
    )
    windows = build_tiny_windows(reference, experiment)
    actual, expected = (
        np.concatenate([*model.compute_logits(windows).values()])
        for model in (quantized, reference)
    )
    assert 1e-4 < np.linalg.norm(actual - expected) / np.linalg.norm(expected) < 0.05


def test_int8_is_accurate_with_an_outlier_channel():
    torch.manual_seed(0)
    layer, (calibration_inputs, inputs) = torch.nn.Linear(64, 128), torch.randn(2, 50, 64)
    calibration_inputs[:, 0] += 300
    inputs[:, 0] += 300
    quantized = Int8Linear([layer], torch.float32)
    quantized(calibration_inputs)
    assert (quantized(inputs) - layer(inputs)).abs().max() < 0.05


def test_int8_logits_do_not_depend_on_other_windows(get_tiny_model, experiment):
    alone, after_others = (load_qa_model(get_tiny_model("bert"), int8=True) for _ in range(2))
    window, *others = build_tiny_windows(alone, experiment)
    after_others.compute_logits(others)
    actual = after_others.compute_logits([*others, window])[window]
    np.testing.assert_allclose(actual, alone.compute_logits([window])[window], atol=1e-5)


@pytest.mark.parametrize("padded", [True, False])
def test_micro_batches_contain_every_window_and_respect_max_tokens(
    get_tiny_model, experiment, padded
):
    windows = build_tiny_windows(load_qa_model(get_tiny_model("bert")), experiment)
    micro_batches = list(split_micro_batches(windows, 200, padded=padded))
    assert sorted(map(id, windows)) == sorted(
        id(window) for micro_batch in micro_batches for window in micro_batch
    )
    sizes = [
        len(micro_batch) * max(map(len, micro_batch)) if padded else sum(map(len, micro_batch))
        for micro_batch in micro_batches
    ]
    assert 100 < max(sizes) <= 200
