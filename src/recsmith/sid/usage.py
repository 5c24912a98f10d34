"""How evenly a table uses its codes. These figures need the table alone, and add up over its first codes."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

import numpy as np

from recsmith.core.arrays import Ints, row_groups
from recsmith.data.sid_tables import last_level_counts

_LISTED = 5
_CODES_TO_LIST = 1 << 20

Tally = dict[str, Any]
"""JSON values."""


def gini(counts: Ints, places: int | None = None) -> float:
    """Of `counts` and enough zeros to make `places` values. It is exact however many those are."""
    return _gini(dict(zip(*_histogram(counts), strict=True)), len(counts) if places is None else places)


def _gini(repeats_of: Mapping[int, int], places: int) -> float:
    below = places - sum(repeats_of.values())
    weighted = 0
    total = 0
    for value, repeats in sorted(repeats_of.items()):
        weighted += value * (repeats * below + repeats * (repeats + 1) // 2)
        below = below + repeats
        total = total + value * repeats
    return float(Fraction(2 * weighted - (places + 1) * total, places * total))


def _histogram(values: Ints) -> tuple[list[int], list[int]]:
    if values.max() >= _CODES_TO_LIST:
        distinct, counts = np.unique(values, return_counts=True)
        return distinct.tolist(), counts.tolist()
    counts = np.bincount(values)
    return np.flatnonzero(counts).tolist(), counts[counts > 0].tolist()


def _sorted_columns(codes: Ints) -> list[Ints]:
    bits = [int(column.max()).bit_length() for column in codes.T]
    if sum(bits) > 63:
        return list(codes[np.argsort(row_groups(codes))].T)
    keys = np.zeros(len(codes), np.int64)
    for column, width in zip(codes.T, bits, strict=True):
        keys <<= width
        keys |= column.astype(np.int64, copy=False)
    keys.sort()
    return [(keys >> sum(bits[level + 1 :])) & ((1 << width) - 1) for level, width in enumerate(bits)]


def _fullest(columns: Sequence[Ints], starts: Ints, sizes: Ints) -> list[Any]:
    """The largest groups, as their size and their codes. Of equal ones, the first."""
    if len(sizes) > _LISTED:
        large = np.flatnonzero(sizes >= np.partition(sizes, -_LISTED)[-_LISTED])
        starts = starts[large]
        sizes = sizes[large]
    best = np.argsort(-sizes, kind="stable")[:_LISTED]
    return [[int(sizes[group]), [int(column[starts[group]]) for column in columns]] for group in best]


def tally(codes: Ints, cap: int | None) -> Tally:
    """Of some rows of a table, which hold every item of their first codes."""
    columns = _sorted_columns(codes)
    changes = np.zeros(len(codes), dtype=np.bool_)
    levels = []
    starts = np.zeros(1, np.int64)
    sizes = np.array([len(codes)])
    changes[0] = True
    for depth, column in enumerate(columns, 1):
        changes[1:] |= column[1:] != column[:-1]
        parents = starts
        parent_sizes = sizes
        starts = np.flatnonzero(changes)
        sizes = np.diff(starts, append=len(codes))
        shared = np.flatnonzero(sizes > 1) if depth >= len(columns) - 1 else starts[:0]
        largest = _fullest(columns[:depth], starts[shared], sizes[shared])
        levels.append({"codes": _histogram(column), "sizes": _histogram(sizes), "largest": largest})
    crowded = np.unique(np.searchsorted(parents, starts[sizes > (cap or len(codes))], side="right") - 1)
    return {
        "levels": levels,
        "crowded": len(crowded),
        "fullest": _fullest(columns[:-1], parents[crowded], parent_sizes[crowded]),
        "counts": last_level_counts(codes[codes[:, 0] == columns[0][0]]) and last_level_counts(codes),
    }


@dataclass(frozen=True, eq=False)
class Usage:
    """The tallies of a whole table. A `depth` is a length of prefix."""

    tallies: Sequence[Tally]

    def _summed(self, depth: int, name: str) -> Counter[int]:
        total: Counter[int] = Counter()
        for each in self.tallies:
            total.update(dict(zip(*each["levels"][depth - 1][name], strict=True)))
        return total

    @property
    def items(self) -> int:
        return sum(self._summed(1, "codes").values())

    @property
    def largest_codes(self) -> tuple[int, ...]:
        return tuple(max(self._summed(depth + 1, "codes")) for depth in range(len(self.tallies[0]["levels"])))

    @property
    def last_level_counts(self) -> bool:
        return all(each["counts"] for each in self.tallies)

    def chance_of_sharing(self, depth: int) -> float:
        """That any two items have the same prefix."""
        pairs = sum(size * (size - 1) * groups for size, groups in self._summed(depth, "sizes").items())
        return pairs / (self.items * (self.items - 1))

    def collision_figures(self, levels: Sequence[int]) -> dict[str, Any]:
        sizes = self._summed(len(levels), "sizes")
        distinct = sum(sizes.values())
        return {
            "distinct_sids": distinct,
            "items_sharing_a_sid": self.items - sizes[1],
            "collision_rate": 1 - distinct / self.items,
            "largest_group": max(sizes),
            "gini": _gini(sizes, distinct),
            "gini_all_codes": _gini(sizes, math.prod(levels)),
        }

    def level_figures(self, levels: Sequence[int]) -> list[dict[str, Any]]:
        figures = []
        for depth, size in enumerate(levels, 1):
            counts = np.sort(list(self._summed(depth, "codes").values()))
            shares = counts / counts.sum()
            figures.append(
                {
                    "size": size,
                    "codes_used": len(counts),
                    "share_used": len(counts) / size,
                    "gini": gini(counts, size),
                    "entropy_bits": abs(float((shares * np.log2(shares)).sum())),
                    "largest_share": float(shares.max()),
                    "prefixes": sum(self._summed(depth, "sizes").values()),
                    "lorenz": _lorenz(counts, size),
                }
            )
        return figures

    def overflow(self, cap: int) -> dict[str, Any]:
        """The prefixes that hold a SID with more items than the cap."""
        sizes = self._summed(0, "sizes")
        fullest = _first_few(each["fullest"] for each in self.tallies)
        return {
            "cap": cap,
            "prefixes": sum(each["crowded"] for each in self.tallies),
            "items_over_cap": sum(max(size - cap, 0) * groups for size, groups in sizes.items()),
            "fullest": [{"prefix": prefix, "items": items} for items, prefix in fullest],
        }

    def largest_groups(self, depth: int) -> list[dict[str, Any]]:
        """The SIDs that most items share."""
        largest = _first_few(each["levels"][depth - 1]["largest"] for each in self.tallies)
        return [{"sid": sid, "items": items} for items, sid in largest]


def _first_few(lists: Iterable[list[Any]]) -> list[Any]:
    return sorted((group for groups in lists for group in groups), key=lambda group: (-group[0], group[1]))[:_LISTED]


def _lorenz(counts: Ints, size: int) -> list[float]:
    """The share of the items on the least used 0%, 5%, ... 100% of a level's codes. `counts` ascend."""
    held = np.concatenate([[0], np.cumsum(counts)]) / counts.sum()
    return np.interp(np.linspace(0, size, 21) - (size - len(counts)), np.arange(len(held)), held).tolist()
