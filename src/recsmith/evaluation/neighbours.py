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

_TIE = 2e-6
"""Cosines closer than this are tied: equal vectors get products that differ by rounding."""
_CELLS_AT_ONCE = 1 << 21
_FEWEST_ROWS = 256
_MOST_COSINES = 1 << 31
_FEWEST_QUERIES = 2_000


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
    queries = np.unique(pairs.first)
    affordable = most_queries or max(_FEWEST_QUERIES, _MOST_COSINES // len(vectors))
    if sampled := len(queries) > affordable:
        queries = np.sort(queries[np.argsort(mix(queries.astype(np.uint64)))[:affordable]])
        pairs = pairs.where(np.isin(pairs.first, queries))
    query = np.searchsorted(queries, pairs.first)
    better, tied = _ranks(unit_length(vectors), queries, query, pairs.second)
    shares = {str(k): np.bincount(query, np.clip((k - better) / tied, 0, 1)) / np.bincount(query) for k in cutoffs}
    values = {k: float(each.mean()) for k, each in shares.items()}
    return Hitrate(values, {k: interval(each) for k, each in shares.items()}, len(queries), sampled)


def _ranks(directions: Floats, queries: Ints, query: Ints, related: Ints) -> tuple[Ints, Ints]:
    """For each pair, how many other items are nearer than the related one, and how many as near, itself included."""
    better, as_good = np.zeros(len(related), np.int64), np.zeros(len(related), np.int64)
    with progress("Finding neighbours", len(queries)) as advance:
        for rows in chunks(len(queries), _FEWEST_ROWS):
            asked, pairs = queries[rows], slice(*np.searchsorted(query, [rows.start, rows.stop]))
            owner, left = query[pairs] - rows.start, directions[asked]
            own = np.einsum("ij,ij->i", left[owner], directions[related[pairs]], dtype=np.float64).astype(np.float32)
            for columns in chunks(len(directions), _CELLS_AT_ONCE // _FEWEST_ROWS):
                cosines = left @ directions[columns].T
                # Neither the item itself nor the related one is counted, however its cosine was rounded.
                itself = np.flatnonzero((asked >= columns.start) & (asked < columns.stop))
                cosines[itself, asked[itself] - columns.start] = -np.inf
                for part in chunks(len(owner), _FEWEST_ROWS):
                    others, places = cosines[owner[part]], related[pairs][part] - columns.start
                    inside = np.flatnonzero((places >= 0) & (places < others.shape[1]))
                    others[inside, places[inside]] = -np.inf
                    better[pairs][part] += count_true(others > own[part, None] + _TIE)
                    as_good[pairs][part] += count_true(others >= own[part, None] - _TIE)
            advance(len(asked))
    return better, as_good - better + 1
