"""The interface between a model and everything that uses one."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Literal, TypeAlias

import numpy as np
import polars as pl

from recsmith.core.arrays import NO_ITEM, Bools, Floats, Ints, Ragged, chunks
from recsmith.core.catalogue import Catalogue, Ids
from recsmith.core.errors import InputError
from recsmith.core.limits import LARGEST_K
from recsmith.core.ranking import CHUNK_CELLS, Ranking, top_k
from recsmith.core.split import Queries
from recsmith.core.times import Moment, parse_moments

Signal: TypeAlias = Literal["ids", "text", "vectors", "time", "query", "content match", "dense base"]
"""Something that a model's scores depend on."""


@dataclass(frozen=True)
class Suggestions:
    """What to show one user, best first.

    Attributes:
        items: The raw ids of the items.
        scores: The score of each item.
        titles: The title of each item, or None where the catalogue has none.
        unknown: The ids in the history that the model has never seen, and passed over.

    Example:
        >>> found = recsmith.Popularity().fit(split).suggest(["item-1", "no such item"], k=2)
        >>> found.unknown
        ['no such item']
    """

    items: list[str]
    scores: list[float]
    titles: list[str | None]
    unknown: list[str]


def name_ranking(catalogue: Catalogue, ranking: Ranking, row: int, unknown: list[str]) -> Suggestions:
    """Give one list of a ranking its raw ids and titles."""
    found = ranking.items[row] != NO_ITEM
    items = ranking.items[row][found]
    titles = catalogue.titles
    return Suggestions(
        items=catalogue.ids.gather(items).to_list(),
        scores=ranking.scores[row][found].tolist(),
        titles=[None] * len(items) if titles is None else titles.gather(items).to_list(),
        unknown=unknown,
    )


class Recommender(ABC):
    """A model that scores items for a history. Subclass it to evaluate a model of your own.

    Set `catalogue` and write `score`. Then `recommend`, `suggest` and `recsmith.evaluate` work. Items are indices into
    the catalogue, and `catalogue.ids` holds their raw ids.

    To take part in `recsmith.run`, the class also needs `fit(split)`, which learns from `split.train`. If it has
    `save(folder)` and a class method `load(folder)` too, the run stores the model. Otherwise it keeps the ranks alone.

    Attributes:
        catalogue: The items that the model knows. Use `split.catalogue`.

    Example:
        >>> import numpy as np
        >>> class Bestsellers(recsmith.Recommender):
        ...     def fit(self, split):
        ...         self.catalogue = split.catalogue
        ...         self.counts = np.bincount(split.train.values, minlength=len(split.catalogue)).astype(float)
        ...         return self
        ...     def score(self, queries, candidates=None):
        ...         if candidates is None:
        ...             return np.tile(self.counts, (len(queries), 1))
        ...         return self.counts[candidates]
        >>> model = Bestsellers().fit(split)
        >>> model.suggest([], k=3).items == recsmith.Popularity().fit(split).suggest([], k=3).items
        True
    """

    catalogue: Catalogue

    @property
    def reads_queries(self) -> bool:
        """Whether the model takes the text of a search query into account, which it finds in `queries.texts`."""
        return False

    @abstractmethod
    def score(self, queries: Queries, candidates: Ints | None = None) -> Floats:
        """Score items for a batch of queries. The items of a query's own history are scored like any other.

        Args:
            queries: The histories. `queries.histories[q]` holds the item indices of query q, oldest first, and may be
                empty.
            candidates: An array whose row q holds the item indices to score for query q. None stands for the whole
                catalogue.

        Returns:
            An array of shape (queries, candidates), with higher scores for likelier items.

        Example:
            >>> model = recsmith.Popularity().fit(split)
            >>> scores = model.score(split.test.queries.take(slice(2)))
            >>> scores.shape == (2, len(split.catalogue))
            True
        """

    def beam_width(self, k: int) -> int | None:
        """Tell how many items the model considers when it searches for the best ones.

        Args:
            k: How many items are asked for.

        Returns:
            The width of the beam, or None if the model scores every item.
        """
        return None

    def recommend(self, queries: Queries, k: int, *, keep_seen: bool = False) -> Ranking:
        """Find the best items for a batch of queries.

        Args:
            queries: The histories, as item indices.
            k: How many items to find for each.
            keep_seen: Whether the items of a query's own history may be recommended.

        Returns:
            Item indices and their scores, each of shape (queries, k) and best first. A short list is padded with -1.

        Example:
            >>> model = recsmith.Popularity().fit(split)
            >>> model.recommend(split.test.queries.take(slice(2)), k=5).items.shape
            (2, 5)
        """
        return self._rank_in_chunks(queries, k, lambda rows: self._recommend(queries.take(rows), k, keep_seen))

    def recommend_among(self, queries: Queries, k: int, allowed: Bools | None, *, keep_seen: bool = False) -> Ranking:
        """Find the best of the allowed items. The others take no place, so a list is short only if few are allowed.

        Args:
            queries: The histories, as item indices.
            k: How many items to find for each.
            allowed: A flag for each item, or a row of them for each query, as `Catalogue.mark_allowed` returns.
                With None, this is `recommend`.
            keep_seen: Whether the items of a query's own history may be recommended.

        Returns:
            What `recommend` does.

        Example:
            >>> model = recsmith.Popularity().fit(split)
            >>> allowed = model.catalogue.mark_allowed(only=["item-1", "item-2"])
            >>> ranking = model.recommend_among(split.test.queries.take(slice(1)), 3, allowed, keep_seen=True)
            >>> int((ranking.items >= 0).sum())
            2
        """
        if allowed is None:
            return self.recommend(queries, k, keep_seen=keep_seen)
        shape = (len(queries), len(self.catalogue))
        if allowed.dtype != np.bool_ or allowed.shape not in (shape, shape[1:]):
            raise InputError(f"The allowed items must be booleans of the shape {shape[1:]} or {shape}.")
        by_query = np.broadcast_to(allowed, shape)

        def rank(rows: slice) -> Ranking:
            return self._recommend_among(queries.take(rows), k, by_query[rows], keep_seen)

        return self._rank_in_chunks(queries, k, rank, is_filtered=True)

    def _rank_in_chunks(
        self, queries: Queries, k: int, rank: Callable[[slice], Ranking], is_filtered: bool = False
    ) -> Ranking:
        if not 1 <= k <= LARGEST_K:
            raise InputError(f"k must be 1 or more, and at most {LARGEST_K:,}, not {k}.")
        items = np.full((len(queries), k), NO_ITEM, dtype=np.int64)
        scores = np.full((len(queries), k), -np.inf)
        for rows in chunks(len(queries), CHUNK_CELLS // self._count_cells(k, is_filtered)):
            part = rank(rows)
            items[rows] = part.items
            scores[rows] = part.scores
        return Ranking(items, scores)

    def suggest(
        self,
        history: Iterable[str | int],
        k: int = 10,
        *,
        keep_seen: bool = False,
        query: str | None = None,
        times: Iterable[Moment] | None = None,
        now: Moment | None = None,
        only: Ids | None = None,
        exclude: Ids = (),
    ) -> Suggestions:
        """Find the best items for one user, with raw ids in and out.

        Args:
            history: The raw ids of the user's items, oldest first. Unknown ids are passed over.
            k: How many items to find.
            keep_seen: Whether the items of the history may be recommended.
            query: What the user has just searched for, if the model reads queries.
            times: When each event of the history happened: numbers as in the log, dates, or ISO 8601 text.
            now: The moment to recommend for. By default it is the end of training, or the last of `times` if that is
                later. A model that does not read time gives the same answer at any moment.
            only: The raw ids of the items that may be recommended. By default, all may.
            exclude: The raw ids of items that may not be.

        Returns:
            At most k items, with their scores and titles.

        Example:
            >>> model = recsmith.ItemKNN().fit(split)
            >>> len(model.suggest(["item-1", "item-2"], k=3).items)
            3
        """
        queries, unknown = self.make_query(history, query=query, times=times, now=now)
        allowed = self.catalogue.mark_allowed(only, exclude)
        ranking = self.recommend_among(queries, min(k, len(self.catalogue)), allowed, keep_seen=keep_seen)
        return name_ranking(self.catalogue, ranking, 0, unknown)

    def similar_items(self, item: str | int, k: int = 10, *, only: Ids | None = None, exclude: Ids = ()) -> Suggestions:
        """Find the items that are most like one item.

        A model that scores by item vectors ranks by their cosine. Any other ranks as for a history of that item alone.

        Args:
            item: Its raw id.
            k: How many other items to find.
            only: The raw ids of the items that may be listed. By default, all may.
            exclude: The raw ids of items that may not be.

        Returns:
            At most k items, with their scores and titles.

        Example:
            >>> len(recsmith.ItemKNN().fit(split).similar_items("item-1", k=3).items)
            3
        """
        index = int(self.catalogue.indices([item])[0])
        if index == NO_ITEM:
            raise InputError(f"The model does not know the item {item!r}. Its ids are like {self.catalogue.ids[0]!r}.")
        if k < 1:
            raise InputError(f"k must be 1 or more, not {k}.")
        ranking = self._rank_similar(index, min(k, len(self.catalogue)), self.catalogue.mark_allowed(only, exclude))
        return name_ranking(self.catalogue, ranking, 0, [])

    def make_query(
        self,
        history: Iterable[str | int],
        *,
        query: str | None = None,
        times: Iterable[Moment] | None = None,
        now: Moment | None = None,
    ) -> tuple[Queries, list[str]]:
        """Translate what is known of one user into the query that `recommend` takes.

        Args:
            history: As for `suggest`, like the arguments that follow.
            query: What the user has just searched for.
            times: When each event of the history happened.
            now: The moment to recommend for.

        Returns:
            The query, and the ids of the history that the model does not know.
        """
        if isinstance(history, str):
            raise InputError(f"A history is a list of ids; for one item, pass [{history!r}].")
        ids = [str(raw) for raw in history]
        indices = self.catalogue.indices(ids)
        known = indices != NO_ITEM
        event_times, moment = self._convert_times(len(ids), times, now)
        queries = Queries(
            histories=Ragged.from_lists([indices[known]]),
            texts=self.repeat_query(query, 1),
            times=None if event_times is None else event_times[known],
            now=moment,
        )
        return queries, [raw for raw, is_known in zip(ids, known, strict=True) if not is_known]

    @property
    def last_training_time(self) -> int | None:
        """The time of the last training event, which tells the unit of the log's times. It is None if unknown."""
        return None

    def _convert_times(
        self, events: int, times: Iterable[Moment] | None, now: Moment | None
    ) -> tuple[Ints | None, Ints | None]:
        """Return the `times` and the `now` of one query, in the unit of the training log."""
        if times is None and now is None:
            return None, None
        reference = self.last_training_time
        if reference is None:
            raise InputError("This model keeps no record of times, so it cannot use `times=` or `now=`. Drop them.")
        event_times = parse_moments(() if times is None else times, reference)
        if times is not None and (len(event_times) != events or (np.diff(event_times) < 0).any()):
            raise InputError(f"`times=` must hold one time for each of the {events} events, oldest first.")
        # A trend counts the events strictly before now, so the default lies just after the last of training.
        moment = event_times.max(initial=reference + 1) if now is None else parse_moments([now], reference)[0]
        if (event_times > moment).any():
            raise InputError("`now=` is earlier than the last of `times=`.")
        return None if times is None else event_times, np.array([moment])

    def repeat_query(self, query: str | None, users: int) -> pl.Series | None:
        """Give the same search query to several users.

        Args:
            query: The text that was searched for.
            users: How many users there are.

        Returns:
            The `texts` of their `Queries`, or None if the query is None or blank.

        Raises:
            InputError: If the model would ignore the query.
        """
        if query is None or not query.strip():
            return None
        if not self.reads_queries:
            raise InputError(
                "This model reads no search query. "
                "Train query-lookup, the hybrid or a generator on a log with a query column."
            )
        return pl.repeat(query.strip(), users, eager=True)

    def typed(self, query: str | None, users: int) -> pl.Series | None:
        """Call `repeat_query`, for which this is another name."""
        return self.repeat_query(query, users)

    def _count_cells(self, k: int, is_filtered: bool) -> int:
        """Count the scores that ranking holds for one query, which decides how many queries make a chunk."""
        return len(self.catalogue)

    def _recommend(self, queries: Queries, k: int, keep_seen: bool) -> Ranking:
        """Rank one chunk of queries. A model that searches instead of scoring every item replaces this."""
        return top_k(self._score_every_item(queries), k, None if keep_seen else queries.histories)

    def _recommend_among(self, queries: Queries, k: int, allowed: Bools, keep_seen: bool) -> Ranking:
        """Rank one chunk of queries, each among its own row of allowed items."""
        return top_k(self._score_every_item(queries), k, None if keep_seen else queries.histories, allowed)

    def _score_every_item(self, queries: Queries) -> Floats:
        scores = self.score(queries)
        if np.isnan(scores).any():
            raise InputError(f"{type(self).__name__} gave a NaN score, which cannot be ranked.")
        return scores

    def _rank_similar(self, item: int, k: int, allowed: Bools | None) -> Ranking:
        """Rank the other items by how like this one they are. A model with item vectors replaces this."""
        return self.recommend_among(Queries(Ragged.from_lists([[item]])), k, allowed)
