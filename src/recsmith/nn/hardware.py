"""Choosing the device and the number format, and seeding torch without disturbing the caller."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Literal, TypeAlias

import numpy as np
import torch

from recsmith.core.errors import InputError

Precision: TypeAlias = Literal["auto", "fp32", "bf16"]

# Cautious rates of whole training steps, in operations a second for one CPU thread.
_FP32_RATE = 3e10
_BF16_RATE = 8e10
_THREADS_THAT_SCALE = 4


def resolve_device(name: str = "auto") -> torch.device:
    if name == "auto":
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    kind, _, index = name.partition(":")
    if name != "cpu" and not (kind == "cuda" and (index or "0").isdecimal()):
        raise InputError(f"There is no device {name!r}. Choose auto, cpu, cuda or cuda:N.")
    if kind == "cuda" and int(index or 0) >= torch.cuda.device_count():
        raise InputError(f"The device {name!r} is not available: torch sees {torch.cuda.device_count()} GPUs. Use cpu.")
    return torch.device(name)


@dataclass(frozen=True)
class Hardware:
    device: torch.device
    bf16: bool

    @classmethod
    def detect(cls, device: torch.device, precision: Precision = "auto") -> "Hardware":
        """`auto` takes bfloat16 only where the hardware has it: emulated, it is far slower than float32."""
        if precision != "auto":
            return cls(device, precision == "bf16")
        if device.type == "cuda":
            return cls(device, torch.cuda.is_bf16_supported(including_emulation=False))
        return cls(device, bool(torch.cpu.get_capabilities().get("avx512_bf16")))

    def autocast(self) -> torch.autocast:
        # Cached casts would outlive an update or a swap of the weights.
        return torch.autocast(self.device.type, torch.bfloat16, enabled=self.bf16, cache_enabled=False)

    @property
    def nominal_rate(self) -> float | None:
        """Operations a second that this kind of CPU can be counted on for, whatever else it is doing."""
        if self.device.type != "cpu":
            return None
        return (_BF16_RATE if self.bf16 else _FP32_RATE) * min(torch.get_num_threads(), _THREADS_THAT_SCALE)

    def __str__(self) -> str:
        cpu = f"CPU, {torch.get_num_threads()} threads"
        where = torch.cuda.get_device_name(self.device) if self.device.type == "cuda" else cpu
        return f"{where}, {'bf16' if self.bf16 else 'fp32'}"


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
    """An array as a tensor, copied only if it is read-only or must move."""
    return torch.from_numpy(array if array.flags.writeable else array.copy()).to(device)


device_named = resolve_device  # TRANSITIONAL
tensor = to_tensor  # TRANSITIONAL
