"""Tiny models and data that need no network, and contract checks for plugins."""

from robustqa.testing.contracts import ContractError
from robustqa.testing.input_checks import check_augmenter, check_formatter, check_sampler
from robustqa.testing.loss_checks import check_auxiliary_loss
from robustqa.testing.tiny import tiny_data, tiny_experiment, tiny_model

__all__ = [
    "ContractError",
    "check_augmenter",
    "check_auxiliary_loss",
    "check_formatter",
    "check_sampler",
    "tiny_data",
    "tiny_experiment",
    "tiny_model",
]
