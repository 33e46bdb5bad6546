"""One optimizer step on one global batch, split across ranks and micro-batches.

An auxiliary loss needs the features of the entire batch, so it uses gradient caching (Gao et al.,
2021): compute all features, differentiate the loss with respect to them, then backpropagate those
gradients through the encoder one micro-batch at a time.
"""

import math
from collections.abc import Sequence

import numpy as np
import torch
from attrs import frozen
from torch import Tensor

from robustqa.data.windows import Window
from robustqa.experiment.schema import Stage
from robustqa.model.allocator import HeapGuard
from robustqa.model.batches import Batch, to_device
from robustqa.model.qa_model import QAModel
from robustqa.plugin.auxiliary import Encoded
from robustqa.plugin.protocols import LossSetup
from robustqa.training.auxiliary import AuxiliaryLossRunner
from robustqa.training.distributed import DistributedContext
from robustqa.training.inputs import TrainingInputs
from robustqa.training.optimizer import ReaderOptimizer
from robustqa.training.rng import RngStream, deterministic_algorithms, seed_torch


def compute_span_loss(logits: Tensor, windows: Sequence[Window]) -> Tensor:
    """Return the start plus end cross-entropy [windows] of `logits` [windows, tokens, 2].

    This is twice transformers' loss. The probabilities of a window's gold positions are summed
    (maximum marginal likelihood).
    """
    non_gold = np.ones(logits.shape, bool)
    for row, window in enumerate(windows):
        non_gold[row, window.labels, (0, 1)] = False
    mask = to_device(non_gold, logits.device).bool()
    gold_log_probs = logits.log_softmax(1).masked_fill(mask, -math.inf)
    return -gold_log_probs.logsumexp(1).sum(-1)


def get_learning_rate(stage: Stage, step: int, total_steps: int) -> float:
    """Return the learning rate for the zero-based `step`: linear warmup, then decay."""
    warmup_steps = math.ceil(stage.schedule.warmup * total_steps)
    if step < warmup_steps:
        return stage.lr * (step + 1) / warmup_steps
    progress = (step - warmup_steps) / (total_steps - warmup_steps)
    factors = {
        "constant": 1,
        "linear": 1 - progress,
        "cosine": (1 + math.cos(math.pi * progress)) / 2,
    }
    return stage.lr * factors[stage.schedule.decay]


@frozen
class _ForwardOutput:
    """The output of the reader's forward pass on one micro-batch."""

    loss: Tensor
    """The span loss, summed over the windows."""
    features: list[Tensor]
    """One tensor per auxiliary loss."""


class TrainStep:
    """Trains a model on one batch at a time. Holds the optimizer and the auxiliary losses."""

    def __init__(
        self, qa_model: QAModel, inputs: TrainingInputs, distributed: DistributedContext
    ) -> None:
        self.qa_model, self._inputs, self._distributed = qa_model, inputs, distributed
        self._domains, self._heap_guard = inputs.domains, HeapGuard()
        self._device = qa_model.runtime.device
        setup = LossSetup(
            hidden_size=qa_model.model.config.hidden_size, domains=self._domains, lr=inputs.stage.lr
        )
        seed_torch(inputs.seed, RngStream.AUXILIARY_INIT)
        self.auxiliaries = [
            AuxiliaryLossRunner(loss, setup, self._device) for loss in inputs.losses
        ]
        joint_parameters = [p for runner in self.auxiliaries for p in runner.joint_parameters]
        self.optimizer = ReaderOptimizer(qa_model, inputs, joint_parameters)

    def step(self, global_step: int, batch: Sequence[Window], lr: float) -> dict[str, Tensor]:
        """Train on `batch`. The returned metrics stay on the device, to avoid a host sync."""
        metrics = self.backward(global_step, batch)
        self.optimizer.step(lr)
        self.qa_model.encoder.invalidate_weight_cache()
        self._heap_guard.after_step()
        return metrics

    def backward(self, global_step: int, batch: Sequence[Window]) -> dict[str, Tensor]:
        """Update the auxiliary modules and compute the reader's gradients. Returns the metrics."""
        self.qa_model.set_training(True)
        batch = sorted(batch, key=len, reverse=True)
        local_slice = slice(self._distributed.rank, None, self._distributed.world_size)
        # A rank with an empty shard still needs tensors of the right shapes for the all-reduces,
        # so it runs one window with weight 0.
        micro_batches = self.qa_model.split_micro_batches(batch[local_slice] or batch[:1])
        weight = 1 / len(batch) if batch[local_slice] else 0.0

        retained, features = self._extract_features(global_step, micro_batches)
        metrics, feature_grads = self._step_auxiliaries(global_step, batch, local_slice, features)
        split_grads = [grad.split(list(map(len, micro_batches))) for grad in feature_grads]
        loss = torch.zeros((), device=self._device)
        for index, micro_batch in enumerate(micro_batches):
            output = retained.pop(index, None) or self._forward(global_step, index, micro_batch)
            objective = output.loss * weight
            loss += objective.detach()
            for feature, grads in zip(output.features, split_grads, strict=True):
                # A surrogate loss, whose gradient with respect to `feature` is the cached one.
                objective = objective + (feature * grads[index]).sum()
            with deterministic_algorithms(self._device):
                objective.backward()

        self._distributed.all_reduce_sum([loss, *self.optimizer.densify_gradients()])
        return {"loss": loss, **metrics}

    def _forward(self, global_step: int, index: int, windows: Sequence[Window]) -> _ForwardOutput:
        seed_torch(self._inputs.seed, RngStream.DROPOUT, global_step, self._distributed.rank, index)
        batch = Batch.from_windows(windows, self._device)
        hidden, logits = self.qa_model.encoder(batch)
        encoded = Encoded(
            hidden=hidden,
            lengths=to_device(batch.lengths, self._device),
            logits=batch.pad(logits, -math.inf),
            labels=batch.labels,
        )
        return _ForwardOutput(
            loss=compute_span_loss(encoded.logits, windows).sum(),
            features=[auxiliary.extract_features(encoded) for auxiliary in self.auxiliaries],
        )

    def _extract_features(
        self, global_step: int, micro_batches: Sequence[Sequence[Window]]
    ) -> tuple[dict[int, _ForwardOutput], list[Tensor]]:
        """Return the outputs that fit in `retained_tokens`, and each auxiliary loss's features.

        The other outputs are recomputed for the backward pass, with the same dropout seeds.
        """
        retained, features = {}, []
        remaining_tokens = self._inputs.compute.retained_tokens
        for index, micro_batch in enumerate(micro_batches if self.auxiliaries else ()):
            output = self._forward(global_step, index, micro_batch)
            features.append([feature.detach() for feature in output.features])
            remaining_tokens -= sum(map(len, micro_batch))
            if remaining_tokens >= 0:
                retained[index] = output
            # Free the autograd graph before the next forward pass.
            del output
        return retained, [torch.cat(chunks) for chunks in zip(*features, strict=True)]

    def _step_auxiliaries(
        self,
        global_step: int,
        batch: Sequence[Window],
        local_slice: slice,
        features: Sequence[Tensor],
    ) -> tuple[dict[str, Tensor], list[Tensor]]:
        """Update each auxiliary module on the global batch.

        Returns the metrics and, per loss, its gradient with respect to this rank's features. Every
        rank computes the same update, so the modules stay identical without synchronization.
        """
        metrics: dict[str, Tensor] = {}
        feature_grads = []
        for auxiliary, local_features in zip(self.auxiliaries, features, strict=True):
            seed_torch(self._inputs.seed, RngStream.AUXILIARY_STEP, global_step)
            domains = to_device([self._domains.index(w.domain or "") for w in batch], self._device)
            global_features = local_features.new_zeros(len(batch), *local_features.shape[1:])
            global_features[local_slice] = local_features[: len(batch[local_slice])]
            self._distributed.all_reduce_sum([global_features])
            metrics |= auxiliary.update_module(global_features, domains)
            loss, grad = auxiliary.compute_reader_loss(
                global_features, domains, self._distributed.world_size
            )
            metrics[f"{auxiliary.name}/reader_loss"] = loss
            feature_grads.append(
                grad[local_slice] if batch[local_slice] else torch.zeros_like(local_features)
            )
        return metrics, feature_grads
