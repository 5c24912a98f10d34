"""Updates to a large table of item vectors that cost what the batch's rows cost, however many others there are."""

import math

import torch
from torch import Tensor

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
