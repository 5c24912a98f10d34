"""HGN (Ma, Kang and Liu): the user's vector gates the features, then the events, of a window."""

import torch
from torch import Tensor, nn

from recsmith.models.sequential.base import Encoder, EncoderSettings, SequentialModel
from recsmith.models.sequential.windows import Window, average_histories, gather_windows
from recsmith.nn.layers import Dropout
from recsmith.nn.packing import Packed


class GatingSettings(EncoderSettings):
    """The settings of HGN's encoder."""

    window: Window = 5


class GatingEncoder(Encoder):
    """Hierarchical gating over a window, with a learned share for each of the paper's three terms."""

    settings_type = GatingSettings

    def __init__(self, settings: GatingSettings) -> None:
        super().__init__()
        dim = settings.dim
        self.window = settings.window
        self.feature_by_item = nn.Linear(dim, dim)
        self.feature_by_user = nn.Linear(dim, dim, bias=False)
        self.instance_by_item = nn.Linear(dim, 1, bias=False)
        self.instance_by_user = nn.Linear(dim, self.window)
        self.shares = nn.Parameter(torch.tensor([1.0, 1.0, 1 / self.window])[:, None, None])
        self.dropout = Dropout(settings.dropout)
        self.norm = nn.LayerNorm(dim)

    def forward(self, inputs: Tensor, packed: Packed) -> Tensor:
        recent = gather_windows(inputs, packed, self.window)
        user = average_histories(inputs, packed)
        gated = recent * (self.feature_by_item(recent) + self.feature_by_user(user)[:, None]).sigmoid()
        weights = (self.instance_by_item(gated) + self.instance_by_user(user)[..., None]).float().sigmoid()
        short_term = (gated * weights).sum(dim=1) / weights.sum(dim=1).clamp(min=1e-6)
        # Long-term interest, short-term interest, and the item-item product: all three meet the same item vector.
        terms = torch.stack([user, self.dropout(short_term), recent.sum(dim=1)])
        return self.norm((self.shares * terms).sum(dim=0))


class HGN(SequentialModel):
    """Predicts the next item from the last few events, gated by the mean of the whole history.

    Example:
        >>> model = recsmith.HGN(dim=16, window=3, max_epochs=1).fit(split)
        >>> len(model.suggest(["item-1", "item-2"], k=3).items)
        3
    """

    kind = "hgn"
    encoder_type = GatingEncoder
