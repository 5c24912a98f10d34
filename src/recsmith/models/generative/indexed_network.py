"""The network of a generator whose SID table is an index on disk. Nothing in it grows with the table.

`GeneratorNetwork` describes every child by its whole prefix, which is too slow where a parent has thousands. Here the
parent goes into the history's side of the dot product, and a child is its code's embedding alone.
"""

import math
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn import functional

from recsmith.core.sid_index import IndexedCatalogue, SidIndex
from recsmith.models.generative.beam import Children
from recsmith.models.generative.history_bias import HistoryBias, SeenItems, SparseBias
from recsmith.models.generative.network import make_mlp
from recsmith.models.network import Network
from recsmith.models.sequential.sasrec import AttentionSettings, SelfAttention
from recsmith.models.settings import ModelSettings
from recsmith.nn.hardware import to_tensor
from recsmith.nn.layers import Dropout, make_small_weights
from recsmith.nn.packing import Packed
from recsmith.nn.products import sample_products
from recsmith.nn.sparse_ops import grouped_log_softmax, paired_products
from recsmith.training.batches import Batch

_FULL_ONE_IN = 10
_HISTORY_DROPOUT = 0.02
"""Training sometimes hides the history, so that a user who has none gets the popular SIDs."""


@dataclass(frozen=True, eq=False)
class IndexLevel:
    """A `SearchLevel` of an index. The index itself stays on the CPU."""

    index: SidIndex
    depth: int

    def __len__(self) -> int:
        return math.prod(self.index.levels[: self.depth + 1])

    def find_nodes(self, items: Tensor) -> Tensor:
        sids = to_tensor(self.index.sids[items.cpu().numpy()], items.device)
        return sids // self.index.count_sids_under(self.depth)

    def count_items(self, nodes: Tensor) -> Tensor:
        _, counts = self.index.find_items(self.depth, nodes.flatten().cpu().numpy())
        return to_tensor(counts, nodes.device).view(nodes.shape)

    def children(self, parents: Tensor) -> Children:
        found = self.index.list_children(self.depth, parents.cpu().numpy())
        return Children(*(to_tensor(part, parents.device) for part in (found.rows, found.values, found.offsets[:-1])))


def list_levels(index: SidIndex) -> list[IndexLevel]:
    """Return the levels of the prefix tree."""
    return [IndexLevel(index, depth) for depth in range(len(index.levels))]


class IndexedNetwork(Network):
    """Self-attention over the history, and for each level a head that reads the codes chosen so far."""

    def __init__(self, catalogue: IndexedCatalogue, settings: ModelSettings) -> None:
        super().__init__(items=0)
        dim = settings.dim
        self.levels = catalogue.index.levels
        self.tree = list_levels(catalogue.index)
        parent_counts = (1, *catalogue.node_counts[:-1])
        self.mean_children = [nodes / above for nodes, above in zip(catalogue.node_counts, parent_counts, strict=True)]
        self.code_embeddings = nn.ParameterList(make_small_weights(size, dim) for size in self.levels)
        self.input_norm = nn.LayerNorm(dim)
        self.input_dropout = Dropout(settings.input_dropout)
        self.encoder = SelfAttention(settings.select(AttentionSettings))
        self.prefix_norm = nn.LayerNorm(dim)
        self.heads = nn.ModuleList(make_mlp(2 * dim if depth else dim, dim) for depth in range(len(self.levels)))
        self.output_dropout = Dropout(settings.output_dropout)
        self.history_bias = HistoryBias(len(self.levels))

    def is_full(self, depth: int) -> bool:
        """Tell whether a level's softmax is over all its codes, and not only over those that lead to an item.

        Where parents have a good part of the codes as children, listing those costs more than scoring them all.
        """
        return self.mean_children[depth] * _FULL_ONE_IN >= self.levels[depth]

    def count_logits(self) -> float:
        """Estimate the logits of one SID. One that is gathered counts as several of a matrix product."""
        sizes = zip(self.levels, self.mean_children, strict=True)
        return sum(min(size, children * _FULL_ONE_IN) for size, children in sizes)

    def operations_per_event(self) -> tuple[float, float]:
        layers = sum(weight.numel() for part in (self.encoder, self.heads) for weight in part.parameters())
        size = layers + self.count_logits() * self.code_embeddings[0].shape[1]
        return 6.0 * size, 2.0 * size

    def hidden_states(self, packed: Packed) -> Tensor:
        inputs = self._embed_prefixes(len(self.levels), self.tree[-1].find_nodes(packed.items))
        return self.encoder(self.input_dropout(self.input_norm(inputs)), packed)

    def loss(self, batch: Batch) -> Tensor:
        states = self.hidden_states(batch.inputs)
        is_hidden = torch.rand(len(states), device=states.device) < _HISTORY_DROPOUT
        seen = SeenItems.from_batch(batch.inputs).clear(is_hidden)
        likelihoods = self.log_likelihood(states.masked_fill(is_hidden[:, None], 0), seen, batch.targets.items)
        return -(likelihoods * batch.targets.weights).sum() / len(states)

    def log_likelihood(self, states: Tensor, seen: SeenItems, items: Tensor) -> Tensor:
        """Return the log-probability of the SID of each of `items[q]`, after history q."""
        rows = torch.arange(len(items), device=items.device).repeat_interleave(items.shape[1])
        score_step = partial(self.score_step, states, seen)
        steps = [score_step(level.depth, rows, level.find_nodes(items.flatten())) for level in self.tree]
        return torch.stack(steps).sum(dim=0).view(items.shape)

    def score_step(self, states: Tensor, seen: SeenItems, depth: int, rows: Tensor, nodes: Tensor) -> Tensor:
        """Return the log-probability of each `nodes[i]` given its parent, after history `rows[i]`.

        A *cell* numbers a history with a node, and a *pair* a history with a parent. Each pair needs one softmax.
        """
        level = self.tree[depth]
        size = self.levels[depth]
        cells = rows * len(level) + nodes
        runs, run_of_cell = (cells // size).unique_consecutive(return_inverse=True)
        pairs, pair_of_run = runs.unique(return_inverse=True)
        parent_count = len(level) // size
        heads = self._make_heads(states[pairs // parent_count], depth, pairs % parent_count)
        bias = self.history_bias(seen, depth, level)
        if self.is_full(depth):
            return self._score_codes(heads, depth, pairs, bias)[pair_of_run[run_of_cell], nodes % size]

        pair_of_child, children, starts = level.children(pairs % parent_count)
        codes = children % size
        table = self.code_embeddings[depth]
        if self.training:
            logits = paired_products(heads.float(), table, pair_of_child, codes)
        else:
            logits = sample_products(heads.float(), table, starts.diff(append=starts.new_tensor([len(codes)])), codes)
        cell_of_child = pairs[pair_of_child] * size + codes
        places, found = _find_among(cell_of_child, bias.indices)
        logits = logits.index_add(0, places, bias.values[found])
        return grouped_log_softmax(logits, pair_of_child, len(pairs))[torch.searchsorted(cell_of_child, cells)]

    def _score_codes(self, heads: Tensor, depth: int, pairs: Tensor, bias: SparseBias) -> Tensor:
        size = self.levels[depth]
        logits = functional.linear(heads, self.code_embeddings[depth]).float()
        places, found = _find_among(pairs, bias.indices // size)
        logits.index_put_((places, bias.indices[found] % size), bias.values[found], accumulate=True)
        return logits.log_softmax(dim=1)

    def _make_heads(self, states: Tensor, depth: int, parents: Tensor) -> Tensor:
        inputs = states
        if depth:
            inputs = torch.cat([states, self.prefix_norm(self._embed_prefixes(depth, parents))], dim=1)
        return self.output_dropout(states + self.heads[depth](inputs))

    def _embed_prefixes(self, length: int, prefixes: Tensor) -> Tensor:
        """Sum the embeddings of the codes of some packed prefixes."""
        parts = []
        for depth in reversed(range(length)):
            parts.append(functional.embedding(prefixes % self.levels[depth], self.code_embeddings[depth]))
            prefixes = prefixes // self.levels[depth]
        return sum(parts[1:], start=parts[0])


def _find_among(ascending: Tensor, wanted: Tensor) -> tuple[Tensor, Tensor]:
    """Return the places of those wanted values that are present, and which they are."""
    places = torch.searchsorted(ascending, wanted).clamp_(max=len(ascending) - 1)
    found = (ascending[places] == wanted).nonzero()[:, 0]
    return places[found], found
