"""Embedding hitrate: how often the items that go with an item are among its nearest by cosine."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from recsmith.core.arrays import Floats, Ints, chunks
from recsmith.core.hashing import mix
from recsmith.core.pairs import Pairs
from recsmith.core.progress import progress
from recsmith.evaluation.ranks import count_true
from recsmith.evaluation.statistics import interval

_TIE = 2e-6
"""Cosines closer than this are tied: equal vectors get products that differ by rounding."""
_CELLS_AT_ONCE = 1 << 21
_FEWEST_ROWS = 256
_MOST_COSINES = 1 << 31


@dataclass(frozen=True)
class Hitrate:
    """Values are keyed by K, as text."""

    values: dict[str, float]
    intervals: dict[str, tuple[float, float]]
    queries: int
    sampled: bool


def unit_length(vectors: Floats) -> Floats:
    """A vector of zeros stays as it is."""
    lengths = np.sqrt(np.einsum("ij,ij->i", vectors, vectors, dtype=np.float64))
    return vectors / np.where(lengths > 0, lengths, 1).astype(np.float32)[:, None]


def embedding_hitrate(
    vectors: Floats, pairs: Pairs, cutoffs: Sequence[int], most_queries: int | None = None
) -> Hitrate:
    """For each item with related items, the share of them among its K nearest others; then the mean of that.

    Ties earn their expected value. Where the catalogue is large, a fixed sample of the items is asked.
    """
    probe_size = most_queries or max(Probe.FEWEST_QUERIES, _MOST_COSINES // len(vectors))
    directions = unit_length(vectors)
    probe = Probe.of(directions, pairs, probe_size)
    better, as_good = probe.counts(directions, np.arange(len(directions)))
    return probe.hitrate(better, as_good, cutoffs)


@dataclass(frozen=True, eq=False)
class Probe:
    """The items that are asked, and their pairs. It can be shown the other items a part at a time."""

    FEWEST_QUERIES: ClassVar[int] = 2_000

    asked: Ints
    directions: Floats
    """Of the `asked` items."""
    query: Ints
    """For each pair: its place among those, ascending; its related item; and the cosine of the two."""
    related: Ints
    cosines: Floats
    sampled: bool

    @classmethod
    def of(cls, directions: Floats, pairs: Pairs, size: int) -> "Probe":
        asked = np.unique(pairs.first)
        if sampled := len(asked) > size:
            asked = np.sort(asked[np.argsort(mix(asked.astype(np.uint64)))[:size]])
            pairs = pairs.where(np.isin(pairs.first, asked))
        ends = ((directions[pairs.first[part]], directions[pairs.second[part]]) for part in chunks(len(pairs), 1 << 13))
        cosines = np.concatenate([np.einsum("ij,ij->i", *each, dtype=np.float64) for each in ends]).astype(np.float32)
        return cls(asked, directions[asked], np.searchsorted(asked, pairs.first), pairs.second, cosines, sampled)

    def counts(self, others: Floats, places: Ints) -> Ints:
        """For each pair: how many of `others` are nearer than the related item, and how many at least as near.

        `places` gives each of the probe's items its row among them, or `NO_ITEM`.
        """
        counts = np.zeros((2, len(self.related)), np.int64)
        with progress("Finding neighbours", len(self.asked)) as advance:
            for rows in chunks(len(self.asked), _FEWEST_ROWS):
                pairs = slice(*np.searchsorted(self.query, [rows.start, rows.stop]))
                owner = self.query[pairs] - rows.start
                own = self.cosines[pairs]
                for columns in chunks(len(others), _CELLS_AT_ONCE // _FEWEST_ROWS):
                    cosines = self.directions[rows] @ others[columns].T
                    # Neither the item itself nor the related one is counted, however its cosine was rounded.
                    _hide(cosines, places[self.asked[rows]] - columns.start)
                    for part in chunks(len(owner), _FEWEST_ROWS):
                        rivals = cosines[owner[part]]
                        _hide(rivals, places[self.related[pairs][part]] - columns.start)
                        counts[0, pairs][part] += count_true(rivals > own[part, None] + _TIE)
                        counts[1, pairs][part] += count_true(rivals >= own[part, None] - _TIE)
                advance(rows.stop - rows.start)
        return counts

    def hitrate(self, better: Ints, as_good: Ints, cutoffs: Sequence[int]) -> Hitrate:
        tied = as_good - better + 1
        pairs = np.bincount(self.query)
        shares = {str(k): np.bincount(self.query, np.clip((k - better) / tied, 0, 1)) / pairs for k in cutoffs}
        values = {k: float(each.mean()) for k, each in shares.items()}
        return Hitrate(values, {k: interval(each) for k, each in shares.items()}, len(self.asked), self.sampled)


def _hide(cosines: Floats, columns: Ints) -> None:
    inside = np.flatnonzero((columns >= 0) & (columns < cosines.shape[1]))
    cosines[inside, columns[inside]] = -np.inf
