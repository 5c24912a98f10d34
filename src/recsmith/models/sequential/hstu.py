"""HSTU (Zhai et al.): gated attention with no softmax, and biases for the distance and the time between events."""

from typing import cast

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional

from recsmith.core.settings import Settings
from recsmith.models.base import TrainingData
from recsmith.models.records import ModelState, Structure
from recsmith.models.sequential.base import Encoder, SequentialModel, SequentialNetwork
from recsmith.models.sequential.sasrec import AttentionSettings
from recsmith.nn.layers import Dropout, make_small_weights
from recsmith.nn.packing import Packed

_TIME_BUCKETS = 65
"""One for an unknown gap, one for no gap, and one for each power of two that a gap can reach."""
_UNKNOWN_GAP = 0
_TIME_BIAS_SCALE = 10.0
"""Adam moves a weight by about the learning rate in each update, and a bias has several units to go."""
_TIMES_DROPOUT = 0.1
"""Training sometimes hides the times of a row, so that a history can be answered without any."""


class TimeBiasSettings(Settings):
    """The setting of HSTU's second bias."""

    time_bias: bool = Field(
        default=True, description="Learn a bias for the time between two events, if the log has any."
    )


def bucket_gaps(times: Tensor) -> Tensor:
    """Turn times of shape (rows, length) into the bucket of each pair's gap, as (rows, length, length)."""
    gaps = (times[:, :, None] - times[:, None, :]).abs()
    powers_of_two = 2 ** torch.arange(_TIME_BUCKETS - 2, device=times.device)
    return 1 + torch.bucketize(gaps, powers_of_two, right=True)


class _HSTULayer(nn.Module):
    def __init__(self, settings: AttentionSettings) -> None:
        super().__init__()
        dim = settings.dim
        self.heads = settings.heads
        self.max_length = settings.max_length
        self.input_norm = nn.LayerNorm(dim)
        self.attention_norm = nn.LayerNorm(dim)
        self.spread = nn.Linear(dim, 4 * dim)  # to the gate, the query, the key and the value
        self.merge = nn.Linear(dim, dim)
        self.distance_bias = make_small_weights(settings.max_length, 1)
        self.time_bias: nn.Parameter | None = None
        self.dropout = Dropout(settings.dropout)

    def forward(self, states: Tensor, can_attend: Tensor, distances: Tensor, gaps: Tensor | None) -> Tensor:
        projected = functional.silu(self.spread(self.input_norm(states)))
        gate, rest = projected.tensor_split([states.shape[-1]], dim=-1)
        query, key, value = rest.unflatten(-1, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        logits = query @ key.transpose(2, 3) + functional.embedding(distances, self.distance_bias)[..., 0]
        if self.time_bias is not None and gaps is not None:
            logits = logits + _TIME_BIAS_SCALE * functional.embedding(gaps, self.time_bias)[:, None, :, :, 0]
        weights = functional.silu(logits) * can_attend / self.max_length
        attended = (weights.to(value.dtype) @ value).transpose(1, 2).flatten(2)
        gated = gate * self.attention_norm(attended.float())
        return states + self.merge(self.dropout(gated))


class HSTUEncoder(Encoder):
    """A stack of hierarchical sequential transduction units, with learned positions."""

    settings_type = AttentionSettings

    def __init__(self, settings: AttentionSettings) -> None:
        super().__init__()
        self.positions = nn.Parameter(torch.zeros(settings.max_length, settings.dim))
        self.units = nn.ModuleList(_HSTULayer(settings) for _ in range(settings.layers))
        self.norm = nn.LayerNorm(settings.dim)
        self._reads_times = False

    def add_time_bias(self) -> None:
        """Give each layer a weight for each bucket of the time between two events."""
        self._reads_times = True
        for unit in self.units:
            unit.time_bias = nn.Parameter(torch.zeros(_TIME_BUCKETS, 1))

    def forward(self, inputs: Tensor, packed: Packed) -> Tensor:
        columns = torch.arange(inputs.shape[1], device=inputs.device)
        distances = (columns[:, None] - columns).clamp(0, len(self.positions) - 1)
        can_attend = packed.can_attend()
        gaps = self._bucket_gaps(packed) if self._reads_times else None
        states = inputs + functional.embedding(packed.positions, self.positions)
        for unit in self.units:
            states = unit(states, can_attend, distances, gaps)
        return self.norm(packed.gather_events(states))

    def _bucket_gaps(self, packed: Packed) -> Tensor:
        rows, length = packed.items.shape
        if packed.times is None:
            return packed.items.new_full((rows, length, length), _UNKNOWN_GAP)
        gaps = bucket_gaps(packed.times)
        if self.training:
            return gaps.masked_fill(torch.rand(rows, 1, 1, device=gaps.device) < _TIMES_DROPOUT, _UNKNOWN_GAP)
        return gaps


class HSTU(SequentialModel):
    """Predicts the next item by gated attention, with biases for the distance and the time between two events.

    The paper measures time up to the next event. No model here sees a target's time, so it is measured up to the last.

    Example:
        >>> model = recsmith.HSTU(dim=16, max_epochs=1).fit(split)
        >>> len(model.suggest(["item-1", "item-2"], k=3).items)
        3
    """

    kind = "hstu"
    encoder_type = HSTUEncoder
    settings_groups = (TimeBiasSettings,)
    _trains_on_times = True

    def _build_network(self, data: TrainingData) -> tuple[Structure, SequentialNetwork]:
        structure, network = super()._build_network(data)
        if self.settings.time_bias and data.times is not None:
            structure["times"] = True
            cast(HSTUEncoder, network.encoder).add_time_bias()
        return structure, network

    def _rebuild_network(self, state: ModelState[Tensor]) -> SequentialNetwork:
        network = super()._rebuild_network(state)
        if state.structure.get("times"):
            cast(HSTUEncoder, network.encoder).add_time_bias()
        return network
