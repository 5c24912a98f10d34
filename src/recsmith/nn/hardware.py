"""Choosing the device and the number format, and seeding torch without disturbing the caller."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch

from recsmith.core.errors import InputError, UnavailableError
from recsmith.core.settings import Precision

# Cautious speeds of whole training steps, in floating-point operations a second on one CPU thread.
_FP32_FLOPS = 3e10
_BF16_FLOPS = 8e10
_MAX_USEFUL_THREADS = 4
_LENGTH_STEP = 64


def resolve_device(name: str = "auto") -> torch.device:
    """Turn `auto`, `cpu`, `cuda` or `cuda:N` into a device that this machine has."""
    if name == "auto":
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    if name == "cpu":
        return torch.device(name)
    kind, _, index = name.partition(":")
    index = index or "0"
    if kind != "cuda" or not index.isdecimal():
        raise InputError(f"There is no device {name!r}. Choose auto, cpu, cuda or cuda:N.")
    if int(index) >= torch.cuda.device_count():
        raise UnavailableError(
            f"The device {name!r} is not available: torch sees {torch.cuda.device_count()} GPUs. Use cpu."
        )
    return torch.device(name)


@dataclass(frozen=True)
class Hardware:
    """A device, and whether to compute on it in bfloat16."""

    device: torch.device
    bf16: bool

    @classmethod
    def detect(cls, device: torch.device, precision: Precision = "auto") -> Self:
        """Choose the number format. `auto` is bfloat16 only where it is native: emulated, it is far slower."""
        if precision != "auto":
            return cls(device, bf16=precision == "bf16")
        if device.type == "cuda":
            with torch.cuda.device(device):  # the question is about the current GPU
                return cls(device, bf16=torch.cuda.is_bf16_supported(including_emulation=False))
        return cls(device, bf16=bool(torch.cpu.get_capabilities().get("avx512_bf16")))

    def autocast(self) -> torch.autocast:
        """Return a context in which torch computes in the chosen number format."""
        # Cached casts would outlive an update or a swap of the weights.
        return torch.autocast(self.device.type, torch.bfloat16, enabled=self.bf16, cache_enabled=False)

    def estimate_seconds(self, operations: float) -> float:
        """Estimate how long some floating-point operations take, or return 0 on a GPU, whose speeds vary too much.

        Nothing is measured, so the estimate is the same however busy the machine is.
        """
        if self.device.type != "cpu":
            return 0.0
        flops_per_thread = _BF16_FLOPS if self.bf16 else _FP32_FLOPS
        return operations / (flops_per_thread * min(torch.get_num_threads(), _MAX_USEFUL_THREADS))

    def __str__(self) -> str:
        precision = "bf16" if self.bf16 else "fp32"
        if self.device.type == "cuda":
            return f"{torch.cuda.get_device_name(self.device)}, {precision}"
        return f"CPU, {torch.get_num_threads()} threads, {precision}"


@contextmanager
def seeded(seed: int, device: torch.device) -> Iterator[None]:
    """Seed torch for the block, and give the caller's random state back afterwards."""
    gpus = [device] if device.type == "cuda" else []
    with torch.random.fork_rng(devices=gpus, device_type="cuda"):
        torch.default_generator.manual_seed(seed)
        for gpu in gpus:
            with torch.cuda.device(gpu):
                torch.cuda.manual_seed(seed)
        yield


def to_tensor(array: np.ndarray, device: torch.device | None = None) -> torch.Tensor:
    """Wrap an array as a tensor. It is copied only if it is read-only or must move to the device."""
    if not array.flags.writeable:
        array = array.copy()
    return torch.from_numpy(array).to(device)


def pad_to_common_length(indices: torch.Tensor) -> torch.Tensor:
    """On a CPU, repeat the last index up to a round length. oneDNN compiles a kernel for each shape that it meets."""
    if not indices.is_cpu or not len(indices):
        return indices
    return torch.cat([indices, indices[-1:].expand(-len(indices) % _LENGTH_STEP)])
