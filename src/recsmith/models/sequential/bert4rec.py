"""BERT4Rec (Sun et al.): attention in both directions, trained to fill in hidden events."""

from dataclasses import replace
from typing import Literal

import numpy as np
import torch
from pydantic import Field
from torch import Tensor, nn

from recsmith.core.arrays import Ragged
from recsmith.models.sequential.base import ItemTable, SequentialModel, SequentialNetwork
from recsmith.models.sequential.sasrec import AttentionSettings
from recsmith.nn.layers import Transformer
from recsmith.nn.packing import Packed, pack
from recsmith.training.batches import Batch, Targets
from recsmith.training.losses import item_cross_entropy


class MaskingSettings(AttentionSettings):
    mask_rate: float = Field(default=0.3, gt=0, lt=1, description="the share of events that are hidden")
    max_length: int = Field(default=50, ge=2, le=4096)
    lookahead: Literal[1] = 1
    input_dropout: float = Field(default=0.4, ge=0, lt=1)
    dropout: float = Field(default=0.2, ge=0, lt=1)
    validation_steps: int = Field(default=150, ge=1)


class MaskedNetwork(SequentialNetwork):
    def __init__(self, table: ItemTable, encoder: nn.Module, settings: MaskingSettings) -> None:
        super().__init__(table, encoder, settings)
        self.mask_rate = settings.mask_rate
        self.max_length = settings.max_length
        self.mask_token = nn.Parameter(torch.zeros(settings.dim))

    def masked_states(self, packed: Packed, hidden: Tensor) -> Tensor:
        """The states at the `hidden` events, which see nothing of their own items."""
        masked = torch.zeros_like(packed.items, dtype=torch.bool)
        masked.view(-1)[packed.slots[hidden]] = True
        inputs = torch.where(masked[..., None], self.mask_token, self.inputs(packed))
        # Counted from the end, the event to predict in service always has the same position.
        from_end = (packed.event_positions[packed.ends][packed.segments] - packed.positions) * (packed.segments >= 0)
        return self.encoder(inputs, replace(packed, positions=from_end))[hidden]

    def loss(self, batch: Batch) -> Tensor:
        packed = batch.inputs
        is_hidden = torch.rand(len(packed.slots), device=packed.slots.device) < self.mask_rate
        is_hidden[packed.ends] |= torch.rand(len(packed.ends), device=is_hidden.device) < 0.5  # as in service
        is_hidden[-1] |= ~is_hidden.any()
        hidden = is_hidden.nonzero()[:, 0]
        row = is_hidden.cumsum(0) - 1
        one, other = (torch.cat(ends) for ends in zip(packed.pairs(), reversed(packed.pairs()), strict=True))
        shown = is_hidden[one] & ~is_hidden[other]
        targets = Targets(batch.targets.items[hidden], batch.targets.weights[hidden])
        candidates = self.draw(packed, targets, (row[one[shown]], other[shown]))
        return item_cross_entropy(self.logits(self.masked_states(packed, hidden), candidates), candidates, targets)

    def last_states(self, histories: Ragged) -> Tensor:
        recent = histories.tail(self.max_length - 1)
        with_gap = Ragged(np.insert(recent.values, recent.offsets[1:], 0), recent.offsets + np.arange(len(recent) + 1))
        packed = pack(with_gap, self.counts.device)
        return self.masked_states(packed, packed.ends)


class BERT4Rec(SequentialModel[MaskingSettings]):
    """It recommends by filling in one more hidden event after the history."""

    kind = "bert4rec"
    settings_type = MaskingSettings
    network_type = MaskedNetwork
    target_shift = 0

    def _encoder(self) -> nn.Module:
        shape = self.settings
        return Transformer(shape.dim, shape.layers, shape.heads, shape.dropout, shape.max_length, causal=False)
