"""Caser (Tang and Wang): convolutions over the last few events, laid out as an image."""

import torch
from pydantic import Field
from torch import Tensor, nn

from recsmith.models.sequential.base import SequentialModel
from recsmith.models.sequential.windows import WindowSettings, recent_events, user_vectors
from recsmith.nn.layers import Dropout
from recsmith.nn.packing import Packed


class CaserSettings(WindowSettings):
    horizontal_filters: int = Field(default=16, ge=1, description="of each height")
    vertical_filters: int = Field(default=2, ge=1)
    dropout: float = Field(default=0.3, ge=0, lt=1)


class _Convolutions(nn.Module):
    def __init__(self, settings: CaserSettings) -> None:
        super().__init__()
        dim = settings.dim
        self.window = settings.window
        filters = settings.horizontal_filters
        self.horizontal = nn.ModuleList(nn.Linear(height * dim, filters) for height in range(1, self.window + 1))
        self.vertical = nn.Linear(self.window, settings.vertical_filters, bias=False)
        self.merge = nn.Linear(self.window * filters + settings.vertical_filters * dim, dim)
        self.user_share = nn.Parameter(torch.ones(dim))
        self.dropout = Dropout(settings.dropout)
        self.norm = nn.LayerNorm(dim)

    def forward(self, inputs: Tensor, packed: Packed) -> Tensor:
        image = recent_events(inputs, packed, self.window)
        dim = image.shape[-1]
        found = [
            filters(image.flatten(1).unfold(1, height * dim, dim)).relu().amax(dim=1)
            for height, filters in enumerate(self.horizontal, 1)
        ]
        found.append(self.vertical(image.transpose(1, 2)).flatten(1))
        return self.norm(
            self.merge(self.dropout(torch.cat(found, dim=1))) + self.user_share * user_vectors(inputs, packed)
        )


class Caser(SequentialModel[CaserSettings]):
    """Horizontal and vertical filters over a window, added to the user's vector."""

    kind = "caser"
    settings_type = CaserSettings

    def _encoder(self) -> nn.Module:
        return _Convolutions(self.settings)
