"""Stepping a language model down the tree of SIDs.

A query's prefixes lie side by side in one row, after its history, and a mask lets each see only that history and its
own ancestors. So the history is read once, and its keys and values are never copied for each beam.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from recsmith.core.arrays import NO_ITEM, Ragged
from recsmith.models.generative.language_network import TokenNetwork
from recsmith.nn.hardware import to_tensor
from recsmith.nn.packing import to_additive_mask


class TreeSteps(ABC):
    """A `StepScorer`, to be called once for each level in turn."""

    def __init__(self, network: TokenNetwork, histories: Ragged, texts: Sequence[str | None] | None = None) -> None:
        self._network = network
        items = to_tensor(histories.padded(), network.codes.device)
        self._rows = torch.arange(len(items), device=items.device)
        self._states, self._visible = self._begin(*network.prompt(items.clamp(min=0), items != NO_ITEM, texts))
        self._prefixes = self._rows
        """Each state's query and node, as one ascending number."""

    @abstractmethod
    def _begin(self, tokens: Tensor, present: Tensor) -> tuple[Tensor, Tensor]:
        """The state that chooses each query's first code, and which of the keys so far it sees."""

    @abstractmethod
    def _extend(self, depth: int, tokens: Tensor, visible: Tensor) -> Tensor:
        """The states of one more token on each of (queries, prefixes), which will choose a code of this depth."""

    def __call__(self, depth: int, queries: Tensor, nodes: Tensor) -> Tensor:
        level = self._network.tree[depth]
        log_probabilities = torch.zeros(len(nodes), device=nodes.device)
        asked = self._network.forks[depth][level.parent[nodes]].nonzero()[:, 0]
        if not len(asked):
            return log_probabilities
        queries = queries[asked]
        nodes = nodes[asked]
        prefixes, prefix = (queries * level.parents + level.parent[nodes]).unique(return_inverse=True)
        if depth:
            self._descend(depth, prefixes // level.parents, prefixes % level.parents)
        self._prefixes = prefixes
        choices = self._network.choices(depth, self._states, prefixes % level.parents)
        return log_probabilities.index_put_((asked,), choices[prefix, level.code[nodes]])

    def _descend(self, depth: int, queries: Tensor, nodes: Tensor) -> None:
        above = self._network.tree[depth - 1]
        counts = torch.bincount(queries, minlength=len(self._rows))
        ancestors = torch.searchsorted(self._prefixes, queries * above.parents + above.parent[nodes])
        filled = torch.arange(int(counts.max()), device=counts.device) < counts[:, None]
        tokens = self._network.token(depth - 1, above.code[nodes])
        seen = self._visible[ancestors]
        grid, earlier = (
            each.new_zeros(*filled.shape, each.shape[1]).index_put_((filled,), each) for each in (tokens, seen)
        )
        itself = torch.eye(filled.shape[1], dtype=torch.bool, device=filled.device).expand(len(filled), -1, -1)
        visible = torch.cat([earlier, itself], dim=2)
        self._states = self._extend(depth, grid, visible)[filled]
        self._visible = visible[filled]


class DecoderSteps(TreeSteps):
    def _begin(self, tokens: Tensor, present: Tensor) -> tuple[Tensor, Tensor]:
        from transformers import DynamicCache

        self._cache = DynamicCache()
        self._lengths = present.sum(dim=1)
        places = torch.arange(tokens.shape[1], device=tokens.device)
        states = self._run(tokens, (places <= places[:, None])[None], places[None])
        return states[self._rows, self._lengths - 1], present

    def _extend(self, depth: int, tokens: Tensor, visible: Tensor) -> Tensor:
        return self._run(tokens, visible, (self._lengths[:, None] + depth - 1).expand(-1, tokens.shape[1]))

    def _run(self, tokens: Tensor, visible: Tensor, positions: Tensor) -> Tensor:
        mask = to_additive_mask(visible[:, None], torch.float32).expand(len(tokens), -1, -1, -1)
        options = {"attention_mask": mask, "position_ids": positions, "cache": self._cache, "use_cache": True}
        return self._network.backbone(inputs_embeds=tokens, **options).last_hidden_state


class T5Steps(TreeSteps):
    """T5's own forward pass takes a token's position from its place in the row, so its layers are called one by one."""

    def _begin(self, tokens: Tensor, present: Tensor) -> tuple[Tensor, Tensor]:
        network = self._network
        blocks = self._network.backbone.decoder.block
        history = network.backbone.encoder(inputs_embeds=tokens, attention_mask=present).last_hidden_state
        self._history = [_keys_and_values(block.layer[1].EncDecAttention, history) for block in blocks]
        self._history_mask = to_additive_mask(present[:, None, None], torch.float32)
        self._own = [each[..., :0, :] for each in self._history]
        self._bias = blocks[0].layer[0].SelfAttention.compute_bias(len(network.tree), len(network.tree))[0]
        self._depths: list[int] = []
        start = (network.start * network.scales[0]).expand(len(tokens), 1, -1)
        itself = torch.ones_like(present[:, :1])
        return self._extend(0, start, itself[:, None])[:, 0], itself

    def _extend(self, depth: int, tokens: Tensor, visible: Tensor) -> Tensor:
        self._depths += [depth] * tokens.shape[1]
        mask = to_additive_mask(visible[:, None], torch.float32) + self._bias[:, depth, None, self._depths]
        decoder = self._network.backbone.decoder
        states = tokens
        for number, block in enumerate(decoder.block):
            own, across, feed_forward = block.layer
            normed = own.layer_norm(states)
            self._own[number] = torch.cat([self._own[number], _keys_and_values(own.SelfAttention, normed)], dim=-2)
            states = states + _attend(own.SelfAttention, normed, self._own[number], mask)
            normed = across.layer_norm(states)
            states = feed_forward(
                states + _attend(across.EncDecAttention, normed, self._history[number], self._history_mask)
            )
        return decoder.final_layer_norm(states)


def _by_head(attention: Any, values: Tensor) -> Tensor:
    return values.unflatten(-1, (attention.n_heads, -1)).transpose(1, 2)


def _keys_and_values(attention: Any, states: Tensor) -> Tensor:
    return torch.stack([_by_head(attention, project(states)) for project in (attention.k, attention.v)])


def _attend(attention: Any, states: Tensor, keys_and_values: Tensor, mask: Tensor) -> Tensor:
    queries = _by_head(attention, attention.q(states))
    mixed = functional.scaled_dot_product_attention(queries, keys_and_values[0], keys_and_values[1], mask, scale=1.0)
    return attention.o(mixed.transpose(1, 2).flatten(2))
