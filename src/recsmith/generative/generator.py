"""`generator`: a small network that recommends by producing the Semantic ID of the next item."""

from functools import partial
from typing import Any

import torch
from torch import Tensor

from recsmith.core.arrays import chunks
from recsmith.core.catalogue import Catalogue
from recsmith.core.split import Queries
from recsmith.generative.base import SidModel
from recsmith.generative.beam import StepScorer
from recsmith.generative.network import GeneratorNetwork, GeneratorSettings
from recsmith.models.base import Model, TrainingData
from recsmith.models.features import ItemFeatures, sasrec_types
from recsmith.training.settings import ModelSettings

_QUERIES_AT_ONCE = 64


class Generator(SidModel[GeneratorSettings, GeneratorNetwork]):
    """Reads one token for each item, and describes each prefix by its base's vectors of the items under it."""

    kind = "generator"
    settings_type = GeneratorSettings

    def base_types(self, catalogue: Catalogue) -> tuple[type[Model[ModelSettings]], ...]:
        return sasrec_types(catalogue)

    def _prepare(self, data: TrainingData) -> tuple[dict[str, Any], GeneratorNetwork]:
        structure, codes = self._table(data)
        return structure, self._blank(structure, {"codes": codes, "features": ItemFeatures.of(data.base).joined()})

    def _blank(self, structure: dict[str, Any], tensors: dict[str, Tensor]) -> GeneratorNetwork:
        return GeneratorNetwork(tensors["codes"], structure["levels"], tensors["features"], self.settings)

    def _steps(self, queries: Queries) -> StepScorer:
        return partial(self.network.step, self.read(queries))

    def _queries_at_once(self, width: int) -> int:
        return _QUERIES_AT_ONCE

    def _score(self, queries: Queries, candidates: Tensor | None) -> Tensor:
        states = self.read(queries)
        if candidates is None:
            candidates = torch.arange(len(self.catalogue), device=self.device).expand(len(states), -1)
        parts = chunks(len(states), _QUERIES_AT_ONCE)
        return torch.cat([self.network.log_likelihood(states[rows], candidates[rows]) for rows in parts])
