"""The generator's network: one token for each item in, one code for each level out.

The choice among a prefix's children is a softmax of dot products. One side is the history's hidden state, through that
level's head. The other describes the child: by its code and the mean features of the items under it or, with no item
features, by its codes alone. The history is encoded once, however wide the beam.
"""

from collections.abc import Sequence
from functools import cached_property, partial

import torch
from torch import Tensor, nn
from torch.nn import functional

from recsmith.core.arrays import Ragged, chunks
from recsmith.models.generative.history_bias import HistoryBias, SeenItems, SparseBias
from recsmith.models.generative.history_skip import HistorySkip
from recsmith.models.generative.query_encoder import QueryEncoder
from recsmith.models.generative.siblings import score_among_siblings
from recsmith.models.generative.sid_network import SidNetwork
from recsmith.models.sequential.sasrec import AttentionSettings, SelfAttention
from recsmith.models.settings import ModelSettings
from recsmith.nn.hardware import pad_to_common_length, to_tensor
from recsmith.nn.layers import Dropout, freeze, make_small_weights
from recsmith.nn.packing import Packed, pack
from recsmith.nn.parameters import ParameterRoles
from recsmith.nn.products import sample_products
from recsmith.nn.sparse_ops import grouped_log_softmax, paired_products, picked_log_softmax
from recsmith.sid.kmeans import average_by_group
from recsmith.training.batches import Batch

_GATHER_COST = 10
"""Scoring one gathered node costs about as much as this many nodes in a whole level's matrix product."""
_NODES_AT_ONCE = 1 << 15
_MOST_CACHED_VALUES = 1 << 28
"""A level whose vectors would take more than 1 GB has them computed as they are needed."""
_HISTORY_DROPOUT = 0.1
"""Training sometimes hides the history, so that a search can be answered for a user who has none."""
_PREFIX_SCALE = 0.1
"""It makes the description of a prefix start as small as the embeddings do."""


def make_mlp(inputs: int, dim: int) -> nn.Module:
    """Make two linear layers with a GELU between them."""
    return nn.Sequential(nn.Linear(inputs, dim), nn.GELU(), nn.Linear(dim, dim))


class GeneratorNetwork(SidNetwork):
    """Self-attention over the history, and a head for each level of the SIDs."""

    def __init__(
        self,
        codes: Tensor,
        levels: Sequence[int],
        features: Tensor | None,
        settings: ModelSettings,
        search: bool,
        history_bias: bool = True,
        history_skip: bool = False,
    ) -> None:
        super().__init__(codes)
        dim = settings.dim
        self.features = None if features is None else freeze(features)
        self.code_embeddings = nn.ParameterList(make_small_weights(size, dim) for size in levels)
        self.parameter_roles = ParameterRoles(growing=("code_embeddings",))
        if features is None:
            self.prefix_mixers = nn.ModuleList(nn.Sequential(nn.LayerNorm(dim), make_mlp(dim, dim)) for _ in levels)
        else:
            self.feature_map = make_small_weights(dim, features.shape[1])
        self.input_norm = nn.LayerNorm(dim)
        self.input_dropout = Dropout(settings.input_dropout)
        self.encoder = SelfAttention(settings.select(AttentionSettings))
        self.heads = nn.ModuleList(make_mlp(dim, dim) for _ in levels)
        self.output_dropout = Dropout(settings.output_dropout)
        self.familiarity = HistoryBias(len(levels)) if history_bias else None  # the name is a key in stored weights
        self.history_skip = HistorySkip(len(levels), settings.input_dropout) if history_skip else None
        if search:
            self.query = QueryEncoder(dim)
            self.query_mixer = make_mlp(2 * dim, dim)

    @property
    def history_bias(self) -> HistoryBias | None:
        """The bias for prefixes that the history has visited, if the network has one."""
        return self.familiarity

    def hidden_states(self, packed: Packed) -> Tensor:
        return self.encoder(self._embed(packed), packed)

    def last_hidden_states(self, histories: Ragged) -> Tensor:
        packed = pack(histories, self.counts.device)
        return self.encoder.encode_last(self._embed(packed), packed)

    def _embed(self, packed: Packed) -> Tensor:
        parts = [
            functional.embedding(self.codes[packed.items, depth], table)
            for depth, table in enumerate(self.code_embeddings)
        ]
        if self.features is not None:
            features = functional.embedding(packed.items, self.features)
            parts.insert(0, functional.linear(features, self.feature_map).float())
        inputs = sum(parts[1:], start=parts[0])
        return self.input_dropout(self.input_norm(inputs))

    def add_queries(self, states: Tensor, texts: Sequence[str | None]) -> Tensor:
        """Mix what each user searched for into their hidden state."""
        if self.training:
            keeps_history = torch.rand(len(states), 1, device=states.device) >= _HISTORY_DROPOUT
            states = states * keeps_history
        queries = self.query(texts)
        return states + queries + self.query_mixer(torch.cat([states, queries], dim=1))

    def loss(self, batch: Batch) -> Tensor:
        states = self.hidden_states(batch.inputs)
        seen = SeenItems.from_batch(batch.inputs)
        if batch.is_opening is not None:
            states = states.masked_fill(batch.is_opening[:, None], 0)
            seen = seen.clear(batch.is_opening)
        if batch.texts is not None:
            states = self.add_queries(states, batch.texts)
        likelihoods = self.log_likelihood(states, seen, batch.targets.items)
        return -(likelihoods * batch.targets.weights).sum() / len(states)

    def log_likelihood(self, states: Tensor, seen: SeenItems, items: Tensor) -> Tensor:
        """Return the log-probability of the SID of each of `items[q]`, after history q."""
        # The zero keeps a catalogue of one SID, where nothing is ever chosen, attached to the weights.
        return self.sum_steps(partial(self.score_step, states, seen), items) + 0 * states[0, 0].float()

    def score_step(self, states: Tensor, seen: SeenItems, depth: int, rows: Tensor, nodes: Tensor) -> Tensor:
        """Return the log-probability of each `nodes[i]` given its parent, after history `rows[i]`."""
        level = self.tree[depth]
        if len(level) == level.parent_count or not len(nodes):
            return torch.zeros(len(nodes), device=nodes.device)  # an only child is certain
        if nodes.is_cpu and not torch.is_grad_enabled():
            heads, bias = self._prepare_step(states, seen, depth)
            multiply = partial(self._multiply_with_nodes, heads, depth)
            return score_among_siblings(self.index.levels[depth], rows, nodes, bias, multiply)

        log_probabilities = torch.zeros(len(nodes), device=nodes.device)
        has_siblings = (level.sibling_counts[nodes] > 1).nonzero()[:, 0]
        if len(has_siblings) == 0:
            return log_probabilities
        # At the last levels, few histories have anything to choose.
        choosing, rows = rows[has_siblings].unique_consecutive(return_inverse=True)
        if len(choosing) < len(states):
            states = states.index_select(0, pad_to_common_length(choosing))
            seen = seen.take(choosing)
        heads, bias = self._prepare_step(states, seen, depth)
        found = self._score_with_tensors(heads, depth, rows, nodes[has_siblings], bias)
        return log_probabilities.index_put((has_siblings,), found)

    def _prepare_step(self, states: Tensor, seen: SeenItems, depth: int) -> tuple[Tensor, SparseBias]:
        """Return each history's vector for one level, and what the history adds to that level's logits."""
        level = self.tree[depth]
        heads = self.output_dropout(states + self.heads[depth](states)).float()
        if self.history_skip is not None:
            heads = heads + self.history_skip(seen, len(states), depth, level, self.code_embeddings[depth])
        bias = SparseBias.empty(heads.device) if self.history_bias is None else self.history_bias(seen, depth, level)
        return heads, bias

    def _score_with_tensors(self, heads: Tensor, depth: int, rows: Tensor, nodes: Tensor, bias: SparseBias) -> Tensor:
        """Score nodes that have siblings, in operations that have gradients and run on a GPU."""
        level = self.tree[depth]
        if self.training and level.parent_count == 1:
            return picked_log_softmax(heads, self._embed_level(depth), *bias, rows * len(level) + nodes)

        # One softmax is needed for each distinct pair of a history and a parent.
        pairs, pair_of_node = (rows * level.parent_count + level.parent[nodes]).unique_consecutive(return_inverse=True)
        parents = pairs % level.parent_count
        logits_needed = int((level.first_child[parents + 1] - level.first_child[parents]).sum())
        if len(heads) * len(level) <= _GATHER_COST * logits_needed and (self.training or self._is_cached(depth)):
            return self._score_whole_level(heads, depth, bias).flatten()[nodes * len(heads) + rows]
        by_child, starts = self._score_children(heads, depth, pairs // level.parent_count, parents, bias)
        return by_child[starts[pair_of_node] + nodes - level.first_child[level.parent[nodes]]]

    def _score_whole_level(self, heads: Tensor, depth: int, bias: SparseBias) -> Tensor:
        """Return the log-probability of every node after every history, as (nodes, histories)."""
        level = self.tree[depth]
        vectors = self._embed_level(depth)
        device_type = heads.device.type
        with torch.autocast(device_type, enabled=self.training and torch.is_autocast_enabled(device_type)):
            logits = (vectors @ heads.T).float()
        logits.index_put_((bias.indices % len(level), bias.indices // len(level)), bias.values, accumulate=True)
        return grouped_log_softmax(logits, level.parent, level.parent_count)

    def _score_children(
        self, heads: Tensor, depth: int, rows: Tensor, parents: Tensor, bias: SparseBias
    ) -> tuple[Tensor, Tensor]:
        """Return the log-probabilities of every child of each parent, flat, and where each parent's begin."""
        level = self.tree[depth]
        parent_of_child, children, starts = level.children(parents)
        rows = rows[parent_of_child]
        if self.training:
            distinct, vector_of_child = children.unique(return_inverse=True)
            vectors = self._embed_nodes(depth, pad_to_common_length(distinct))
            logits = paired_products(heads, vectors, rows, vector_of_child)
        else:
            logits = self._multiply_with_nodes(heads, depth, rows.bincount(), children)
        if len(bias.indices):
            wanted = rows * len(level) + children
            nearest = torch.searchsorted(bias.indices, wanted).clamp_(max=len(bias.indices) - 1)
            hits = (bias.indices[nearest] == wanted).nonzero()[:, 0]
            logits = logits.index_add(0, hits, bias.values[nearest[hits]])
        return grouped_log_softmax(logits, parent_of_child, len(parents)), starts

    def _multiply_with_nodes(self, heads: Tensor, depth: int, counts: Tensor, nodes: Tensor) -> Tensor:
        """At inference, multiply each `heads[i]` with the vectors of the next `counts[i]` of the nodes."""
        if self._is_cached(depth):
            return sample_products(heads[: len(counts)], self._embed_level(depth), counts, nodes)
        rows = torch.repeat_interleave(counts)
        products = heads.new_empty(len(nodes))
        for part in chunks(len(nodes), _NODES_AT_ONCE):
            distinct, vector_of_node = nodes[part].unique(return_inverse=True)
            counts = rows[part].bincount(minlength=len(heads))
            products[part] = sample_products(heads, self._embed_nodes(depth, distinct), counts, vector_of_node)
        return products

    def _is_cached(self, depth: int) -> bool:
        """Tell whether inference keeps a vector for every node of a level. An only child never needs one."""
        level = self.tree[depth]
        if len(level) <= _NODES_AT_ONCE:
            return True
        most_have_siblings = len(level) >= 2 * level.parent_count
        return most_have_siblings and len(level) * self.code_embeddings[depth].shape[1] <= _MOST_CACHED_VALUES

    def _embed_level(self, depth: int) -> Tensor:
        nodes = torch.arange(len(self.tree[depth]), device=self.codes.device)
        if self.training:
            return self._embed_nodes(depth, nodes)

        def compute() -> Tensor:
            table = self.code_embeddings[depth]
            vectors = table.new_empty(len(nodes), table.shape[1])
            for part in chunks(len(nodes), _NODES_AT_ONCE):
                vectors[part] = self._embed_nodes(depth, nodes[part])
            return vectors

        return self.cached(f"level {depth}", compute)

    def _embed_nodes(self, depth: int, nodes: Tensor) -> Tensor:
        own = functional.embedding(self.tree[depth].code[nodes], self.code_embeddings[depth])
        if self.features is not None:
            features = functional.embedding(nodes, self.cast_once(f"features {depth}", self._node_features[depth]))
            return own + functional.linear(features, self.feature_map).float()
        prefix = own
        for above in reversed(range(depth)):
            nodes = self.tree[above + 1].parent[nodes]
            prefix = prefix + functional.embedding(self.tree[above].code[nodes], self.code_embeddings[above])
        return own + _PREFIX_SCALE * self.prefix_mixers[depth](prefix).float()

    @cached_property
    def _node_features(self) -> list[Tensor]:
        """For each level, the mean features of the items under each node."""
        if self.features is None:
            return []
        features = self.features.cpu().numpy()
        means = (average_by_group(features, level.of_item, len(level.code)) for level in self.index.levels)
        return [to_tensor(mean, self.codes.device) for mean in means]
