"""The baseline that any model must beat."""

import numpy as np

from recsmith.core.arrays import Floats, Ints
from recsmith.core.split import Queries
from recsmith.models.base import Model, TrainingData, set_by_fit
from recsmith.models.records import FitRecord, ModelState


class Popularity(Model):
    """Scores an item by its number of training events, whatever the history.

    Example:
        >>> model = recsmith.Popularity().fit(split)
        >>> len(model.suggest([], k=3).items)
        3
    """

    kind = "popularity"

    _counts: Floats = set_by_fit()

    def score(self, queries: Queries, candidates: Ints | None = None) -> Floats:
        if candidates is None:
            return np.tile(self._counts, (len(queries), 1))
        return self._counts[candidates]

    def _fit(self, data: TrainingData) -> FitRecord:
        self._counts = data.count_events()
        return FitRecord()

    def _state(self) -> ModelState[Floats]:
        return ModelState({}, {"counts": self._counts})

    def _restore(self, state: ModelState[Floats]) -> None:
        self._counts = state.tensors["counts"]
