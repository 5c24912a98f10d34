"""`generator` and `generator-codes`: a small network that recommends by producing the Semantic ID of the next item."""

from functools import partial
from typing import Any, ClassVar

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from recsmith.core.arrays import Ragged, chunks
from recsmith.core.catalogue import Catalogue
from recsmith.core.ranking import CHUNK_CELLS
from recsmith.core.recommender import Signal
from recsmith.core.semantic_ids import format_levels, parse_levels
from recsmith.core.settings import Settings
from recsmith.core.split import Queries
from recsmith.models.base import Model, TrainingData
from recsmith.models.content_signals import infer_content
from recsmith.models.generative.base import SidModel
from recsmith.models.generative.beam import StepScorer
from recsmith.models.generative.history_bias import HistoryBias, SeenItems
from recsmith.models.generative.network import GeneratorNetwork
from recsmith.models.generative.sid_network import QUERIES_AT_ONCE
from recsmith.models.generative.sid_table import choose_levels
from recsmith.models.neural import NeuralModel
from recsmith.models.priors import SWITCHED_OFF
from recsmith.models.records import ModelState, Structure
from recsmith.models.sequential.features import ItemFeatures, list_sasrec_types
from recsmith.models.sequential.sasrec import AttentionSettings
from recsmith.models.settings import adapt_defaults
from recsmith.nn.hardware import to_tensor

_ROUNDING = 1e-4
_MOST_QUERIES = 256
_ITEMS_PER_CODE_WITHOUT_FEATURES = 4
"""With nothing else to tell items apart, a generator does better on finer codes."""
_MOST_FIRST_CODES = 512
"""Only a later level can steer away from an item of the history, and only if the item has siblings there."""


class FeatureSettings(Settings):
    """What the generator knows of an item besides its codes."""

    item_features: bool = Field(
        default=True, description="Read the base model's item vectors. Without them, it has no weights for each item."
    )


class SkipSettings(Settings):
    """How the history's codes reach the heads of `GeneratorCodes`."""

    history_skip: bool = Field(
        default=True, description="Add the history's code embeddings at each level straight to that level's head."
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
    _trains_on_openings = True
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
        tensors.setdefault("familiarity.weights", HistoryBias(len(structure["levels"])).weights.detach())
        return network

    def _list_own_signals(self) -> list[Signal]:
        return [] if self.network.features is None else ["dense base"]

    def _infer_content_signals(self) -> list[Signal]:
        features = self.network.features
        if features is None:
            return []
        # Behaviour comes first and has unit length, so the columns after that is reached are content.
        squared_lengths = features.square().mean(dim=0).cumsum(dim=0)
        width = int((squared_lengths > 1 + _ROUNDING).sum())
        return infer_content(self.catalogue, width) if width else []

    def _score(self, queries: Queries, candidates: Tensor | None) -> Tensor:
        return _score_items(self, queries, self._list_candidates(queries, candidates))

    def _make_step_scorer(self, queries: Queries) -> StepScorer:
        return partial(self.network.score_step, *encode_queries(self, queries))


class GeneratorCodes(SidModel[GeneratorNetwork]):
    """A `Generator` that knows an item by its codes alone: it has no item features and no history bias.

    Its figures can stand beside those of published generators, and can judge a SID table. So it has no priors either,
    unless their weights are set. It needs a base only to build SIDs from, if the catalogue has none.

    Example:
        >>> coded = split.with_catalogue(split.catalogue.with_sids(recsmith.SidBundle.load("sids").table))
        >>> recsmith.GeneratorCodes(dim=16, max_epochs=1).fit(coded).reads
        ['ids']
    """

    kind = "generator-codes"
    _trains_on_openings = True
    settings_groups = (AttentionSettings, SkipSettings)
    defaults: ClassVar = {"validation_users": 5_000, **SWITCHED_OFF}

    def base_types(self, catalogue: Catalogue) -> tuple[type[Model], ...]:
        return list_sasrec_types(catalogue) if catalogue.sids is None else ()

    def _choose_defaults(self, histories: Ragged) -> dict[str, float]:
        return adapt_defaults(self.settings_type, histories)

    def _build_network(self, data: TrainingData) -> tuple[Structure, GeneratorNetwork]:
        structure, codes = self._prepare_table(data)
        structure["history_skip"] = self.settings.history_skip
        return structure, self._make_network(structure, codes)

    def _rebuild_network(self, state: ModelState[Tensor]) -> GeneratorNetwork:
        return self._make_network(state.structure, state.tensors["codes"])

    def _choose_levels(self, items: int) -> str:
        first, *later = parse_levels(choose_levels(items, _ITEMS_PER_CODE_WITHOUT_FEATURES))
        return format_levels((min(first, _MOST_FIRST_CODES), *later))

    def _make_network(self, structure: Structure, codes: Tensor) -> GeneratorNetwork:
        return GeneratorNetwork(
            codes,
            structure["levels"],
            None,
            self.settings,
            structure["search"],
            history_bias=False,
            history_skip=structure.get("history_skip", False),
        )

    def _score(self, queries: Queries, candidates: Tensor | None) -> Tensor:
        return _score_items(self, queries, self._list_candidates(queries, candidates))

    def _make_step_scorer(self, queries: Queries) -> StepScorer:
        return partial(self.network.score_step, *encode_queries(self, queries))


def _score_items(model: SidModel[GeneratorNetwork], queries: Queries, items: Tensor) -> Tensor:
    parts = []
    # A small catalogue leaves room for more queries at once.
    batch_size = max(QUERIES_AT_ONCE, min(_MOST_QUERIES, CHUNK_CELLS // len(model.catalogue)))
    for rows in chunks(len(queries), batch_size):
        states, seen = encode_queries(model, queries.take(rows))
        parts.append(model.network.log_likelihood(states, seen, items[rows]))
    return torch.cat(parts)


def encode_queries(model: NeuralModel[Any], queries: Queries) -> tuple[Tensor, SeenItems]:
    """Return each query's hidden state and recent items. A search may come with no history."""
    states = torch.zeros(len(queries), model.settings.dim, device=model.device)
    with_history = np.flatnonzero(queries.histories.lengths > 0)
    if len(with_history):
        states[to_tensor(with_history, model.device)] = model.hidden_states(queries.take(with_history))
    if model.reads_queries:
        states = model.network.add_queries(states, queries.text_list()).float()
    return states, SeenItems.from_histories(queries.histories.tail(model.settings.max_length), model.device)
