"""The generator's network: one token for each item in, one code for each level out.

The choice among a prefix's children is a softmax of dot products. One side is the history's state, through that
level's head. The other describes the child: by its code and the mean features of the items under it or, with no item
features, by its codes alone. The history is read once, however wide the beam.
"""

from collections.abc import Sequence
from functools import cached_property, partial

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional

from recsmith.models.generative.history_bias import Familiarity, Reading
from recsmith.models.generative.products import paired_products
from recsmith.models.generative.search import QueryEncoder
from recsmith.models.generative.sid_network import SidNetwork, SidSettings
from recsmith.models.generative.tree import grouped_log_softmax
from recsmith.nn.hardware import tensor
from recsmith.nn.layers import Dropout, Transformer, frozen, small_weights
from recsmith.nn.packing import Packed
from recsmith.sid.kmeans import group_means
from recsmith.training.batches import Batch
from recsmith.training.settings import TransformerShape

_GATHER_COST = 10
"""Scoring one gathered node costs about as much as this many nodes in a whole level's matrix product."""
_HISTORY_DROPOUT = 0.1
"""So that a search can be answered for a user with no history."""


class GeneratorSettings(TransformerShape, SidSettings):
    validation_users: int = Field(default=5_000, ge=1)
    item_features: bool = Field(default=True, description="false: codes alone, with no parameters for each item")


def _mlp(inputs: int, dim: int) -> nn.Module:
    return nn.Sequential(nn.Linear(inputs, dim), nn.GELU(), nn.Linear(dim, dim))


class GeneratorNetwork(SidNetwork):
    def __init__(
        self, codes: Tensor, levels: Sequence[int], features: Tensor | None, settings: GeneratorSettings, search: bool
    ) -> None:
        super().__init__(codes)
        dim = settings.dim
        self.features = None if features is None else frozen(features)
        self.code_embeddings = nn.ParameterList(small_weights(size, dim) for size in levels)
        if features is None:
            self.prefix_mixers = nn.ModuleList(nn.Sequential(nn.LayerNorm(dim), _mlp(dim, dim)) for _ in levels)
        else:
            self.feature_map = small_weights(dim, features.shape[1])
        self.input_norm = nn.LayerNorm(dim)
        self.input_dropout = Dropout(settings.input_dropout)
        self.encoder = Transformer(dim, settings.layers, settings.heads, settings.dropout, settings.max_length)
        self.heads = nn.ModuleList(_mlp(dim, dim) for _ in levels)
        self.output_dropout = Dropout(settings.output_dropout)
        self.familiarity = Familiarity(len(levels))
        if search:
            self.query = QueryEncoder(dim)
            self.query_mixer = _mlp(2 * dim, dim)

    @cached_property
    def _node_features(self) -> list[Tensor]:
        if self.features is None:
            return []
        features = self.features.cpu().numpy()
        means = (group_means(features, level.of_item, len(level.code)) for level in self.index.levels)
        return [tensor(mean, self.codes.device) for mean in means]

    def states(self, packed: Packed) -> Tensor:
        parts = [
            functional.embedding(self.codes[packed.items, level], table)
            for level, table in enumerate(self.code_embeddings)
        ]
        if self.features is not None:
            features = functional.embedding(packed.items, self.features)
            parts.insert(0, functional.linear(features, self.feature_map).float())
        return self.encoder(self.input_dropout(self.input_norm(sum(parts[1:], start=parts[0]))), packed)

    def searching(self, states: Tensor, texts: Sequence[str | None]) -> Tensor:
        """The states of users who have also typed these."""
        if self.training:
            states = states * (torch.rand(len(states), 1, device=states.device) >= _HISTORY_DROPOUT)
        typed = self.query(texts)
        return states + typed + self.query_mixer(torch.cat([states, typed], dim=1))

    def loss(self, batch: Batch) -> Tensor:
        states = self.states(batch.inputs)
        targets = batch.targets
        if batch.texts is not None:
            states = self.searching(states, batch.texts)
        reading = Reading.of_batch(states, batch.inputs)
        return -(self.log_likelihood(reading, targets.items) * targets.weights).sum() / len(states)

    def log_likelihood(self, reading: Reading, items: Tensor) -> Tensor:
        """The log-probability of the SID of each of `items[q]`, after history q."""
        # The zero keeps a catalogue of one SID, where nothing is ever chosen, attached to the weights.
        return self.follow(partial(self.step, reading), items) + 0 * reading.states[0, 0].float()

    def step(self, reading: Reading, depth: int, rows: Tensor, nodes: Tensor) -> Tensor:
        """The log-probability of each node given its parent, after the history in the same place of `rows`."""
        level = self.tree[depth]
        states = reading.states
        contested = (level.family_size[nodes] > 1).nonzero()[:, 0]
        log_probabilities = torch.zeros(len(nodes), device=nodes.device)  # an only child is certain
        if not len(contested):
            return log_probabilities
        heads = self.output_dropout(states + self.heads[depth](states)).float()
        rows = rows[contested]
        nodes = nodes[contested]
        familiar = self.familiarity(reading, depth, level)
        families, family = torch.unique_consecutive(rows * level.parents + level.parent[nodes], return_inverse=True)
        parents = families % level.parents
        pairs = int((level.first_child[parents + 1] - level.first_child[parents]).sum())
        if len(states) * len(level) <= _GATHER_COST * pairs:
            found = self._whole_level(heads, depth, familiar).flatten()[nodes * len(states) + rows]
        else:
            by_sibling, starts = self._siblings(heads, depth, families // level.parents, parents, familiar)
            found = by_sibling[starts[family] + nodes - level.first_child[level.parent[nodes]]]
        return log_probabilities.index_put((contested,), found)

    def _whole_level(self, heads: Tensor, depth: int, familiar: tuple[Tensor, Tensor]) -> Tensor:
        """(nodes, states) log-probabilities."""
        level = self.tree[depth]
        (places, biases) = familiar
        vectors = self._level_vectors(depth)
        with torch.autocast(heads.device.type, enabled=self.training and torch.is_autocast_enabled(heads.device.type)):
            logits = (vectors @ heads.T).float()
        logits.index_put_((places % len(level), places // len(level)), biases, accumulate=True)
        return grouped_log_softmax(logits, level.parent, level.parents)

    def _siblings(
        self, heads: Tensor, depth: int, rows: Tensor, parents: Tensor, familiar: tuple[Tensor, Tensor]
    ) -> tuple[Tensor, Tensor]:
        """The log-probabilities of every child of each parent, flat, and where each parent's start."""
        (owner, nodes, starts) = self.tree[depth].children(parents)
        (places, biases) = familiar
        rows = rows[owner]
        asked = rows * len(self.tree[depth]) + nodes
        if self.training:
            distinct, nodes = nodes.unique(return_inverse=True)
            vectors = self._node_vectors(depth, distinct)
        else:
            vectors = self._level_vectors(depth)
        logits = paired_products(heads, vectors, rows, nodes)
        if len(places):
            nearest = torch.searchsorted(places, asked).clamp_(max=len(places) - 1)
            hits = (places[nearest] == asked).nonzero()[:, 0]
            logits = logits.index_add(0, hits, biases[nearest[hits]])
        return grouped_log_softmax(logits, owner, len(parents)), starts

    def _level_vectors(self, depth: int) -> Tensor:
        def compute() -> Tensor:
            return self._node_vectors(depth, torch.arange(len(self.tree[depth]), device=self.codes.device))

        return compute() if self.training else self.kept(f"level {depth}", compute)

    def _node_vectors(self, depth: int, nodes: Tensor) -> Tensor:
        own = functional.embedding(self.tree[depth].code[nodes], self.code_embeddings[depth])
        if self.features is not None:
            features = functional.embedding(nodes, self._node_features[depth])
            return own + functional.linear(features, self.feature_map).float()
        prefix = own
        for above in reversed(range(depth)):
            nodes = self.tree[above + 1].parent[nodes]
            prefix = prefix + functional.embedding(self.tree[above].code[nodes], self.code_embeddings[above])
        # Scaled to start as small as the embeddings do.
        return own + 0.1 * self.prefix_mixers[depth](prefix).float()
