"""Selects the device and the precision."""

import os

import torch
from attrs import frozen

from robustqa.errors import UserError
from robustqa.experiment.schema import Compute

# On a CPU, a larger micro-batch uses more memory and is no faster. A GPU benefits from one.
MICRO_BATCH_TOKENS = {"cpu": 3072, "cuda": 16384}
"""The defaults for bf16. They are halved for fp32, which keeps the memory use equal."""


@frozen(kw_only=True)
class Runtime:
    device: torch.device
    dtype: torch.dtype
    packed: bool
    micro_batch_tokens: int

    @classmethod
    def from_compute(cls, compute: Compute) -> Runtime:
        device = _select_device(compute.device)
        use_bf16 = (
            _has_native_bf16(device) if compute.precision == "auto" else compute.precision == "bf16"
        )
        default_tokens = MICRO_BATCH_TOKENS[device.type] // (1 if use_bf16 else 2)
        return cls(
            device=device,
            dtype=torch.bfloat16 if use_bf16 else torch.float32,
            packed=compute.packed,
            micro_batch_tokens=compute.micro_batch_tokens or default_tokens,
        )

    def describe(self) -> dict[str, str | int]:
        return {
            "device": self.device.type,
            "precision": self._precision,
            "packed": self.packed,
            "micro_batch_tokens": self.micro_batch_tokens,
        }

    def describe_device(self) -> str:
        """For a log line: "NVIDIA H100 (cuda:0), bf16" or "CPU, 2 threads, fp32"."""
        if self.device.type == "cuda":
            return f"{torch.cuda.get_device_name(self.device)} ({self.device}), {self._precision}"
        thread_count = torch.get_num_threads()
        return f"CPU, {thread_count} thread{'s' * (thread_count != 1)}, {self._precision}"

    @property
    def _precision(self) -> str:
        return "bf16" if self.dtype == torch.bfloat16 else "fp32"


def _select_device(requested: str) -> torch.device:
    if requested != "cpu" and torch.cuda.is_available():
        return _select_gpu()
    if requested == "cuda":
        raise UserError("compute.device is 'cuda', but torch finds no GPU. Set it to 'auto'.")
    return torch.device("cpu")


def _select_gpu() -> torch.device:
    """Make this process's GPU the current device, which torch seeds and NCCL communicates on."""
    index = int(os.environ.get("LOCAL_RANK", torch.cuda.current_device()))
    if index >= (gpu_count := torch.cuda.device_count()):
        raise UserError(
            f"LOCAL_RANK is {index}, but torch finds only {gpu_count} GPU(s). "
            f"Set torchrun's --nproc_per_node to {gpu_count} or less."
        )
    device = torch.device("cuda", index)
    torch.cuda.set_device(device)
    _check_kernels(device)
    return device


def _check_kernels(device: torch.device) -> None:
    """Launch one kernel: `is_available` is true even for a GPU that torch was not compiled for."""
    try:
        torch.ones(1, device=device).item()
    except RuntimeError as error:
        if "no kernel image" not in str(error):
            raise
        major, minor = torch.cuda.get_device_capability(device)
        raise UserError(
            f"torch {torch.__version__} has no kernels for {torch.cuda.get_device_name(device)} "
            f"(sm_{major}{minor}): it was compiled for {', '.join(torch.cuda.get_arch_list())}. "
            "Install a torch build that supports this GPU, or use the CPU: set compute.device to "
            "'cpu', or CUDA_VISIBLE_DEVICES to an empty string."
        ) from None


def _has_native_bf16(device: torch.device) -> bool:
    """Emulated bf16 does not count, because it is slower than fp32."""
    if device.type == "cuda":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    features = torch.cpu.get_capabilities()
    return bool(features.get("avx512_bf16") or features.get("amx_bf16"))
