"""Recommending for every user of a log, a batch at a time."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from recsmith.core.arrays import NO_ITEM, Bools, Ints, Ragged, chunks
from recsmith.core.catalogue import Ids
from recsmith.core.dataset import Dataset
from recsmith.core.errors import InputError
from recsmith.core.progress import logger, progress
from recsmith.core.recommender import Recommender
from recsmith.core.split import Queries
from recsmith.core.times import Moment, match_unit, parse_moments
from recsmith.core.wording import count_of
from recsmith.data.user_batches import reading_by_users
from recsmith.io.atomic import expand, write_batches
from recsmith.io.outputs import OutputFile, guarding, protect
from recsmith.io.tables.sources import TableLike

_ROWS_AT_ONCE = 1 << 17


def write_recommendations(
    model: Recommender,
    log: TableLike | Dataset,
    out: str | Path,
    *,
    k: int = 10,
    keep_seen: bool = False,
    query: str | None = None,
    now: Moment | None = None,
    only: Ids | None = None,
    exclude: Ids = (),
    titles: bool = False,
    overwrite: bool = False,
    **options: Any,
) -> int:
    """Write a list for every user of a log, as rows of `query_id, item_id, score`. `score` reads this layout.

    Memory does not grow with the number of users: a large file is partitioned by user on disk first.

    Args:
        model: A trained model.
        log: The users' histories, as a table or a dataset.
        out: A CSV, TSV, JSON Lines, Parquet or xlsx file.
        k: How many items to list for each user.
        keep_seen: Whether the items of a user's history may be listed.
        query: A search that every user has just made, if the model reads queries.
        now: The moment to recommend for. By default it is the end of the log, or of training if that is later.
        only: The raw ids of the items that may be listed. By default, all may.
        exclude: The raw ids of items that may not be.
        titles: Whether to add the column `title`.
        overwrite: Whether to replace `out` if it exists.
        **options: How to read the log, as for `load`.

    Returns:
        The number of users who got a list.

    Example:
        >>> recsmith.write_recommendations(recsmith.Popularity().fit(split), "log.csv", "lists.parquet", k=5)
        400
    """
    request = ListRequest(k, keep_seen, query, now, model.catalogue.mark_allowed(only, exclude), titles)
    with guarding([OutputFile("out", out, overwrite)], [log]):
        return write_lists(expand(out), recommend_for_log(model, log, request, **options))


def write_lists(out: Path, batches: Iterable[pl.DataFrame]) -> int:
    """Write what `recommend_for_log` yields, and return how many users got a list."""
    users = 0

    def count_users(batch: pl.DataFrame) -> pl.DataFrame:
        nonlocal users
        users += batch["query_id"].n_unique()
        return batch

    write_batches(out, map(count_users, batches))
    return users


@dataclass(frozen=True, eq=False)
class ListRequest:
    """What is asked for every user. `write_recommendations` describes the fields."""

    k: int
    keep_seen: bool
    query: str | None
    now: Moment | None
    allowed: Bools | None
    titles: bool


def recommend_for_log(
    model: Recommender, log: TableLike | Dataset, request: ListRequest, **options: Any
) -> Iterator[pl.DataFrame]:
    """Yield `query_id, item_id, score`, best first, for a batch of users at a time."""
    if request.k < 1:
        raise InputError(f"k must be 1 or more, not {request.k}.")
    if request.titles and model.catalogue.titles is None:
        raise InputError("The model keeps no titles. Drop `titles=True`, or give them with `items=`.")
    unknown_events = 0
    with reading_by_users(log, options) as batches:
        now = _choose_moment(model, batches, request.now)
        for dataset in batches:
            protect(dataset)
            queries = _make_queries(model, dataset, request.query, now)
            unknown_events += len(dataset.histories.values) - len(queries.histories.values)
            yield from _recommend_in_order(model, dataset.users, queries, request)
    if unknown_events:
        logger.warning("Passing over %s of items that the model does not know.", count_of(unknown_events, "event"))


def _choose_moment(model: Recommender, batches: Iterable[Dataset], now: Moment | None) -> int | None:
    """Return the one moment of all the queries. By default it is the end of the log or of training."""
    reference = model.last_training_time
    if reference is None:
        if now is not None:
            raise InputError("This model keeps no record of times, so it cannot use `now=`. Drop it.")
        return None
    ends = (int(match_unit(batch.times, reference).max()) for batch in batches if batch.times is not None)
    latest = max(ends, default=None)
    moment = max(reference + 1, latest or reference) if now is None else int(parse_moments([now], reference)[0])
    if latest is not None and latest > moment:
        raise InputError("`now=` is earlier than the last event of the log.")
    return moment


def _make_queries(model: Recommender, log: Dataset, query: str | None, now: int | None) -> Queries:
    items = model.catalogue.find_indices(log.catalogue.ids)[log.histories.values]
    known = items != NO_ITEM
    histories = Ragged.from_rows(log.histories.rows[known], items[known], len(log.users))
    times: Ints | None = None
    if log.times is not None and model.last_training_time is not None:
        times = match_unit(log.times, model.last_training_time)[known]
    moments = None if now is None else np.full(len(log.users), now)
    return Queries(histories, model.repeat_query(query, len(log.users)), times, moments)


def _recommend_in_order(
    model: Recommender, users: pl.Series, queries: Queries, request: ListRequest
) -> Iterator[pl.DataFrame]:
    order = users.arg_sort().to_numpy().astype(np.int64)
    catalogue = model.catalogue
    k = min(request.k, len(catalogue))
    with progress("Recommending", len(order)) as advance:
        for rows in chunks(len(order), _ROWS_AT_ONCE // k):
            ranking = model.recommend_among(queries.take(order[rows]), k, request.allowed, keep_seen=request.keep_seen)
            found = ranking.items != NO_ITEM
            columns = {
                "query_id": users.gather(order[rows][np.nonzero(found)[0]]),
                "item_id": catalogue.ids.gather(ranking.items[found]),
                "score": pl.Series(ranking.scores[found]),
            }
            if request.titles and catalogue.titles is not None:
                columns["title"] = catalogue.titles.gather(ranking.items[found])
            yield pl.DataFrame(columns)
            advance(len(found))
