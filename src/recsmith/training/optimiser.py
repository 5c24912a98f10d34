"""AdamW, with a moving average of the weights and a copy of the best ones."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn

from recsmith.training.row_updates import RowUpdates
from recsmith.training.settings import LoopSettings

_BETAS = 0.9, 0.98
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
        self._rate = settings.learning_rate
        self._span = max(1.0, settings.averaging_epochs * steps_per_epoch)
        large = {
            f"{path}.{name}".lstrip(".")
            for path, part in network.named_modules()
            for name in getattr(part, "by_rows", ())
        }
        self._tables = {
            name: RowUpdates(weight, _BETAS[1], settings.weight_decay)
            for name, weight in self._weights.items()
            if name in large
        }
        self._dense = {name: weight for name, weight in self._weights.items() if name not in self._tables}
        self._adam = torch.optim.AdamW(
            self._dense.values(), self._rate, betas=_BETAS, weight_decay=settings.weight_decay, fused=True
        )
        for weight in self._dense.values():  # made now, so that a checkpoint has something to fill
            moments = {name: torch.zeros_like(weight) for name in ("exp_avg", "exp_avg_sq")}
            self._adam.state[weight] = {"step": torch.zeros((), device=weight.device), **moments}

    def tensors(self) -> dict[str, Tensor]:
        """Everything that changes in training, by name."""
        named: dict[str, Tensor] = {}
        for name, weight in self._weights.items():
            parts = {"weight": weight, "average": self._average[name], "best": self._best[name]}
            state = self._tables[name].state if name in self._tables else self._adam.state[weight]
            named |= {f"{part}/{name}": value for part, value in (parts | state).items()}
        return named

    @torch.no_grad()
    def update(self, step: int) -> None:
        """Apply the accumulated gradients as update number `step`, from 1."""
        rows = {name: grad.coalesce() for name in self._tables if (grad := self._weights[name].grad) is not None}
        slopes = [weight.grad for weight in self._dense.values() if weight.grad is not None]
        norm = nn.utils.get_total_norm([*slopes, *(each.values() for each in rows.values())], foreach=True)
        nn.utils.clip_grads_with_norm_(self._dense.values(), _LARGEST_GRADIENT_NORM, norm, foreach=True)
        self._adam.param_groups[0]["lr"] = rate = self._rate * min(1.0, step / _WARM_UP_STEPS)
        self._adam.step()
        self._adam.zero_grad()
        share = max(1 / self._span, 4 / (step + 3))  # early on, the average forgets fast
        for name, weight in self._dense.items():
            self._average[name].lerp_(weight, share)
        for name, table in self._tables.items():
            if name in rows:  # scaled by their own history, so clipping would all but cancel
                table.update(rows[name], self._average[name], rate, step)
            table.note_averaging(share)

    @contextmanager
    def averaged(self) -> Iterator[None]:
        """Put the averaged weights into the network for the block."""
        for name, table in self._tables.items():
            table.catch_up(self._average[name])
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
