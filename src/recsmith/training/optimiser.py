"""AdamW, with a moving average of the weights and a copy of the best ones."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn

from recsmith.training.settings import LoopSettings

_WARM_UP_STEPS = 30
_LARGEST_GRADIENT_NORM = 5.0


class Optimiser:
    """The averaged weights are the ones validated and kept.

    Averaging does what a decaying learning rate does, without needing to know when training will stop.
    """

    def __init__(self, network: nn.Module, settings: LoopSettings, steps_per_epoch: float) -> None:
        self._weights = {name: weight for name, weight in network.named_parameters() if weight.requires_grad}
        self._average = {name: weight.detach().clone() for name, weight in self._weights.items()}
        self._best = {name: weight.detach().clone() for name, weight in self._weights.items()}
        self._rate, self._span = settings.learning_rate, max(1.0, settings.averaging_epochs * steps_per_epoch)
        self._adam = torch.optim.AdamW(
            self._weights.values(), self._rate, betas=(0.9, 0.98), weight_decay=settings.weight_decay, fused=True
        )
        for weight in self._weights.values():  # made now, so that a checkpoint has something to fill
            moments = {name: torch.zeros_like(weight) for name in ("exp_avg", "exp_avg_sq")}
            self._adam.state[weight] = {"step": torch.zeros((), device=weight.device), **moments}

    def tensors(self) -> dict[str, Tensor]:
        """Everything that changes in training, by name."""
        named: dict[str, Tensor] = {}
        for name, weight in self._weights.items():
            parts = {"weight": weight, "average": self._average[name], "best": self._best[name]}
            named |= {f"{part}/{name}": value for part, value in (parts | self._adam.state[weight]).items()}
        return named

    @torch.no_grad()
    def update(self, step: int) -> None:
        """Apply the accumulated gradients as update number `step`, from 1."""
        nn.utils.clip_grad_norm_(self._weights.values(), _LARGEST_GRADIENT_NORM, foreach=True)
        self._adam.param_groups[0]["lr"] = self._rate * min(1.0, step / _WARM_UP_STEPS)
        self._adam.step()
        self._adam.zero_grad()
        share = max(1 / self._span, 4 / (step + 3))  # early on, the average forgets fast
        for name, weight in self._weights.items():
            self._average[name].lerp_(weight, share)

    @contextmanager
    def averaged(self) -> Iterator[None]:
        """Put the averaged weights into the network for the block."""
        self._swap()
        try:
            yield
        finally:
            self._swap()

    def _swap(self) -> None:
        for name, weight in self._weights.items():
            weight.data, self._average[name] = self._average[name], weight.data

    def keep_as_best(self) -> None:
        for name, average in self._average.items():
            self._best[name].copy_(average)

    def load_best(self) -> None:
        for name, weight in self._weights.items():
            weight.data.copy_(self._best[name])
