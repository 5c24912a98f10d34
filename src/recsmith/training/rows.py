"""Training on the rows of a table, rather than on histories."""

import math

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from recsmith.core.hashing import derive_seed
from recsmith.core.pairs import Pairs
from recsmith.nn.hardware import tensor


class RowBatches:
    """Row numbers in batches of at most `size`, shuffled anew in each epoch."""

    def __init__(self, rows: int, size: int, seed: int, device: torch.device, processes: int = 1) -> None:
        self._rows = rows
        self._seed = seed
        self._device = device
        self.per_epoch = min(rows, math.ceil(rows / size) * processes)
        self._epoch = -1
        self._order = np.arange(rows)

    def __getitem__(self, number: int) -> Tensor:
        epoch, place = divmod(number, self.per_epoch)
        if epoch != self._epoch:
            random = np.random.default_rng(derive_seed("rows", self._seed, epoch))
            self._epoch = epoch
            self._order = random.permutation(self._rows)
        return tensor(self._order[place :: self.per_epoch], self._device)


def pair_table(pairs: Pairs, device: torch.device) -> Tensor:
    """(pairs, 3): both items and their count, for one direction of pairs that are given both ways."""
    once = pairs.where(pairs.first < pairs.second)
    return tensor(np.column_stack([once.first, once.second, once.counts]), device)


def info_nce(left: Tensor, right: Tensor, pairs: Tensor, temperature: float) -> Tensor:
    """Each side must pick its partner out of the batch, by cosine. `pairs` are rows of a `pair_table`.

    Another copy of either item of a pair is not counted as a wrong answer.
    """
    logits = (functional.normalize(left, dim=1) @ functional.normalize(right, dim=1).T).float() / temperature
    first, second, counts = pairs.T
    repeats = (first[:, None] == first) | (second[:, None] == second) | (first[:, None] == second)
    logits = logits.masked_fill(repeats.fill_diagonal_(False), -torch.inf)
    losses = (logits.logsumexp(dim=0) + logits.logsumexp(dim=1)) / 2 - logits.diagonal()
    return (losses * counts).sum() / counts.sum()
