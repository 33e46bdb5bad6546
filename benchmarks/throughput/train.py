"""Training implementations. All train on the same windows and count non-padding tokens."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
import transformers
from attrs import frozen

from robustqa import WindowPool, hookimpl
from robustqa.data.tokenization import PairTokenizer
from robustqa.data.windows import InputFormat, Window, WindowBuilder
from robustqa.experiment.schema import Compute, Stage
from robustqa.model.packed import kernels
from robustqa.model.qa_model import QAModel
from robustqa.model.runtime import Runtime
from robustqa.plugin.registry import Registry
from robustqa.training.distributed import DistributedContext
from robustqa.training.inputs import TrainingInputs
from robustqa.training.state import TrainerState
from robustqa.training.trainer import Trainer
from throughput.runner import DEVICE, BenchmarkConfig, EndRound

# One step on a GPU is too short to time.
WINDOWS_PER_ROUND = {"cpu": 16, "cuda": 512}[DEVICE]


def build_round_batches(config: BenchmarkConfig) -> list[list[Window]]:
    """Return each round's windows: one bucket of short windows and one of long windows.

    The buckets are slices of the sorted sample, which is the best case for grouping by length.
    """
    count, bucket_size = WINDOWS_PER_ROUND * config.total_rounds, WINDOWS_PER_ROUND // 2
    tokenizer = transformers.AutoTokenizer.from_pretrained(config.model).backend_tokenizer
    window_builder = WindowBuilder(PairTokenizer(tokenizer, token_types=False), InputFormat(), 512)
    windows_by_example = window_builder.build_windows(config.sample_examples(count))
    pool = [window for windows in windows_by_example for window in windows]
    sample = [pool[index] for index in np.random.default_rng(0).permutation(len(pool))[:count]]
    sample.sort(key=len)
    buckets = [sample[start : start + bucket_size] for start in range(0, count, bucket_size)]
    return [buckets[index] + buckets[-1 - index] for index in range(config.total_rounds)]


def _end_round_if_complete(
    rounds: Sequence[Sequence[Window]], window_count: int, end_round: EndRound
) -> None:
    round_count, remainder = divmod(window_count, WINDOWS_PER_ROUND)
    if remainder == 0:
        end_round(sum(map(len, rounds[round_count - 1])))


@frozen
class SequentialSampler:
    def sample(self, pool: WindowPool, rng: np.random.Generator) -> range:
        return range(len(pool.lengths))


class SequentialSamplerPlugin:
    @hookimpl
    def robustqa_samplers(self) -> dict[str, type]:
        return {"sequential": SequentialSampler}


def run_robustqa(
    config: BenchmarkConfig,
    end_round: EndRound,
    *,
    batch_size: int,
    precision: Any,
    critic: bool = False,
) -> None:
    """Train with the loop that `robustqa run` uses."""
    rounds, registry = build_round_batches(config), Registry([SequentialSamplerPlugin()])
    inputs = TrainingInputs(
        stage=Stage(train=("data",), epochs=1, batch_size=batch_size),
        seed=0,
        windows=[window for windows in rounds for window in windows],
        sampler=registry.create("sampler", "sequential", {}),
        losses=[registry.create("loss", "critic", {})] if critic else [],
        compute=Compute(precision=precision, checkpoint_seconds=1e9),
    )

    def report(state: TrainerState) -> None:
        _end_round_if_complete(rounds, state.global_step * batch_size, end_round)

    qa_model = QAModel(config.model, Runtime.from_compute(inputs.compute), seed=0)
    checkpoint_path = config.temp_directory / "unused"
    trainer = Trainer(qa_model, inputs, DistributedContext(), checkpoint_path, report=report)
    trainer.train("benchmark")


def _collate(windows: Sequence[Window], width: int | None = None) -> dict[str, torch.Tensor]:
    ids = torch.zeros(len(windows), width or max(map(len, windows)), dtype=torch.long)
    mask = torch.zeros_like(ids)
    for row, window in enumerate(windows):
        ids[row, : len(window)], mask[row, : len(window)] = torch.tensor(window.get_tokens()[0]), 1
    starts, ends = torch.tensor([window.label for window in windows]).T
    return {
        "input_ids": ids,
        "attention_mask": mask,
        "start_positions": starts,
        "end_positions": ends,
    }


def run_transformers_trainer(
    config: BenchmarkConfig,
    end_round: EndRound,
    *,
    batch_size: int,
    micro_batch_size: int,
    bf16: bool,
    attention: str,
) -> None:
    rounds = build_round_batches(config)

    class RoundCallback(transformers.TrainerCallback):
        def on_step_end(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
            _end_round_if_complete(rounds, state.global_step * batch_size, end_round)

    arguments = transformers.TrainingArguments(
        output_dir=str(config.temp_directory / "trainer"),
        num_train_epochs=1,
        per_device_train_batch_size=micro_batch_size,
        gradient_accumulation_steps=batch_size // micro_batch_size,
        train_sampling_strategy="sequential",
        learning_rate=3e-5,
        lr_scheduler_type="constant",
        optim="adamw_torch_fused",
        max_grad_norm=0,
        bf16=bf16,
        use_cpu=DEVICE == "cpu",
        remove_unused_columns=False,
        save_strategy="no",
        logging_strategy="no",
        report_to="none",
        disable_tqdm=True,
    )
    transformers.Trainer(
        model=transformers.AutoModelForQuestionAnswering.from_pretrained(
            config.model, attn_implementation=attention
        ),
        args=arguments,
        train_dataset=[window for windows in rounds for window in windows],
        data_collator=_collate,
        callbacks=[RoundCallback()],
    ).train()


def run_matmuls_only(config: BenchmarkConfig, end_round: EndRound) -> None:
    """The upper bound: only the linear layers' matrix multiplications, with the fastest kernel."""
    model = transformers.AutoModel.from_pretrained(config.model, dtype=torch.bfloat16)
    layers = [
        module
        for name, module in model.named_modules()
        if isinstance(module, torch.nn.Linear) and ".layer." in name
    ]
    weights = [kernels.reorder_weight(layer.weight.detach()) for layer in layers]
    token_counts = [sum(map(len, windows)) for windows in build_round_batches(config)]
    inputs = {
        width: torch.randn(max(token_counts), width, dtype=torch.bfloat16)
        for width in {layer.in_features for layer in layers}
    }
    for token_count in token_counts:
        # One multiplication in the forward pass, and two of the same size in the backward pass.
        for weight in weights * 3:
            kernels.linear(inputs[weight.shape[1]][:token_count], weight)
        end_round(token_count)


def run_course_loop(config: BenchmarkConfig, end_round: EndRound) -> None:
    """The course's baseline: an fp32 PyTorch loop that pads every window to 384 tokens."""
    model = transformers.AutoModelForQuestionAnswering.from_pretrained(config.model)
    optimizer = torch.optim.AdamW(model.to(DEVICE).train().parameters(), lr=3e-5)
    for windows in build_round_batches(config):
        for start in range(0, len(windows), 16):
            batch = _collate(windows[start : start + 16], 384)
            optimizer.zero_grad()
            model(**{name: tensor.to(DEVICE) for name, tensor in batch.items()}).loss.backward()
            optimizer.step()
        end_round(sum(map(len, windows)))
