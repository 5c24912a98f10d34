"""Sequence packing: histories are laid end to end in rows, so that almost no work goes into padding.

The histories [7, 8, 9], [4] and [5, 6] could be packed into rows of four slots like this:

    items        7 8 9 4     5 6  0  0
    segments     0 0 0 1     2 2 -1 -1
    positions    0 1 2 0     0 1  0  0
"""

from bisect import bisect_right
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from recsmith.core.arrays import Ints, Ragged, spans
from recsmith.nn.hardware import to_tensor

_MIN_ROW_LENGTH = 32
_PADDING = -1


@dataclass(frozen=True, eq=False)
class Packed:
    """A batch of histories, laid end to end in rows of equal length.

    A row may hold several histories, and ends in padding where no other fits. Each place in a row is a *slot*. Each
    item of a history is an *event*, and events are numbered history by history, whichever slots they lie in.

    Example:
        >>> import torch
        >>> from recsmith.nn.packing import pack
        >>> packed = pack(recsmith.Ragged.from_lists([[4], [7, 8, 9]]), torch.device("cpu"))
        >>> packed.items
        tensor([[7, 8, 9, 4]])
        >>> packed.segments
        tensor([[1, 1, 1, 0]])
        >>> packed.event_items
        tensor([4, 7, 8, 9])
    """

    items: Tensor
    """(rows, length): the item in each slot. Padding holds item 0, so only `segments` tells it from an event."""
    segments: Tensor
    """(rows, length): the history that each slot belongs to, or -1 for padding."""
    positions: Tensor
    """(rows, length): each slot's position in its history, from 0."""
    slots: Tensor
    """(events,): each event's index in the flattened rows."""
    ends: Tensor
    """(histories,): each history's last event."""
    times: Tensor | None = None
    """(rows, length): the time of each slot's event, in the log's own unit. Only a model that reads times gets them."""

    @property
    def event_items(self) -> Tensor:
        """Each event's item, of shape (events,)."""
        return self.items.flatten()[self.slots]

    @property
    def event_positions(self) -> Tensor:
        """Each event's position in its history, of shape (events,)."""
        return self.positions.flatten()[self.slots]

    def can_attend(self, causal: bool = True) -> Tensor:
        """Build the attention mask, in which a slot sees only its own history, and padding sees only padding.

        Args:
            causal: Whether to hide later slots too.

        Returns:
            Booleans of shape (rows, 1, length, length): true where the first slot may attend to the second.

        Example:
            >>> import torch
            >>> from recsmith.nn.packing import pack
            >>> packed = pack(recsmith.Ragged.from_lists([[7, 8], [4]]), torch.device("cpu"))
            >>> packed.can_attend()[0, 0].int().tolist()
            [[1, 0, 0], [1, 1, 0], [0, 0, 1]]
        """
        same_history = self.segments[:, None, :, None] == self.segments[:, None, None, :]
        return same_history.tril() if causal else same_history

    def causal_pairs(self) -> tuple[Tensor, Tensor]:
        """Pair each event with itself and every earlier event of its history.

        Returns:
            The later and the earlier event of each pair, as two tensors of event numbers.
        """
        pairs_per_event = self.event_positions + 1
        later = torch.repeat_interleave(pairs_per_event)
        last_pair = pairs_per_event.cumsum(0) - 1  # the one in which the event meets itself
        distance = last_pair[later] - torch.arange(len(later), device=later.device)
        return later, later - distance

    def gather_events(self, states: Tensor) -> Tensor:
        """Pick out the states of the events, which drops the padding.

        Args:
            states: A state for each slot, of shape (rows, length, width).

        Returns:
            A state for each event, of shape (events, width), in the order of the histories.

        Example:
            >>> import torch
            >>> from recsmith.nn.packing import pack
            >>> packed = pack(recsmith.Ragged.from_lists([[4], [7, 8]]), torch.device("cpu"))
            >>> packed.gather_events(packed.items[:, :, None]).tolist()
            [[4], [7], [8]]
        """
        return states.flatten(0, 1).index_select(0, self.slots)


def to_additive_mask(can_attend: Tensor, dtype: torch.dtype) -> Tensor:
    """Turn a boolean attention mask into one to add to the logits: 0 where it is true, and minus infinity elsewhere."""
    return torch.zeros_like(can_attend, dtype=dtype).masked_fill_(~can_attend, -torch.inf)


def pack(histories: Ragged, device: torch.device, times: Ints | None = None) -> Packed:
    """Pack histories, none of which may be empty, and the `times` of their events if there are any."""
    lengths = histories.lengths
    row_length = int(min(lengths.sum(), max(lengths.max(), _MIN_ROW_LENGTH)))
    slots = spans(_choose_first_slots(lengths, row_length), lengths)
    row_count = int(slots.max()) // row_length + 1

    def lay_out(values: Ints, padding: int) -> Tensor:
        flat = np.full(row_count * row_length, padding, dtype=np.int64)
        flat[slots] = values
        return to_tensor(flat.reshape(row_count, row_length), device)

    return Packed(
        items=lay_out(histories.values, 0),
        segments=lay_out(histories.rows, _PADDING),
        positions=lay_out(histories.positions, 0),
        slots=to_tensor(slots, device),
        ends=to_tensor(histories.offsets[1:] - 1, device),
        times=None if times is None else lay_out(times, 0),
    )


def _choose_first_slots(lengths: Ints, row_length: int) -> Ints:
    """Choose where each history starts, by greedy bin packing: a row keeps taking the longest one that still fits."""
    waiting = np.argsort(lengths, kind="stable").tolist()
    waiting_lengths = lengths[waiting].tolist()
    first_slots = np.empty(len(lengths), dtype=np.int64)
    next_slot = 0
    while waiting:
        room = row_length - next_slot % row_length
        longest_fitting = bisect_right(waiting_lengths, room) - 1
        if longest_fitting < 0:  # the rest of this row is padding
            next_slot += room
        else:
            first_slots[waiting.pop(longest_fitting)] = next_slot
            next_slot += waiting_lengths.pop(longest_fitting)
    return first_slots
