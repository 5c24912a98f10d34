"""Item-based nearest neighbours, from how often items occur near each other in histories."""

from itertools import product
from typing import Any

import numpy as np
from pydantic import Field
from scipy import sparse
from torch import Tensor

from recsmith.core.arrays import Floats, Ints, Ragged, chunks
from recsmith.core.ranking import CHUNK_CELLS
from recsmith.core.split import Queries
from recsmith.models.base import FitRecord, Model, TrainingData
from recsmith.nn.hardware import tensor
from recsmith.training.settings import ModelSettings

_BACKWARD_WEIGHT = 0.5
_TIE_BREAK = 1e-9


class NeighbourSettings(ModelSettings):
    window: int = Field(default=20, ge=1, description="events at most this far apart are related")
    neighbours: int = Field(default=200, ge=1, description="how many are kept for each item")
    max_length: int = Field(default=50, ge=1)
    recency: float | None = Field(default=None, gt=0, le=1, description="an event's weight, relative to the next one")
    damping: float | None = Field(default=None, ge=0, le=1, description="0.5 is the cosine; less favours popular items")
    validation_users: int = Field(default=5_000, ge=1)


class ItemKNN(Model[NeighbourSettings]):
    """Sums the neighbours of recent events. `recency` and `damping`, unless given, are chosen on validation.

    Items that are no one's neighbour follow in order of popularity.
    """

    kind = "item-knn"
    settings_type = NeighbourSettings

    def score(self, queries: Queries, candidates: Ints | None = None) -> Floats:
        recent = queries.histories.tail(self.settings.max_length)
        items = len(self.catalogue)
        age = np.repeat(recent.lengths, recent.lengths) - 1 - recent.positions
        profiles = sparse.csr_array((self._recency**age, (recent.rows, recent.values)), shape=(len(queries), items))
        scores = np.empty((len(queries), items if candidates is None else candidates.shape[1]))
        for rows in chunks(len(queries), CHUNK_CELLS // items):
            part = (profiles[rows] @ self._similarity).toarray()
            part += self._counts * (_TIE_BREAK / self._counts.max())
            scores[rows] = part if candidates is None else np.take_along_axis(part, candidates[rows], axis=1)
        return scores

    def _fit(self, data: TrainingData) -> FitRecord:
        settings = self.settings
        items = len(data.catalogue)
        self._counts: Floats = np.bincount(data.histories.values, minlength=items).astype(np.float64)
        together = _co_occurrence(data.histories, items, settings.window)
        dampings = (0.0, 0.25, 0.5) if settings.damping is None else (settings.damping,)
        recencies = (0.5, 0.7, 0.9) if settings.recency is None else (settings.recency,)
        similarities = {
            damping: _neighbours(together, self._counts, damping, settings.neighbours) for damping in dampings
        }
        scores = {}
        for damping, self._recency in product(dampings, recencies):
            self._similarity = similarities[damping]
            scores[damping, self._recency] = data.validate(self)
        damping, self._recency = max(scores, key=scores.__getitem__)
        self._similarity = similarities[damping]
        chosen = {"damping": damping, "recency": self._recency}
        return FitRecord(parameters=self._similarity.nnz, validation_score=max(scores.values()), details=chosen)

    def _state(self) -> tuple[dict[str, Any], dict[str, Tensor]]:
        matrix = self._similarity
        arrays = {"values": matrix.data, "neighbours": matrix.indices, "offsets": matrix.indptr, "counts": self._counts}
        return {"recency": self._recency}, {name: tensor(array) for name, array in arrays.items()}

    def _restore(self, structure: dict[str, Any], tensors: dict[str, Tensor]) -> None:
        self._recency = structure["recency"]
        self._counts = tensors["counts"].numpy()
        arrays = tuple(tensors[name].numpy() for name in ("values", "neighbours", "offsets"))
        self._similarity = sparse.csr_array(arrays, shape=(len(self.catalogue),) * 2)
        self._similarity.check_format()


def _co_occurrence(histories: Ragged, items: int, window: int) -> sparse.coo_array:
    """Entry (a, b) grows when b follows a closely, and by less when it comes just before."""
    total = sparse.csr_array((items, items))
    positions = histories.positions
    for gap in range(1, min(window, int(positions.max())) + 1):
        later = np.flatnonzero(positions >= gap)
        pairs = histories.values[later - gap], histories.values[later]
        total += sparse.csr_array((np.full(len(later), gap**-0.5), pairs), shape=(items, items))
    return (total + _BACKWARD_WEIGHT * total.T).tocoo()


def _neighbours(together: sparse.coo_array, counts: Floats, damping: float, most: int) -> sparse.csr_array:
    rows, columns = together.coords
    values = together.data / (counts[rows] ** 0.5 * counts[columns] ** damping)
    order = np.lexsort((columns, -values, rows))
    by_item = Ragged.from_rows(rows[order], order, len(counts))
    kept = by_item.head(np.minimum(by_item.lengths, most)).values
    return sparse.csr_array((values[kept], (rows[kept], columns[kept])), shape=together.shape)
