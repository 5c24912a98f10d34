"""Incremental decoding of a language model down the prefix tree of SIDs, with tree attention.

All of a query's prefixes lie side by side in one row, after its history, and a mask lets each see only that history and
its own ancestors. So the history is read once, and its keys and values are never copied for each hypothesis.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from recsmith.core.arrays import NO_ITEM, Ragged
from recsmith.models.generative.language_network import Prompt, TokenNetwork
from recsmith.nn.decoding import IncrementalDecoder
from recsmith.nn.hardware import to_tensor
from recsmith.nn.packing import to_additive_mask


@dataclass(frozen=True, eq=False)
class _Prefixes:
    """The prefixes that were decoded last, of all queries. At first, each query has one: the empty prefix."""

    ids: Tensor
    """(prefixes,): `query * nodes in the level + node`, ascending."""
    states: Tensor
    """(prefixes, width): the hidden state that predicts each one's next code."""
    can_attend: Tensor
    """(prefixes, cached tokens): which tokens of its query's row each one sees."""


class TreeSteps(ABC):
    """A `StepScorer` for one batch of queries. It keeps a key-value cache, so call it once for each level, in order."""

    def __init__(self, network: TokenNetwork, histories: Ragged, texts: Sequence[str | None] | None = None) -> None:
        self._network = network
        self._query_count = len(histories)
        items = to_tensor(histories.padded(), network.codes.device)
        prompt = network.build_prompt(items.clamp(min=0), items != NO_ITEM, texts)
        states, can_attend = self._read_prompt(prompt)
        self._prefixes = _Prefixes(torch.arange(len(items), device=items.device), states, can_attend)

    def __call__(self, depth: int, queries: Tensor, nodes: Tensor) -> Tensor:
        level = self._network.tree[depth]
        log_probabilities = torch.zeros(len(nodes), device=nodes.device)
        uncertain = self._network.has_several_sids[depth][level.parent[nodes]].nonzero()[:, 0]
        if not len(uncertain):
            return log_probabilities
        queries = queries[uncertain]
        nodes = nodes[uncertain]

        # Siblings share their parent's state, so each query's distinct parents are decoded once.
        prefix_ids, prefix_of_node = (queries * level.parent_count + level.parent[nodes]).unique(return_inverse=True)
        if depth > 0:
            self._prefixes = self._extend_prefixes(depth, prefix_ids)
        by_code = self._network.predict_codes(depth, self._prefixes.states, prefix_ids % level.parent_count)
        log_probabilities[uncertain] = by_code[prefix_of_node, level.code[nodes]]
        return log_probabilities

    def _extend_prefixes(self, depth: int, ids: Tensor) -> _Prefixes:
        """Decode prefixes of `depth` codes, each of which adds one code to one of the present prefixes."""
        level = self._network.tree[depth - 1]
        queries = ids // len(level)
        nodes = ids % len(level)
        parents = torch.searchsorted(self._prefixes.ids, queries * level.parent_count + level.parent[nodes])

        counts = torch.bincount(queries, minlength=self._query_count)
        row_length = int(counts.max())
        is_filled = torch.arange(row_length, device=ids.device) < counts[:, None]  # (queries, row length)
        tokens = _pad_into_rows(self._network.embed_codes(depth - 1, level.code[nodes]), is_filled)

        # A new token sees what its parent saw, and itself.
        sees_cached = _pad_into_rows(self._prefixes.can_attend[parents], is_filled)
        sees_new = torch.eye(row_length, dtype=torch.bool, device=ids.device).expand(self._query_count, -1, -1)
        can_attend = torch.cat([sees_cached, sees_new], dim=2)
        states = self._decode(depth, tokens, can_attend, is_filled)
        return _Prefixes(ids, states, can_attend[is_filled])

    @abstractmethod
    def _read_prompt(self, prompt: Prompt) -> tuple[Tensor, Tensor]:
        """Fill the cache, and return the `states` and `can_attend` of each query's empty prefix."""

    @abstractmethod
    def _decode(self, depth: int, tokens: Tensor, can_attend: Tensor, is_filled: Tensor) -> Tensor:
        """Add tokens to the cache, and return the hidden states of those that are not padding, as (prefixes, width).

        Args:
            depth: The level whose codes the states will predict.
            tokens: (queries, new tokens, width).
            can_attend: (queries, new tokens, cached and new tokens).
            is_filled: (queries, new tokens): false for padding.
        """


def _pad_into_rows(values: Tensor, is_filled: Tensor) -> Tensor:
    """Spread values of shape (prefixes, width) over (queries, row length, width), with zeros where there is none."""
    rows = values.new_zeros(*is_filled.shape, values.shape[1])
    rows[is_filled] = values
    return rows


class DecoderSteps(TreeSteps):
    """Steps a decoder-only backbone through its own forward pass."""

    def _read_prompt(self, prompt: Prompt) -> tuple[Tensor, Tensor]:
        queries, length = prompt.mask.shape
        self._decoder = IncrementalDecoder(self._network.backbone, length + len(self._network.tree) - 1)
        self._prompt_lengths = prompt.mask.sum(dim=1)
        device = prompt.tokens.device
        positions = torch.arange(length, device=device)
        causal = (positions <= positions[:, None]).expand(queries, -1, -1)
        last_slots = torch.arange(queries, device=device) * length + self._prompt_lengths - 1
        return self._decoder.extend(prompt.tokens, causal, positions[None], last_slots), prompt.mask

    def _decode(self, depth: int, tokens: Tensor, can_attend: Tensor, is_filled: Tensor) -> Tensor:
        # A query's new tokens are alternatives to each other, so they all have the same position.
        positions = (self._prompt_lengths[:, None] + depth - 1).expand(-1, tokens.shape[1])
        return self._decoder.extend(tokens, can_attend, positions, is_filled.flatten().nonzero()[:, 0])


class T5Steps(TreeSteps):
    """Steps a T5's decoder layer by layer: its own forward pass takes a token's index in the row as its position.

    Each layer has two caches, both of shape (2, queries, heads, tokens, head width): the keys and values of the encoded
    prompt, and those of the tokens decoded so far.
    """

    def _read_prompt(self, prompt: Prompt) -> tuple[Tensor, Tensor]:
        backbone = self._network.backbone
        blocks = backbone.decoder.block
        encoded = backbone.encoder(inputs_embeds=prompt.tokens, attention_mask=prompt.mask).last_hidden_state
        self._cross_caches = [_project_keys_and_values(block.layer[1].EncDecAttention, encoded) for block in blocks]
        self._cross_mask = to_additive_mask(prompt.mask[:, None, None], torch.float32)
        self._self_caches = [cache[..., :0, :] for cache in self._cross_caches]  # empty, and of the right shape
        self._cached_depths: list[int] = []
        # Only the first layer holds the relative position bias, of shape (heads, levels, levels). All layers use it.
        levels = len(self._network.tree)
        self._position_bias = blocks[0].layer[0].SelfAttention.compute_bias(levels, levels)[0]

        sees_itself = torch.ones_like(prompt.mask[:, :1])
        states = self._decode(0, self._network.embed_start(len(encoded)), sees_itself[:, None], sees_itself)
        return states, sees_itself

    def _decode(self, depth: int, tokens: Tensor, can_attend: Tensor, is_filled: Tensor) -> Tensor:
        self._cached_depths += [depth] * tokens.shape[1]
        position_bias = self._position_bias[:, depth, None, self._cached_depths]
        self_mask = to_additive_mask(can_attend[:, None], torch.float32) + position_bias
        decoder = self._network.backbone.decoder
        states = tokens
        for number, block in enumerate(decoder.block):
            self_layer, cross_layer, feed_forward = block.layer
            normed = self_layer.layer_norm(states)
            new_entries = _project_keys_and_values(self_layer.SelfAttention, normed)
            self._self_caches[number] = torch.cat([self._self_caches[number], new_entries], dim=-2)
            states = states + _attend(self_layer.SelfAttention, normed, self._self_caches[number], self_mask)

            normed = cross_layer.layer_norm(states)
            states = states + _attend(cross_layer.EncDecAttention, normed, self._cross_caches[number], self._cross_mask)
            states = feed_forward(states)  # it has its own norm and residual connection
        return decoder.final_layer_norm(states)[is_filled]


def make_steps(network: TokenNetwork, histories: Ragged, texts: Sequence[str | None]) -> TreeSteps:
    """Read the histories, and return the steps that suit the network's backbone."""
    steps_type = T5Steps if network.backbone.config.is_encoder_decoder else DecoderSteps
    return steps_type(network, histories, texts)


def _split_heads(attention: Any, values: Tensor) -> Tensor:
    """Reshape (queries, tokens, width) to (queries, heads, tokens, head width)."""
    return values.unflatten(-1, (attention.n_heads, -1)).transpose(1, 2)


def _project_keys_and_values(attention: Any, states: Tensor) -> Tensor:
    keys = _split_heads(attention, attention.k(states))
    values = _split_heads(attention, attention.v(states))
    return torch.stack([keys, values])


def _attend(attention: Any, states: Tensor, cache: Tensor, mask: Tensor) -> Tensor:
    """Apply one of T5's attention layers to cached keys and values. T5 does not scale its attention logits."""
    keys, values = cache
    projected = _split_heads(attention, attention.q(states))
    attended = functional.scaled_dot_product_attention(projected, keys, values, mask, scale=1.0)
    return attention.o(attended.transpose(1, 2).flatten(2))
