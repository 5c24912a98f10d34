"""HSTU (Zhai et al.): gated attention with no softmax, and a bias for the distance between events."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from recsmith.models.sequential.base import SequentialModel
from recsmith.models.sequential.sasrec import AttentionSettings
from recsmith.nn.layers import Dropout, small_weights
from recsmith.nn.packing import Packed


class _Unit(nn.Module):
    def __init__(self, settings: AttentionSettings) -> None:
        super().__init__()
        dim = settings.dim
        self.heads = settings.heads
        self.input_norm = nn.LayerNorm(dim)
        self.attention_norm = nn.LayerNorm(dim)
        self.spread = nn.Linear(dim, 4 * dim)
        self.merge = nn.Linear(dim, dim)
        self.distance_bias = small_weights(settings.max_length, 1)
        self.dropout = Dropout(settings.dropout)

    def forward(self, states: Tensor, visible: Tensor, distances: Tensor) -> Tensor:
        gate, rest = functional.silu(self.spread(self.input_norm(states))).tensor_split([states.shape[-1]], dim=-1)
        query, key, value = rest.unflatten(-1, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        logits = query @ key.transpose(2, 3) + functional.embedding(distances, self.distance_bias)[..., 0]
        attended = (functional.silu(logits) * visible / len(self.distance_bias)).to(value.dtype) @ value
        return states + self.merge(
            self.dropout(gate * self.attention_norm(attended.transpose(1, 2).flatten(2).float()))
        )


class _Units(nn.Module):
    def __init__(self, settings: AttentionSettings) -> None:
        super().__init__()
        self.positions = nn.Parameter(torch.zeros(settings.max_length, settings.dim))
        self.units = nn.ModuleList(_Unit(settings) for _ in range(settings.layers))
        self.norm = nn.LayerNorm(settings.dim)

    def forward(self, inputs: Tensor, packed: Packed) -> Tensor:
        places = torch.arange(inputs.shape[1], device=inputs.device)
        visible = packed.visible()
        distances = (places[:, None] - places).clamp(0, len(self.positions) - 1)
        states = inputs + functional.embedding(packed.positions, self.positions)
        for unit in self.units:
            states = unit(states, visible, distances)
        return self.norm(packed.events(states))


class HSTU(SequentialModel[AttentionSettings]):
    """The bias is by distance in events. The paper's second one, by time, is left out: queries carry no times."""

    kind = "hstu"
    settings_type = AttentionSettings

    def _encoder(self) -> nn.Module:
        return _Units(self.settings)
