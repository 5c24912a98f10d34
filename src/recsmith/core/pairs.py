"""Items that go together."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from recsmith.core.arrays import NO_ITEM, Ints
from recsmith.core.catalogue import indices_in
from recsmith.core.lineage import Behaviour


@dataclass(frozen=True, eq=False)
class Pairs:
    """Distinct directed pairs of different items, sorted, with how often each was seen."""

    first: Ints
    second: Ints
    counts: Ints

    @classmethod
    def of(cls, first: Ints, second: Ints, counts: Ints | None = None) -> "Pairs":
        """Pairs of an item with itself, or with `NO_ITEM`, are left out."""
        kept = (first != second) & (first != NO_ITEM) & (second != NO_ITEM)
        size = int(second.max(initial=0)) + 1
        keys, place = np.unique(first[kept].astype(np.int64) * size + second[kept], return_inverse=True)
        totals = np.bincount(place, None if counts is None else counts[kept], len(keys))
        return cls(keys // size, keys % size, totals.astype(np.int64))

    def __len__(self) -> int:
        return len(self.first)

    def where(self, kept: np.ndarray) -> "Pairs":
        return Pairs(self.first[kept], self.second[kept], self.counts[kept])

    def renumbered(self, places: Ints) -> "Pairs":
        return Pairs.of(places[self.first], places[self.second], self.counts)

    def both_ways(self) -> "Pairs":
        ends = self.first, self.second
        return Pairs.of(np.concatenate(ends), np.concatenate(ends[::-1]), np.tile(self.counts, 2))


@dataclass(frozen=True, eq=False)
class Relations:
    """Pairs of places in `ids`: those to learn from, in both directions, and those to judge on."""

    ids: pl.Series
    training: Pairs
    judged: Pairs
    behaviour: Behaviour

    def among(self, ids: pl.Series) -> "Relations":
        """As places in other ids, less the pairs of which those lack an item."""
        places = indices_in(ids, self.ids)
        return Relations(ids, self.training.renumbered(places), self.judged.renumbered(places), self.behaviour)
