"""Caser (Tang and Wang): convolutions over the last few events, laid out as an image."""

from typing import ClassVar

import torch
from pydantic import Field
from torch import Tensor, nn

from recsmith.models.sequential.base import Encoder, EncoderSettings, SequentialModel
from recsmith.models.sequential.windows import Window, average_histories, gather_windows
from recsmith.nn.layers import Dropout
from recsmith.nn.packing import Packed


class ConvolutionSettings(EncoderSettings):
    """The settings of Caser's encoder."""

    window: Window = 5
    horizontal_filters: int = Field(default=16, ge=1, description="How many filters span each number of events.")
    vertical_filters: int = Field(default=2, ge=1, description="How many weighted sums of the window are taken.")


class ConvolutionEncoder(Encoder):
    """Horizontal and vertical filters over a window, added to the user's vector."""

    settings_type = ConvolutionSettings

    def __init__(self, settings: ConvolutionSettings) -> None:
        super().__init__()
        dim = settings.dim
        filters = settings.horizontal_filters
        self.window = settings.window
        self.horizontal = nn.ModuleList(nn.Linear(height * dim, filters) for height in range(1, self.window + 1))
        self.vertical = nn.Linear(self.window, settings.vertical_filters, bias=False)
        self.merge = nn.Linear(self.window * filters + settings.vertical_filters * dim, dim)
        self.user_share = nn.Parameter(torch.ones(dim))
        self.dropout = Dropout(settings.dropout)
        self.norm = nn.LayerNorm(dim)

    def forward(self, inputs: Tensor, packed: Packed) -> Tensor:
        image = gather_windows(inputs, packed, self.window)
        dim = image.shape[-1]
        features = []
        for height, filters in enumerate(self.horizontal, start=1):
            patches = image.flatten(1).unfold(1, height * dim, dim)
            features.append(filters(patches).relu().amax(dim=1))
        features.append(self.vertical(image.transpose(1, 2)).flatten(1))
        short_term = self.merge(self.dropout(torch.cat(features, dim=1)))
        return self.norm(short_term + self.user_share * average_histories(inputs, packed))


class Caser(SequentialModel):
    """Predicts the next item by convolutions over the last few events, plus the mean of the whole history.

    Example:
        >>> model = recsmith.Caser(dim=16, window=3, max_epochs=1).fit(split)
        >>> len(model.suggest(["item-1", "item-2"], k=3).items)
        3
    """

    kind = "caser"
    encoder_type = ConvolutionEncoder
    defaults: ClassVar = {"dropout": 0.3}
