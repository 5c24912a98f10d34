"""What the models that generate Semantic IDs share: their table, and the search through it."""

from abc import abstractmethod
from copy import copy
from pathlib import Path
from typing import Any, Generic, Self, TypeVar

import numpy as np
import polars as pl
import torch
from torch import Tensor

from recsmith.core.arrays import NO_ITEM, chunks, sorted_set
from recsmith.core.catalogue import Catalogue, indices_in
from recsmith.core.errors import InputError
from recsmith.core.hashing import derive_seed, in_hash_order
from recsmith.core.item_vectors import ItemVectors
from recsmith.core.progress import logger
from recsmith.core.ranking import Ranking, first_k
from recsmith.core.semantic_ids import SemanticIds
from recsmith.core.split import Queries, Split
from recsmith.data.relations import co_occurrences
from recsmith.data.sid_tables import read_semantic_ids
from recsmith.models.base import Model, ModelState, TrainingData
from recsmith.models.generative.beam import StepScorer, beam_search
from recsmith.models.generative.sid_network import SidNetwork, SidSettings
from recsmith.models.generative.sid_table import grown, rows_in, with_new_items
from recsmith.models.neural import NeuralModel
from recsmith.models.sequential.features import ItemFeatures
from recsmith.nn.hardware import seeded, tensor
from recsmith.sid.collisions import resolve
from recsmith.sid.encoded import Encoded
from recsmith.sid.inspection import Evidence, inspect
from recsmith.sid.policy import Policy
from recsmith.sid.quantizers.rq_kmeans import RQKMeans
from recsmith.training.settings import ModelSettings

_ITEMS_PER_FIRST_CODE = 12
_LARGEST_DEFAULT_LEVEL = 2048
_VECTORS_TO_FIT = 65_536


SettingsT = TypeVar("SettingsT", bound=SidSettings, covariant=True)
NetworkT = TypeVar("NetworkT", bound=SidNetwork)


class SidModel(NeuralModel[SettingsT, NetworkT], Generic[SettingsT, NetworkT]):
    """Trains on the catalogue's SIDs. Without any, it takes RQ-KMeans codes of its base's item vectors and content."""

    can_search = True
    _warned = False

    @property
    def reads_queries(self) -> bool:
        return bool(self._structure.get("search"))

    @property
    def semantic_ids(self) -> SemanticIds:
        """The table that the model generates from."""
        codes = self.network.codes.cpu().numpy()
        levels = tuple(self._structure["levels"])
        return SemanticIds(self.catalogue.ids, codes, levels, has_suffix=self._structure["has_suffix"])

    def with_sids(self, sids: str | Path | SemanticIds) -> Self:
        """This model over a later state of its table: appended items can be read and recommended, retired ones not."""
        table = sids if isinstance(sids, SemanticIds) else read_semantic_ids(sids).table
        table = table.take(indices_in(table.ids, in_hash_order(table.ids)))
        rows = rows_in(self.semantic_ids, table)
        titles = self.catalogue.titles
        levels, tensors = grown({name: value.cpu() for name, value in self._state()[1].items()}, table, rows)
        model = copy(self)
        places = pl.Series(rows).replace(NO_ITEM, None)
        model.catalogue = Catalogue(table.ids, None if titles is None else titles.gather(places))
        with seeded(0, self.device):
            model._restore(ModelState(self._structure | {"levels": levels, "sids": table.fingerprint}, tensors))
        return model

    def resolve_settings(
        self, split: Split, base: Model[ModelSettings] | None, start: Model[ModelSettings] | None
    ) -> None:
        super().resolve_settings(split, base, start)
        if split.catalogue.sids is not None and (self.settings.levels or self.settings.collisions != "suffix"):
            raise InputError(
                f"{self.kind}: levels and collisions shape the SIDs that it builds, but --sids gives it some."
            )

    def _hash_item_inputs(self, catalogue: Catalogue) -> str | None:
        return None if catalogue.sids is None else catalogue.sids.fingerprint

    def beam_width(self, k: int) -> int:
        """With room for the whole of a SID's items, wherever among the first k they begin: they are tied."""
        return self._widths(k + int(self.network.index.items.lengths.max()) - 1)[-1]

    def _widths(self, k: int) -> list[int]:
        """The last given width serves the remaining levels, and grows to k."""
        *first, last = self.settings.beam_widths or (self.settings.beam_width,)
        return first + [max(k, last)] * (len(self._structure["levels"]) - len(first))

    def _table(self, data: TrainingData) -> tuple[dict[str, Any], Tensor]:
        """The table to train on: its part of the structure, and its codes."""
        earlier = data.start.semantic_ids if isinstance(data.start, SidModel) else None
        table = data.catalogue.sids or (self._build_sids(data) if earlier is None else self._extended(earlier, data))
        if earlier is not None:
            rows_in(earlier, table)  # refuses another table
        if len(self.settings.beam_widths) > len(table.levels):
            raise InputError(
                f"{self.kind}: beam_widths has more widths than the SIDs have levels, {len(table.levels)}."
            )
        structure = {"levels": list(table.levels), "has_suffix": table.has_suffix, "sids": table.fingerprint}
        return structure | {"search": data.texts is not None}, tensor(table.codes)

    def _extended(self, earlier: SemanticIds, data: TrainingData) -> SemanticIds:
        if data.base is None:
            raise InputError(
                f"{self.kind}: the model to start from was given its SIDs. Give them here too, with --sids."
            )
        return with_new_items(
            earlier, self.catalogue.ids, ItemFeatures.of(data.base).joined().numpy(), self.settings.seed
        )

    def _build_sids(self, data: TrainingData) -> SemanticIds:
        # The catalogue is in hash order, as vectors must be.
        vectors = ItemVectors(self.catalogue.ids, ItemFeatures.of(data.base).joined().numpy())
        settings = self.settings
        size = int(np.clip(2 ** round(np.log2(len(vectors) / _ITEMS_PER_FIRST_CODE)), 2, _LARGEST_DEFAULT_LEVEL))
        quantizer = RQKMeans(settings.levels or f"3x{size}", derive_seed("sids", settings.seed))
        encoded = Encoded.by_fitting(vectors, quantizer, _VECTORS_TO_FIT)
        policy = Policy.parse(settings.collisions or "none")
        pairs = co_occurrences(data.histories) if policy.name == "i2i" else None
        return resolve(policy, encoded.table, settings.seed, encoded.preferences(pairs))

    def _details(self) -> dict[str, Any]:
        before_suffix = self.network.index.levels[-1 - self._structure["has_suffix"]]
        table = {key: self._structure[key] for key in ("levels", "has_suffix", "sids")}
        figures = inspect(self.semantic_ids, Evidence(None, None, ()))
        usage = {key: figures[key] for key in ("by_level", "before_suffix", "prefix_agreement")}
        return table | {"distinct_sids_before_suffix": len(before_suffix.code), "usage": usage}

    @abstractmethod
    def _steps(self, queries: Queries) -> StepScorer:
        """Read the histories, once."""

    @abstractmethod
    def _queries_at_once(self, width: int) -> int:
        """For a search of this width."""

    def _recommend(self, queries: Queries, k: int, keep_seen: bool) -> Ranking:
        known = self._answerable(queries)
        items = np.empty((len(queries), k), dtype=np.int64)
        scores = np.empty((len(queries), k))
        order = np.argsort(queries.histories.lengths, kind="stable")  # like lengths together need less padding
        for rows, answer in ((order[known[order]], self._search), (np.flatnonzero(~known), super()._recommend)):
            for part in chunks(len(rows), self._queries_at_once(max(self._widths(k)))):
                found = answer(queries.take(rows[part]), k, keep_seen)
                items[rows[part]] = found.items
                scores[rows[part]] = found.scores
        return Ranking(items, scores)

    @torch.no_grad()
    def _search(self, queries: Queries, k: int, keep_seen: bool) -> Ranking:
        seen = queries.histories
        total = len(self.catalogue)
        # Each item of a masked history may take a place in the beam, so it is given that many more.
        widths = np.add.outer(np.zeros_like(seen.lengths) if keep_seen else seen.lengths, self._widths(k))
        beam = beam_search(self.network.tree, self._steps(queries), tensor(widths, self.device))
        found = self.network.index.items.take(beam.nodes.cpu().numpy())
        rows = beam.queries.cpu().numpy()[found.rows]
        scores = beam.scores.cpu().numpy()[found.rows]
        wanted = keep_seen | ~np.isin(rows * total + found.values, seen.rows * total + seen.values)
        ranking = first_k(rows[wanted], found.values[wanted], scores[wanted], len(queries), k)
        hidden = 0 if keep_seen else np.bincount(sorted_set(seen.rows * total + seen.values) // total)
        if not self._warned and ((ranking.items != NO_ITEM).sum(axis=1) < np.minimum(k, total - hidden)).any():
            self._warned = True
            logger.warning("The beam found fewer than %d items for some histories. Widen the first beam_widths.", k)
        return ranking
