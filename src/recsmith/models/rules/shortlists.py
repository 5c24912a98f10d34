"""The best few of a short list of items, found without scoring the whole catalogue."""

from collections.abc import Iterable

import numpy as np

from recsmith.core.arrays import NO_ITEM, Floats, Ints
from recsmith.core.ranking import Ranking


def select_best(items: Ints, scores: Floats, k: int) -> tuple[Ints, Floats]:
    """Return the k best of some distinct items with their scores, best first. Ties go by index, which is hash order."""
    if len(items) > k:
        contenders = np.flatnonzero(scores >= np.partition(scores, -k)[-k])
        items = items[contenders]
        scores = scores[contenders]
    best = np.lexsort((items, -scores))[:k]
    return items[best], scores[best]


def rank_shortlists(shortlists: Iterable[tuple[int, Ints, Floats]], queries: int, k: int) -> Ranking:
    """Rank the k best items of each query, given its row, its distinct items and their scores."""
    ranking = Ranking(np.full((queries, k), NO_ITEM, dtype=np.int64), np.full((queries, k), -np.inf))
    for row, items, scores in shortlists:
        best_items, best_scores = select_best(items, scores, k)
        ranking.items[row, : len(best_items)] = best_items
        ranking.scores[row, : len(best_items)] = best_scores
    return ranking
