"""The reader's AdamW optimizer, which skips the embedding rows that a stage never uses."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from robustqa.data.windows import Window
from robustqa.model.packed.kernels import get_sparse_rows
from robustqa.model.qa_model import QAModel
from robustqa.training.inputs import TrainingInputs


class ReaderOptimizer:
    """AdamW with gradient clipping, over the model's parameters and `extra_parameters`."""

    def __init__(
        self, qa_model: QAModel, inputs: TrainingInputs, extra_parameters: Sequence[nn.Parameter]
    ) -> None:
        self._options = options = inputs.stage.optimizer
        self._parameters: list[nn.Parameter] = [*qa_model.model.parameters(), *extra_parameters]
        self._active_rows = None
        if qa_model.encoder.sparse_embeddings and not options.weight_decay:
            table = qa_model.model.get_input_embeddings().weight
            self._active_rows = _ActiveEmbeddingRows(table, inputs.windows)
            rows = self._active_rows.rows
            self._parameters = [rows if p is table else p for p in self._parameters]
        groups: list[dict[str, Any]] = [
            {"params": [p for p in self._parameters if p.ndim > 1]},
            {"params": [p for p in self._parameters if p.ndim <= 1], "weight_decay": 0},
        ]
        self._adamw = torch.optim.AdamW(
            groups,
            betas=(options.beta1, options.beta2),
            eps=options.eps,
            weight_decay=options.weight_decay,
            fused=True,
        )

    def densify_gradients(self) -> list[Tensor]:
        """Return the dense gradients that `step` will use. Call it after all backward passes."""
        if self._active_rows:
            self._active_rows.accumulate_gradient()
        gradients = []
        for parameter in self._parameters:
            if parameter.grad is not None:
                parameter.grad = parameter.grad.to_dense()
                gradients.append(parameter.grad)
        return gradients

    def step(self, lr: float) -> None:
        if self._options.max_grad_norm:
            nn.utils.clip_grad_norm_(self._parameters, self._options.max_grad_norm)
        for group in self._adamw.param_groups:
            group["lr"] = lr
        self._adamw.step()
        self._adamw.zero_grad()
        if self._active_rows:
            self._active_rows.copy_to_table()

    def state_dict(self) -> dict[str, Any]:
        return self._adamw.state_dict()

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Call this after loading the model's state, since it copies rows from the model."""
        self._adamw.load_state_dict(state)
        if self._active_rows:
            self._active_rows.copy_from_table()


class _ActiveEmbeddingRows:
    """The embedding rows that `windows` use, which are optimized instead of the full table.

    This is exact: without weight decay, AdamW does not change a row that never has a gradient. The
    table is a third of DistilBERT's parameters, and a few hundred questions use a quarter of it.
    """

    def __init__(self, table: nn.Parameter, windows: Sequence[Window]) -> None:
        is_active = np.zeros(len(table), bool)
        for context in {window.passage for window in windows}:
            is_active[context.ids] = True
        for template in {window.template for window in windows}:
            is_active[template.prefix[0]] = is_active[template.suffix[0]] = True
        self._table = table
        self._ids = torch.from_numpy(np.flatnonzero(is_active))
        self._row_by_id = torch.from_numpy(np.where(is_active, is_active.cumsum() - 1, -1))
        self.rows = nn.Parameter(table.detach()[self._ids])

    def accumulate_gradient(self) -> None:
        assert self._table.grad is not None
        ids, values = get_sparse_rows(self._table.grad)
        self.rows.grad = torch.zeros_like(self.rows).index_add_(0, self._row_by_id[ids], values)

    def copy_from_table(self) -> None:
        self.rows.detach().copy_(self._table.detach()[self._ids])

    def copy_to_table(self) -> None:
        self._table.detach().index_copy_(0, self._ids, self.rows.detach())
        self._table.grad = None
