import math
from collections import Counter

import numpy as np
import pytest
import torch
from support.models import (
    build_input_format,
    build_tiny_windows,
    build_training_inputs,
    flatten_weights,
    load_qa_model,
    read_examples,
)

from robustqa import WindowPool
from robustqa.data.windows import NO_ANSWER
from robustqa.errors import DivergedError
from robustqa.training.distributed import DistributedContext
from robustqa.training.inputs import BatchSchedule, limit_negative_windows, select_training_windows
from robustqa.training.trainer import Trainer
from robustqa_plugins.temperature import Temperature


@pytest.fixture
def train(get_tiny_model, experiment, tmp_path):
    """Returns a function that trains a tiny model and returns its weights and trainer state."""

    def run_trainer(hooks=None, precision="fp32", **options):
        qa_model = load_qa_model(get_tiny_model("distilbert"), dropout=None, precision=precision)
        inputs = build_training_inputs(
            build_tiny_windows(qa_model, experiment), **{"epochs": 2, **options}
        )
        checkpoint_path = tmp_path / "checkpoint"
        trainer = Trainer(qa_model, inputs, DistributedContext(), checkpoint_path, **hooks or {})
        state = trainer.train("test")
        return flatten_weights(qa_model.model), state

    return run_trainer


def test_same_seed_gives_same_weights(train):
    rng_state = torch.get_rng_state()
    first, repeated, other = (train(seed=seed)[0] for seed in (1, 1, 2))
    assert torch.equal(first, repeated)
    assert not torch.equal(first, other)
    assert torch.equal(torch.get_rng_state(), rng_state)


def test_gradient_accumulation_equals_larger_batch(train):
    assert torch.equal(train(batch_size=4, gradient_accumulation=2)[0], train(batch_size=8)[0])


def test_loss_decreases(train):
    (_, first), *_, (_, last) = train(epochs=30, log_every=3)[1].curves["loss"]
    assert last < 0.6 * first


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
def test_resumed_training_matches_uninterrupted_training(train, precision):
    options = {"critic": {"width": 16}, "sampler": {}, "batch_size": 8, "log_every": 4}
    options["keep_start"] = 0.25
    expected, expected_state = train(precision=precision, **options)

    def crash(state):
        if state.global_step == 5:
            raise ConnectionAbortedError

    with pytest.raises(ConnectionAbortedError):
        train({"report": crash}, precision, compute={"checkpoint_seconds": 0}, **options)
    reported_steps = []
    hooks = {"report": lambda state: reported_steps.append(state.global_step)}
    weights, state = train(hooks, precision, **options)
    assert reported_steps[0] == 6
    assert torch.equal(weights, expected)
    assert state.curves == expected_state.curves


def test_keep_best_restores_best_weights(train):
    scores = iter([10, 30, 20, 5])

    def validate():
        return {"val": {"pooled": {"em": 0, "f1": next(scores)}}}

    weights, state = train(
        {"validate": validate}, batch_size=4, max_steps=7, eval_every=2, keep_best="val"
    )
    assert state.curves["validation/val/f1"] == [[2, 10], [4, 30], [6, 20], [7, 5]]
    assert (state.best_step, state.last_scores["f1"]) == (4, 5)
    assert torch.equal(weights, train(batch_size=4, max_steps=4)[0])


def test_keep_start_interpolates_initial_and_trained_weights(train):
    initial, trained = train(max_steps=0)[0], train()[0]
    assert torch.allclose(train(keep_start=0.25)[0], 0.25 * initial + 0.75 * trained, atol=1e-7)


@pytest.mark.parametrize("max_steps", [1, 5])
def test_divergence_raises(train, max_steps):
    with pytest.raises(DivergedError, match="not finite"):
        train(lr=1e30, max_steps=max_steps)


def test_epoch_contains_every_window_once(get_tiny_model, experiment):
    windows = build_tiny_windows(load_qa_model(get_tiny_model("bert")), experiment)
    schedule = BatchSchedule(build_training_inputs(windows, epochs=2, batch_size=7))
    assert len(schedule) == 2 * math.ceil(len(windows) / 7)
    assert Counter(window for batch in schedule for window in batch) == dict.fromkeys(windows, 2)


def test_only_negative_windows_are_limited(get_tiny_model, experiment):
    examples = read_examples(*experiment["data"]["train"].values())
    builder = load_qa_model(get_tiny_model("bert")).create_window_builder(
        build_input_format(length=20, overlap=4)
    )
    windows_by_example = builder.build_windows(examples)
    selected = set(select_training_windows(examples, windows_by_example, 1, seed=0))
    assert max(map(len, windows_by_example)) > 3
    for windows in windows_by_example:
        negatives = {window for window in windows if window.label == NO_ANSWER}
        assert set(windows) - negatives <= selected
        assert len(negatives & selected) == min(1, len(negatives))
        # Workload estimates call it without an RNG, and must get the same count.
        assert len(limit_negative_windows(windows, 1)) == len(selected & set(windows))


@pytest.mark.parametrize(
    ("temperature", "cap"), [(1, None), (2, None), (1000, None), (1, 2000), (0.5, None)]
)
def test_temperature_sampling_frequencies_match_formula(temperature, cap):
    sizes = {"large": 30_000, "medium": 5_000, "small": 200}
    domains = np.repeat(list(sizes), list(sizes.values()))
    pool = WindowPool(domains=domains, lengths=[1] * len(domains), epoch=0, epochs=1)
    indices = Temperature(temperature, cap).sample(pool, np.random.default_rng(0))
    weights = np.array([min(size, cap or size) for size in sizes.values()]) ** (1 / temperature)
    assert len(indices) == len(domains)
    fractions = [np.mean(domains[indices] == name) for name in sizes]
    assert fractions == pytest.approx(weights / weights.sum(), abs=0.008)
