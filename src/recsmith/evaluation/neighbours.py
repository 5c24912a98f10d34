"""Embedding hitrate: how often the items that go with an item are among its nearest by cosine."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from recsmith.core.arrays import Floats, Ints, chunks
from recsmith.core.hashing import mix
from recsmith.core.pairs import Pairs
from recsmith.core.progress import progress
from recsmith.evaluation.ranks import count_true
from recsmith.evaluation.statistics import interval

FEWEST_QUERIES = 2_000
"""However large the catalogue, so many items are asked."""
_MOST_COSINES = 1 << 31
_TIE = 2e-6
"""Cosines closer than this are tied: equal vectors get products that differ by rounding."""
_QUERIES_AT_ONCE = 256
_ITEMS_AT_ONCE = 1 << 13


@dataclass(frozen=True)
class Hitrate:
    """The hitrate at each K, which is written as text, over so many queries."""

    values: dict[str, float]
    intervals: dict[str, tuple[float, float]]
    queries: int
    sampled: bool


def normalise(vectors: Floats) -> Floats:
    """Scale vectors to the length 1. A vector of zeros stays as it is."""
    lengths = np.sqrt(np.einsum("ij,ij->i", vectors, vectors, dtype=np.float64))
    return vectors / np.where(lengths > 0, lengths, 1).astype(np.float32)[:, None]


def measure_hitrate(vectors: Floats, pairs: Pairs, cutoffs: Sequence[int], most_queries: int | None = None) -> Hitrate:
    """Measure the share of an item's related items that are among its K nearest others, on average over the items.

    Ties earn their expected value. Where the catalogue is large, a fixed sample of the items is asked.
    """
    most = most_queries or max(FEWEST_QUERIES, _MOST_COSINES // len(vectors))
    queries = NeighbourQueries.choose(vectors, pairs, most)
    return queries.compute_hitrate(queries.count_neighbours(vectors, np.arange(len(vectors))), cutoffs)


def sample_queries(pairs: Pairs, most: int) -> Pairs:
    """Keep the pairs of at most so many first items, which are drawn by a hash."""
    items = np.unique(pairs.first)
    if len(items) <= most:
        return pairs
    drawn = items[np.argsort(mix(items.astype(np.uint64)))[:most]]
    return pairs.where(np.isin(pairs.first, drawn))


@dataclass(frozen=True, eq=False)
class NeighbourQueries:
    """The items whose neighbours are looked for. They can be compared with the other items a part at a time."""

    items: Ints
    directions: Floats
    """The unit vector of each of those items."""
    query_of_pair: Ints
    """For each pair, the index of its first item in `items`. It ascends."""
    related: Ints
    """For each pair, its second item."""
    cosines: Floats
    """For each pair, the cosine of its two items."""
    is_sample: bool

    @classmethod
    def choose(cls, vectors: Floats, pairs: Pairs, most: int) -> "NeighbourQueries":
        """Choose at most so many queries from pairs of rows of the vectors."""
        asked = sample_queries(pairs, most)
        items = np.unique(asked.first)
        cosines = np.empty(len(asked), np.float32)
        for part in chunks(len(asked), _ITEMS_AT_ONCE):
            first = normalise(vectors[asked.first[part]])
            second = normalise(vectors[asked.second[part]])
            cosines[part] = np.einsum("ij,ij->i", first, second, dtype=np.float64)
        query_of_pair = np.searchsorted(items, asked.first)
        return cls(items, normalise(vectors[items]), query_of_pair, asked.second, cosines, len(asked) < len(pairs))

    def count_neighbours(self, others: Floats, rows_in_others: Ints) -> Ints:
        """Count, for each pair, the others that are nearer than the related item, and those at least as near.

        `rows_in_others` says where each item that the pairs refer to is among the others, or has `NO_ITEM`.
        The counts, of shape (2, pairs), add up over the parts of a catalogue.
        """
        counts = np.zeros((2, len(self.related)), np.int64)
        with progress("Finding neighbours", len(others)) as advance:
            for columns in chunks(len(others), _ITEMS_AT_ONCE):
                directions = normalise(others[columns])
                column_of_item = rows_in_others - columns.start
                for queries in chunks(len(self.items), _QUERIES_AT_ONCE):
                    self._count_block(counts, queries, directions, column_of_item)
                advance(len(directions))
        return counts

    def _count_block(self, counts: Ints, queries: slice, directions: Floats, column_of_item: Ints) -> None:
        cosines = self.directions[queries] @ directions.T
        # Neither the item itself nor the related one is counted, however its cosine was rounded.
        _hide(cosines, column_of_item[self.items[queries]])
        first, last = np.searchsorted(self.query_of_pair, [queries.start, queries.stop])
        for start in range(first, last, _QUERIES_AT_ONCE):
            pairs = slice(start, min(start + _QUERIES_AT_ONCE, last))
            rivals = cosines[self.query_of_pair[pairs] - queries.start]
            _hide(rivals, column_of_item[self.related[pairs]])
            own = self.cosines[pairs, None]
            counts[0, pairs] += count_true(rivals > own + _TIE)
            counts[1, pairs] += count_true(rivals >= own - _TIE)

    def compute_hitrate(self, counts: Ints, cutoffs: Sequence[int]) -> Hitrate:
        """Turn the counts over a whole catalogue into the hitrate."""
        nearer, as_near = counts
        tied = as_near - nearer + 1
        pairs_of_query = np.bincount(self.query_of_pair)
        values = {}
        intervals = {}
        for k in cutoffs:
            hits = np.clip((k - nearer) / tied, 0, 1)
            shares = np.bincount(self.query_of_pair, hits) / pairs_of_query
            values[str(k)] = float(shares.mean())
            intervals[str(k)] = interval(shares)
        return Hitrate(values, intervals, len(self.items), self.is_sample)


def _hide(cosines: Floats, columns: Ints) -> None:
    """Put one cell of each row out of reach, if its column is in the block."""
    inside = np.flatnonzero((columns >= 0) & (columns < cosines.shape[1]))
    cosines[inside, columns[inside]] = -np.inf
