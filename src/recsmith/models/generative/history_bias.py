"""What the generator adds to the logit of a prefix that the history has been under.

Users come back to a kind of item, and in most shops not to the item itself. A state has too little room to say that.
"""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from recsmith.core.arrays import Ragged
from recsmith.models.generative.tree import TreeLevel
from recsmith.nn.hardware import tensor
from recsmith.nn.packing import Packed

_RECENCY = 0.7
_SCALE = 10.0
"""Adam moves a weight by about the learning rate in each update, and these have several units to go."""


@dataclass(frozen=True, eq=False)
class Reading:
    """Each history's state, and its distinct items as flat triples, by ascending row."""

    states: Tensor
    rows: Tensor
    items: Tensor
    recency: Tensor

    @classmethod
    def of(cls, states: Tensor, rows: Tensor, items: Tensor, ages: Tensor) -> "Reading":
        size = int(items.max()) + 1 if len(items) else 1
        pairs, pair = (rows * size + items).unique(return_inverse=True)
        recency = torch.zeros(len(pairs), device=rows.device).index_add_(0, pair, _RECENCY ** ages.float())
        return cls(states, pairs // size, pairs % size, recency)

    @classmethod
    def of_batch(cls, states: Tensor, inputs: Packed) -> "Reading":
        later, earlier = inputs.pairs()
        return cls.of(states, later, inputs.items.flatten()[inputs.slots][earlier], later - earlier)

    @classmethod
    def of_histories(cls, states: Tensor, recent: Ragged) -> "Reading":
        ages = recent.lengths[recent.rows] - 1 - recent.positions
        return cls.of(states, *(tensor(each, states.device) for each in (recent.rows, recent.values, ages)))


class Familiarity(nn.Module):
    """For each level, a weight on: the history has been here, how lately, and it holds every item that is here."""

    def __init__(self, levels: int) -> None:
        super().__init__()
        self.weights = nn.Parameter(torch.zeros(levels, 3))

    def forward(self, reading: Reading, depth: int, level: TreeLevel) -> tuple[Tensor, Tensor]:
        """Ascending places in the flat (histories, nodes) table, and the bias at each."""
        keys = reading.rows * len(level) + level.of_item[reading.items]
        places, place, counts = keys.unique(return_inverse=True, return_counts=True)
        recency = reading.recency.new_zeros(len(places)).index_add_(0, place, reading.recency).log1p_()
        visited, lately, spent = self.weights[depth] * _SCALE
        return places, visited + lately * recency + spent * (counts == level.sizes[places % len(level)])
