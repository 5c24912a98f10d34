"""The tree of valid SID prefixes as flat arrays, so that a step of a search is a few gathers."""

from dataclasses import dataclass

import numpy as np

from recsmith.core.arrays import Ints, Ragged, offsets_of


@dataclass(frozen=True, eq=False)
class Level:
    """The prefixes of one length, called nodes, in sorted order: so a node's children lie side by side."""

    code: Ints
    """Each node's last code."""
    parent: Ints
    """Each node's place in the level above. The first level's parent is the root, 0."""
    first_child: Ints
    """For each node of the level above, where its children start; then where the last one's end."""
    of_item: Ints
    """The node that each item's SID passes through."""


@dataclass(frozen=True, eq=False)
class PrefixIndex:
    levels: tuple[Level, ...]
    items: Ragged
    """The items of each whole SID, that is, of each node of the last level."""

    @classmethod
    def of(cls, codes: Ints) -> "PrefixIndex":
        """Index the SIDs of a catalogue, given as (items, levels)."""
        levels = []
        nodes = np.zeros(len(codes), dtype=np.int64)
        for column in codes.T:
            size = int(column.max()) + 1
            keys, nodes = np.unique(nodes * size + column, return_inverse=True)
            parent, code = np.divmod(keys, size)
            levels.append(Level(code, parent, offsets_of(np.bincount(parent)), nodes))
        order = np.argsort(nodes, kind="stable")
        return cls(tuple(levels), Ragged.from_rows(nodes[order], order, int(nodes.max()) + 1))

    from_codes = of  # TRANSITIONAL
