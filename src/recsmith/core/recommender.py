"""The interface between a model and everything that uses one."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import polars as pl

from recsmith.core.arrays import NO_ITEM, Floats, Ints, Ragged, chunks
from recsmith.core.catalogue import Catalogue
from recsmith.core.errors import InputError
from recsmith.core.limits import LARGEST_K
from recsmith.core.ranking import CHUNK_CELLS, Ranking, top_k
from recsmith.core.split import Queries


@dataclass(frozen=True)
class Suggestions:
    """What to show one user, in raw ids."""

    items: list[str]
    scores: list[float]
    titles: list[str | None]
    unknown: list[str]
    """Ids of the history that the model has never seen, and passed over."""


class Recommender(ABC):
    """A trained model. For your own, set `catalogue` and write `score`; the rest follows from those."""

    catalogue: Catalogue

    @property
    def reads_queries(self) -> bool:
        """Whether it takes a search query's text into account."""
        return False

    @abstractmethod
    def score(self, queries: Queries, candidates: Ints | None = None) -> Floats:
        """Scores of shape (queries, candidates), higher for likelier items.

        `candidates[q]` holds the item indices to score for query q. None stands for the whole catalogue.
        """

    def beam_width(self, k: int) -> int | None:
        """How many items a search for the best k returns, or None if the model scores every item."""
        return None

    def recommend(self, queries: Queries, k: int, *, keep_seen: bool = False) -> Ranking:
        """The k best items for each query, leaving out its history unless `keep_seen` is set."""
        if not 1 <= k <= LARGEST_K:
            raise InputError(f"k must be 1 or more, and at most {LARGEST_K:,}, not {k}.")
        items = np.full((len(queries), k), NO_ITEM, dtype=np.int64)
        scores = np.full((len(queries), k), -np.inf)
        for rows in chunks(len(queries), CHUNK_CELLS // len(self.catalogue)):
            part = self._recommend(queries.take(rows), k, keep_seen)
            items[rows] = part.items
            scores[rows] = part.scores
        return Ranking(items, scores)

    def _recommend(self, queries: Queries, k: int, keep_seen: bool) -> Ranking:
        scores = self.score(queries)
        if np.isnan(scores).any():
            raise InputError(f"{type(self).__name__} gave a NaN score, which cannot be ranked.")
        return top_k(scores, k, None if keep_seen else queries.histories)

    def typed(self, query: str | None, users: int) -> pl.Series | None:
        """One search query as the `texts` of so many users. A model that would pass over it refuses it."""
        if query is None or not query.strip():
            return None
        if not self.reads_queries:
            raise InputError("This model reads no search query. Train a generator on a log with a query column.")
        return pl.repeat(query.strip(), users, eager=True)

    def suggest(
        self, history: Iterable[str | int], k: int = 10, *, keep_seen: bool = False, query: str | None = None
    ) -> Suggestions:
        """`recommend` for one history of raw ids, oldest first, and what the user has just searched for."""
        if isinstance(history, str):
            raise InputError(f"A history is a list of ids; for one item, pass [{history!r}].")
        ids = [str(raw) for raw in history]
        indices = self.catalogue.indices(ids)
        queries = Queries(Ragged.from_lists([indices[indices != NO_ITEM]]), self.typed(query, 1))
        ranking = self.recommend(queries, min(k, len(self.catalogue)), keep_seen=keep_seen)
        found = ranking.items[0] != NO_ITEM
        items = ranking.items[0][found]
        titles = self.catalogue.titles
        return Suggestions(
            items=self.catalogue.ids.gather(items).to_list(),
            scores=ranking.scores[0][found].tolist(),
            titles=[None] * len(items) if titles is None else titles.gather(items).to_list(),
            unknown=[raw for raw, index in zip(ids, indices, strict=True) if index == NO_ITEM],
        )
