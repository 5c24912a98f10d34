"""What a model's top-K lists show, whatever they hit: coverage, novelty, head share and the Gini of exposure."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from typing_extensions import TypedDict

from recsmith.core.arrays import NO_ITEM, Floats, Ints, Ragged
from recsmith.core.ranking import Ranking, rank_candidates
from recsmith.core.split import Split
from recsmith.evaluation.statistics import interval, jackknife_margin

LIST_LENGTH = 10
_HEAD_ONE_IN = 10
_JACKKNIFE_GROUPS = 50
_BLOCKS_FOR_EACH_SLOT = 16


class BeyondAccuracy(TypedDict):
    """The figures of the top-`k` lists, over the queries whose list is not empty."""

    k: int
    queries: int
    tied_lists: int
    """How many lists end inside a group of equal scores, so that the fixed hash of the ids chose their last items."""
    metrics: dict[str, float]
    """`coverage`, `novelty`, `head_share` and `exposure_gini`."""
    intervals: dict[str, list[float]]


@dataclass(frozen=True, eq=False)
class TopLists:
    """The top-K list of each of some queries."""

    items: Ints
    """Item indices of shape (queries, K). A short list is padded with `NO_ITEM`."""
    tied: int
    """How many of the lists leave out an item that ties with their last."""

    @classmethod
    def of_ranking(cls, ranking: Ranking, k: int) -> "TopLists":
        """Cut a ranking at k. Its next column, if it has one, tells whether the cut parts equal scores."""
        items = np.asarray(ranking.items)
        scores = np.asarray(ranking.scores)
        tied = 0
        if items.shape[1] > k:
            tied = int(np.count_nonzero((items[:, k] != NO_ITEM) & (scores[:, k] == scores[:, k - 1])))
        return cls(items[:, :k].astype(np.int32), tied)

    @classmethod
    def of_scores(cls, scores: Floats, k: int) -> "TopLists":
        """Find the lists that `recommend` would give, from every item's score. NaN marks a masked item."""
        depth = k + 1
        floor = _find_floor(scores, depth)
        above = np.flatnonzero(scores > floor)
        # A rule may give most of the catalogue one score, and only the first few of those items can be listed.
        at_floor = np.flatnonzero(scores == floor)
        row_starts = np.searchsorted(at_floor, np.arange(len(scores) + 1) * scores.shape[1])
        by_row = Ragged(at_floor, row_starts)
        first_at_floor = by_row.head(np.minimum(by_row.lengths, depth)).values
        rows, items = np.divmod(np.concatenate([above, first_at_floor]), scores.shape[1])
        return cls.of_ranking(rank_candidates(rows, items, scores[rows, items], len(scores), depth), k)


def _find_floor(scores: Floats, depth: int) -> Floats:
    """Return for each row, as a column, a score that its best `depth` items all reach.

    The best scores of blocks of items give one, at a fraction of the cost of partitioning whole rows.
    """
    queries, items = scores.shape
    blocks = min(items, _BLOCKS_FOR_EACH_SLOT * depth)
    if blocks < depth:
        return np.full((queries, 1), -np.inf, dtype=scores.dtype)
    in_whole_blocks = scores[:, : items - items % blocks].reshape(queries, -1, blocks)
    best = np.fmax(np.fmax.reduce(in_whole_blocks, axis=1), -np.inf)
    return np.partition(best, -depth, axis=1)[:, -depth, None]


@dataclass(frozen=True, eq=False)
class ListMeasure:
    """Measures lists of `k` items against how often training saw each item."""

    popularity: Ints
    """The number of training events of each item of the catalogue."""
    k: int = LIST_LENGTH

    @classmethod
    def of_split(cls, split: Split, k: int = LIST_LENGTH) -> "ListMeasure | None":
        """Count the training events of the split that the models learned from. A stream has no count for each item."""
        if split.stream is not None:
            return None
        items = len(split.catalogue)
        return cls(np.bincount(split.train.values, minlength=items), min(k, items))

    @cached_property
    def _novelty(self) -> Floats:
        """An item with no training event counts as having one, since it would be infinitely novel."""
        return np.log2(max(int(self.popularity.sum()), 1) / np.maximum(self.popularity, 1))

    @cached_property
    def _in_head(self) -> Floats:
        """How far each item is in the most popular tenth. Equally popular items at its edge share the last places."""
        size = math.ceil(len(self.popularity) / _HEAD_ONE_IN)
        edge = np.partition(self.popularity, -size)[-size]
        is_inside = self.popularity > edge
        is_at_edge = self.popularity == edge
        return np.where(is_at_edge, (size - is_inside.sum()) / is_at_edge.sum(), is_inside.astype(np.float64))

    def summarise(self, parts: Sequence[TopLists]) -> BeyondAccuracy | None:
        """Compute the figures of the lists of every query. There are none if no list holds an item."""
        lists = np.concatenate([part.items for part in parts])
        lists = lists[(lists != NO_ITEM).any(axis=1)]
        if not len(lists):
            return None
        estimates = {
            "coverage": self._estimate_from_exposure(lists, _compute_coverage),
            "novelty": _average_over_lists(lists, self._novelty),
            "head_share": _average_over_lists(lists, self._in_head),
            "exposure_gini": self._estimate_from_exposure(lists, _compute_gini),
        }
        return {
            "k": self.k,
            "queries": len(lists),
            "tied_lists": sum(part.tied for part in parts),
            "metrics": {name: value for name, (value, _) in estimates.items()},
            "intervals": {name: list(bounds) for name, (_, bounds) in estimates.items()},
        }

    def _estimate_from_exposure(
        self, lists: Ints, compute: Callable[[Ints, int], float]
    ) -> tuple[float, tuple[float, float]]:
        """Compute a share from how often each item is listed, with its jackknife interval.

        A bootstrap would not do: a resample repeats queries, so it always covers less than the real lists do.
        """
        items = len(self.popularity)
        exposure = _count_exposure(lists, items)
        shown = np.flatnonzero(exposure)
        value = compute(exposure[shown], items)
        groups = min(len(lists), _JACKKNIFE_GROUPS)
        if groups < 2:
            return value, (0.0, 1.0)
        without_each_group = [
            compute(exposure[shown] - _count_exposure(lists[group::groups], items)[shown], items)
            for group in range(groups)
        ]
        margin = jackknife_margin(without_each_group)
        return value, (max(value - margin, 0.0), min(value + margin, 1.0))


def _count_exposure(lists: Ints, items: int) -> Ints:
    return np.bincount(lists[lists != NO_ITEM], minlength=items)


def _average_over_lists(lists: Ints, by_item: Floats) -> tuple[float, tuple[float, float]]:
    by_list = np.mean(by_item[lists], axis=1, where=lists != NO_ITEM)
    return float(by_list.mean()), interval(by_list)


def _compute_coverage(exposure: Ints, items: int) -> float:
    return int(np.count_nonzero(exposure)) / items


def _compute_gini(exposure: Ints, items: int) -> float:
    """`exposure` may leave out items that were never listed. They take the lowest ranks, and add nothing."""
    ranks = np.arange(items - len(exposure) + 1, items + 1, dtype=np.float64)
    gini = 2 * (ranks @ np.sort(exposure)) / (items * float(exposure.sum())) - (items + 1) / items
    return max(float(gini), 0.0)
