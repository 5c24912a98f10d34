"""Another tool's ranked lists as a recommender, so that the one evaluator judges them like any model."""

from dataclasses import replace

import numpy as np
import polars as pl

from recsmith.core.arrays import NO_ITEM, Floats, Ints, Ragged
from recsmith.core.catalogue import Catalogue, find_indices
from recsmith.core.ranking import Ranking, rank_candidates
from recsmith.core.recommender import Recommender
from recsmith.core.split import Holdout, Queries


class UnlistedCandidateError(Exception):
    """A sampled protocol asked for the score of an item that the lists do not hold."""


class ListedPredictions(Recommender):
    """Answers each query of `holdout` with the list that was written down for it.

    Args:
        catalogue: The items. Any other is dropped from the lists, and takes no place.
        holdout: The queries.
        lists: `query_id, item_id, better`, where `better` counts the items that rank above the item.

    Attributes:
        holdout: The holdout to evaluate on. A model is never told whose query it is, so each one's text is its id.
        unknown_items: How many entries were dropped.
        longest: The length of the longest list.
    """

    def __init__(self, catalogue: Catalogue, holdout: Holdout, lists: pl.DataFrame) -> None:
        self.catalogue = catalogue
        self.holdout = replace(holdout, queries=replace(holdout.queries, texts=holdout.query_ids))
        self._query_ids = holdout.query_ids
        rows = find_indices(holdout.query_ids, lists["query_id"])
        items = find_indices(catalogue.ids, lists["item_id"])
        self.longest = int(np.bincount(rows).max())
        known = np.flatnonzero(items != NO_ITEM)
        self.unknown_items = len(items) - len(known)
        known = known[np.lexsort((items[known], rows[known]))]
        self._entries = Ragged.from_rows(rows[known], known, len(holdout))
        self._items = items
        self._scores = -lists["better"].to_numpy().astype(np.float64)

    def beam_width(self, k: int) -> int:
        return max(self.longest, k)

    def score(self, queries: Queries, candidates: Ints | None = None) -> Floats:
        total = len(self.catalogue)
        if candidates is None:
            candidates = np.tile(np.arange(total), (len(queries), 1))
        entries = self._find_entries(queries)
        listed = entries.rows * total + self._items[entries.values]  # ascending
        wanted = np.arange(len(queries))[:, None] * total + candidates
        places = np.searchsorted(listed, wanted)
        if (np.append(listed, NO_ITEM)[places] != wanted).any():
            raise UnlistedCandidateError
        return self._scores[entries.values[places]]

    def _recommend(self, queries: Queries, k: int, keep_seen: bool) -> Ranking:
        entries = self._find_entries(queries)
        items = self._items[entries.values]
        total = len(self.catalogue)
        seen = queries.histories.rows * total + queries.histories.values
        allowed = keep_seen | ~np.isin(entries.rows * total + items, seen)
        return rank_candidates(
            entries.rows[allowed], items[allowed], self._scores[entries.values[allowed]], len(queries), k
        )

    def _find_entries(self, queries: Queries) -> Ragged:
        assert queries.texts is not None, "the queries must be those of `self.holdout`"
        return self._entries.take(find_indices(self._query_ids, queries.texts))
