"""These need a GPU, and are skipped without one."""

import pytest
import torch
from support.models import (
    build_tiny_windows,
    build_train_step,
    flatten_gradients,
    flatten_weights,
    load_qa_model,
)

import robustqa
from robustqa.testing.harness import get_shared_harness

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")


def compute_loss_and_gradients(qa_model, experiment):
    windows = build_tiny_windows(qa_model, experiment)[::3]
    loss = build_train_step(qa_model, windows, critic={"alpha": 0.5}).backward(0, windows)["loss"]
    return loss.item(), flatten_gradients(qa_model.model).cpu()


@pytest.mark.parametrize("architecture", ["distilbert", "bert", "roberta"])
@pytest.mark.parametrize("packed", [True, False])
@pytest.mark.parametrize(("precision", "tolerance"), [("fp32", 1e-3), ("bf16", 5e-2)])
def test_loss_and_gradients_equal_those_of_the_cpu(
    get_tiny_model, experiment, architecture, packed, precision, tolerance
):
    on_gpu = load_qa_model(
        get_tiny_model(architecture), device="cuda", precision=precision, packed=packed
    )
    loss, gradients = compute_loss_and_gradients(on_gpu, experiment)
    expected_loss, expected = compute_loss_and_gradients(
        load_qa_model(get_tiny_model(architecture), packed=False), experiment
    )
    assert loss == pytest.approx(expected_loss, rel=tolerance)
    assert (gradients - expected).norm() < tolerance * expected.norm()


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
def test_training_is_deterministic(get_tiny_model, precision):
    def train_weights():
        qa_model = load_qa_model(
            get_tiny_model("distilbert"), dropout=None, device="cuda", precision=precision
        )
        # Only long windows are split over several thread blocks.
        windows = [
            windows[0]
            for windows in get_shared_harness().build_windows(
                get_shared_harness().build_long_examples()
            )
        ]
        step_runner = build_train_step(qa_model, windows)
        for step in range(3):
            step_runner.step(step, windows, 1e-3)
        return flatten_weights(qa_model.model)

    assert torch.equal(train_weights(), train_weights())


def test_a_gpu_trained_model_gives_the_same_answers_on_the_cpu(experiment, home):
    experiment["compute"] = {"device": "cuda"}
    run_id = robustqa.run(experiment)["variants"][0]["stages"][-1]["id"]
    questions = robustqa.read_data(next(iter(experiment["data"]["train"].values()))).examples
    on_gpu, on_cpu = (
        robustqa.Reader.load(
            run_id, overrides=[f"compute.device={device}", "compute.precision=fp32"]
        )
        for device in ("cuda", "cpu")
    )
    expected = [answer.text for answer in on_cpu.answer_many(questions)]
    assert [answer.text for answer in on_gpu.answer_many(questions)] == expected
