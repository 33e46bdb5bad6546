"""Runs one auxiliary loss on the features of the global batch."""

from typing import Any

import torch
from torch import Tensor

from robustqa.errors import UserError
from robustqa.plugin.auxiliary import AuxiliaryModule, Encoded
from robustqa.plugin.component import Component
from robustqa.plugin.protocols import LossSetup


class AuxiliaryLossRunner:
    """Calls a plugin's `AuxiliaryModule` and validates what it returns."""

    def __init__(self, component: Component, setup: LossSetup, device: torch.device) -> None:
        self._component = component
        self.name = component.spec.name
        with component.wrap_plugin_errors():
            module = component.instance.build(setup)
        if not isinstance(module, AuxiliaryModule):
            raise UserError(f"{component.spec}: build() must return a robustqa.AuxiliaryModule.")
        self.module = module.to(device)
        with component.wrap_plugin_errors():
            self.optimizer = module.own_optimizer()

    @property
    def joint_parameters(self) -> list[torch.nn.Parameter]:
        """The module's parameters that the reader's optimizer updates."""
        return [] if self.optimizer else [p for p in self.module.parameters() if p.requires_grad]

    def extract_features(self, encoded: Encoded) -> Tensor:
        with self._component.wrap_plugin_errors():
            features = self.module.features(encoded)
        return self._check_row_count(features, len(encoded.lengths), "features")

    def update_module(self, features: Tensor, domains: Tensor) -> dict[str, Tensor]:
        """Step the module's separate optimizer, if it has one. Returns the metrics to log."""
        if self.optimizer is None:
            return {}
        with self._component.wrap_plugin_errors():
            self.optimizer.zero_grad()
            metrics = self.module.own_loss(features, domains)
            metrics["loss"].mean().backward()
            self.optimizer.step()
            return {f"{self.name}/{key}": value.detach().mean() for key, value in metrics.items()}

    def compute_reader_loss(
        self, features: Tensor, domains: Tensor, world_size: int
    ) -> tuple[Tensor, Tensor]:
        """Return the reader's auxiliary loss and its gradient with respect to `features`."""
        features = features.detach().requires_grad_(features.is_floating_point())
        with self._component.wrap_plugin_errors():
            losses = self.module(features, domains)
        loss = self._check_row_count(losses, len(domains), "forward").mean()
        if loss.requires_grad:
            with self._component.wrap_plugin_errors():
                loss.backward(inputs=[features, *self.joint_parameters])
        for parameter in self.joint_parameters:
            # Every rank has computed this same gradient, and the all-reduce will sum them.
            if parameter.grad is not None:
                parameter.grad /= world_size
        return loss.detach(), torch.zeros_like(features) if features.grad is None else features.grad

    def _check_row_count(self, value: Any, window_count: int, method_name: str) -> Tensor:
        if not isinstance(value, Tensor) or value.shape[:1] != (window_count,):
            actual = f"shape {list(value.shape)}" if isinstance(value, Tensor) else type(value)
            raise UserError(
                f"{self._component.spec}: {method_name}() must return a tensor with one row for "
                f"each of the {window_count} windows, but returned {actual}."
            )
        return value
