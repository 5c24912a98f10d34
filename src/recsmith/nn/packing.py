"""Histories laid end to end in rows, so that almost no work goes into padding."""

from bisect import bisect_right
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from recsmith.core.arrays import Ints, Ragged, spans
from recsmith.nn.hardware import to_tensor

_SHORTEST_ROW = 32


@dataclass(frozen=True, eq=False)
class Packed:
    """The first three are of shape (rows, row length). Only `segments` tells padding from an item."""

    items: Tensor
    segments: Tensor
    """Which history each place belongs to, or -1 for padding."""
    positions: Tensor
    slots: Tensor
    """The flat place of each event, in the order of the histories' own values."""
    ends: Tensor
    """For each history, the index in `slots` of its last event."""

    def visible(self, causal: bool = True) -> Tensor:
        """(rows, 1, length, length): whether a place may attend to another. Padding sees only padding."""
        same = self.segments[:, None, :, None] == self.segments[:, None, None, :]
        return same.tril() if causal else same

    can_attend = visible  # TRANSITIONAL

    @property
    def event_items(self) -> Tensor:
        return self.items.flatten()[self.slots]

    @property
    def event_positions(self) -> Tensor:
        return self.positions.flatten()[self.slots]

    def pairs(self) -> tuple[Tensor, Tensor]:
        """Each event paired with itself and every earlier event of its history, as indices in `slots`."""
        counts = self.event_positions + 1
        later = torch.repeat_interleave(counts)
        return later, later - (counts.cumsum(0)[later] - 1 - torch.arange(len(later), device=later.device))

    def events(self, states: Tensor) -> Tensor:
        """From (rows, length, width) to (events, width)."""
        return states.flatten(0, 1).index_select(0, self.slots)

    causal_pairs = pairs  # TRANSITIONAL
    gather_events = events  # TRANSITIONAL


def to_additive_mask(visible: Tensor, dtype: torch.dtype) -> Tensor:
    """Zero where attention may go, and minus infinity elsewhere."""
    return torch.zeros_like(visible, dtype=dtype).masked_fill_(~visible, -torch.inf)


def pack(histories: Ragged, device: torch.device) -> Packed:
    """Pack histories, none of which is empty."""
    lengths = histories.lengths
    row_length = int(min(lengths.sum(), max(lengths.max(), _SHORTEST_ROW)))
    slots = spans(_starts(lengths, row_length), lengths)
    grid = np.zeros((3, int(slots.max()) // row_length + 1, row_length), dtype=np.int64)
    grid[1] = -1
    grid.reshape(3, -1)[:, slots] = histories.values, histories.rows, histories.positions
    items, segments, positions = to_tensor(grid, device)
    return Packed(items, segments, positions, to_tensor(slots, device), to_tensor(histories.offsets[1:] - 1, device))


def _starts(lengths: Ints, row_length: int) -> Ints:
    """Fill each row with the longest history that still fits, again and again."""
    waiting = np.argsort(lengths, kind="stable").tolist()
    sizes = lengths[waiting].tolist()
    starts = np.empty(len(lengths), dtype=np.int64)
    place = 0
    while waiting:
        room = row_length - place % row_length
        choice = bisect_right(sizes, room) - 1
        if choice < 0:
            place += room
        else:
            starts[waiting.pop(choice)] = place
            place += sizes.pop(choice)
    return starts


additive_mask = to_additive_mask  # TRANSITIONAL
