"""Pairs of items that go together, which vectors and SIDs learn from and are judged on."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from recsmith.core.arrays import NO_ITEM, Ints
from recsmith.core.catalogue import find_indices
from recsmith.core.lineage import Behaviour


@dataclass(frozen=True, eq=False)
class Pairs:
    """Distinct directed pairs of different items, sorted, with how often each was seen."""

    first: Ints
    second: Ints
    counts: Ints

    @classmethod
    def of(cls, first: Ints, second: Ints, counts: Ints | None = None) -> "Pairs":
        """Merge equal pairs and add up their counts. Pairs of an item with itself or with `NO_ITEM` are left out."""
        is_valid = (first != second) & (first != NO_ITEM) & (second != NO_ITEM)
        width = int(second.max(initial=0)) + 1
        keys, groups = np.unique(first[is_valid].astype(np.int64) * width + second[is_valid], return_inverse=True)
        weights = None if counts is None else counts[is_valid]
        totals = np.bincount(groups, weights, minlength=len(keys))
        return cls(keys // width, keys % width, totals.astype(np.int64))

    def __len__(self) -> int:
        return len(self.first)

    def where(self, selected: np.ndarray) -> "Pairs":
        """Select pairs by a mask, or by ascending indices."""
        return Pairs(self.first[selected], self.second[selected], self.counts[selected])

    def renumbered(self, new_indices: Ints) -> "Pairs":
        """Replace each item i by `new_indices[i]`, which may be `NO_ITEM`."""
        return Pairs.of(new_indices[self.first], new_indices[self.second], self.counts)

    def both_ways(self) -> "Pairs":
        """Add the reverse of every pair."""
        first = np.concatenate([self.first, self.second])
        second = np.concatenate([self.second, self.first])
        return Pairs.of(first, second, np.tile(self.counts, 2))


@dataclass(frozen=True, eq=False)
class Relations:
    """Pairs of indices into `ids`: those to learn from, in both directions, and those to judge on."""

    ids: pl.Series
    training: Pairs
    judged: Pairs
    behaviour: Behaviour

    def among(self, ids: pl.Series) -> "Relations":
        """Renumber the pairs as indices into other ids. A pair with an item that those lack is dropped."""
        indices = find_indices(ids, self.ids)
        return Relations(ids, self.training.renumbered(indices), self.judged.renumbered(indices), self.behaviour)
