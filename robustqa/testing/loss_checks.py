"""The contract check for auxiliary losses."""

from collections.abc import Callable, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import torch
from attrs import astuple, evolve
from torch import Tensor

from robustqa.data.windows import Window
from robustqa.model.qa_model import QAModel
from robustqa.plugin.auxiliary import Encoded
from robustqa.plugin.protocols import AuxiliaryLoss
from robustqa.testing.contracts import (
    ANY_BATCH,
    LABELS,
    MICRO_BATCHES,
    RESUME,
    SEED,
    ContractError,
    create_component_factory,
    require,
)
from robustqa.testing.harness import Harness, get_shared_harness
from robustqa.training.distributed import DistributedContext
from robustqa.training.inputs import TrainingInputs
from robustqa.training.step import TrainStep

RELATIVE_TOLERANCE = 1e-3
"""Far above fp32 rounding error."""


def check_auxiliary_loss(loss: AuxiliaryLoss) -> None:
    """Check an auxiliary loss by training a tiny model with it.

    The loss must not modify its inputs, and must be finite on any batch, deterministic, resumable
    from a checkpoint and independent of micro-batching.

    Args:
        loss: An instance of the auxiliary loss, with the options to test.

    Raises:
        ContractError: If it violates a rule, or its options change in a JSON round trip.
        PluginError: If it raises an exception.
        TypeError: If it is not an instance of an attrs class with a `build` method.
        UserError: If `build`, `features` or `forward` returns the wrong type or row count.
    """
    create_component, harness = create_component_factory("loss", loss), get_shared_harness()
    base_inputs = harness.build_inputs()

    def create_inputs() -> TrainingInputs:
        return evolve(base_inputs, losses=[create_component()])

    with torch.random.fork_rng(devices=[]), torch.enable_grad():
        batch = base_inputs.windows[::2]
        unsplit = _run_backward(harness.load_model(dropout=0), create_inputs(), batch)
        _check_degenerate_batches(harness, create_inputs)
        _check_reproducibility(harness, create_inputs)
        _check_micro_batching(harness, create_inputs(), batch, expected=unsplit)


def _run_backward(
    qa_model: QAModel, inputs: TrainingInputs, batch: Sequence[Window]
) -> list[Tensor]:
    """Return one batch's features, metrics and gradients, checking for in-place modification."""
    train_step = TrainStep(qa_model, inputs, DistributedContext())
    module = train_step.auxiliaries[0].module
    extract_features, captured, modified = module.features, [], []

    def extract_and_compare(encoded: Encoded) -> Tensor:
        original = [tensor.detach().clone() for tensor in astuple(encoded)]
        features = extract_features(encoded)
        modified.append(not all(map(torch.equal, original, astuple(encoded), strict=True)))
        return features

    module.register_forward_pre_hook(lambda _, args: captured.append(args[0].detach().clone()))
    try:
        with patch.object(module, "features", extract_and_compare):
            metrics = train_step.backward(0, batch)
    finally:
        require(not any(modified), LABELS, "features() modified its input in place. Use a copy.")
    gradients = [
        p.grad.to_dense().flatten() for p in qa_model.model.parameters() if p.grad is not None
    ]
    return [tensor.float() for tensor in (*captured, *metrics.values(), torch.cat(gradients))]


def _check_degenerate_batches(
    harness: Harness, create_inputs: Callable[[], TrainingInputs]
) -> None:
    windows = create_inputs().windows
    batches = {
        "one window": windows[:1],
        "one domain": windows[:4],
        "one window from each of two domains": [windows[0], windows[-1]],
    }
    for name, batch in batches.items():
        outputs = _run_backward(harness.load_model(), create_inputs(), batch)
        require(
            all(tensor.isfinite().all() for tensor in outputs),
            ANY_BATCH,
            f"On a batch of {name}, a loss or a gradient is not finite. Return zeros in that case.",
        )


def _check_reproducibility(harness: Harness, create_inputs: Callable[[], TrainingInputs]) -> None:
    with TemporaryDirectory() as directory:
        expected = harness.train(create_inputs(), Path(directory, "first"))
        require(
            torch.equal(harness.train(create_inputs(), Path(directory, "second")), expected),
            SEED,
            "Two runs produced different weights. Draw random numbers only from torch, and keep "
            "no state outside the module.",
        )
        checkpoint_path = Path(directory, "interrupted")
        harness.train(create_inputs(), checkpoint_path, crash_step=3)
        require(
            torch.equal(harness.train(create_inputs(), checkpoint_path), expected),
            RESUME,
            "A resumed run produced different weights. Keep all state in parameters and buffers.",
        )


def _check_micro_batching(
    harness: Harness, inputs: TrainingInputs, batch: Sequence[Window], expected: list[Tensor]
) -> None:
    hint = (
        "features() must process each window independently, with no randomness and no padding. "
        "Compute batch statistics in forward()."
    )
    # Use one window per micro-batch, and a budget that forces half of them to be recomputed.
    compute = evolve(inputs.compute, retained_tokens=sum(map(len, batch)) // 2)
    qa_model = harness.load_model(dropout=0, micro_batch_tokens=1)
    try:
        actual = _run_backward(qa_model, evolve(inputs, compute=compute), batch)
    except RuntimeError as error:
        raise ContractError(MICRO_BATCHES, f"Splitting a batch failed. {hint}") from error
    require(
        all(map(_is_close, actual, expected, strict=True)),
        MICRO_BATCHES,
        f"Splitting a batch changed the result. {hint}",
    )


def _is_close(actual: Tensor, expected: Tensor) -> bool:
    tolerance = RELATIVE_TOLERANCE * expected.norm() + 1e-6
    return actual.shape == expected.shape and bool((actual - expected).norm() <= tolerance)
