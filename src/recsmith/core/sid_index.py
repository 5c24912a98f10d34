"""A SID table of any size as a few sorted arrays, which can be mapped from files and are never parsed.

A *packed* SID or prefix is its codes read as the digits of one number. With levels of ten codes, the SID (4, 0, 7) is
407, its prefixes are 4 and 40, and the items under the prefix 40 are those from 400 up to 410. Items are in the order
of their packed SIDs, so a binary search takes the place of a stored tree.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Self

import numpy as np
import polars as pl

from recsmith.core.arrays import NO_ITEM, Ints, Ragged, drop_adjacent_repeats, spans
from recsmith.core.catalogue import Catalogue
from recsmith.core.hashing import Hashes, hash_ids


def pack_sids(codes: Ints, levels: Sequence[int]) -> Ints:
    """Turn each row of codes into one number. They must fit the levels."""
    return np.ravel_multi_index(tuple(codes.T), tuple(levels))


@dataclass(frozen=True, eq=False)
class SidIndex:
    """Answers what a search asks of the prefix tree. A *node* is a packed prefix, and depth 0 is the first level."""

    levels: tuple[int, ...]
    sids: Ints
    """Each item's packed SID, ascending."""
    prefixes: tuple[Ints, ...]
    """For each level but the last, its distinct nodes, ascending."""

    @classmethod
    def from_sorted(cls, sids: Ints, levels: tuple[int, ...]) -> Self:
        """Index packed SIDs that ascend."""
        strides = (math.prod(levels[depth:]) for depth in range(1, len(levels)))
        return cls(levels, sids, tuple(drop_adjacent_repeats(sids // stride) for stride in strides))

    def count_sids_under(self, depth: int) -> int:
        """Return how many SIDs there is room for under one node."""
        return math.prod(self.levels[depth + 1 :])

    def find_items(self, depth: int, nodes: Ints) -> tuple[Ints, Ints]:
        """Return the first item under each node, and how many there are. A prefix that no SID has gets none."""
        distinct, place = np.unique(nodes, return_inverse=True)  # searches in ascending order share their pages
        starts, counts = _find_ranges(self.sids, distinct, self.count_sids_under(depth))
        return starts[place], counts[place]

    def list_children(self, depth: int, parents: Ints) -> Ragged:
        """List the nodes of a level under each of some nodes of the level above. The root is 0."""
        nodes = (*self.prefixes, self.sids)[depth]
        distinct, place = np.unique(parents, return_inverse=True)
        starts, counts = _find_ranges(nodes, distinct, self.levels[depth])
        children = drop_adjacent_repeats(nodes[spans(starts, counts)])
        starts, counts = _find_ranges(children, distinct, self.levels[depth])
        return Ragged(children, np.array([0, len(children)])).cut(starts[place], counts[place])


def _find_ranges(ascending: Ints, prefixes: Ints, stride: int) -> tuple[Ints, Ints]:
    """Return where the values that begin with each prefix start, and how many there are."""
    starts = np.searchsorted(ascending, prefixes * stride)
    return starts, np.searchsorted(ascending, (prefixes + 1) * stride) - starts


@dataclass(frozen=True, eq=False, kw_only=True)
class IndexedCatalogue(Catalogue):
    """A catalogue whose ids and SIDs stay on disk. Its items are in the order of their SIDs, and then in hash order."""

    index: SidIndex
    hashes: Hashes
    """The hashes of the ids, ascending."""
    item_of_hash: Ints
    node_counts: tuple[int, ...]
    """How many distinct prefixes end at each level."""
    largest_group: int
    """The most items that share one SID."""
    stored_fingerprint: str
    folder: Path

    @cached_property
    def fingerprint(self) -> str:
        """A hash of the ids and their SIDs."""
        return self.stored_fingerprint

    def indices(self, ids: Iterable[str | int]) -> Ints:
        return self.find_indices(pl.Series([str(raw).strip() for raw in ids], dtype=pl.String))

    def find_indices(self, ids: pl.Series) -> Ints:
        hashes, place = np.unique(hash_ids(ids), return_inverse=True)
        starts = np.searchsorted(self.hashes, hashes)
        counts = (np.searchsorted(self.hashes, hashes, side="right") - starts)[place]
        asked = np.repeat(np.arange(len(ids)), counts)
        items = self.item_of_hash[spans(starts[place], counts)]
        is_same = (self.ids.gather(items) == ids.gather(asked)).to_numpy()  # two ids may share a hash
        found = np.full(len(ids), NO_ITEM, np.int64)
        found[asked[is_same]] = items[is_same]
        return found

    def find_first_items(self, codes: Ints) -> Ints:
        """Return the item that stands for each SID, or `NO_ITEM` for one that the table lacks."""
        levels = self.index.levels
        starts, counts = self.index.find_items(len(levels) - 1, pack_sids(codes, levels))
        return np.where(counts > 0, starts, NO_ITEM)
