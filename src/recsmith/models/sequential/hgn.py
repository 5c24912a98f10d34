"""HGN (Ma, Kang and Liu): the user's vector gates the features, then the events, of a window."""

import torch
from torch import Tensor, nn

from recsmith.models.sequential.base import SequentialModel
from recsmith.models.sequential.windows import WindowSettings, recent_events, user_vectors
from recsmith.nn.layers import Dropout
from recsmith.nn.packing import Packed


class _Gates(nn.Module):
    def __init__(self, settings: WindowSettings) -> None:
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
        recent = recent_events(inputs, packed, self.window)
        user = user_vectors(inputs, packed)
        gated = recent * (self.feature_by_item(recent) + self.feature_by_user(user)[:, None]).sigmoid()
        weights = (self.instance_by_item(gated) + self.instance_by_user(user)[..., None]).float().sigmoid()
        short_term = (gated * weights).sum(dim=1) / weights.sum(dim=1).clamp(min=1e-6)
        # Long-term interest, short-term interest, and the item-item product: all three meet the same item vector.
        return self.norm((self.shares * torch.stack([user, self.dropout(short_term), recent.sum(dim=1)])).sum(dim=0))


class HGN(SequentialModel[WindowSettings]):
    """Hierarchical gating over a window, with a learned share for each of the paper's three terms."""

    kind = "hgn"
    settings_type = WindowSettings

    def _encoder(self) -> nn.Module:
        return _Gates(self.settings)
