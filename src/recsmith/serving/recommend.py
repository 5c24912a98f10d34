"""Recommendations for a whole file of histories."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import polars as pl

from recsmith.core.arrays import NO_ITEM, Ragged, chunks
from recsmith.core.catalogue import indices_in
from recsmith.core.errors import InputError
from recsmith.core.progress import logger, progress
from recsmith.core.recommender import Recommender
from recsmith.core.split import Queries
from recsmith.data.loading import load
from recsmith.models.generative.base import SidModel
from recsmith.models.registry import load_model

_ROWS_AT_ONCE = 1 << 18


def model_to_serve(folder: Path, sids: Path | None, device: str) -> Recommender:
    model = load_model(folder, device)
    if sids is None:
        return model
    if not isinstance(model, SidModel):
        raise InputError(f"{folder} holds a {model.kind} model, which uses no SIDs. Drop --sids.")
    return model.with_sids(sids)


def recommend_for_log(
    model: Recommender, histories: str | Path, k: int, keep_seen: bool, query: str | None = None
) -> Iterator[pl.DataFrame]:
    """`query_id, item_id, score`, best first, for a batch of a log's users at a time: the layout that `score` reads."""
    dataset = load(histories)
    texts = model.typed(query, len(dataset.users))
    items = indices_in(model.catalogue.ids, dataset.catalogue.ids)[dataset.histories.values]
    known = items != NO_ITEM
    if not known.all():
        logger.warning("Passing over %s events whose items the model does not know.", f"{int((~known).sum()):,}")
    queries = Queries(Ragged.from_rows(dataset.histories.rows[known], items[known], len(dataset.users)), texts)
    order = dataset.users.arg_sort().to_numpy().astype(np.int64)
    k = min(k, len(model.catalogue))
    with progress("Recommending", len(order)) as advance:
        for rows in chunks(len(order), _ROWS_AT_ONCE // k):
            ranking = model.recommend(queries.take(order[rows]), k, keep_seen=keep_seen)
            found = ranking.items != NO_ITEM
            yield pl.DataFrame(
                {
                    "query_id": dataset.users.gather(order[rows][np.nonzero(found)[0]]),
                    "item_id": model.catalogue.ids.gather(ranking.items[found]),
                    "score": ranking.scores[found],
                }
            )
            advance(len(found))
