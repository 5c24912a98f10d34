"""What Caser and HGN read: a window of the last few events, and a vector for the user."""

from typing import Annotated

import torch
from pydantic import Field
from torch import Tensor

from recsmith.nn.packing import Packed

Window = Annotated[int, Field(ge=1, le=64, description="How many recent events are read one by one.")]


def gather_windows(inputs: Tensor, packed: Packed, window: int) -> Tensor:
    """Return each event and those before it, as (events, window, dim): oldest first, and zeros before the history."""
    events = packed.gather_events(inputs)
    steps_back = torch.arange(window - 1, -1, -1, device=events.device)
    indices = (torch.arange(events.shape[0], device=events.device)[:, None] - steps_back).clamp(min=0)
    windows = events.index_select(0, indices.flatten()).unflatten(0, indices.shape)
    is_in_history = steps_back <= packed.event_positions[:, None]
    return windows * is_in_history[..., None]


def average_histories(inputs: Tensor, packed: Packed) -> Tensor:
    """Return the mean input up to each event. It replaces an embedding of the user, so that anyone can be served."""
    sums = packed.can_attend()[:, 0].to(inputs.dtype) @ inputs
    return packed.gather_events(sums).float() / (packed.event_positions[:, None] + 1)
