"""Usage statistics: how evenly a table uses its codes. They need the table alone, and add up over its first codes."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property

import numpy as np
from typing_extensions import TypedDict

from recsmith.core.arrays import Ints, row_groups
from recsmith.data.sid_tables import looks_like_suffix
from recsmith.sid.results import CollisionStatistics, CrowdedPrefix, Group, LevelStatistics, Overflow

_GROUPS_TO_LIST = 5
_LARGEST_VALUE_TO_BINCOUNT = 1 << 20
_LORENZ_POINTS = 21


class _Histogram(TypedDict):
    values: list[int]
    counts: list[int]


class _LevelCounts(TypedDict):
    codes: _Histogram
    """How many items have each code of this level."""
    group_sizes: _Histogram
    """How many of the prefixes that end at this level have so many items."""
    largest: list[CrowdedPrefix]
    """The fullest of those prefixes. Only the last two levels list any."""


class UsageCounts(TypedDict):
    """What is counted in one partition, which holds every item of its first codes."""

    levels: list[_LevelCounts]
    crowded_prefixes: int
    """How many prefixes hold a SID with more items than the cap."""
    fullest_crowded: list[CrowdedPrefix]
    looks_like_suffix: bool


@dataclass(frozen=True, eq=False)
class _Runs:
    """The runs of equal prefixes in sorted codes."""

    starts: Ints
    sizes: Ints

    def take(self, runs: Ints) -> "_Runs":
        return _Runs(self.starts[runs], self.sizes[runs])


def count_usage(codes: Ints, cap: int | None, looks_for_suffix: bool) -> UsageCounts:
    """Count some rows of a table, which must hold every item of their first codes."""
    columns = _sort_columns(codes)
    is_start = np.zeros(len(codes), dtype=np.bool_)
    is_start[0] = True
    runs = _Runs(np.zeros(1, np.int64), np.array([len(codes)]))
    levels = []
    for depth, column in enumerate(columns, 1):
        is_start[1:] |= column[1:] != column[:-1]
        parents = runs
        starts = np.flatnonzero(is_start)
        runs = _Runs(starts, np.diff(starts, append=len(codes)))
        largest = []
        if depth >= len(columns) - 1:  # a whole SID, with or without a suffix
            largest = _list_fullest(columns[:depth], runs.take(np.flatnonzero(runs.sizes > 1)))
        levels.append(_LevelCounts(codes=_count_values(column), group_sizes=_count_values(runs.sizes), largest=largest))

    over_cap = runs.starts[runs.sizes > (cap or len(codes))]
    crowded = np.unique(np.searchsorted(parents.starts, over_cap, side="right") - 1)
    # One first code is tried alone, which rules most tables out at little cost.
    is_suffix = looks_for_suffix and looks_like_suffix(codes[codes[:, 0] == columns[0][0]]) and looks_like_suffix(codes)
    return UsageCounts(
        levels=levels,
        crowded_prefixes=len(crowded),
        fullest_crowded=_list_fullest(columns[:-1], parents.take(crowded)),
        looks_like_suffix=is_suffix,
    )


@dataclass(frozen=True, eq=False)
class Usage:
    """The counts of all the partitions of a table. A `depth` is a length of prefix."""

    parts: Sequence[UsageCounts]

    @cached_property
    def _code_counts(self) -> list[Counter[int]]:
        """For each level, how many items have each code."""
        return [_add_histograms(level["codes"] for level in levels) for levels in self._by_level()]

    @cached_property
    def _group_sizes(self) -> list[Counter[int]]:
        """For each level, how many of the prefixes that end there have so many items."""
        return [_add_histograms(level["group_sizes"] for level in levels) for levels in self._by_level()]

    def _by_level(self) -> Iterable[tuple[_LevelCounts, ...]]:
        return zip(*(part["levels"] for part in self.parts), strict=True)

    @cached_property
    def items(self) -> int:
        return self._code_counts[0].total()

    @property
    def largest_codes(self) -> tuple[int, ...]:
        return tuple(max(counts) for counts in self._code_counts)

    @property
    def looks_like_suffix(self) -> bool:
        """Whether the last level only numbers the items of each prefix."""
        return all(part["looks_like_suffix"] for part in self.parts)

    def compute_chance_of_sharing(self, depth: int) -> float:
        """Compute the chance that any two items have the same prefix."""
        pairs = sum(size * (size - 1) * groups for size, groups in self._group_sizes[depth - 1].items())
        return pairs / (self.items * (self.items - 1))

    def describe_collisions(self, levels: Sequence[int]) -> CollisionStatistics:
        """Describe the SIDs that are made of the first levels, of these sizes."""
        sizes = self._group_sizes[len(levels) - 1]
        distinct = sizes.total()
        return CollisionStatistics(
            distinct_sids=distinct,
            items_sharing_a_sid=self.items - sizes[1],
            collision_rate=1 - distinct / self.items,
            largest_group=max(sizes),
            gini=compute_gini(sizes, distinct),
            gini_all_codes=compute_gini(sizes, math.prod(levels)),
        )

    def describe_levels(self, levels: Sequence[int]) -> list[LevelStatistics]:
        """Describe each level, given its size."""
        described = []
        for size, code_counts, group_sizes in zip(levels, self._code_counts, self._group_sizes, strict=True):
            counts = np.sort(list(code_counts.values()))
            shares = counts / counts.sum()
            statistics = LevelStatistics(
                size=size,
                codes_used=len(counts),
                share_used=len(counts) / size,
                gini=compute_gini(Counter(code_counts.values()), size),
                entropy_bits=abs(float((shares * np.log2(shares)).sum())),
                largest_share=float(shares.max()),
                prefixes=group_sizes.total(),
                lorenz=_compute_lorenz_curve(counts, size),
            )
            described.append(statistics)
        return described

    def describe_overflow(self, cap: int) -> Overflow:
        """Describe the prefixes that hold a SID with more items than the cap."""
        prefixes = sum(part["crowded_prefixes"] for part in self.parts)
        fullest = _merge_fullest(part["fullest_crowded"] for part in self.parts)
        if prefixes and len(self._code_counts) == 1:  # one level has one prefix, the empty one, in every partition
            prefixes = 1
            fullest = [CrowdedPrefix(prefix=[], items=self.items)]
        items_over_cap = sum(max(size - cap, 0) * groups for size, groups in self._group_sizes[-1].items())
        return Overflow(cap=cap, prefixes=prefixes, items_over_cap=items_over_cap, fullest=fullest)

    def find_largest_groups(self, depth: int) -> list[Group]:
        """Find the SIDs that most items share. Their examples are for the caller to fill in."""
        largest = _merge_fullest(part["levels"][depth - 1]["largest"] for part in self.parts)
        return [Group(sid=group["prefix"], items=group["items"], examples=[]) for group in largest]


def compute_gini(histogram: Mapping[int, int], total_count: int) -> float:
    """Compute the Gini coefficient from how often each value occurs, with zeros to make up `total_count` values.

    It is exact however many those are: a table of 3x8192 has 5e11 SIDs.
    """
    below = total_count - sum(histogram.values())
    rank_weighted_sum = 0
    plain_sum = 0
    for value, count in sorted(histogram.items()):
        rank_weighted_sum += value * (count * below + count * (count + 1) // 2)
        plain_sum += value * count
        below += count
    return float(Fraction(2 * rank_weighted_sum - (total_count + 1) * plain_sum, total_count * plain_sum))


def _compute_lorenz_curve(ascending_counts: Ints, size: int) -> list[float]:
    held = np.concatenate([[0], np.cumsum(ascending_counts)]) / ascending_counts.sum()
    unused = size - len(ascending_counts)
    return np.interp(np.linspace(0, size, _LORENZ_POINTS) - unused, np.arange(len(held)), held).tolist()


def _count_values(values: Ints) -> _Histogram:
    if values.max() >= _LARGEST_VALUE_TO_BINCOUNT:
        distinct, counts = np.unique(values, return_counts=True)
        return _Histogram(values=distinct.tolist(), counts=counts.tolist())
    counts = np.bincount(values)
    return _Histogram(values=np.flatnonzero(counts).tolist(), counts=counts[counts > 0].tolist())


def _add_histograms(histograms: Iterable[_Histogram]) -> Counter[int]:
    total = Counter[int]()
    for histogram in histograms:
        total.update(dict(zip(histogram["values"], histogram["counts"], strict=True)))
    return total


def _sort_columns(codes: Ints) -> list[Ints]:
    """Sort the rows, and return the columns. Rows that fit one number are sorted as numbers, which is much faster."""
    bits = [int(column.max()).bit_length() for column in codes.T]
    if sum(bits) > 63:
        return list(codes[np.argsort(row_groups(codes))].T)
    keys = np.zeros(len(codes), np.int64)
    for column, width in zip(codes.T, bits, strict=True):
        keys <<= width
        keys |= column.astype(np.int64, copy=False)
    keys.sort()
    return [(keys >> sum(bits[level + 1 :])) & ((1 << width) - 1) for level, width in enumerate(bits)]


def _list_fullest(columns: Sequence[Ints], runs: _Runs) -> list[CrowdedPrefix]:
    """List the longest runs, with their codes. Of equal ones, the first are taken."""
    if len(runs.sizes) > _GROUPS_TO_LIST:
        threshold = np.partition(runs.sizes, -_GROUPS_TO_LIST)[-_GROUPS_TO_LIST]
        runs = runs.take(np.flatnonzero(runs.sizes >= threshold))
    runs = runs.take(np.argsort(-runs.sizes, kind="stable")[:_GROUPS_TO_LIST])
    return [
        CrowdedPrefix(prefix=[int(column[start]) for column in columns], items=int(size))
        for start, size in zip(runs.starts, runs.sizes, strict=True)
    ]


def _merge_fullest(lists: Iterable[list[CrowdedPrefix]]) -> list[CrowdedPrefix]:
    groups = [group for groups in lists for group in groups]
    return sorted(groups, key=lambda group: (-group["items"], group["prefix"]))[:_GROUPS_TO_LIST]
