"""What `generator` with no item features becomes on a streamed log: it holds nothing for single items."""

import math
from collections.abc import Callable
from functools import partial
from typing import ClassVar, cast

import numpy as np
import torch
from torch import Tensor

from recsmith.core.arrays import NO_ITEM, Bools, Ragged, chunks, spans
from recsmith.core.catalogue import Catalogue
from recsmith.core.errors import InputError
from recsmith.core.ranking import Ranking, rank_candidates
from recsmith.core.recommender import Recommender
from recsmith.core.semantic_ids import format_levels
from recsmith.core.sid_index import IndexedCatalogue, SidIndex
from recsmith.core.split import Queries, Split
from recsmith.evaluation.evaluator import Evaluator
from recsmith.models.base import Model, TrainingData
from recsmith.models.generative.beam import beam_search
from recsmith.models.generative.beam_widths import BeamSettings, remark_on_widths
from recsmith.models.generative.generator import encode_queries
from recsmith.models.generative.indexed_network import IndexedNetwork, list_levels
from recsmith.models.generative.sid_network import PREFIXES_AT_ONCE, list_candidates
from recsmith.models.neural import NeuralModel
from recsmith.models.priors import SWITCHED_OFF
from recsmith.models.records import Details, FitRecord, ModelState, Structure
from recsmith.models.registry import STREAMED_KIND
from recsmith.models.sequential.sasrec import AttentionSettings
from recsmith.models.settings import adapt_defaults
from recsmith.nn.hardware import to_tensor
from recsmith.parallel.sizing import require_memory

_CHILDREN_AT_ONCE = 1 << 21
_BYTES_A_LOGIT = 16
_BYTES_A_WEIGHT = 24
"""The weight, its gradient, Adam's two moments, the moving average and the best average."""
_LARGEST_CELL = 1 << 62


class StreamedGenerator(NeuralModel[IndexedNetwork]):
    """Generates the SID of the next item from the codes of the history, within a SID index."""

    kind = STREAMED_KIND
    reads_streams = True
    settings_groups = (BeamSettings, AttentionSettings)
    defaults: ClassVar = {"beam_width": 300, "lookahead": 1, "batch_events": 1024, **SWITCHED_OFF}
    _has_remarked_on_widths = False

    @property
    def _table(self) -> IndexedCatalogue:
        return cast(IndexedCatalogue, self.catalogue)

    def resolve_settings(self, split: Split, base: Model | None, start: Model | None) -> None:
        super().resolve_settings(split, base, start)
        levels = cast(IndexedCatalogue, split.catalogue).index.levels
        self.settings.select(BeamSettings).check_depth(len(levels), "generator")
        most_events = _LARGEST_CELL // math.prod(levels) // 2
        if self.settings.batch_events > most_events:
            raise InputError(f"generator: with SIDs of {format_levels(levels)}, batch_events may be {most_events:,}.")

    def check_as_start(self, split: Split, owner: str) -> None:
        if split.catalogue.fingerprint != self.catalogue.fingerprint:
            raise InputError(f"{owner}: the model to start from was trained on a stream with another SID table.")

    def check_refit(self, split: Split) -> None:
        raise InputError("A generator from a streamed log cannot be refitted. Use `run --warm-start` on the newer log.")

    def beam_width(self, k: int) -> int:
        return self._choose_widths(k + self._table.largest_group - 1)[-1]

    def _choose_widths(self, k: int) -> list[int]:
        """Only the last level grows to k. A prefix of an earlier one may have thousands of children to score."""
        *first, last = self.settings.select(BeamSettings).choose_widths(len(self._table.index.levels), 1)
        return [*first, max(k, last)]

    def _choose_defaults(self, histories: Ragged) -> dict[str, float]:
        return adapt_defaults(self.settings_type, histories)

    def _make_validation(self, evaluator: Evaluator) -> Callable[[Recommender], float]:
        """Among millions of items hits are too rare to choose by, and a search would use up a short time budget."""
        holdout = evaluator.holdout
        first_targets = holdout.targets.values[holdout.targets.offsets[:-1], None]
        return lambda model: math.exp(model.score(holdout.queries, first_targets).mean())

    def _fit(self, data: TrainingData) -> FitRecord:
        record = self._train(data)
        record.validation_score = None  # the run measures its own metric
        record.selected_by = "validation likelihood"
        record.validation_users = len(data.validation_queries)
        return self._finish(record)

    def _initialise_network(self, data: TrainingData) -> None:
        self._structure, self.network = self._build_network(data)
        if data.start is not None:
            self._start_from(cast(StreamedGenerator, data.start).network, data.label)
        self.network.to(self.device)
        if self.device.type == "cpu":
            self._require_memory(data.label)

    def _start_from(self, earlier: IndexedNetwork, label: str) -> None:
        weights = earlier.state_dict()
        shapes = {name: weight.shape for name, weight in self.network.state_dict().items()}
        if shapes != {name: weight.shape for name, weight in weights.items()}:
            raise InputError(f"{label}: the model to start from has another dim, max_length or number of layers.")
        self.network.load_state_dict(weights)
        self._structure["warm_start"] = True

    def _require_memory(self, label: str) -> None:
        logits = self.settings.batch_events * self.settings.lookahead * self.network.count_logits()
        needed = _BYTES_A_LOGIT * logits + _BYTES_A_WEIGHT * sum(weight.numel() for weight in self.network.parameters())
        require_memory(f"Training {label}", needed, f"Lower {label}.batch_events or {label}.dim.")

    def _build_network(self, data: TrainingData) -> tuple[Structure, IndexedNetwork]:
        return {"levels": list(self._table.index.levels), "content": []}, IndexedNetwork(self._table, self.settings)

    def _rebuild_network(self, state: ModelState[Tensor]) -> IndexedNetwork:
        return IndexedNetwork(self._table, self.settings)

    def _hash_item_inputs(self, catalogue: Catalogue) -> str:
        return catalogue.fingerprint

    def _describe(self) -> Details:
        table = self._table
        return {"levels": list(table.index.levels), "sids": table.fingerprint, "distinct_sids": table.node_counts[-1]}

    def _find_answerable(self, queries: Queries) -> Bools:
        return np.ones(len(queries), np.bool_)

    def _score(self, queries: Queries, candidates: Tensor | None) -> Tensor:
        items = list_candidates(candidates, len(queries), len(self.catalogue), self.device)
        scores = torch.empty(items.shape, device=self.device)
        for rows in chunks(len(queries), PREFIXES_AT_ONCE // items.shape[1]):
            states, seen = encode_queries(self, queries.take(rows))
            for columns in chunks(items.shape[1], PREFIXES_AT_ONCE):
                scores[rows, columns] = self.network.log_likelihood(states, seen, items[rows, columns])
        return scores

    def _recommend(self, queries: Queries, k: int, keep_seen: bool) -> Ranking:
        parents = (1, *self._choose_widths(k)[:-1])
        widest = max(count * size for count, size in zip(parents, self.network.levels, strict=True))
        parts = chunks(len(queries), _CHILDREN_AT_ONCE // widest)
        return Ranking.concatenate([self._search(queries.take(rows), k, None, keep_seen) for rows in parts])

    def _recommend_among(self, queries: Queries, k: int, allowed: Bools, keep_seen: bool) -> Ranking:
        parts = chunks(len(queries), 1)  # each query walks a tree of its own
        return Ranking.concatenate([self._search(queries.take(row), k, allowed[row][0], keep_seen) for row in parts])

    @torch.no_grad()
    def _search(self, queries: Queries, k: int, allowed: Bools | None, keep_seen: bool) -> Ranking:
        index = self._table.index
        if allowed is not None:
            index = SidIndex.from_sorted(index.sids[allowed], index.levels)
        histories = queries.histories
        hidden = histories.tail(0) if keep_seen else Ragged.from_pairs(histories.rows, histories.values, len(queries))
        # Each hidden item may use up a place in the beam.
        widths = to_tensor(np.array(self._choose_widths(k)) + hidden.lengths[:, None], self.device)
        least_items = to_tensor(k + hidden.lengths, self.device)
        beam = beam_search(
            list_levels(index),
            partial(self.network.score_step, *encode_queries(self, queries)),
            widths,
            least_items=None if self.settings.fixed_widths and allowed is None else least_items,
        )
        starts, counts = self._table.index.find_items(len(index.levels) - 1, beam.nodes.cpu().numpy())
        items = spans(starts, counts)
        rows = np.repeat(beam.queries.cpu().numpy(), counts)
        scores = np.repeat(beam.scores.cpu().numpy(), counts)
        total = len(self.catalogue)
        is_kept = ~np.isin(rows * total + items, hidden.rows * total + hidden.values)
        if allowed is not None:
            is_kept &= allowed[items]
        ranking = rank_candidates(rows[is_kept], items[is_kept], scores[is_kept], len(queries), k)
        if allowed is None and not self._has_remarked_on_widths:
            is_short = bool(((ranking.items != NO_ITEM).sum(axis=1) < np.minimum(k, total - hidden.lengths)).any())
            self._has_remarked_on_widths = remark_on_widths(k, self._choose_widths(k), beam.added_widths, is_short)
        return ranking
