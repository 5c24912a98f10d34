"""What Caser and HGN read: the last few events, and a vector for the user."""

import torch
from pydantic import Field
from torch import Tensor

from recsmith.models.sequential.base import SequentialSettings
from recsmith.nn.packing import Packed


class WindowSettings(SequentialSettings):
    window: int = Field(default=5, ge=1, le=64, description="how many recent events are read one by one")


def recent_events(inputs: Tensor, packed: Packed, window: int) -> Tensor:
    """(events, window, dim): each event and those before it, oldest first, with zeros before the history starts."""
    events = packed.events(inputs)
    back = torch.arange(window - 1, -1, -1, device=events.device)
    places = (torch.arange(len(events), device=events.device)[:, None] - back).clamp(min=0)
    recent = events.index_select(0, places.flatten()).unflatten(0, places.shape)
    return recent * (back <= packed.event_positions[:, None])[..., None]


def user_vectors(inputs: Tensor, packed: Packed) -> Tensor:
    """The mean of the history so far. It stands in for an embedding of the user's id, so that anyone can be served."""
    sums = packed.visible()[:, 0].to(inputs.dtype) @ inputs
    return packed.events(sums).float() / (packed.event_positions[:, None] + 1)
