"""The baseline that any model must beat."""

from typing import Any

import numpy as np
from torch import Tensor

from recsmith.core.arrays import Floats, Ints
from recsmith.core.split import Queries
from recsmith.models.base import FitRecord, Model, TrainingData
from recsmith.nn.hardware import tensor
from recsmith.training.settings import ModelSettings


class Popularity(Model[ModelSettings]):
    """Scores an item by its number of training events."""

    kind = "popularity"
    settings_type = ModelSettings

    def score(self, queries: Queries, candidates: Ints | None = None) -> Floats:
        return np.tile(self._counts, (len(queries), 1)) if candidates is None else self._counts[candidates]

    def _fit(self, data: TrainingData) -> FitRecord:
        self._counts: Floats = np.bincount(data.histories.values, minlength=len(data.catalogue)).astype(np.float64)
        return FitRecord()

    def _state(self) -> tuple[dict[str, Any], dict[str, Tensor]]:
        return {}, {"counts": tensor(self._counts)}

    def _restore(self, structure: dict[str, Any], tensors: dict[str, Tensor]) -> None:
        self._counts = tensors["counts"].numpy()
