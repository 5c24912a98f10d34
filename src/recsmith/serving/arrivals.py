"""Items that arrived after training. A model that reads content scores each by the trained items most like it."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import polars as pl
from scipy import sparse
from scipy.special import softmax

from recsmith.core.arrays import NO_ITEM, Bools, Floats, Ints, Ragged, chunks
from recsmith.core.catalogue import Catalogue, find_indices
from recsmith.core.errors import InputError, format_values
from recsmith.core.hashing import in_hash_order
from recsmith.core.progress import logger
from recsmith.core.ranking import CHUNK_CELLS
from recsmith.core.recommender import Recommender
from recsmith.core.split import Queries
from recsmith.core.wording import count_of
from recsmith.data.items import has_text_column, read_item_ids, with_item_text
from recsmith.data.vectors import join_vectors, read_vectors
from recsmith.evaluation.neighbours import normalise
from recsmith.io.tables.sources import Source, TableLike, source_of, sources_of
from recsmith.models.base import Model
from recsmith.models.rules.tfidf import weigh_words

_NEIGHBOURS = 20
_TEMPERATURE = 0.1


def reads_content(model: Model) -> bool:
    """Tell whether a trained model's scores depend on the items' text or vectors."""
    return bool({"text", "vectors"} & set(model.reads))


def with_new_items(
    model: Model, items: TableLike | None = None, *, embeddings: TableLike | Sequence[TableLike] = ()
) -> Recommender:
    """Let a model that reads content recommend, and read, items that it was not trained with. Nothing is trained.

    A new item's score is a mean of the scores of the 20 known items most like it, weighted by a softmax of the
    cosines. In a history, it stands for the likest of them.

    Args:
        model: A trained model whose `reads` has `text` or `vectors`.
        items: A table of items with their text, by whose TF-IDF they are compared. For a known item that it lacks,
            the title that the model keeps is used.
        embeddings: Tables of vectors of both the new and the known items, by which they are compared instead.

    Returns:
        A recommender whose catalogue has the new items too, or the model itself if there are none.

    Example:
        >>> import polars as pl
        >>> model = recsmith.ContentKNN().fit(split)
        >>> arrived = pl.DataFrame({"item_id": ["new"], "title": [model.catalogue.titles[0]]})
        >>> recsmith.with_new_items(model, arrived).suggest(["item-1"], only=["new"]).items
        ['new']
    """
    if not reads_content(model):
        raise InputError(
            f"This {model.kind} model knows items by their ids alone. Train it on the new ones with `fit()`."
        )
    vector_sources = sources_of(embeddings, "embeddings")
    if items is None and not vector_sources:
        raise InputError("Say what the new items are, with `items=` or `embeddings=`.")
    source = None if items is None else source_of(items, "items")
    listed = pl.concat([read_vectors(each).ids for each in vector_sources]) if source is None else read_item_ids(source)
    known = model.catalogue
    new_ids = in_hash_order(listed.filter(find_indices(known.ids, listed) == NO_ITEM))
    if new_ids.is_empty():
        return model

    catalogue = _describe_items(known, new_ids, source)
    if vector_sources:
        content: Floats | sparse.csr_array = normalise(join_vectors(catalogue.ids, vector_sources)[0].values)
    elif catalogue.texts is not None:
        content = weigh_words(catalogue.texts)
    else:
        logger.warning(
            "%s has no column such as title, so its %s cannot be recommended.",
            source,
            count_of(len(new_ids), "new item"),
        )
        return model
    neighbours, cosines = _find_known_neighbours(content, len(known))
    is_placed = cosines[:, 0] > 0
    if not is_placed.all():
        culprits = format_values(new_ids.filter(~is_placed), 5)
        logger.warning("These new items are like no known one, and cannot be recommended: %s.", culprits)
    if not is_placed.any():
        return model
    logger.info("Adding %s that the model was not trained with.", count_of(int(is_placed.sum()), "item"))
    kept = np.concatenate([np.ones(len(known), np.bool_), is_placed])
    titles = None if catalogue.titles is None else catalogue.titles.filter(kept)
    return _WithNewItems(
        model, Catalogue(catalogue.ids.filter(kept), titles), neighbours[is_placed], cosines[is_placed]
    )


def _describe_items(known: Catalogue, new_ids: pl.Series, source: Source | None) -> Catalogue:
    """Return the known items and then the new ones, with the table's text or else the titles that the model keeps."""
    catalogue = Catalogue(pl.concat([known.ids, new_ids]))
    if source is not None and has_text_column(source):
        catalogue, _ = with_item_text(catalogue, source)
    if known.titles is None:
        return catalogue
    stored = known.titles.clone().extend_constant(None, len(new_ids))
    if catalogue.titles is None or catalogue.texts is None:
        return replace(catalogue, titles=stored)
    texts = catalogue.texts.replace("", None).fill_null(stored)
    return replace(catalogue, titles=catalogue.titles.fill_null(stored), texts=texts)


def _find_known_neighbours(content: Floats | sparse.csr_array, known: int) -> tuple[Ints, Floats]:
    """Return the known items most like each new one, likest first, and their cosines."""
    compared = content[:known].T
    count = min(_NEIGHBOURS, known)
    neighbours = []
    cosines = []
    for rows in chunks(content.shape[0] - known, CHUNK_CELLS // known):
        product = content[known + rows.start : known + rows.stop] @ compared
        dense = product.toarray() if isinstance(product, sparse.sparray) else product
        nearest = np.sort(np.argpartition(-dense, count - 1, axis=1)[:, :count])
        order = np.argsort(-np.take_along_axis(dense, nearest, axis=1), kind="stable")
        neighbours.append(np.take_along_axis(nearest, order, axis=1))
        cosines.append(np.take_along_axis(dense, neighbours[-1], axis=1))
    return np.concatenate(neighbours), np.concatenate(cosines)


class _WithNewItems(Recommender):
    """A model's catalogue followed by new items, each of which borrows the scores of its neighbours."""

    def __init__(self, model: Model, catalogue: Catalogue, neighbours: Ints, cosines: Floats) -> None:
        self.catalogue = catalogue
        self._model = model
        known = len(model.catalogue)
        self._stand_ins = np.concatenate([np.arange(known), neighbours[:, 0]])
        weights = softmax(np.where(cosines > 0, cosines / _TEMPERATURE, -np.inf), axis=1)
        offsets = np.arange(len(neighbours) + 1) * neighbours.shape[1]
        self._weights = sparse.csr_array((weights.ravel(), neighbours.ravel(), offsets), (len(neighbours), known))
        self._weights.eliminate_zeros()

    @property
    def reads_queries(self) -> bool:
        return self._model.reads_queries

    @property
    def last_training_time(self) -> int | None:
        return self._model.last_training_time

    def score(self, queries: Queries, candidates: Ints | None = None) -> Floats:
        histories = Ragged(self._stand_ins[queries.histories.values], queries.histories.offsets)
        scores = self._model.score(replace(queries, histories=histories))
        is_seen: Bools = np.zeros(scores.shape, np.bool_)
        is_seen[histories.rows, histories.values] = True
        # A model may rank the history last since people seldom repeat, but an item that is like it is a good guess.
        best_unseen = scores.max(axis=1, where=~is_seen, initial=scores.min(), keepdims=True)
        borrowed = np.where(is_seen, best_unseen, scores)
        whole = np.concatenate([scores, (self._weights @ borrowed.T).T.astype(scores.dtype)], axis=1)
        return whole if candidates is None else np.take_along_axis(whole, candidates, axis=1)
