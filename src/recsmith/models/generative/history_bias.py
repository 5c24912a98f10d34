"""What the generator adds to the logit of a prefix when the history holds items under that prefix.

Users come back to a kind of item, and in most shops not to the item itself. A hidden state has too little room to say
that.
"""

from dataclasses import dataclass
from typing import NamedTuple, Self

import torch
from torch import Tensor, nn

from recsmith.core.arrays import Ragged
from recsmith.models.generative.beam import SearchLevel
from recsmith.nn.hardware import to_tensor
from recsmith.nn.packing import Packed

_RECENCY = 0.7
_SCALE = 10.0
"""Adam moves a weight by about the learning rate in each update, and these have several units to go."""


@dataclass(frozen=True, eq=False)
class SeenItems:
    """The distinct items of each history, as flat triples by ascending row."""

    rows: Tensor
    items: Tensor
    recency: Tensor
    """The sum over the item's events of a weight that is 1 for the latest event, and decays with age."""

    @classmethod
    def from_batch(cls, inputs: Packed) -> Self:
        """Make one row for each event of a training batch, with the history up to that event."""
        later, earlier = inputs.causal_pairs()
        return cls._from_events(later, inputs.event_items[earlier], later - earlier)

    @classmethod
    def from_histories(cls, recent: Ragged, device: torch.device) -> Self:
        """Make one row for each history."""
        ages = recent.lengths[recent.rows] - 1 - recent.positions
        return cls._from_events(
            to_tensor(recent.rows, device), to_tensor(recent.values, device), to_tensor(ages, device)
        )

    def clear(self, is_cleared: Tensor) -> Self:
        """Empty the rows that are marked."""
        is_kept = ~is_cleared[self.rows]
        return type(self)(self.rows[is_kept], self.items[is_kept], self.recency[is_kept])

    def take(self, rows: Tensor) -> Self:
        """Keep some rows, which must ascend, and number them from 0."""
        places = torch.searchsorted(rows, self.rows).clamp_(max=len(rows) - 1)
        kept = (rows[places] == self.rows).nonzero()[:, 0]
        return type(self)(places[kept], self.items[kept], self.recency[kept])

    @classmethod
    def _from_events(cls, rows: Tensor, items: Tensor, ages: Tensor) -> Self:
        stride = int(items.max()) + 1 if len(items) else 1
        keys, key_of_event = (rows * stride + items).unique(return_inverse=True)
        recency = torch.zeros(len(keys), device=rows.device).index_add_(0, key_of_event, _RECENCY ** ages.float())
        return cls(keys // stride, keys % stride, recency)


class SparseBias(NamedTuple):
    """The entries of a (histories, nodes) table that are not zero."""

    indices: Tensor
    """Ascending indices in the flattened table."""
    values: Tensor

    @classmethod
    def empty(cls, device: torch.device) -> Self:
        """Make a table of zeros."""
        return cls(torch.zeros(0, dtype=torch.long, device=device), torch.zeros(0, device=device))


class HistoryBias(nn.Module):
    """Learns three weights for each level: on having visited a prefix, on how lately, and on having seen all of it."""

    def __init__(self, levels: int) -> None:
        super().__init__()
        self.weights = nn.Parameter(torch.zeros(levels, 3))

    def forward(self, seen: SeenItems, depth: int, level: SearchLevel) -> SparseBias:
        keys = seen.rows * len(level) + level.find_nodes(seen.items)
        indices, index_of_item, seen_counts = keys.unique(return_inverse=True, return_counts=True)
        recency = seen.recency.new_zeros(len(indices)).index_add_(0, index_of_item, seen.recency).log1p_()
        is_exhausted = seen_counts == level.count_items(indices % len(level))
        visited_weight, recency_weight, exhausted_weight = self.weights[depth] * _SCALE
        return SparseBias(indices, visited_weight + recency_weight * recency + exhausted_weight * is_exhausted.float())
