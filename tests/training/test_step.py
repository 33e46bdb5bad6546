import pytest
import torch
from support.models import (
    build_tiny_windows,
    build_train_step,
    flatten_gradients,
    flatten_weights,
    load_qa_model,
)
from torch.nn.functional import cross_entropy

from robustqa.experiment.schema import Optimizer, Schedule, Stage
from robustqa.model.packed.attention import FlashAttention, FusedAttention
from robustqa.model.qa_model import QAModel
from robustqa.model.runtime import Runtime
from robustqa.training.step import get_learning_rate


def run_steps(directory, experiment, *, dropout=0.0, tokens=None, packed=True, steps=3, **options):
    qa_model = load_qa_model(directory, dropout, micro_batch_tokens=tokens, packed=packed)
    windows = build_tiny_windows(qa_model, experiment)
    trained = build_train_step(qa_model, windows, **options)
    for step in range(steps):
        trained.step(step, windows[step::3], 1e-3)
    return trained


def train_and_get_weights(*arguments, **options):
    return flatten_weights(run_steps(*arguments, **options).qa_model.model)


def test_packed_training_matches_padded_training(get_tiny_model, experiment):
    actual, expected = (
        train_and_get_weights(get_tiny_model("bert"), experiment, packed=packed)
        for packed in (True, False)
    )
    assert (actual - expected).abs().mean() < 1e-7


def test_optimizer_keeps_no_state_for_unused_embedding_rows(get_tiny_model, experiment):
    qa_model = load_qa_model(get_tiny_model("bert"))
    table = qa_model.model.get_input_embeddings().weight
    before, windows = table.detach().clone(), build_tiny_windows(qa_model, experiment)[:1]
    trained = build_train_step(qa_model, windows)
    trained.step(0, windows, 1e-3)
    changed = (table != before).any(1).nonzero().flatten().tolist()
    assert changed == sorted(set(windows[0].get_tokens()[0]))
    assert len(changed) <= len(trained.optimizer.state_dict()["state"][0]["exp_avg"]) < len(table)


@pytest.mark.parametrize("decay", [0.0, 0.1])
def test_optimizer_matches_torch_adamw(get_tiny_model, experiment, decay):
    options = Optimizer(weight_decay=decay, max_grad_norm=0.5)
    qa_model = load_qa_model(get_tiny_model("bert"), packed=False)
    windows, parameters = (
        build_tiny_windows(qa_model, experiment),
        list(qa_model.model.parameters()),
    )
    groups = [{"params": [p], "weight_decay": decay * (p.ndim > 1)} for p in parameters]
    adamw, reference = (
        torch.optim.AdamW(groups, lr=1e-3, eps=1e-6),
        build_train_step(qa_model, windows),
    )
    for step in range(3):
        reference.backward(step, windows[step::3])
        torch.nn.utils.clip_grad_norm_(parameters, 0.5)
        adamw.step()
        adamw.zero_grad()
    actual = train_and_get_weights(get_tiny_model("bert"), experiment, optimizer=options)
    # The head's two biases have no true gradient, so only rounding error drives their updates.
    torch.testing.assert_close(actual[:-2], flatten_weights(qa_model.model)[:-2], atol=2e-5, rtol=0)


@pytest.mark.parametrize(
    "critic", [None, {"alpha": 1}, {"alpha": 1, "objective": "kl", "pooling": "mean"}]
)
def test_step_is_independent_of_micro_batch_size(get_tiny_model, experiment, critic):
    split, unsplit = (
        run_steps(get_tiny_model("bert"), experiment, tokens=tokens, critic=critic)
        for tokens in (100, 9999)
    )
    pairs = [(split.qa_model.model, unsplit.qa_model.model)]
    pairs += [
        (a.module, b.module) for a, b in zip(split.auxiliaries, unsplit.auxiliaries, strict=True)
    ]
    for first, second in pairs:
        assert (flatten_weights(first) - flatten_weights(second)).abs().mean() < 1e-7


@pytest.mark.parametrize("packed", [True, False])
def test_recomputed_forward_pass_uses_same_dropout_masks(get_tiny_model, experiment, packed):
    options = {"dropout": 0.3, "tokens": 100, "critic": {"alpha": 1}, "packed": packed}
    retained, recomputed = (
        train_and_get_weights(
            get_tiny_model("bert"), experiment, compute={"retained_tokens": budget}, **options
        )
        for budget in (9999, 150)
    )
    assert torch.equal(retained, recomputed)


@pytest.mark.parametrize("architecture", ["distilbert", "roberta"])
@pytest.mark.parametrize("attention", [FlashAttention, FusedAttention])
def test_gpu_code_path_has_no_host_synchronization(
    get_tiny_model, experiment, architecture, attention
):
    """Tensors on the meta device have no data, so any host synchronization would raise."""
    runtime = Runtime(
        device=torch.device("meta"), dtype=torch.bfloat16, packed=True, micro_batch_tokens=200
    )
    qa_model = QAModel(get_tiny_model(architecture), runtime)
    qa_model.encoder.attention = attention
    windows = build_tiny_windows(qa_model, experiment)[::3]
    assert build_train_step(qa_model, windows).backward(0, windows)["loss"].is_meta
    for parameter in qa_model.model.parameters():
        assert (parameter.grad.shape, parameter.grad.dtype) == (parameter.shape, torch.float32)


def test_critic_with_zero_alpha_does_not_affect_reader(get_tiny_model, experiment):
    baseline, zero_alpha, positive_alpha = (
        train_and_get_weights(
            get_tiny_model("distilbert"), experiment, dropout=None, tokens=200, critic=critic
        )
        for critic in (None, {"alpha": 0}, {"alpha": 0.05})
    )
    assert torch.equal(zero_alpha, baseline)
    assert not torch.equal(positive_alpha, baseline)


def test_reader_gradient_uses_updated_critic(get_tiny_model, experiment):
    qa_model, reference = (
        load_qa_model(get_tiny_model("bert"), micro_batch_tokens=100),
        load_qa_model(get_tiny_model("bert")),
    )
    windows = build_tiny_windows(qa_model, experiment)[::3]
    critic = (
        build_train_step(reference, windows, critic={"alpha": 0.5}).auxiliaries[0].module.classifier
    )
    metrics = build_train_step(qa_model, windows, critic={"alpha": 0.5}).backward(0, windows)

    qa_losses, features = [], []
    for window in windows:
        ids, types = torch.tensor(window.get_tokens()).long()[:, None]
        start, end = torch.tensor(window.label)[:, None]
        output = reference.model(
            ids,
            token_type_ids=types,
            start_positions=start,
            end_positions=end,
            output_hidden_states=True,
        )
        qa_losses.append(2 * output.loss)
        features.append(output.hidden_states[-1][0, 0])
    domains = torch.tensor([["letters", "logs", "rules"].index(w.domain) for w in windows])
    optimizer = torch.optim.AdamW(critic.parameters(), 1e-3, eps=1e-6, weight_decay=0)
    critic_loss = cross_entropy(critic(torch.stack(features).detach()), domains)
    critic_loss.backward()
    optimizer.step()
    adversarial = cross_entropy(critic(torch.stack(features)), domains)
    (torch.stack(qa_losses).mean() - 0.5 * adversarial).backward()

    assert metrics["critic/loss"].item() == pytest.approx(critic_loss.item())
    torch.testing.assert_close(
        flatten_gradients(qa_model.model), flatten_gradients(reference.model), atol=1e-4, rtol=1e-3
    )


def test_adversarial_loss_reduces_domain_accuracy(get_tiny_model, experiment):
    def measure_accuracy(alpha, objective):
        qa_model = load_qa_model(get_tiny_model("bert"))
        windows = build_tiny_windows(qa_model, experiment)
        critic = {"alpha": alpha, "objective": objective, "width": 64, "lr": 3e-3}
        trained = build_train_step(qa_model, windows, critic=critic)
        accuracies = [trained.step(step, windows, 1e-3)["critic/accuracy"] for step in range(70)]
        return torch.stack(accuracies[30:]).mean()

    assert measure_accuracy(0, "cross_entropy") > 0.9
    assert measure_accuracy(5, "cross_entropy") < 0.7
    assert measure_accuracy(5, "kl") < 0.7


def test_critic_chance_is_majority_class_accuracy(get_tiny_model, experiment):
    qa_model = load_qa_model(get_tiny_model("bert"))
    windows = build_tiny_windows(qa_model, experiment)
    logs, rules = ([w for w in windows if w.domain == name] for name in ("logs", "rules"))
    trained = build_train_step(qa_model, windows, critic={})
    trained.step(0, logs[:1] + rules[:5], 1e-3)
    assert trained.step(1, logs[:3] + rules[:1], 1e-3)["critic/chance"] == 0.25


@pytest.mark.parametrize(
    ("schedule", "expected_factors"),
    [
        (Schedule(), [1, 1, 1, 1]),
        (Schedule(decay="linear"), [1, 0.75, 0.5, 0.25]),
        (Schedule(decay="cosine", warmup=0.5), [0.5, 1, 1, 0.5]),
    ],
)
def test_learning_rate_schedule(schedule, expected_factors):
    stage = Stage(train=("any",), lr=2.0, schedule=schedule)
    assert [get_learning_rate(stage, step, 4) / 2 for step in range(4)] == pytest.approx(
        expected_factors
    )
