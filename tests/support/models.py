"""Builds models, windows and training steps for the model and training tests."""

from pathlib import Path

import torch

from robustqa.data.loader import read_datasets
from robustqa.data.windows import InputFormat
from robustqa.experiment.schema import Compute, Stage
from robustqa.model.qa_model import QAModel
from robustqa.model.runtime import Runtime
from robustqa.plugin.registry import Registry
from robustqa.records import Windowing
from robustqa.training.distributed import DistributedContext
from robustqa.training.inputs import TrainingInputs
from robustqa.training.step import TrainStep

CASES = Path(__file__).parents[1] / "cases"
REGISTRY = Registry()


def load_qa_model(directory, dropout=0.0, int8=False, **compute):
    runtime = Runtime.from_compute(Compute(**{"device": "cpu", "precision": "fp32", **compute}))
    return QAModel(Path(directory), runtime, seed=0, dropout=dropout, int8=int8)


def build_input_format(*formatters, **sizes):
    components = [REGISTRY.create("formatter", name, {}) for name in formatters]
    return InputFormat(Windowing(**sizes), components)


def read_examples(*files):
    return [example for dataset in read_datasets(list(files)) for example in dataset.examples]


def build_tiny_windows(qa_model, experiment, group="train"):
    examples = read_examples(*experiment["data"][group].values())
    builder = qa_model.create_window_builder(build_input_format(**experiment["windows"]))
    return [window for windows in builder.build_windows(examples) for window in windows]


def build_training_inputs(windows, *, critic=None, sampler=None, compute=None, seed=0, **stage):
    return TrainingInputs(
        stage=Stage(**{"train": ("train",), "lr": 1e-3, **stage}),
        seed=seed,
        windows=windows,
        sampler=None if sampler is None else REGISTRY.create("sampler", "temperature", sampler),
        losses=[] if critic is None else [REGISTRY.create("loss", "critic", critic)],
        compute=Compute(**compute or {}),
    )


def build_train_step(qa_model, windows, **options):
    return TrainStep(qa_model, build_training_inputs(windows, **options), DistributedContext())


def flatten_weights(module):
    return torch.cat([parameter.detach().flatten() for parameter in module.parameters()])


def flatten_gradients(module):
    return torch.cat(
        [p.grad.to_dense().flatten() for p in module.parameters() if p.grad is not None]
    )
