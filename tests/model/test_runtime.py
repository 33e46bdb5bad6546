"""Device selection. CUDA's driver is mocked, so these tests need no GPU."""

from types import SimpleNamespace

import pytest
import torch

from robustqa import UserError
from robustqa.experiment.schema import Compute
from robustqa.model.runtime import Runtime
from robustqa.training.rng import RngStream, seed_torch


@pytest.fixture
def cuda(monkeypatch):
    """Two GPUs with real generators, so that torch's seeding code runs."""
    state = SimpleNamespace(
        current=0, generators=(torch.Generator(), torch.Generator()), launch_error=None
    )

    def launch_kernel(size, device):
        if state.launch_error:
            raise RuntimeError(state.launch_error)
        return torch.zeros(size)

    replacements = {
        "is_available": lambda: True,
        "is_initialized": lambda: True,
        "is_bf16_supported": lambda including_emulation: True,
        "device_count": lambda: 2,
        "current_device": lambda: state.current,
        "set_device": lambda device: setattr(state, "current", device.index),
        "default_generators": state.generators,
        "get_device_name": lambda device: f"Model {device.index}",
        "get_device_capability": lambda device: (6, 1),
        "get_arch_list": lambda: ["sm_80", "sm_90"],
    }
    for name, replacement in replacements.items():
        monkeypatch.setattr(torch.cuda, name, replacement)
    monkeypatch.setattr(torch.cuda.random, "current_device", replacements["current_device"])
    monkeypatch.setattr(torch, "ones", launch_kernel)
    monkeypatch.delenv("LOCAL_RANK", raising=False)
    return state


@pytest.mark.parametrize("rank", [0, 1])
def test_each_rank_seeds_the_gpu_that_it_computes_on(cuda, monkeypatch, rank):
    monkeypatch.setenv("LOCAL_RANK", str(rank))
    default_seed = torch.Generator().initial_seed()
    runtime = Runtime.from_compute(Compute())
    seed_torch(7, RngStream.DROPOUT, 0, rank, 0)
    assert runtime.device == torch.device("cuda", rank)
    assert cuda.generators[rank].initial_seed() == torch.initial_seed()
    assert cuda.generators[1 - rank].initial_seed() == default_seed


def test_without_torchrun_the_callers_current_gpu_is_used(cuda):
    cuda.current = 1
    assert Runtime.from_compute(Compute()).describe_device() == "Model 1 (cuda:1), bf16"


def test_more_ranks_than_gpus_is_an_error(cuda, monkeypatch):
    monkeypatch.setenv("LOCAL_RANK", "2")
    with pytest.raises(UserError, match=r"LOCAL_RANK is 2.* only 2 GPU"):
        Runtime.from_compute(Compute())


def test_a_gpu_without_kernels_is_named_and_the_cpu_still_works(cuda):
    cuda.launch_error = "CUDA error: no kernel image is available for execution on the device"
    with pytest.raises(UserError, match=r"no kernels for Model 0 \(sm_61\).* sm_80, sm_90"):
        Runtime.from_compute(Compute())
    assert Runtime.from_compute(Compute(device="cpu")).device.type == "cpu"


def test_other_cuda_errors_are_not_reported_as_missing_kernels(cuda):
    cuda.launch_error = "CUDA error: out of memory"
    with pytest.raises(RuntimeError, match="out of memory"):
        Runtime.from_compute(Compute())


@pytest.mark.parametrize(("thread_count", "expected"), [(1, "1 thread"), (2, "2 threads")])
def test_the_cpu_is_described_with_its_thread_count(monkeypatch, thread_count, expected):
    monkeypatch.setattr(torch, "get_num_threads", lambda: thread_count)
    runtime = Runtime.from_compute(Compute(device="cpu", precision="fp32"))
    assert runtime.describe_device() == f"CPU, {expected}, fp32"
