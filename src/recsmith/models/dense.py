"""Models that score an item by the dot product of its vector with the state of the history."""

from typing import Any, Generic, TypeVar

import numpy as np
import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional

from recsmith.core.arrays import Floats, Ints, Ragged, chunks
from recsmith.core.hashing import fingerprint
from recsmith.core.recommender import Recommender
from recsmith.core.settings import Settings
from recsmith.core.split import Queries
from recsmith.models.base import TrainingData
from recsmith.models.neural import Network, NeuralModel
from recsmith.nn.hardware import tensor
from recsmith.nn.layers import Dropout
from recsmith.nn.packing import Packed
from recsmith.training.batches import Batch, Targets
from recsmith.training.losses import Candidates, Logits, item_cross_entropy
from recsmith.training.settings import TrainingSettings

_BIAS_SCALE = 20.0
"""Adam moves a weight by about the learning rate in each update, and the repeat bias has several units to go."""
_GATHER_COST = 40
"""Scoring one gathered candidate costs about as much as this many items in a matrix product."""
_MATCH_WEIGHTS = (1.0, 2.0, 3.0, 4.5, 6.5, 9.0, 13.0, 18.0)
_MATCH_RECENCY = 0.7


class DenseSettings(TrainingSettings):
    negatives: int = Field(default=1024, ge=1, description="uniform draws that join a batch's own items in the softmax")
    repeat_bias: bool = Field(default=True, description="learn one number that is added to the scores of recent items")


class MatchSettings(Settings):
    match_weight: float | None = Field(default=None, ge=0, description="of the content match; by default, validated")


class DenseNetwork(Network):
    match_weight: Tensor

    def __init__(self, items: int, settings: DenseSettings) -> None:
        super().__init__(items)
        self.negatives = settings.negatives
        # Without it, the item vectors spend much of their capacity on saying "not what was just bought".
        self.repeat = nn.Parameter(torch.zeros(()), requires_grad=settings.repeat_bias)
        self.output_dropout = Dropout(settings.output_dropout)
        self.register_buffer("match_weight", torch.zeros(()))

    @property
    def repeat_bias(self) -> Tensor:
        return self.repeat * _BIAS_SCALE

    @property
    def content(self) -> Tensor | None:
        """Each item's frozen content vector, if the network has any."""
        return None

    def item_vectors(self, items: Tensor) -> Tensor:
        raise NotImplementedError

    def catalogue_vectors(self) -> Tensor:
        """Every item's vector. For use between spells of training only."""
        items = len(self.counts)
        device = self.counts.device
        return self.kept("vectors", lambda: self.item_vectors(torch.arange(items, device=device)).float())

    def candidates(self, batch: Batch) -> Candidates:
        return self.draw(batch.inputs, batch.targets, batch.inputs.pairs())

    def draw(self, inputs: Packed, targets: Targets, pairs: tuple[Tensor, Tensor]) -> Candidates:
        return Candidates.draw(
            inputs, targets, pairs, self.counts, self.negatives, self.kept("events", self.counts.sum)
        )

    def logits(self, states: Tensor, candidates: Candidates) -> Logits:
        vectors = self.item_vectors(candidates.items).float()
        return Logits(self.output_dropout(states).float(), vectors, self.repeat_bias)

    def loss(self, batch: Batch) -> Tensor:
        candidates = self.candidates(batch)
        return item_cross_entropy(self.logits(self.states(batch.inputs), candidates), candidates, batch.targets)

    def content_profiles(self, recent: Ragged, content: Tensor) -> Tensor:
        """The direction of each history's content, with later events counting for more."""
        age = np.repeat(recent.lengths, recent.lengths) - 1 - recent.positions
        items, starts, weights = (
            tensor(each, content.device) for each in (recent.values, recent.offsets[:-1], _MATCH_RECENCY**age)
        )
        sums = functional.embedding_bag(items, content, starts, mode="sum", per_sample_weights=weights.float())
        return functional.normalize(sums, dim=1)

    def scores(self, states: Tensor, recent: Ragged, candidates: Tensor | None) -> Tensor:
        """The dot product, plus the repeat bias for `recent` items, plus the content match."""
        device = states.device
        items = len(self.counts)
        terms = [(states, self.catalogue_vectors())]
        if self.match_weight and (content := self.content) is not None:
            terms.append((self.match_weight * self.content_profiles(recent, content), content))

        def whole_catalogue(rows: slice) -> Tensor:
            scores = states[rows] @ terms[0][1].T
            seen = recent.take(rows)
            for left, right in terms[1:]:
                scores.addmm_(left[rows], right.T)
            scores[tensor(seen.rows, device), tensor(seen.values, device)] += self.repeat_bias
            return scores

        def gathered(rows: slice, chosen: Tensor) -> Tensor:
            repeats = (chosen[:, :, None] == tensor(recent.take(rows).padded(), device)[:, None]).any(dim=2)
            products = (
                torch.bmm(left[rows, None], functional.embedding(chosen, right).mT)[:, 0] for left, right in terms
            )
            return sum(products, start=repeats * self.repeat_bias)

        with torch.autocast(device.type, enabled=False):  # bfloat16 scores would be full of false ties
            if candidates is None:
                return whole_catalogue(slice(None))
            if items <= _GATHER_COST * candidates.shape[1]:
                parts = chunks(len(states), (1 << 21) // items)
                return torch.cat([whole_catalogue(rows).gather(1, candidates[rows]) for rows in parts])
            parts = chunks(len(states), (1 << 14) // max(1, candidates.shape[1]))
            return torch.cat([gathered(rows, candidates[rows]) for rows in parts])


SettingsT = TypeVar("SettingsT", bound=DenseSettings, covariant=True)
NetworkT = TypeVar("NetworkT", bound=DenseNetwork)


class DenseModel(NeuralModel[SettingsT, NetworkT], Generic[SettingsT, NetworkT]):
    def _score(self, queries: Queries, candidates: Tensor | None) -> Tensor:
        return self.network.scores(self.read(queries), queries.histories.tail(self.settings.max_length), candidates)

    def _tune(self, data: TrainingData, score: float) -> float:
        """Raise the weight of the content match until validation stops improving.

        It is not trained with the rest: on events that it has learned by heart, a network has no use for it.
        """
        if self.network.content is None or not isinstance(self.settings, MatchSettings):
            return score
        trial = _ReadOnce(self)
        given = self.settings.match_weight
        best = 0.0, score if given is None else -1.0
        for weight in _MATCH_WEIGHTS if given is None else (given,):
            self.network.match_weight.fill_(weight)
            if (score := data.validate(trial)) > best[1]:
                best = weight, score
            elif score < 0.995 * best[1]:
                break
        self.network.match_weight.fill_(best[0])
        return best[1]

    def _details(self) -> dict[str, Any]:
        return {"repeat_bias": self.network.repeat_bias.item(), "match_weight": self.network.match_weight.item()}


class _ReadOnce(Recommender):
    """A model that remembers its states, for validating many weights at the price of one."""

    def __init__(self, model: DenseModel[DenseSettings, Any]) -> None:
        self.catalogue = model.catalogue
        self._model = model
        self._states = dict[str, Tensor]()

    @torch.no_grad()
    def score(self, queries: Queries, candidates: Ints | None = None) -> Floats:
        model = self._model
        recent = queries.histories.tail(self._model.settings.max_length)
        key = fingerprint(recent.values, recent.offsets)
        if key not in self._states:
            self._states[key] = model.read(queries)
        chosen = None if candidates is None else tensor(candidates, model.device).long()
        return model.network.scores(self._states[key], recent, chosen).cpu().numpy()
