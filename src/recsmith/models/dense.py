"""Networks that score an item by the dot product of its vector with the hidden state of the history.

Two terms are added to that product. The repeat bias is one learned number for items that are in the history. The
content match is the cosine between an item's content and the history's, with a weight that validation chooses.
"""

from functools import reduce
from typing import NamedTuple, TypeVar

import numpy as np
import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional

from recsmith.core.arrays import Floats, Ints, Ragged, chunks
from recsmith.core.kernels import kernel
from recsmith.core.settings import Settings
from recsmith.models.base import TrainingData
from recsmith.models.imputation import impute_vectors
from recsmith.models.network import Network
from recsmith.models.neural import NeuralModel
from recsmith.models.records import Details
from recsmith.models.settings import ModelSettings
from recsmith.nn.hardware import to_tensor
from recsmith.nn.layers import Dropout
from recsmith.nn.packing import Packed
from recsmith.nn.products import linear, sample_products
from recsmith.training.batches import Batch, Targets
from recsmith.training.losses import Candidates, Logits, item_cross_entropy

_BIAS_SCALE = 20.0
"""Adam moves a weight by about the learning rate in each update, and the repeat bias has several units to go."""
_GATHER_COST = 4
"""Scoring one gathered candidate costs about as much as this many items in a matrix product."""
_GPU_GATHER_COST = 40
_SCORES_AT_ONCE = 1 << 21
_MATCH_WEIGHTS = (1.0, 2.0, 3.0, 4.5, 6.5, 9.0, 13.0, 18.0)
MATCH_RECENCY = 0.7
_CLEARLY_WORSE = 0.995


class DenseSettings(Settings):
    """The settings of the softmax over items."""

    negatives: int = Field(
        default=1024, ge=1, description="How many uniformly drawn items join a batch's own in the softmax."
    )
    repeat_bias: bool = Field(default=True, description="Learn one number that is added to the scores of recent items.")


class MatchSettings(Settings):
    """The settings of a network that has content vectors."""

    match_weight: float | None = Field(
        default=None,
        ge=0,
        description="The weight of an item's content cosine with the history. None lets validation choose.",
    )


class _DotProduct(NamedTuple):
    """One term of the score: a vector for each query, and one for each item."""

    queries: Tensor
    items: Tensor


class DenseNetwork(Network):
    """A subclass writes `hidden_states` and `item_vectors`, and gets the loss and the scores."""

    match_weight: Tensor

    def __init__(self, items: int, settings: ModelSettings) -> None:
        super().__init__(items)
        dense = settings.select(DenseSettings)
        self.negatives = dense.negatives
        # Without it, the item vectors spend much of their capacity on saying "not what was just bought".
        self.repeat = nn.Parameter(torch.zeros(()), requires_grad=dense.repeat_bias)
        self.output_dropout = Dropout(settings.output_dropout)
        self.register_buffer("match_weight", torch.zeros(()))

    @property
    def repeat_bias(self) -> Tensor:
        """What is added to the score of an item that is in the history."""
        return self.repeat * _BIAS_SCALE

    @property
    def content(self) -> Tensor | None:
        """Each item's frozen content vector, if the network has any."""
        return None

    @property
    def has_content_match(self) -> bool:
        """Whether the content match has a part in the scores."""
        return self.content is not None and bool(self.match_weight)

    def set_tuned_weights(self, details: Details) -> None:
        self.match_weight.fill_(details.get("match_weight", 0.0))

    def item_vectors(self, items: Tensor) -> Tensor:
        """Return the vectors that hidden states are multiplied by, for these item indices."""
        raise NotImplementedError

    def move_items(self, items: Tensor, offsets: Tensor) -> None:
        """Add an offset to the vector of each of some items, if the network has content."""
        raise NotImplementedError

    def place_new_items(self) -> None:
        new_items = (self.counts == 0).nonzero()[:, 0]
        if self.content is not None and len(new_items):
            vectors = self.catalogue_vectors()
            self.move_items(
                new_items, impute_vectors(vectors, self.content, self.counts, new_items) - vectors[new_items]
            )

    def catalogue_vectors(self) -> Tensor:
        """Return every item's vector. They are cached, so this must not be called while the weights change."""

        def compute() -> Tensor:
            return self.item_vectors(torch.arange(len(self.counts), device=self.counts.device)).float()

        return self.cached("vectors", compute)

    def measure_similarity(self, item: int) -> Tensor:
        def compute() -> Tensor:
            vectors = self.catalogue_vectors()
            return functional.normalize(vectors - vectors.mean(dim=0), dim=1)  # what all items share says nothing

        directions = self.cached("directions", compute)
        return directions @ directions[item]

    def describe(self) -> Details:
        """Return the weights of the two added terms."""
        return {"repeat_bias": self.repeat_bias.item(), "match_weight": self.match_weight.item()}

    def draw_candidates(
        self, inputs: Packed, targets: Targets, seen: tuple[Tensor, Tensor] | None = None
    ) -> Candidates:
        """Draw the items of one batch's softmax.

        `seen` pairs rows of the targets with the events that they have seen. By default, there is a row for each event,
        which has seen itself and the events before it.
        """
        pairs = inputs.causal_pairs() if seen is None else seen
        total_events = self.cached("events", self.counts.sum)
        return Candidates.draw(inputs, targets, pairs, self.counts, self.negatives, total_events)

    def logits(self, states: Tensor, candidates: Candidates) -> Logits:
        """Return the training logits of the candidates. The content match has no part in them."""
        vectors = self.item_vectors(candidates.items).float()
        return Logits(self.output_dropout(states).float(), vectors, self.repeat_bias)

    def loss(self, batch: Batch) -> Tensor:
        candidates = self.draw_candidates(batch.inputs, batch.targets)
        return self.measure_loss(self.hidden_states(batch.inputs), candidates, batch.targets)

    def measure_loss(self, states: Tensor, candidates: Candidates, targets: Targets) -> Tensor:
        """Return the mean loss of the targets that follow these hidden states."""
        return item_cross_entropy(self.logits(states, candidates), candidates, targets)

    def score(self, states: Tensor, recent: Ragged, candidates: Tensor | None) -> Tensor:
        """Score the candidates, or else the catalogue, for the hidden states after the histories `recent`."""
        terms = [_DotProduct(states, self.catalogue_vectors())]
        content = self.content
        if self.match_weight and content is not None:
            content = self.cached(f"content in {content.dtype}", content.contiguous)
            terms.append(_DotProduct(self.match_weight * _average_content(recent, content), content))
        if self.new_item_bias and content is not None:
            is_new = self.cached("new items", lambda: (self.counts == 0).float()[:, None])
            terms.append(_DotProduct(states.new_full((len(states), 1), self.new_item_bias), is_new))
        items = len(self.counts)
        with torch.autocast(states.device.type, enabled=False):  # bfloat16 scores would be full of false ties
            if candidates is None:
                return self._score_catalogue(terms, recent, slice(None))
            if items > (_GATHER_COST if states.is_cpu else _GPU_GATHER_COST) * candidates.shape[1]:
                return self._score_gathered(terms, recent, candidates)
            parts = chunks(len(states), _SCORES_AT_ONCE // items)
            return torch.cat([self._score_catalogue(terms, recent, rows).gather(1, candidates[rows]) for rows in parts])

    def _score_catalogue(self, terms: list[_DotProduct], recent: Ragged, rows: slice) -> Tensor:
        scores = reduce(Tensor.add_, (linear(term.queries[rows], term.items) for term in terms))
        seen = recent.take(rows)
        scores[to_tensor(seen.rows, scores.device), to_tensor(seen.values, scores.device)] += self.repeat_bias
        return scores

    def _score_gathered(self, terms: list[_DotProduct], recent: Ragged, candidates: Tensor) -> Tensor:
        counts = candidates.new_full((len(candidates),), candidates.shape[1])
        columns = candidates.flatten()
        products = (sample_products(term.queries, term.items, counts, columns) for term in terms)
        scores = reduce(Tensor.add_, products).view(candidates.shape)
        if scores.is_cpu:
            bias = np.float32(self.repeat_bias.item())
            _add_to_repeats(scores.numpy(), candidates.contiguous().numpy(), recent.values, recent.offsets, bias)
            return scores
        seen = to_tensor(recent.padded(), candidates.device)
        for rows in chunks(len(seen), _SCORES_AT_ONCE // max(1, candidates.shape[1])):
            scores[rows] += self.repeat_bias * (candidates[rows, :, None] == seen[rows, None]).any(dim=2)
        return scores


@kernel
def _add_to_repeats(scores: Floats, candidates: Ints, events: Ints, offsets: Ints, bias: np.float32) -> None:
    """Add the bias to the score of each candidate that is in its own history."""
    is_repeat = np.empty(candidates.shape[1], np.bool_)
    for row in range(len(candidates)):
        is_repeat[:] = False
        for item in events[offsets[row] : offsets[row + 1]]:
            for column in range(len(is_repeat)):
                is_repeat[column] |= candidates[row, column] == item
        for column in range(len(is_repeat)):
            scores[row, column] += bias * is_repeat[column]


def _average_content(recent: Ragged, content: Tensor) -> Tensor:
    """Return the direction of each history's content, with later events counting for more."""
    ages = recent.lengths[recent.rows] - 1 - recent.positions
    items = to_tensor(recent.values, content.device)
    starts = to_tensor(recent.offsets[:-1], content.device)
    weights = to_tensor(MATCH_RECENCY**ages, content.device).float()
    sums = functional.embedding_bag(items, content, starts, mode="sum", per_sample_weights=weights)
    return functional.normalize(sums, dim=1)


DenseNetworkT = TypeVar("DenseNetworkT", bound=DenseNetwork)


def tune_match_weight(model: NeuralModel[DenseNetworkT], data: TrainingData, score: float) -> float:
    """Raise the weight of the content match until validation stops improving on `score`, and return the best score.

    The weight is not trained with the rest: on events that it has learned by heart, a network has no use for it.
    """
    network = model.network
    if network.content is None:
        return score
    given = model.settings.select(MatchSettings).match_weight
    if given is not None:
        network.match_weight.fill_(given)
        return data.validate(model)
    best_weight = 0.0
    best_score = score
    for weight in _MATCH_WEIGHTS:
        network.match_weight.fill_(weight)
        score = data.validate(model)
        if score > best_score:
            best_weight = weight
            best_score = score
        elif score < _CLEARLY_WORSE * best_score:
            break
    network.match_weight.fill_(best_weight)
    return best_score
