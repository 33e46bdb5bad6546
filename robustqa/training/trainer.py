"""The training loop of one stage. It resumes from the stage's checkpoint, if one exists."""

import logging
import math
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from statistics import fmean

import torch
from safetensors import SafetensorError
from torch import Tensor

from robustqa.errors import DivergedError
from robustqa.model.qa_model import QAModel
from robustqa.progress import show_progress
from robustqa.scoring.scores import Scores
from robustqa.signals import defer_interrupts
from robustqa.training.checkpoint import StateDict, load_checkpoint, save_checkpoint
from robustqa.training.distributed import DistributedContext
from robustqa.training.inputs import BatchSchedule, TrainingInputs
from robustqa.training.state import TrainerState
from robustqa.training.step import TrainStep, get_learning_rate

log = logging.getLogger(__name__)


class Trainer:
    """Trains `qa_model` in place. Only the main process writes checkpoints.

    `validate` returns the scores of each validation group, and `report` is called after each step.
    """

    def __init__(
        self,
        qa_model: QAModel,
        inputs: TrainingInputs,
        distributed: DistributedContext,
        checkpoint_path: Path,
        *,
        validate: Callable[[], Mapping[str, Scores]] = dict,
        report: Callable[[TrainerState], None] = lambda state: None,
    ) -> None:
        self._qa_model, self._inputs, self._stage = qa_model, inputs, inputs.stage
        self._distributed, self._checkpoint_path = distributed, checkpoint_path
        self._validate, self._report = validate, report
        self._schedule = BatchSchedule(inputs)
        self._state = TrainerState()
        self._best_weights: StateDict = {}
        self._pending_metrics: list[dict[str, Tensor]] = []

    def train(self, label: str) -> TrainerState:
        """Run all steps, then apply `keep_best` and `keep_start`. `label` appears in the log."""
        device = self._qa_model.runtime.device
        initial_weights = self._copy_weights() if self._stage.keep_start else {}
        with torch.random.fork_rng([device] if device.type == "cuda" else []), torch.enable_grad():
            train_step = TrainStep(self._qa_model, self._inputs, self._distributed)
            if self._checkpoint_path.exists():
                self._resume(train_step, label)
            self._run_loop(train_step, label)
        self._check_logits_finite()
        if self._best_weights and self._state.best_step != self._state.global_step:
            self._qa_model.model.load_state_dict(self._best_weights)
        if initial_weights:
            # WiSE-FT (Wortsman et al., 2022): interpolate the trained and the initial weights.
            for name, weight in self._qa_model.model.named_parameters():
                weight.detach().lerp_(initial_weights[name].to(device), self._stage.keep_start)
        self._qa_model.encoder.invalidate_weight_cache()
        return self._state

    def _resume(self, train_step: TrainStep, label: str) -> None:
        try:
            self._state, self._best_weights = load_checkpoint(self._checkpoint_path, train_step)
        except SafetensorError:
            log.warning("%s: is corrupt, so %s restarts at step 0.", self._checkpoint_path, label)
        else:
            log.info("%s: resuming after step %d.", label, self._state.global_step)

    def _run_loop(self, train_step: TrainStep, label: str) -> None:
        state, total_steps = self._state, len(self._schedule)
        last_save_time = time.monotonic()
        with (
            defer_interrupts() as interrupted,
            show_progress(label, total_steps, state.global_step) as advance,
        ):
            while state.global_step < total_steps:
                self._run_step(train_step)
                advance(1)
                if state.global_step in self._schedule.validation_steps:
                    self._run_validation()
                elapsed = time.monotonic() - last_save_time
                is_save_due = elapsed >= self._inputs.compute.checkpoint_seconds
                should_stop = self._distributed.all_reduce_any(interrupted.is_set())
                should_save = should_stop or (is_save_due and state.global_step < total_steps)
                if should_save and self._distributed.is_main_process:
                    self._fetch_metrics()
                    save_checkpoint(self._checkpoint_path, train_step, state, self._best_weights)
                    last_save_time = time.monotonic()
                if should_stop:
                    log.warning(
                        "Stopped after step %d. Repeat the command to resume.", state.global_step
                    )
                    raise KeyboardInterrupt
                self._report(state)
        if interrupted.is_set():
            raise KeyboardInterrupt

    def _run_step(self, train_step: TrainStep) -> None:
        state, total_steps, start_time = self._state, len(self._schedule), time.perf_counter()
        batch = self._schedule[state.global_step]
        lr = get_learning_rate(self._stage, state.global_step, total_steps)
        self._pending_metrics.append(train_step.step(state.global_step, batch, lr))
        state.global_step += 1
        state.tokens += sum(map(len, batch))
        if state.global_step % self._stage.log_every == 0 or state.global_step == total_steps:
            self._fetch_metrics()
            for name, values in state.metric_buffer.items():
                state.log_metric(name, fmean(values))
            state.log_metric("lr", lr)
            state.metric_buffer.clear()
        state.seconds += time.perf_counter() - start_time

    def _fetch_metrics(self) -> None:
        """Copy the pending metrics to the host. This is the training steps' only device sync."""
        pending, self._pending_metrics = self._pending_metrics, []
        for step, metrics in enumerate(pending, self._state.global_step - len(pending) + 1):
            for name, tensor in metrics.items():
                if not math.isfinite(value := tensor.item()):
                    raise DivergedError(f"the {name} is not finite ({value}) at step {step}")
                self._state.metric_buffer.setdefault(name, []).append(value)

    def _run_validation(self) -> None:
        state = self._state
        self._fetch_metrics()
        self._check_logits_finite()
        for group, scores in self._validate().items():
            em, f1 = scores["pooled"]["em"], scores["pooled"]["f1"]
            state.log_metric(f"validation/{group}/em", em)
            state.log_metric(f"validation/{group}/f1", f1)
            if group == self._stage.keep_best:
                state.last_scores = {"em": em, "f1": f1}
                if state.best_f1 is None or f1 > state.best_f1:
                    state.best_step, state.best_f1 = state.global_step, f1
                    self._best_weights = self._copy_weights()

    def _copy_weights(self) -> StateDict:
        weights = self._qa_model.model.state_dict()
        return {name: tensor.to("cpu", copy=True) for name, tensor in weights.items()}

    def _check_logits_finite(self) -> None:
        """Detect divergence in the latest update, which no training loss reflects yet."""
        (logits,) = self._qa_model.compute_logits(self._inputs.windows[:1]).values()
        if not math.isfinite(logits.sum()):
            raise DivergedError(f"the logits are not finite after step {self._state.global_step}")
