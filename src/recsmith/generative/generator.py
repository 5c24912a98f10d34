"""`generator`: recommends by producing the Semantic ID of the next item."""

from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from recsmith.core.arrays import Floats, chunks
from recsmith.core.catalogue import Catalogue
from recsmith.core.hashing import derive_seed
from recsmith.core.ranking import Ranking, first_k
from recsmith.core.semantic_ids import SemanticIds
from recsmith.core.split import Queries
from recsmith.data.sid_tables import parse_levels
from recsmith.generative.beam import beam_search
from recsmith.generative.network import GeneratorNetwork, GeneratorSettings
from recsmith.models.base import Model, TrainingData
from recsmith.models.features import ItemFeatures, sasrec_types
from recsmith.models.neural import NeuralModel
from recsmith.sid.collisions import with_suffix
from recsmith.sid.rq_kmeans import RQKMeans
from recsmith.training.hardware import tensor
from recsmith.training.settings import ModelSettings

_ITEMS_PER_FIRST_CODE = 12
_LARGEST_DEFAULT_LEVEL = 2048
_VECTORS_TO_FIT = 65_536
_QUERIES_AT_ONCE = 64


class Generator(NeuralModel[GeneratorSettings, GeneratorNetwork]):
    """Its SIDs are RQ-KMeans codes of a trained SASRec's item vectors, joined to that model's content if it has any."""

    kind = "generator"
    settings_type = GeneratorSettings

    def base_types(self, catalogue: Catalogue) -> tuple[type[Model[ModelSettings]], ...]:
        return sasrec_types(catalogue)

    @property
    def semantic_ids(self) -> SemanticIds:
        """The table that the model was trained on. The last level is a suffix that makes each SID unique."""
        return SemanticIds(self.catalogue.ids, self.network.codes.cpu().numpy(), tuple(self._structure["levels"]))

    def beam_width(self, k: int) -> int:
        return max(k, self.settings.beam_width)

    def _prepare(self, data: TrainingData) -> tuple[dict[str, Any], GeneratorNetwork]:
        features = ItemFeatures.of(data.base).joined()
        table = self._build_sids(features.numpy())
        structure = {"levels": list(table.levels), "sids": table.fingerprint}
        return structure, self._blank(structure, {"codes": tensor(table.codes), "features": features})

    def _build_sids(self, vectors: Floats) -> SemanticIds:
        size = int(np.clip(2 ** round(np.log2(len(vectors) / _ITEMS_PER_FIRST_CODE)), 2, _LARGEST_DEFAULT_LEVEL))
        levels = parse_levels(self.settings.levels or f"3x{size}")
        # The catalogue is in hash order, so its first rows are a random sample.
        quantizer = RQKMeans(levels, derive_seed("sids", self.settings.seed)).fit(vectors[:_VECTORS_TO_FIT])
        return with_suffix(SemanticIds(self.catalogue.ids, quantizer.encode(vectors), levels), self.settings.seed)

    def _blank(self, structure: dict[str, Any], tensors: dict[str, Tensor]) -> GeneratorNetwork:
        return GeneratorNetwork(tensors["codes"], structure["levels"], tensors["features"], self.settings)

    def _details(self) -> dict[str, Any]:
        before_suffix = self.network.index.levels[-2]
        return self._structure | {"distinct_sids_before_suffix": len(before_suffix.code)}

    def _score(self, queries: Queries, candidates: Tensor | None) -> Tensor:
        states = self.read(queries)
        if candidates is None:
            candidates = torch.arange(len(self.catalogue), device=self.device).expand(len(states), -1)
        parts = chunks(len(states), _QUERIES_AT_ONCE)
        return torch.cat([self.network.log_likelihood(states[rows], candidates[rows]) for rows in parts])

    def _recommend(self, queries: Queries, k: int, keep_seen: bool) -> Ranking:
        known = queries.histories.lengths > 0
        items, scores = np.empty((len(queries), k), dtype=np.int64), np.empty((len(queries), k))
        for rows, answer in ((np.flatnonzero(known), self._search), (np.flatnonzero(~known), super()._recommend)):
            for part in chunks(len(rows), _QUERIES_AT_ONCE):
                found = answer(queries.take(rows[part]), k, keep_seen)
                items[rows[part]], scores[rows[part]] = found.items, found.scores
        return Ranking(items, scores)

    @torch.no_grad()
    def _search(self, queries: Queries, k: int, keep_seen: bool) -> Ranking:
        seen, total = queries.histories, len(self.catalogue)
        # Each item of a masked history may take a place in the beam, so it is given that many more.
        widths = self.beam_width(k) + (np.zeros_like(seen.lengths) if keep_seen else seen.lengths)
        beam = beam_search(
            self.network.tree, partial(self.network.step, self.read(queries)), tensor(widths, self.device)
        )
        found = self.network.index.items.take(beam.nodes.cpu().numpy())
        rows, scores = beam.queries.cpu().numpy()[found.rows], beam.scores.cpu().numpy()[found.rows]
        wanted = keep_seen | ~np.isin(rows * total + found.values, seen.rows * total + seen.values)
        return first_k(rows[wanted], found.values[wanted], scores[wanted], len(queries), k)
