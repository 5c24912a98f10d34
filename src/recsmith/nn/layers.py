"""Layers that several networks share."""

import math
from typing import cast

import torch
from torch import Tensor, nn
from torch.nn import functional

from recsmith.nn.packing import Packed, to_additive_mask
from recsmith.nn.products import sample_products
from recsmith.nn.sparse_ops import grouped_log_softmax

_FEW_HISTORIES = 16


def make_small_weights(*shape: int) -> nn.Parameter:
    """Make trainable weights near zero, so that what is learned soon outweighs the initial values."""
    return nn.Parameter(torch.randn(shape) * 0.02)


def freeze(values: Tensor) -> nn.Parameter:
    """Wrap values so that they are saved and counted with a network's weights, but not trained."""
    return nn.Parameter(values.detach(), requires_grad=False)


class Dropout(nn.Module):
    """Dropout that draws one random byte for each value, which on a CPU is ten times faster than torch's own.

    The rate is therefore rounded to a multiple of 1/256.
    """

    def __init__(self, rate: float) -> None:
        super().__init__()
        self.threshold = min(255, round(rate * 256))

    def forward(self, values: Tensor) -> Tensor:
        if not self.training or self.threshold == 0:
            return values
        count = values.numel()
        words = torch.empty(math.ceil(count / 8), dtype=torch.int64, device=values.device)
        words.random_(-(2**63), None)  # all 64 bits, so that each word is eight random bytes
        random_bytes = words.view(torch.uint8)[:count].view(values.shape)
        keep_mask = random_bytes.ge_(self.threshold).to(values.dtype)  # a CPU converts bytes faster than booleans
        return values * keep_mask.mul_(256 / (256 - self.threshold))


class LinearPlusMLP(nn.Module):
    """A linear map plus a residual MLP. The MLP starts at zero, so the layer starts as `initial_map`."""

    def __init__(self, initial_map: Tensor, hidden: int, dropout: float = 0.0) -> None:
        super().__init__()
        outputs, inputs = initial_map.shape
        self.direct = nn.Linear(inputs, outputs)
        self.hidden = nn.Linear(inputs, hidden)
        self.dropout = Dropout(dropout)
        self.out = nn.Linear(hidden, outputs)
        with torch.no_grad():
            self.direct.weight.copy_(initial_map)
            for weight in (self.direct.bias, self.out.weight, self.out.bias):
                weight.zero_()

    def forward(self, values: Tensor) -> Tensor:
        linear = self.direct(values)
        hidden = self.dropout(self.hidden(values).relu())
        return linear + self.out(hidden)


class TransformerBlock(nn.Module):
    """A pre-norm block of multi-head self-attention and an MLP."""

    def __init__(self, dim: int, heads: int, dropout: float) -> None:
        super().__init__()
        self.heads = heads
        self.attention_norm = nn.LayerNorm(dim)
        self.mlp_norm = nn.LayerNorm(dim)
        self.query_key_value = nn.Linear(dim, 3 * dim)
        self.merge = nn.Linear(dim, dim)
        self.mlp = nn.Sequential(nn.Linear(dim, 2 * dim), nn.GELU(), nn.Linear(2 * dim, dim))
        self.dropout = Dropout(dropout)

    def forward(self, states: Tensor, mask: Tensor) -> Tensor:
        """Transform states of shape (rows, length, dim) under an additive mask of shape (rows, 1, length, length)."""
        states = states + self.dropout(self._attend(self.attention_norm(states), mask))
        return states + self.dropout(self.mlp(self.mlp_norm(states)))

    def transform_last(self, states: Tensor, ends: Tensor) -> Tensor:
        """At inference, transform only each history's last state. `states` is (events, dim), history by history."""
        last = states[ends] + self._attend_from_last(self.attention_norm(states).float(), ends)
        return last + self.mlp(self.mlp_norm(last))

    def _attend_from_last(self, states: Tensor, ends: Tensor) -> Tensor:
        """With one query to a history, no event needs a key or a value of its own.

        The keys' map is applied to the query instead, and the values' map to the weighted mean of the states. The keys'
        bias would add the same to every logit.
        """
        lengths = ends.diff(prepend=ends.new_tensor([-1]))
        histories = torch.repeat_interleave(lengths)
        events = torch.arange(len(states), device=states.device)
        query_map, key_maps, value_maps = self.query_key_value.weight.unflatten(0, (3, self.heads, -1))
        query_bias, _, value_biases = self.query_key_value.bias.unflatten(0, (3, self.heads, -1))
        queries = functional.linear(states[ends], query_map.flatten(0, 1), query_bias.flatten())
        attended = []
        for head, query in enumerate(queries.chunk(self.heads, dim=1)):
            mapped_query = functional.linear(query * query.shape[1] ** -0.5, key_maps[head].T).float()
            logits = sample_products(mapped_query, states, lengths, events)
            weights = grouped_log_softmax(logits, histories, len(ends)).exp()
            mean = functional.embedding_bag(events, states, ends + 1 - lengths, mode="sum", per_sample_weights=weights)
            attended.append(functional.linear(mean, value_maps[head], value_biases[head]))
        return self.merge(torch.cat(attended, dim=1))

    def _attend(self, states: Tensor, mask: Tensor) -> Tensor:
        projected = self.query_key_value(states).unflatten(-1, (3, self.heads, -1))
        query, key, value = projected.permute(2, 0, 3, 1, 4)  # each (rows, heads, length, head width)
        mask = mask.to(query.dtype)
        if states.is_cpu:  # on rows this short, the fused kernel's backward pass is several times slower
            scaled_query = query * query.shape[-1] ** -0.5
            logits = scaled_query @ key.transpose(2, 3) + mask
            attended = logits.softmax(dim=-1) @ value
        else:
            attended = functional.scaled_dot_product_attention(query, key, value, mask)
        return self.merge(attended.transpose(1, 2).flatten(2))


class Transformer(nn.Module):
    """A stack of self-attention blocks over packed histories, with learned position embeddings."""

    def __init__(self, dim: int, layers: int, heads: int, dropout: float, max_length: int, causal: bool = True) -> None:
        super().__init__()
        self.causal = causal
        self.positions = nn.Parameter(torch.zeros(max_length, dim))
        self.blocks = nn.ModuleList(TransformerBlock(dim, heads, dropout) for _ in range(layers))
        self.norm = nn.LayerNorm(dim)

    def forward(self, inputs: Tensor, packed: Packed) -> Tensor:
        """Encode inputs of shape (rows, length, dim) into hidden states of shape (events, dim)."""
        return self.encode(inputs, packed, self.causal)

    def encode(self, inputs: Tensor, packed: Packed, causal: bool) -> Tensor:
        """Do the work of `forward`, with later events hidden or not."""
        states = inputs + functional.embedding(packed.positions, self.positions)
        mask = to_additive_mask(packed.can_attend(causal), states.dtype)
        for block in self.blocks:
            states = block(states, mask)
        return self.norm(packed.gather_events(states))

    def encode_last(self, inputs: Tensor, packed: Packed) -> Tensor:
        """Return the state after each history. At inference, the last block spends little on the earlier events."""
        is_plain = type(self).forward is Transformer.forward and not self.training and not torch.is_grad_enabled()
        if not is_plain or len(packed.ends) < _FEW_HISTORIES:
            return self(inputs, packed)[packed.ends]
        states = inputs + functional.embedding(packed.positions, self.positions)
        *earlier, last = self.blocks
        for block in earlier:
            states = block(states, to_additive_mask(packed.can_attend(self.causal), states.dtype))
        return self.norm(cast(TransformerBlock, last).transform_last(packed.gather_events(states), packed.ends))
