"""Item-based nearest neighbours, from how often items occur near each other in histories."""

import numpy as np
from pydantic import Field
from scipy import sparse

from recsmith.core.arrays import Floats, Ints, Ragged, chunks
from recsmith.core.ranking import CHUNK_CELLS
from recsmith.core.split import Queries
from recsmith.models.base import Model, TrainingData, set_by_fit
from recsmith.models.records import FitRecord, ModelState
from recsmith.models.settings import ModelSettings
from recsmith.training.settings import MaxValidationUsers

_DAMPINGS = (0.0, 0.25, 0.5)
_RECENCIES = (0.5, 0.7, 0.9)
_BACKWARD_WEIGHT = 0.5
_TIE_BREAK = 1e-9


class ItemKNNSettings(ModelSettings):
    """The settings of `ItemKNN`."""

    window: int = Field(default=20, ge=1, description="Events at most this far apart count as occurring together.")
    neighbours: int = Field(default=200, ge=1, description="How many neighbours to keep for each item.")
    max_length: int = Field(default=50, ge=1, description="How many of the most recent events the model reads.")
    recency: float | None = Field(
        default=None, gt=0, le=1, description="An event's weight, relative to the next. None lets validation choose."
    )
    damping: float | None = Field(
        default=None,
        ge=0,
        le=1,
        description="0.5 gives the cosine, and less favours popular neighbours. None lets validation choose.",
    )
    validation_users: MaxValidationUsers = 5_000


class ItemKNN(Model[ItemKNNSettings]):
    """Scores an item by its similarity to the recent events, with later events counting for more.

    Items that are no recent event's neighbour follow in order of popularity.

    Example:
        >>> model = recsmith.ItemKNN(recency=0.7, damping=0.5).fit(split)
        >>> model.record.details
        {'damping': 0.5, 'recency': 0.7}
    """

    kind = "item-knn"
    settings_type = ItemKNNSettings

    _counts: Floats = set_by_fit()
    _similarity: sparse.csr_array = set_by_fit()
    _recency: float = set_by_fit()

    def score(self, queries: Queries, candidates: Ints | None = None) -> Floats:
        recent = queries.histories.tail(self.settings.max_length)
        items = len(self.catalogue)
        ages = recent.lengths[recent.rows] - 1 - recent.positions
        profiles = sparse.csr_array((self._recency**ages, (recent.rows, recent.values)), shape=(len(queries), items))
        scores = np.empty((len(queries), items if candidates is None else candidates.shape[1]))
        for rows in chunks(len(queries), CHUNK_CELLS // items):
            part = (profiles[rows] @ self._similarity).toarray()
            part += self._counts * (_TIE_BREAK / self._counts.max())
            scores[rows] = part if candidates is None else np.take_along_axis(part, candidates[rows], axis=1)
        return scores

    @property
    def _max_validation_users(self) -> int:
        return self.settings.validation_users

    def _fit(self, data: TrainingData) -> FitRecord:
        settings = self.settings
        dampings = _DAMPINGS if settings.damping is None else (settings.damping,)
        recencies = _RECENCIES if settings.recency is None else (settings.recency,)
        self._counts = data.count_events()
        co_occurrences = _count_co_occurrences(data.histories, len(data.catalogue), settings.window)
        similarities = {}
        scores = {}
        for damping in dampings:
            self._similarity = _find_neighbours(co_occurrences, self._counts, damping, settings.neighbours)
            similarities[damping] = self._similarity
            for recency in recencies:
                self._recency = recency
                scores[damping, recency] = data.validate(self)
        damping, recency = max(scores, key=lambda choice: scores[choice])
        self._similarity = similarities[damping]
        self._recency = recency
        return FitRecord(
            parameters=self._similarity.nnz,
            validation_score=scores[damping, recency],
            details={"damping": damping, "recency": recency},
        )

    def _state(self) -> ModelState[np.ndarray]:
        matrix = self._similarity
        arrays = {"values": matrix.data, "neighbours": matrix.indices, "offsets": matrix.indptr, "counts": self._counts}
        return ModelState({"recency": self._recency}, arrays)

    def _restore(self, state: ModelState[np.ndarray]) -> None:
        arrays = state.tensors
        items = len(self.catalogue)
        self._recency = state.structure["recency"]
        self._counts = arrays["counts"]
        self._similarity = sparse.csr_array((arrays["values"], arrays["neighbours"], arrays["offsets"]), (items, items))
        self._similarity.check_format()


def _count_co_occurrences(histories: Ragged, items: int, window: int) -> sparse.coo_array:
    """Return a matrix whose entry (a, b) grows when b follows a closely, and by less when it comes just before."""
    total = sparse.csr_array((items, items))
    positions = histories.positions
    for gap in range(1, min(window, int(positions.max())) + 1):
        later = np.flatnonzero(positions >= gap)
        weights = np.full(len(later), gap**-0.5)
        total += sparse.csr_array((weights, (histories.values[later - gap], histories.values[later])), (items, items))
    return (total + _BACKWARD_WEIGHT * total.T).tocoo()


def _find_neighbours(co_occurrences: sparse.coo_array, counts: Floats, damping: float, most: int) -> sparse.csr_array:
    """Divide the co-occurrences by the items' popularity, and keep the `most` largest in each row."""
    rows, columns = co_occurrences.coords
    values = co_occurrences.data / (counts[rows] ** 0.5 * counts[columns] ** damping)
    order = np.lexsort((columns, -values, rows))
    by_item = Ragged.from_rows(rows[order], order, len(counts))
    kept = by_item.head(np.minimum(by_item.lengths, most)).values
    return sparse.csr_array((values[kept], (rows[kept], columns[kept])), shape=co_occurrences.shape)
