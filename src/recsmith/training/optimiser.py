"""AdamW, with a moving average of the weights and a copy of the best ones."""

import math
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn

from recsmith.nn.parameters import collect_roles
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
            for name in getattr(part, "by_rows", ())  # TRANSITIONAL
        } | set(collect_roles(network).sparse)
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


_LEAST_KEPT = 1e-12


class RowUpdates:
    """AdamW and the moving average, with each row's idle updates made up for when it is next used.

    Under Adam a gradient goes on moving its row for many updates after its own. Here it takes that whole way at once.
    """

    def __init__(self, weight: Tensor, beta: float, decay: float) -> None:
        self._weight = weight
        self._beta = beta
        self._decay = decay
        self.state = {
            "squares": torch.zeros_like(weight),
            "updated": torch.zeros(len(weight), dtype=torch.int64, device=weight.device),
            # The log of what the average has kept of itself: over all updates, and up to each row's last catching up.
            "kept": torch.zeros((), dtype=torch.float64, device=weight.device),
            "kept_then": torch.zeros(len(weight), dtype=torch.float64, device=weight.device),
        }

    def update(self, gradient: Tensor, average: Tensor, rate: float, step: int) -> None:
        """`gradient` is sparse, with each row once."""
        rows = gradient.indices()[0]
        slopes = gradient.values()
        state = self.state
        weights = self._weight.index_select(0, rows)
        idle = (step - state["updated"][rows])[:, None]
        average.index_copy_(0, rows, average.index_select(0, rows).lerp_(weights, self._share_due(rows)))
        squares = (
            state["squares"].index_select(0, rows).mul_(self._beta**idle).addcmul_(slopes, slopes, value=1 - self._beta)
        )
        state["squares"].index_copy_(0, rows, squares)
        state["updated"][rows], state["kept_then"][rows] = step, state["kept"]
        spread = squares.div_(1 - self._beta**step).sqrt_().add_(1e-8)
        weights.mul_((1 - rate * self._decay) ** idle).addcdiv_(slopes, spread, value=-rate)
        self._weight.index_copy_(0, rows, weights)
        self._weight.grad = None

    def note_averaging(self, share: float) -> None:
        self.state["kept"] += math.log(max(1 - share, _LEAST_KEPT))

    @torch.no_grad()
    def catch_up(self, average: Tensor) -> None:
        """Bring every row's average up to date."""
        average.lerp_(self._weight, self._share_due(slice(None)))
        self.state["kept_then"].fill_(self.state["kept"])

    def _share_due(self, rows: Tensor | slice) -> Tensor:
        return -torch.expm1(self.state["kept"] - self.state["kept_then"][rows]).float()[:, None]
