"""Models that score an item by the dot product of its vector with the state of the history."""

from typing import Generic, TypeVar

import torch
from pydantic import Field
from torch import Tensor, nn

from recsmith.core.arrays import chunks
from recsmith.core.split import Queries
from recsmith.models.neural import Network, NeuralModel
from recsmith.training.batches import Batch
from recsmith.training.hardware import tensor
from recsmith.training.layers import Dropout
from recsmith.training.losses import Candidates, Logits, item_cross_entropy
from recsmith.training.settings import TrainingSettings

_BIAS_SCALE = 20.0
"""Adam moves a weight by about the learning rate in each update, and the repeat bias has several units to go."""
_GATHER_COST = 40
"""Scoring one gathered candidate costs about as much as this many items in a matrix product."""


class DenseSettings(TrainingSettings):
    negatives: int = Field(default=1024, ge=1, description="uniform draws that join a batch's own items in the softmax")
    repeat_bias: bool = Field(default=True, description="learn one number that is added to the scores of recent items")


class DenseNetwork(Network):
    def __init__(self, items: int, settings: DenseSettings) -> None:
        super().__init__(items)
        self.negatives = settings.negatives
        # Without it, the item vectors spend much of their capacity on saying "not what was just bought".
        self.repeat = nn.Parameter(torch.zeros(()), requires_grad=settings.repeat_bias)
        self.output_dropout = Dropout(settings.output_dropout)

    @property
    def repeat_bias(self) -> Tensor:
        return self.repeat * _BIAS_SCALE

    def item_vectors(self, items: Tensor) -> Tensor:
        raise NotImplementedError

    def catalogue_vectors(self) -> Tensor:
        """Every item's vector. For use between spells of training only."""
        everything = torch.arange(len(self.counts), device=self.counts.device)
        return self.kept("vectors", lambda: self.item_vectors(everything).float())

    def candidates(self, batch: Batch) -> Candidates:
        return Candidates.draw(batch.inputs, batch.targets, self.counts, self.negatives)

    def logits(self, states: Tensor, candidates: Candidates) -> Logits:
        return Logits(
            self.output_dropout(states).float(), self.item_vectors(candidates.items).float(), self.repeat_bias
        )

    def loss(self, batch: Batch) -> Tensor:
        candidates = self.candidates(batch)
        return item_cross_entropy(self.logits(self.states(batch.inputs), candidates), candidates, batch.targets)


SettingsT = TypeVar("SettingsT", bound=DenseSettings, covariant=True)
NetworkT = TypeVar("NetworkT", bound=DenseNetwork)


class DenseModel(NeuralModel[SettingsT, NetworkT], Generic[SettingsT, NetworkT]):
    def _score(self, queries: Queries, candidates: Tensor | None) -> Tensor:
        states, vectors, bias = self.read(queries), self.network.catalogue_vectors(), self.network.repeat_bias
        recent = queries.histories.tail(self.settings.max_length)

        def whole_catalogue(rows: slice) -> Tensor:
            scores, seen = states[rows] @ vectors.T, recent.take(rows)
            scores[tensor(seen.rows, self.device), tensor(seen.values, self.device)] += bias
            return scores

        def gathered(rows: slice, items: Tensor) -> Tensor:
            seen = tensor(recent.take(rows).padded(), self.device)
            repeats = (items[:, :, None] == seen[:, None]).any(dim=2)
            return torch.bmm(vectors[items], states[rows, :, None])[..., 0] + repeats * bias

        with torch.autocast(self.device.type, enabled=False):  # bfloat16 scores would be full of false ties
            if candidates is None:
                return whole_catalogue(slice(None))
            if len(vectors) <= _GATHER_COST * candidates.shape[1]:
                parts = chunks(len(states), (1 << 21) // len(vectors))
                return torch.cat([whole_catalogue(rows).gather(1, candidates[rows]) for rows in parts])
            parts = chunks(len(states), (1 << 14) // max(1, candidates.shape[1]))
            return torch.cat([gathered(rows, candidates[rows]) for rows in parts])
