"""`generator`: a small network that recommends by producing the Semantic ID of the next item."""

from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from recsmith.core.arrays import chunks
from recsmith.core.catalogue import Catalogue
from recsmith.core.split import Queries
from recsmith.models.base import Model, TrainingData
from recsmith.models.generative.base import SidModel
from recsmith.models.generative.beam import StepScorer
from recsmith.models.generative.history_bias import Reading
from recsmith.models.generative.network import GeneratorNetwork, GeneratorSettings
from recsmith.models.sequential.features import ItemFeatures, sasrec_types
from recsmith.nn.hardware import tensor
from recsmith.training.settings import ModelSettings

_QUERIES_AT_ONCE = 64


class Generator(SidModel[GeneratorSettings, GeneratorNetwork]):
    """Reads one token for each item, and describes each prefix by its base's vectors of the items under it."""

    kind = "generator"
    settings_type = GeneratorSettings

    def base_types(self, catalogue: Catalogue) -> tuple[type[Model[ModelSettings]], ...]:
        """With no item features, a base serves only to build SIDs from."""
        return sasrec_types(catalogue) if self.settings.item_features or catalogue.sids is None else ()

    def _prepare(self, data: TrainingData) -> tuple[dict[str, Any], GeneratorNetwork]:
        structure, codes = self._table(data)
        features = {"features": ItemFeatures.of(data.base).joined()} if self.settings.item_features else {}
        return structure, self._blank(structure, {"codes": codes} | features)

    def _blank(self, structure: dict[str, Any], tensors: dict[str, Tensor]) -> GeneratorNetwork:
        features = tensors.get("features")
        search = structure.get("search", False)
        network = GeneratorNetwork(tensors["codes"], structure["levels"], features, self.settings, search)
        tensors.setdefault("familiarity.weights", network.familiarity.weights.detach())  # a model may be stored without
        return network

    @torch.no_grad()
    def _reading(self, queries: Queries) -> Reading:
        states = torch.zeros(len(queries), self.settings.dim, device=self.device)
        known = queries.histories.lengths > 0
        if known.any():
            states[tensor(known, self.device)] = self.read(queries.take(np.flatnonzero(known)))
        if self.reads_queries:
            states = self.network.searching(states, queries.text_list()).float()
        return Reading.of_histories(states, queries.histories.tail(self.settings.max_length))

    def _steps(self, queries: Queries) -> StepScorer:
        return partial(self.network.step, self._reading(queries))

    def _queries_at_once(self, width: int) -> int:
        return _QUERIES_AT_ONCE

    def _score(self, queries: Queries, candidates: Tensor | None) -> Tensor:
        if candidates is None:
            candidates = torch.arange(len(self.catalogue), device=self.device).expand(len(queries), -1)
        parts = chunks(len(queries), _QUERIES_AT_ONCE)
        return torch.cat(
            [self.network.log_likelihood(self._reading(queries.take(rows)), candidates[rows]) for rows in parts]
        )
