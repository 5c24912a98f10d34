"""The generator's network: one token for each item in, one code for each level out.

The choice among a prefix's children is a softmax of dot products. One side is the history's state, through that
level's head. The other describes the child: the embedding of its code, and the mean features of the items under it.
The history is read once, however wide the beam.
"""

from collections.abc import Sequence
from functools import cached_property, partial

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional

from recsmith.core.arrays import chunks
from recsmith.generative.sid_network import SidNetwork, SidSettings
from recsmith.generative.tree import grouped_log_softmax
from recsmith.sid.kmeans import group_means
from recsmith.training.batches import Batch
from recsmith.training.hardware import tensor
from recsmith.training.layers import Dropout, Transformer, frozen, small_weights
from recsmith.training.packing import Packed
from recsmith.training.settings import TransformerShape

_GATHER_COST = 10
"""Scoring one gathered node costs about as much as this many nodes in a whole level's matrix product."""
_PAIRS_AT_ONCE = 1 << 13


class GeneratorSettings(TransformerShape, SidSettings):
    validation_users: int = Field(default=5_000, ge=1)


class GeneratorNetwork(SidNetwork):
    def __init__(self, codes: Tensor, levels: Sequence[int], features: Tensor, settings: GeneratorSettings) -> None:
        super().__init__(codes)
        dim = settings.dim
        self.features = frozen(features)
        self.code_embeddings = nn.ParameterList(small_weights(size, dim) for size in levels)
        self.feature_map = small_weights(dim, features.shape[1])
        self.input_norm, self.input_dropout = nn.LayerNorm(dim), Dropout(settings.input_dropout)
        self.encoder = Transformer(dim, settings.layers, settings.heads, settings.dropout, settings.max_length)
        self.heads = nn.ModuleList(nn.Sequential(nn.Linear(dim, dim), nn.GELU(), nn.Linear(dim, dim)) for _ in levels)
        self.output_dropout = Dropout(settings.output_dropout)

    @cached_property
    def _node_features(self) -> list[Tensor]:
        features = self.features.cpu().numpy()
        means = (group_means(features, level.of_item, len(level.code)) for level in self.index.levels)
        return [tensor(mean, self.codes.device) for mean in means]

    def states(self, packed: Packed) -> Tensor:
        tokens = functional.linear(self.features[packed.items], self.feature_map).float()
        for level, table in enumerate(self.code_embeddings):
            tokens = tokens + functional.embedding(self.codes[packed.items, level], table)
        return self.encoder(self.input_dropout(self.input_norm(tokens)), packed)

    def loss(self, batch: Batch) -> Tensor:
        states, targets = self.states(batch.inputs), batch.targets
        return -(self.log_likelihood(states, targets.items) * targets.weights).sum() / len(states)

    def log_likelihood(self, states: Tensor, items: Tensor) -> Tensor:
        """The log-probability of the SID of each of `items[q]`, after `states[q]`."""
        # The zero keeps a catalogue of one SID, where nothing is ever chosen, attached to the weights.
        return self.follow(partial(self.step, states), items) + 0 * states[0, 0].float()

    def step(self, states: Tensor, depth: int, rows: Tensor, nodes: Tensor) -> Tensor:
        """The log-probability of each node given its parent, after the state in the same place of `rows`."""
        level = self.tree[depth]
        contested = (level.family_size[nodes] > 1).nonzero()[:, 0]
        log_probabilities = torch.zeros(len(nodes), device=nodes.device)  # an only child is certain
        if not len(contested):
            return log_probabilities
        heads = self.output_dropout(states + self.heads[depth](states)).float()
        rows, nodes = rows[contested], nodes[contested]
        families, family = torch.unique_consecutive(rows * level.parents + level.parent[nodes], return_inverse=True)
        parents = families % level.parents
        pairs = int((level.first_child[parents + 1] - level.first_child[parents]).sum())
        if len(states) * len(level) <= _GATHER_COST * pairs:
            found = self._whole_level(heads, depth).flatten()[nodes * len(states) + rows]
        else:
            by_sibling, starts = self._siblings(heads, depth, families // level.parents, parents)
            found = by_sibling[starts[family] + nodes - level.first_child[level.parent[nodes]]]
        return log_probabilities.index_put((contested,), found)

    def _whole_level(self, heads: Tensor, depth: int) -> Tensor:
        """(nodes, states) log-probabilities."""
        level = self.tree[depth]
        vectors = self._level_vectors(depth)
        with torch.autocast(heads.device.type, enabled=self.training and torch.is_autocast_enabled(heads.device.type)):
            logits = (vectors @ heads.T).float()
        return grouped_log_softmax(logits, level.parent, level.parents)

    def _siblings(self, heads: Tensor, depth: int, rows: Tensor, parents: Tensor) -> tuple[Tensor, Tensor]:
        """The log-probabilities of every child of each parent, flat, and where each parent's start."""
        owner, nodes, starts = self.tree[depth].children(parents)
        if self.training:
            distinct, nodes = nodes.unique(return_inverse=True)
            vectors = self._node_vectors(depth, distinct)
        else:
            vectors = self._level_vectors(depth)
        parts = chunks(len(nodes), len(nodes) if self.training else _PAIRS_AT_ONCE)
        logits = [
            (heads.index_select(0, rows[owner[part]]) * vectors.index_select(0, nodes[part])).sum(1) for part in parts
        ]
        return grouped_log_softmax(torch.cat(logits), owner, len(parents)), starts

    def _level_vectors(self, depth: int) -> Tensor:
        def compute() -> Tensor:
            return self._node_vectors(depth, torch.arange(len(self.tree[depth]), device=self.codes.device))

        return compute() if self.training else self.kept(f"level {depth}", compute)

    def _node_vectors(self, depth: int, nodes: Tensor) -> Tensor:
        described = functional.linear(self._node_features[depth][nodes], self.feature_map).float()
        return described + functional.embedding(self.tree[depth].code[nodes], self.code_embeddings[depth])
