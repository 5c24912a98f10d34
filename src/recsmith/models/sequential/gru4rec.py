"""GRU4Rec (Hidasi et al.): a recurrent network over the history."""

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import PackedSequence

from recsmith.models.sequential.base import Encoder, EncoderSettings, Layers, SequentialModel
from recsmith.nn.layers import Dropout
from recsmith.nn.packing import Packed


class GRUSettings(EncoderSettings):
    """The settings of GRU4Rec's encoder."""

    layers: Layers = 1


class GRUEncoder(Encoder):
    """GRU layers with a residual connection around each."""

    settings_type = GRUSettings

    def __init__(self, settings: GRUSettings) -> None:
        super().__init__()
        self.layers = nn.ModuleList(nn.GRU(settings.dim, settings.dim) for _ in range(settings.layers))
        self.dropout = Dropout(settings.dropout)
        self.norm = nn.LayerNorm(settings.dim)

    def forward(self, inputs: Tensor, packed: Packed) -> Tensor:
        order = _order_by_time_step(packed)
        batch_sizes = packed.event_positions.bincount().cpu()
        states = packed.gather_events(inputs)[order].float()
        with torch.autocast(states.device.type, enabled=False):
            for layer in self.layers:
                outputs, _ = layer(PackedSequence(states, batch_sizes))
                states = states + self.dropout(outputs.data)
        return self.norm(states[order.argsort()])


def _order_by_time_step(packed: Packed) -> Tensor:
    """Order the events as torch does: every first event, then every second one, with longer histories first."""
    positions = packed.event_positions
    history_of_event = packed.segments.flatten()[packed.slots]
    rank_by_length = positions[packed.ends].argsort(descending=True, stable=True).argsort()
    return (positions * len(rank_by_length) + rank_by_length[history_of_event]).argsort()


class GRU4Rec(SequentialModel):
    """Predicts the next item by a gated recurrent network over the history.

    Example:
        >>> model = recsmith.GRU4Rec(dim=16, max_epochs=1).fit(split)
        >>> len(model.suggest(["item-1", "item-2"], k=3).items)
        3
    """

    kind = "gru4rec"
    encoder_type = GRUEncoder
