"""Runs one component through the real training code, on the tiny model and data."""

from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from itertools import accumulate
from pathlib import Path
from tempfile import TemporaryDirectory

import torch
from attrs import evolve, frozen
from torch import Tensor

from robustqa.data.loader import read_data
from robustqa.data.windows import InputFormat, Window
from robustqa.experiment.schema import Compute, Stage
from robustqa.model.qa_model import QAModel
from robustqa.model.runtime import Runtime
from robustqa.plugin.component import Component
from robustqa.records import Example, Span
from robustqa.testing.tiny import tiny_data, tiny_model
from robustqa.training.distributed import DistributedContext
from robustqa.training.inputs import TrainingInputs
from robustqa.training.state import TrainerState
from robustqa.training.trainer import Trainer

COMPUTE = Compute(device="cpu", precision="fp32", checkpoint_seconds=0)
STAGE = Stage(train=("train",), epochs=3, batch_size=12, lr=1e-3, log_every=1)
DOMAIN_SIZES = (12, 8, 4)


class _SimulatedCrashError(Exception):
    pass


@frozen
class Harness:
    directory: TemporaryDirectory[str]
    examples: list[Example]
    """Short examples from three domains of unequal size."""

    def load_model(
        self, dropout: float | None = None, micro_batch_tokens: int | None = None
    ) -> QAModel:
        runtime = Runtime.from_compute(evolve(COMPUTE, micro_batch_tokens=micro_batch_tokens))
        return QAModel(Path(self.directory.name, "model"), runtime, dropout=dropout)

    def build_windows(
        self, examples: Sequence[Example], formatters: Sequence[Component] = ()
    ) -> list[list[Window]]:
        builder = self.load_model().create_window_builder(InputFormat(formatters=formatters))
        return builder.build_windows(examples)

    def build_inputs(self, sampler: Component | None = None) -> TrainingInputs:
        windows = [window for group in self.build_windows(self.examples) for window in group]
        return TrainingInputs(
            stage=STAGE, seed=0, windows=windows, sampler=sampler, compute=COMPUTE
        )

    def build_long_examples(self) -> list[Example]:
        """Prepend all earlier contexts to each example, so that answer offsets vary widely."""
        prefixes = accumulate((f"{example.context} " for example in self.examples), initial="")
        return [
            evolve(
                example,
                context=prefix + example.context,
                spans=tuple(
                    Span(len(prefix) + start, len(prefix) + end) for start, end in example.spans
                ),
            )
            for example, prefix in zip(self.examples, prefixes, strict=False)
        ]

    def train(
        self, inputs: TrainingInputs, checkpoint_path: Path, crash_step: int | None = None
    ) -> Tensor:
        """Train, resuming from `checkpoint_path` if it exists. Returns the flattened weights."""

        def report(state: TrainerState) -> None:
            if state.global_step == crash_step:
                raise _SimulatedCrashError

        qa_model = self.load_model()
        trainer = Trainer(qa_model, inputs, DistributedContext(), checkpoint_path, report=report)
        with suppress(_SimulatedCrashError):
            trainer.train("Checking")
        return torch.nn.utils.parameters_to_vector(qa_model.model.parameters()).detach()


@cache
def get_shared_harness() -> Harness:
    directory = TemporaryDirectory(prefix="robustqa-testing-")
    tiny_model(Path(directory.name, "model"))
    files = tiny_data(Path(directory.name, "data"), max(DOMAIN_SIZES))["train"].values()
    examples: list[Example] = []
    for file, size in zip(files, DOMAIN_SIZES, strict=True):
        examples += read_data(file).examples[:size]
    return Harness(directory, examples)
