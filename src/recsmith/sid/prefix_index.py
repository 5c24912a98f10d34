"""The prefix tree (trie) of a catalogue's SIDs as flat arrays, so that a step of a search is a few gathers.

A *node* is a prefix that some SID has. Each level numbers its nodes in sorted order, so siblings lie side by side.
For three items with the SIDs (5, 2), (0, 7) and (5, 1), the levels are:

    nodes                     code       parent     first_child   of_item
    (0) (5)                   0 5        0 0        0 2           1 0 1
    (0, 7) (5, 1) (5, 2)      7 1 2      0 1 1      0 1 3         2 0 1
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from recsmith.core.arrays import Ints, Ragged, offsets_of


@dataclass(frozen=True, eq=False)
class Level:
    """The nodes of one depth: all the prefixes of one length."""

    code: Ints
    """(nodes,): each node's last code."""
    parent: Ints
    """(nodes,): each node's parent, in the level above. In the first level it is the root, 0."""
    first_child: Ints
    """(parents + 1,): the children of parent p are the nodes from `first_child[p]` up to `first_child[p + 1]`."""
    of_item: Ints
    """(items,): the node that each item's SID passes through."""


@dataclass(frozen=True, eq=False)
class PrefixIndex:
    """Every prefix of a catalogue's SIDs, and the items at the leaves."""

    levels: tuple[Level, ...]
    items: Ragged
    """The items of each whole SID, that is, of each node of the last level."""

    @classmethod
    def from_codes(cls, codes: Ints) -> Self:
        """Index the SIDs of a catalogue, given as (items, levels)."""
        levels = []
        node_of_item = np.zeros(len(codes), dtype=np.int64)  # every item starts at the root
        for level_codes in codes.T:
            radix = int(level_codes.max()) + 1
            parent_and_code, node_of_item = np.unique(node_of_item * radix + level_codes, return_inverse=True)
            parent, code = np.divmod(parent_and_code, radix)
            levels.append(Level(code, parent, first_child=offsets_of(np.bincount(parent)), of_item=node_of_item))
        items_by_leaf = np.argsort(node_of_item, kind="stable")
        leaf_count = int(node_of_item.max()) + 1
        return cls(tuple(levels), Ragged.from_rows(node_of_item[items_by_leaf], items_by_leaf, leaf_count))
