"""The built-in plugins pass the contract checks, and each check detects a violation."""

import random
from pathlib import Path

import numpy as np
import pytest
import torch
from attrs import evolve, field, frozen

from robustqa import AuxiliaryModule, PluginError, Windowing
from robustqa.plugin.registry import Registry
from robustqa.testing import (
    ContractError,
    check_augmenter,
    check_auxiliary_loss,
    check_formatter,
    check_sampler,
    contracts,
    tiny_model,
)
from robustqa_plugins.critic import Critic
from robustqa_plugins.swap import Swap

CHECKS = {
    "augmenter": check_augmenter,
    "formatter": check_formatter,
    "sampler": check_sampler,
    "loss": check_auxiliary_loss,
}


def get_violated_rule(check, component):
    with pytest.raises(ContractError) as exc_info:
        check(component)
    assert exc_info.value.rule in str(exc_info.value)
    return exc_info.value.rule


@pytest.mark.parametrize("spec", Registry().specs, ids=lambda spec: spec.name)
def test_built_in_plugins_pass(spec):
    CHECKS[spec.kind](spec.cls())


def test_critic_passes_with_non_default_options():
    check_auxiliary_loss(Critic(objective="kl", pooling="mean", width=16, lr=0.01))


def make_component(method, function):
    """Return a component whose `method` calls `function(previous_call_count, *arguments)`."""

    def call(self, *arguments):
        self.calls.append(None)
        return function(len(self.calls) - 1, *arguments)

    members = {method: call, "calls": field(init=False, factory=list)}
    return frozen(type("Stateful", (), members))()


@pytest.mark.parametrize(
    ("rule", "transform"),
    [
        (contracts.LABELS, lambda _, e: e.question),
        (contracts.LABELS, lambda _, e: evolve(e, context=f"Well then, {e.context}")),
        (contracts.LABELS, lambda _, e: evolve(e, context=e.context[:2])),
        (contracts.LABELS, lambda _, e: evolve(e, spans=())),
        (contracts.SEED, lambda _, e: evolve(e, question=f"{random.random()} {e.question}")),
        (contracts.RESUME, lambda calls, e: evolve(e, question=f"{calls} {e.question}")),
    ],
)
def test_invalid_augmenter_violates_rule(rule, transform):
    augmenter = make_component(
        "augment", lambda calls, examples, rng: [transform(calls, e) for e in examples]
    )
    assert get_violated_rule(check_augmenter, augmenter) == rule


def test_augmenter_may_add_unanswerable_questions():
    def add_unanswerable(_, examples, rng):
        return [*examples, evolve(examples[0], question="Why?", answers=(), spans=())]

    check_augmenter(make_component("augment", add_unanswerable))


@pytest.mark.parametrize(
    ("rule", "format_"),
    [
        (contracts.LABELS, lambda _, p: evolve(p, context=p.context.upper())),
        (contracts.LABELS, lambda _, p: p.question),
        (contracts.LABELS, lambda _, p: evolve(p, windows=Windowing(length=16, overlap=0))),
        (contracts.SEED, lambda _, p: evolve(p, question=f"{random.random()} {p.question}")),
        (contracts.RESUME, lambda calls, p: evolve(p, question=f"{calls} {p.question}")),
    ],
)
def test_invalid_formatter_violates_rule(rule, format_):
    assert get_violated_rule(check_formatter, make_component("format", format_)) == rule


def test_formatter_must_handle_missing_domain():
    with pytest.raises(PluginError, match=r"Stateful.*AttributeError"):
        check_formatter(make_component("format", lambda _, p: evolve(p, question=p.domain.title())))


@pytest.mark.parametrize(
    ("rule", "sample"),
    [
        (contracts.LABELS, lambda _, pool, rng: [len(pool.lengths)]),
        (contracts.LABELS, lambda _, pool, rng: rng.random(4)),
        (contracts.SEED, lambda _, pool, rng: np.random.permutation(len(pool.lengths))),
        (contracts.RESUME, lambda calls, pool, rng: [calls]),
    ],
)
def test_invalid_sampler_violates_rule(rule, sample):
    assert get_violated_rule(check_sampler, make_component("sample", sample)) == rule


class SquaredFeature(AuxiliaryModule):
    def forward(self, features, domains):
        return features[:, 0].square()


class ModifiesLabels(SquaredFeature):
    def features(self, encoded):
        encoded.labels.zero_()
        return encoded.first_token()


class UnseededNoise(SquaredFeature):
    def forward(self, features, domains):
        return random.random() * super().forward(features, domains)


class UnsavedCounter(SquaredFeature):
    steps = 0

    def forward(self, features, domains):
        self.steps += 1
        return self.steps * super().forward(features, domains)


class BufferedCounter(AuxiliaryModule):
    def __init__(self):
        super().__init__()
        self.register_buffer("count", torch.zeros(()))

    def forward(self, features, domains):
        self.count += 1
        return self.count.item() * torch.rand(()) * features[:, 0].square()


class CentredFeatures(SquaredFeature):
    def features(self, encoded):
        return encoded.first_token() - encoded.first_token().mean(0)


class PaddedFeatures(SquaredFeature):
    def features(self, encoded):
        return encoded.logits[..., 0].softmax(-1)


class SingleDomainMean(AuxiliaryModule):
    def forward(self, features, domains):
        return features[domains == 1].mean().expand(len(features))


def make_loss(module):
    return make_component("build", lambda *_: module())


@pytest.mark.parametrize(
    ("rule", "module"),
    [
        (contracts.LABELS, ModifiesLabels),
        (contracts.SEED, UnseededNoise),
        (contracts.RESUME, UnsavedCounter),
        (contracts.MICRO_BATCHES, CentredFeatures),
        (contracts.MICRO_BATCHES, PaddedFeatures),
        (contracts.ANY_BATCH, SingleDomainMean),
    ],
)
def test_invalid_loss_violates_rule(rule, module):
    assert get_violated_rule(check_auxiliary_loss, make_loss(module)) == rule


def test_loss_may_use_buffers_and_torch_rng():
    state = torch.get_rng_state()
    check_auxiliary_loss(make_loss(BufferedCounter))
    assert torch.equal(torch.get_rng_state(), state)


@frozen
class AnyKind:
    augment = format = sample = build = None


@frozen
class PathOption(AnyKind):
    file: Path = Path("words.txt")


@frozen
class NonIdempotentOption(AnyKind):
    size: int = field(default=1, converter=lambda size: size * 2)


@frozen
class FloatOption(AnyKind):
    limit: float = 1.0


@pytest.mark.parametrize("check", CHECKS.values())
@pytest.mark.parametrize(
    "component", [PathOption(), NonIdempotentOption(), FloatOption(float("inf"))], ids=repr
)
def test_options_must_round_trip_through_json(check, component):
    assert get_violated_rule(check, component) == contracts.OPTIONS


@pytest.mark.parametrize("invalid", [Swap, Critic(), "swap"])
def test_check_rejects_wrong_component_type(invalid):
    with pytest.raises(TypeError, match=r"instance of an attrs class with a format\(\)"):
        check_formatter(invalid)


def test_tiny_model_prints_nothing(tmp_path, capfd):
    assert (tiny_model(tmp_path) / "model.safetensors").exists()
    assert capfd.readouterr() == ("", "")
