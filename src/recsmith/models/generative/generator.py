"""`generator`: a small network that recommends by producing the Semantic ID of the next item."""

from functools import partial
from typing import ClassVar

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from recsmith.core.arrays import Ragged, chunks
from recsmith.core.catalogue import Catalogue
from recsmith.core.settings import Settings
from recsmith.core.split import Queries
from recsmith.models.base import Model, ModelState, Structure, TrainingData
from recsmith.models.generative.base import SidModel
from recsmith.models.generative.beam import StepScorer
from recsmith.models.generative.history_bias import SeenItems
from recsmith.models.generative.network import GeneratorNetwork
from recsmith.models.sequential.features import ItemFeatures, list_sasrec_types
from recsmith.models.sequential.sasrec import AttentionSettings
from recsmith.models.settings import adapt_defaults
from recsmith.nn.hardware import to_tensor

_QUERIES_AT_ONCE = 64


class FeatureSettings(Settings):
    """What the generator knows of an item besides its codes."""

    item_features: bool = Field(
        default=True, description="Read the base model's item vectors. Without them, it has no weights for each item."
    )


class Generator(SidModel[GeneratorNetwork]):
    """Recommends by generating the Semantic ID of the next item, one code at a time.

    It reads one token for each item, and describes each prefix by its base model's vectors of the items under it. If
    the catalogue has no SIDs, it builds them from the same vectors.

    Example:
        >>> base = recsmith.SASRec(dim=16, max_epochs=1).fit(split)
        >>> model = recsmith.Generator(dim=16, levels="2x8", max_epochs=1).fit(split, base=base)
        >>> model.semantic_ids.levels[:2]
        (8, 8)
    """

    kind = "generator"
    settings_groups = (AttentionSettings, FeatureSettings)
    defaults: ClassVar = {"validation_users": 5_000}

    def base_types(self, catalogue: Catalogue) -> tuple[type[Model], ...]:
        needs_vectors = self.settings.item_features or catalogue.sids is None
        return list_sasrec_types(catalogue) if needs_vectors else ()

    def _choose_defaults(self, histories: Ragged) -> dict[str, float]:
        return adapt_defaults(self.settings_type, histories)

    def _build_network(self, data: TrainingData) -> tuple[Structure, GeneratorNetwork]:
        structure, codes = self._prepare_table(data)
        features = ItemFeatures.from_base(data).concatenate() if self.settings.item_features else None
        return structure, GeneratorNetwork(codes, structure["levels"], features, self.settings, structure["search"])

    def _rebuild_network(self, state: ModelState[Tensor]) -> GeneratorNetwork:
        structure, tensors = state
        search = structure.get("search", False)
        network = GeneratorNetwork(
            tensors["codes"], structure["levels"], tensors.get("features"), self.settings, search
        )
        # A stored model may have no history bias, which is the same as a bias of zero.
        tensors.setdefault("familiarity.weights", network.history_bias.weights.detach())
        return network

    def _score(self, queries: Queries, candidates: Tensor | None) -> Tensor:
        items = self._list_candidates(queries, candidates)
        parts = []
        for rows in chunks(len(queries), _QUERIES_AT_ONCE):
            states, seen = self._encode(queries.take(rows))
            parts.append(self.network.log_likelihood(states, seen, items[rows]))
        return torch.cat(parts)

    def _make_step_scorer(self, queries: Queries) -> StepScorer:
        states, seen = self._encode(queries)
        return partial(self.network.score_step, states, seen)

    def _choose_batch_size(self, beam_width: int) -> int:
        return _QUERIES_AT_ONCE

    def _encode(self, queries: Queries) -> tuple[Tensor, SeenItems]:
        """Return each query's hidden state and recent items. A search may come with no history."""
        states = torch.zeros(len(queries), self.settings.dim, device=self.device)
        with_history = np.flatnonzero(queries.histories.lengths > 0)
        if len(with_history):
            states[to_tensor(with_history, self.device)] = self.hidden_states(queries.take(with_history))
        if self.reads_queries:
            states = self.network.add_queries(states, queries.text_list()).float()
        return states, SeenItems.from_histories(self._cut_histories(queries), self.device)
