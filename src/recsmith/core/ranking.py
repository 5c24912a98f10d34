"""The best items for each query, in order."""

from dataclasses import dataclass

import numpy as np

from recsmith.core.arrays import NO_ITEM, Floats, Ints, Ragged

CHUNK_CELLS = 1 << 22
"""How many query-item scores are held at once."""


@dataclass(frozen=True, eq=False)
class Ranking:
    """`items[q]` holds item indices, best first. A short list ends in `NO_ITEM`; equal scores are ties."""

    items: Ints
    scores: Floats


def top_k(scores: Floats, k: int, hidden: Ragged | None = None) -> Ranking:
    """The k best columns of each row, less the `hidden` ones. Ties go by index, which is hash order."""
    allowed = np.ones(scores.shape, dtype=np.bool_)
    if hidden is not None:
        allowed[hidden.rows, hidden.values] = False
    width = min(k, scores.shape[1])
    threshold = np.partition(np.where(allowed, scores, -np.inf), -width, axis=1)[:, -width, None]
    rows, items = np.nonzero(allowed & (scores >= threshold))
    return first_k(rows, items, scores[rows, items], len(scores), k)


def first_k(rows: Ints, items: Ints, scores: Floats, queries: int, k: int) -> Ranking:
    """The k best of each query's scored items, which come as flat triples."""
    order = np.lexsort((items, -scores, rows))
    by_query = Ragged.from_rows(rows[order], order, queries)
    best = by_query.head(np.minimum(by_query.lengths, k)).padded(k)
    return Ranking(np.append(items, NO_ITEM)[best], np.append(scores, -np.inf)[best])
