"""Training histories that stay on disk, and are read a shard at a time."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from recsmith.core.arrays import Ints, Ragged


@dataclass(frozen=True, eq=False)
class EventStream:
    """What a streamed split has in the place of its training histories."""

    read_shard: Callable[[int], Ragged]
    """Returns the histories of one shard, each of at least two events."""
    rows: tuple[int, ...]
    """How many histories each shard holds."""
    events: tuple[int, ...]
    """How many events each shard holds."""
    test_items: Ints
    """The distinct test targets, ascending. They are the only items whose events were counted."""
    test_item_events: Ints
    fingerprint: str

    def count_events(self, items: Ints) -> Ints:
        """Return the number of training events of some test targets."""
        return self.test_item_events[np.searchsorted(self.test_items, items)]
