"""What the models that generate Semantic IDs share: their table, and the beam search through it."""

from abc import abstractmethod
from copy import copy
from pathlib import Path
from typing import ClassVar, Self, TypeVar

import numpy as np
import polars as pl
import torch
from torch import Tensor

from recsmith.core.arrays import NO_ITEM, Bools, Floats, Ints, chunks, sort_unique
from recsmith.core.catalogue import Catalogue, find_indices
from recsmith.core.errors import InputError
from recsmith.core.hashing import in_hash_order
from recsmith.core.ranking import Ranking, rank_candidates, top_k
from recsmith.core.recommender import Signal
from recsmith.core.semantic_ids import SemanticIds
from recsmith.core.settings import Settings
from recsmith.core.split import Queries, Split
from recsmith.data.sid_tables import read_semantic_ids
from recsmith.io.tables.sources import source_of
from recsmith.models.base import Model, TrainingData
from recsmith.models.content_signals import list_content
from recsmith.models.generative.beam import StepScorer, beam_search
from recsmith.models.generative.beam_widths import BeamSettings, remark_on_widths
from recsmith.models.generative.sid_network import PREFIXES_AT_ONCE, SidNetwork, list_candidates
from recsmith.models.generative.sid_table import (
    SidSettings,
    build_own_table,
    check_same_build,
    choose_levels,
    extend_to_new_items,
    resize_state,
)
from recsmith.models.neural import NeuralModel
from recsmith.models.records import Details, FitRecord, ModelState, Structure
from recsmith.models.sequential.features import ItemFeatures
from recsmith.nn.hardware import to_tensor
from recsmith.sid.inspect import describe_usage

SidNetworkT = TypeVar("SidNetworkT", bound=SidNetwork)


class SidModel(NeuralModel[SidNetworkT]):
    """A model that generates the SID of the next item. If the catalogue has no SIDs, it builds its own."""

    can_search = True
    settings_groups: ClassVar[tuple[type[Settings], ...]] = (SidSettings, BeamSettings)
    _has_remarked_on_widths = False
    _table_to_keep: SemanticIds | None = None
    """A table whose items keep their SIDs in the next training, which is a refit."""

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
        """Serve a later state of the model's SID table, without training again.

        Args:
            sids: A bundle, a table's file or a table. Items that the model knows must have kept their SIDs.

        Returns:
            A copy of the model that can read and recommend the appended items, and not the retired ones.

        Example:
            >>> table = recsmith.SidBundle.load("sids").table
            >>> coded = split.with_catalogue(split.catalogue.with_sids(table))
            >>> model = recsmith.Generator(dim=16, item_features=False, max_epochs=1).fit(coded)
            >>> later, _ = recsmith.append_sids(recsmith.SidBundle.load("sids"), (["new"], split.catalogue.vectors[:1]))
            >>> len(model.with_sids(later.table).catalogue) - len(model.catalogue)
            1
        """
        table = sids if isinstance(sids, SemanticIds) else read_semantic_ids(source_of(sids, "SIDs")).table
        table = table.take(find_indices(table.ids, in_hash_order(table.ids)))
        check_same_build(self.semantic_ids, table)
        rows = find_indices(self.catalogue.ids, table.ids)
        titles = self.catalogue.titles
        if titles is not None:
            titles = titles.gather(pl.Series(rows).replace(NO_ITEM, None))
        model = copy(self)
        model.catalogue = Catalogue(table.ids, titles)
        model._restore(resize_state(ModelState(self._structure, self.network.state_dict()), table, rows))
        model._priors = self._priors.reindex(find_indices(table.ids, self.catalogue.ids), len(table.ids))
        return model

    def keep_sids_of(self, earlier: Self) -> None:
        """Make the next `refit` keep the SIDs of an earlier refit of this model, in place of this model's own.

        Args:
            earlier: That refit. Its table may have items that this model's lacks.
        """
        self._table_to_keep = earlier.semantic_ids

    def resolve_settings(self, split: Split, base: Model | None, start: Model | None) -> None:
        super().resolve_settings(split, base, start)
        given = self._get_given_table(split.catalogue)
        if given is not None and self.settings.select(SidSettings) != SidSettings():
            raise InputError(
                f"{self.kind}: levels and collisions shape the SIDs that it builds, but `sids=` gives it some."
            )

    def beam_width(self, k: int) -> int:
        # Items that share a SID are tied, so there must be room for all of them, wherever among the first k they begin.
        largest_group = int(self.network.index.items.lengths.max())
        return self._choose_widths(k + largest_group - 1)[-1]

    def _complete_catalogue(self, catalogue: Catalogue) -> Catalogue:
        # Of a stored model that does not say, one with no base can only have been given its SIDs.
        if catalogue.sids is None and self._structure.get("given_sids", self.record.base_train_seconds == 0):
            return catalogue.with_sids(self._table_to_keep or self.semantic_ids)
        return catalogue

    def _refit(self, data: TrainingData, selected: Self) -> FitRecord:
        self._table_to_keep = selected._table_to_keep or selected.semantic_ids
        record = super()._refit(data, selected)
        self._table_to_keep = None
        return record

    def _hash_item_inputs(self, catalogue: Catalogue) -> str | None:
        given = self._get_given_table(catalogue)
        return None if given is None else given.fingerprint

    def _prepare_table(self, data: TrainingData) -> tuple[Structure, Tensor]:
        """Return what the structure says of the table to train on, and its codes."""
        table = data.group.on_main_process(lambda: self._choose_table(data))  # unlike CPUs would build unlike tables
        self.settings.select(BeamSettings).check_depth(len(table.levels), self.kind)
        structure = {
            "levels": list(table.levels),
            "has_suffix": table.has_suffix,
            "sids": table.fingerprint,
            "given_sids": self._get_given_table(data.catalogue) is not None,
            "search": data.texts is not None,
            "content": self._list_content(data),
        }
        return structure, to_tensor(table.codes)

    def _choose_table(self, data: TrainingData) -> SemanticIds:
        given = self._get_given_table(data.catalogue)
        start = self._get_start(data)
        earlier = self._table_to_keep or (None if start is None else start.semantic_ids)
        settings = self.settings
        if given is not None:
            table = given
        elif earlier is not None:
            table = extend_to_new_items(earlier, data.catalogue.ids, self._make_sid_features(data), settings.seed)
        else:
            levels = settings.levels or self._choose_levels(len(data.catalogue))
            table = build_own_table(data, self._make_sid_features(data), levels, settings.collisions, settings.seed)
        if earlier is not None:
            check_same_build(earlier, table)
        return table

    def _can_rank_new_items(self, data: TrainingData) -> bool:
        return self._get_given_table(data.catalogue) is not None or super()._can_rank_new_items(data)

    def _describe(self) -> Details:
        table = self.semantic_ids
        last_before_suffix = self.network.index.levels[-2 if table.has_suffix else -1]
        return {
            "levels": list(table.levels),
            "has_suffix": table.has_suffix,
            "sids": self._structure["sids"],
            "distinct_sids_before_suffix": len(last_before_suffix.code),
            "usage": describe_usage(table),
        }

    def _choose_widths(self, k: int) -> list[int]:
        return self.settings.select(BeamSettings).choose_widths(len(self._structure["levels"]), k)

    def _list_candidates(self, queries: Queries, candidates: Tensor | None) -> Tensor:
        return list_candidates(candidates, len(queries), len(self.catalogue), self.device)

    def _score(self, queries: Queries, candidates: Tensor | None) -> Tensor:
        items = self._list_candidates(queries, candidates)
        scores = torch.empty(items.shape, device=self.device)
        by_length = np.argsort(queries.histories.lengths)  # like lengths together need less padding
        for columns in chunks(items.shape[1], PREFIXES_AT_ONCE):
            for part in chunks(len(queries), self.network.count_queries_at_once(columns.stop - columns.start)):
                score_step = self._make_step_scorer(queries.take(by_length[part]))
                rows = to_tensor(by_length[part], self.device)
                scores[rows, columns] = self.network.sum_steps(score_step, items[rows, columns])
        return scores

    def _count_cells(self, k: int, is_filtered: bool) -> int:
        if is_filtered or not self._priors.is_empty:
            return len(self.catalogue)
        tree = self.network.tree
        parents = (1, *self._choose_widths(k)[:-1])
        children = (count * level.most_children for count, level in zip(parents, tree, strict=True))
        return min(max(k, *children), len(self.catalogue))

    def _recommend(self, queries: Queries, k: int, keep_seen: bool) -> Ranking:
        return self._recommend_among(queries, k, None, keep_seen)

    def _recommend_among(self, queries: Queries, k: int, allowed: Bools | None, keep_seen: bool) -> Ranking:
        answerable = self._find_answerable(queries)
        by_length = np.argsort(queries.histories.lengths, kind="stable")  # like lengths together need less padding
        batch_size = self.network.count_queries_at_once(max(self._choose_widths(k)))
        items = np.empty((len(queries), k), dtype=np.int64)
        scores = np.empty((len(queries), k))
        to_search = by_length[answerable[by_length]]
        by_popularity = np.flatnonzero(~answerable)
        for rows, rank in ((to_search, self._search), (by_popularity, self._rank_without_search)):
            for part in chunks(len(rows), batch_size):
                ranking = rank(queries.take(rows[part]), k, None if allowed is None else allowed[rows[part]], keep_seen)
                items[rows[part]] = ranking.items
                scores[rows[part]] = ranking.scores
        return Ranking(items, scores)

    def _rank_without_search(self, queries: Queries, k: int, allowed: Bools | None, keep_seen: bool) -> Ranking:
        return top_k(self.score(queries), k, None if keep_seen else queries.histories, allowed)

    @torch.no_grad()
    def _search(self, queries: Queries, k: int, allowed: Bools | None, keep_seen: bool) -> Ranking:
        histories = queries.histories
        total = len(self.catalogue)
        widths = np.tile(self._choose_widths(k), (len(queries), 1))
        least_items = np.full(len(queries), k)
        masked: Ints = np.empty(0, dtype=np.int64)  # as row * total + item
        if not keep_seen:
            masked = sort_unique(histories.rows * total + histories.values)
            widths += histories.lengths[:, None]  # each masked item may use up a place in the beam
            least_items += histories.lengths
        priors = None
        if not self._priors.is_empty or allowed is not None:
            priors = self._priors.score(queries, None, total)
            priors.flat[masked] = -np.inf  # a masked item must not draw the beam towards its prefixes
        if priors is not None and allowed is not None:
            priors[~allowed] = -np.inf
            widths = np.maximum(widths, k)  # every prefix that stays then leads to an item, so k are found
        beam = beam_search(
            self.network.tree,
            self.network.guess_new_items(self._make_step_scorer(queries)),
            to_tensor(widths, self.device),
            None if priors is None else to_tensor(priors, self.device),
            None if self.settings.fixed_widths or allowed is not None else to_tensor(least_items, self.device),
        )
        found = self.network.index.items.take(beam.nodes.cpu().numpy())
        rows = beam.queries.cpu().numpy()[found.rows]
        scores = beam.scores.cpu().numpy()[found.rows]
        if priors is not None:
            scores = scores + priors[rows, found.values]
        is_kept = ~np.isin(rows * total + found.values, masked)
        if allowed is not None:
            is_kept &= allowed[rows, found.values]
        ranking = rank_candidates(rows[is_kept], found.values[is_kept], scores[is_kept], len(queries), k)

        expected = np.minimum(k, total - np.bincount(masked // total, minlength=len(queries)))
        is_short = allowed is None and bool(((ranking.items != NO_ITEM).sum(axis=1) < expected).any())
        if not self._has_remarked_on_widths:
            self._has_remarked_on_widths = remark_on_widths(k, self._choose_widths(k), beam.added_widths, is_short)
        return ranking

    # What a subclass must write, besides what `NeuralModel` asks for.

    @abstractmethod
    def _make_step_scorer(self, queries: Queries) -> StepScorer:
        """Encode the queries once, and return the function that scores each step of their search."""

    # What a subclass may replace.

    def _get_given_table(self, catalogue: Catalogue) -> SemanticIds | None:
        """Return the table to use in place of building one."""
        return catalogue.sids

    def _make_sid_features(self, data: TrainingData) -> Floats:
        """Return the vector of each item that its SID is built from."""
        return ItemFeatures.from_base(data).concatenate().numpy()

    def _choose_levels(self, items: int) -> str:
        """Return the shape to build where the setting `levels` gives none."""
        return choose_levels(items)

    def _list_content(self, data: TrainingData) -> list[Signal]:
        """List the content that the model reads, through its features or the SIDs that it builds."""
        return list_content(data.base)
