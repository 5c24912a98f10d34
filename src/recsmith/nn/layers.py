"""Layers that several networks share."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from recsmith.nn.packing import Packed, to_additive_mask


def make_small_weights(*shape: int) -> nn.Parameter:
    """Trainable weights that start near zero, so that what is learned soon outweighs the start."""
    return nn.Parameter(torch.randn(shape) * 0.02)


def freeze(values: Tensor) -> nn.Parameter:
    """Values that are saved and counted with a network's weights, but not trained."""
    return nn.Parameter(values.detach(), requires_grad=False)


class Dropout(nn.Module):
    """Dropout that spends one random byte on each value: on a CPU, ten times faster than torch's own."""

    def __init__(self, rate: float) -> None:
        super().__init__()
        self.dropped = min(255, round(rate * 256))

    def forward(self, values: Tensor) -> Tensor:
        if not self.training or not self.dropped:
            return values
        words = torch.empty(-(-values.numel() // 8), dtype=torch.int64, device=values.device)
        noise = words.random_(-(2**63), None).view(torch.uint8)[: values.numel()].view(values.shape)
        return values * (noise >= self.dropped).to(values.dtype).mul_(256 / (256 - self.dropped))


class LinearPlusMLP(nn.Module):
    """Starts as the given linear map, and learns what to add to it."""

    def __init__(self, start: Tensor, hidden: int, dropout: float = 0.0) -> None:
        super().__init__()
        outputs, inputs = start.shape
        self.direct = nn.Linear(inputs, outputs)
        self.hidden = nn.Linear(inputs, hidden)
        self.dropout = Dropout(dropout)
        self.out = nn.Linear(hidden, outputs)
        with torch.no_grad():
            self.direct.weight.copy_(start)
            for weight in (self.direct.bias, self.out.weight, self.out.bias):
                weight.zero_()

    def forward(self, values: Tensor) -> Tensor:
        return self.direct(values) + self.out(self.dropout(self.hidden(values).relu()))


class TransformerBlock(nn.Module):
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
        projected = self.query_key_value(self.attention_norm(states))
        query, key, value = projected.unflatten(-1, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        if states.is_cpu:  # on rows this short, the fused kernel's backward pass is several times slower
            logits = (query * query.shape[-1] ** -0.5) @ key.transpose(2, 3) + mask.to(query.dtype)
            attended = logits.softmax(dim=-1) @ value
        else:
            attended = functional.scaled_dot_product_attention(query, key, value, mask.to(query.dtype))
        states = states + self.dropout(self.merge(attended.transpose(1, 2).flatten(2)))
        return states + self.dropout(self.mlp(self.mlp_norm(states)))


class Transformer(nn.Module):
    """Self-attention within each packed history, with learned positions. Gives a state for each event."""

    def __init__(self, dim: int, layers: int, heads: int, dropout: float, max_length: int, causal: bool = True) -> None:
        super().__init__()
        self.causal = causal
        self.positions = nn.Parameter(torch.zeros(max_length, dim))
        self.blocks = nn.ModuleList(TransformerBlock(dim, heads, dropout) for _ in range(layers))
        self.norm = nn.LayerNorm(dim)

    def forward(self, inputs: Tensor, packed: Packed) -> Tensor:
        states = inputs + functional.embedding(packed.positions, self.positions)
        mask = to_additive_mask(packed.visible(self.causal), states.dtype)
        for block in self.blocks:
            states = block(states, mask)
        return self.norm(packed.events(states))


small_weights = make_small_weights  # TRANSITIONAL
frozen = freeze  # TRANSITIONAL
