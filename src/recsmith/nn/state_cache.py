"""The hidden states of the histories that a network has read, so that several evaluations share one pass of it."""

import time
from collections.abc import Callable
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor

from recsmith.core.arrays import Ints, Ragged
from recsmith.core.model_clock import charge
from recsmith.nn.hardware import to_tensor

_MOST_VALUES = 1 << 24
"""64 MB of states. Later histories are encoded every time."""


class StateCache:
    """Finds a history's state by its events, whichever batch it comes in. The weights must not change meanwhile."""

    def __init__(self) -> None:
        self.clear()

    def clear(self) -> None:
        """Forget every state."""
        self._places: dict[bytes, int] = {}
        self._states = torch.empty(0)
        self._seconds = np.empty(0)

    def fetch(self, histories: Ragged, times: Ragged | None, encode: Callable[[Ints], Tensor]) -> Tensor:
        """Return the state of each history. `encode` is given the rows of those that are not known."""
        keys = _make_keys(histories, times)
        places = np.array([self._places.get(key, -1) for key in keys], np.int64)
        is_new = places < 0
        charge(float(self._seconds[places[~is_new]].sum()))
        if not is_new.any():
            return self._states[to_tensor(places, self._states.device)]

        new_rows = np.flatnonzero(is_new)
        started = time.perf_counter()
        new_states = encode(new_rows)
        if new_states.is_cuda:
            torch.cuda.synchronize(new_states.device)
        seconds = time.perf_counter() - started
        states = new_states.new_empty(len(keys), new_states.shape[1])
        states[to_tensor(new_rows, states.device)] = new_states
        if not is_new.all():
            states[to_tensor(~is_new, states.device)] = self._states[to_tensor(places[~is_new], states.device)]
        if self._states.numel() + new_states.numel() <= _MOST_VALUES:
            self._keep([keys[row] for row in new_rows], new_states, seconds)
        return states

    def _keep(self, keys: list[bytes], states: Tensor, seconds: float) -> None:
        self._places.update((key, place) for place, key in enumerate(keys, start=len(self._states)))
        self._states = torch.cat([self._states.to(states.device), states])
        self._seconds = np.append(self._seconds, np.full(len(keys), seconds / len(keys)))


def _make_keys(histories: Ragged, times: Ragged | None) -> list[bytes]:
    events = histories.values[:, None] if times is None else np.column_stack([histories.values, times.values])
    data = events.tobytes()
    bounds = (histories.offsets * events.itemsize * events.shape[1]).tolist()
    prefix = b"" if times is None else b"t"  # or an item and its time could pass for two items
    return [prefix + data[start:stop] for start, stop in pairwise(bounds)]
