"""The best items for each query, in order."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from recsmith.core.arrays import NO_ITEM, Bools, Floats, Ints, Ragged, stable_order

CHUNK_CELLS = 1 << 22
"""How many query-item scores are held at once."""


@dataclass(frozen=True, eq=False)
class Ranking:
    """The best k items for each query, as a model's `recommend` returns them.

    Args:
        items: Item indices of shape (queries, k), best first. A list with fewer than k items is padded with -1.
        scores: The score of each of those items, and minus infinity for padding. Equal scores are ties.

    Example:
        >>> model = recsmith.Popularity().fit(split)
        >>> ranking = model.recommend(split.test.queries, k=5)
        >>> ranking.items.shape
        (400, 5)
    """

    items: Ints
    scores: Floats

    @classmethod
    def concatenate(cls, parts: Sequence["Ranking"]) -> "Ranking":
        """Join the rankings of several groups of queries.

        Args:
            parts: One or more rankings with the same k.

        Returns:
            The lists of all their queries, in order.
        """
        return cls(np.concatenate([part.items for part in parts]), np.concatenate([part.scores for part in parts]))


def top_k(scores: Floats, k: int, hidden: Ragged | None = None, among: Bools | None = None) -> Ranking:
    """Rank the k best columns of each row, `among` some and less the `hidden`. Ties go by index: in hash order."""
    allowed = np.ones(scores.shape, dtype=np.bool_)
    if among is not None:
        allowed &= among
    if hidden is not None:
        allowed[hidden.rows, hidden.values] = False
    width = min(k, scores.shape[1])
    kth_best = np.partition(np.where(allowed, scores, -np.inf), -width, axis=1)[:, -width, None]
    rows, items = np.nonzero(allowed & (scores >= kth_best))
    return rank_candidates(rows, items, scores[rows, items], len(scores), k)


def rank_candidates(rows: Ints, items: Ints, scores: Floats, queries: int, k: int) -> Ranking:
    """Rank the k best items of each query, given the query's row, the item and the score of each candidate."""
    order = _order_candidates(rows, items, scores)
    by_query = Ragged.from_rows(rows[order], order, queries)
    best = by_query.head(np.minimum(by_query.lengths, k)).padded(k)
    # Padding is -1, so it picks the value that is appended here.
    return Ranking(np.append(items, NO_ITEM)[best], np.append(scores, -np.inf)[best])


def _order_candidates(rows: Ints, items: Ints, scores: Floats) -> Ints:
    """Order by row, then by falling score, then by item. `lexsort` is slow, so it is given only the ties."""
    order = np.argsort(-scores)
    order = order[stable_order(rows[order])]
    ordered_scores = scores[order]
    repeats = np.flatnonzero(ordered_scores[1:] == ordered_scores[:-1])
    is_tied = np.zeros(len(order), np.bool_)
    is_tied[repeats] = True
    is_tied[repeats + 1] = True
    tied = order[is_tied]
    order[is_tied] = tied[np.lexsort((items[tied], -scores[tied], rows[tied]))]
    return order
