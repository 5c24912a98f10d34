"""GRU4Rec (Hidasi et al.): a recurrent network over the history."""

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import PackedSequence

from recsmith.models.sequential.base import SequentialModel, SequentialSettings
from recsmith.nn.layers import Dropout
from recsmith.nn.packing import Packed
from recsmith.training.settings import StackShape


class RecurrentSettings(StackShape, SequentialSettings):
    pass


class _Recurrence(nn.Module):
    def __init__(self, settings: RecurrentSettings) -> None:
        super().__init__()
        self.layers = nn.ModuleList(nn.GRU(settings.dim, settings.dim) for _ in range(settings.layers))
        self.dropout = Dropout(settings.dropout)
        self.norm = nn.LayerNorm(settings.dim)

    def forward(self, inputs: Tensor, packed: Packed) -> Tensor:
        # torch's order: every first event, then every second one, and so on, with longer histories first.
        positions = packed.event_positions
        history = packed.segments.flatten()[packed.slots]
        place = positions[packed.ends].argsort(descending=True, stable=True).argsort()
        order = (positions * len(place) + place[history]).argsort()
        sizes = positions.bincount().cpu()
        states = packed.events(inputs)[order].float()
        with torch.autocast(states.device.type, enabled=False):
            for layer in self.layers:
                states = states + self.dropout(layer(PackedSequence(states, sizes))[0].data)
        return self.norm(states[order.argsort()])


class GRU4Rec(SequentialModel[RecurrentSettings]):
    """GRU layers with a residual connection around each."""

    kind = "gru4rec"
    settings_type = RecurrentSettings

    def _encoder(self) -> nn.Module:
        return _Recurrence(self.settings)
