"""The hidden states after some histories, kept so that several evaluations share one pass of the network."""

import time
from collections.abc import Callable
from functools import cached_property
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor

from recsmith.core.arrays import Ints, Ragged
from recsmith.core.model_clock import charge
from recsmith.nn.hardware import to_tensor

_MOST_HISTORIES = 100_000
_BLOCK_HISTORIES = 1024


class StateCache:
    """Finds the state after an expected history by its events. The weights must not change meanwhile.

    The expected histories are encoded in fixed blocks, each when it is first needed. So not even a state's rounding
    depends on what was asked before, and a run that resumes between two protocols gives the same ranks.
    """

    def __init__(
        self, histories: Ragged, times: Ragged | None, encode: Callable[[Ragged, Ragged | None], Tensor]
    ) -> None:
        rows = np.flatnonzero(histories.lengths[:_MOST_HISTORIES])
        self._histories, self._times = _take(histories, times, rows)
        self._encode = encode
        self._blocks: dict[int, tuple[Tensor, float]] = {}

    def clear(self) -> None:
        """Forget every state."""
        self._blocks.clear()

    def fetch(self, histories: Ragged, times: Ragged | None) -> Tensor:
        """Return the state after each history, and charge the model's clock with what it took to encode."""
        places = np.array([self._places.get(key, -1) for key in _make_keys(histories, times)])
        blocks = places // _BLOCK_HISTORIES
        parts = []
        for block in np.unique(blocks).tolist():
            rows = np.flatnonzero(blocks == block)
            if block < 0:
                parts.append(self._encode(*_take(histories, times, rows)))
                continue
            states, seconds = self._get_block(block)
            parts.append(states[to_tensor(places[rows] % _BLOCK_HISTORIES, states.device)])
            charge(seconds * len(rows) / len(states))
        return torch.cat(parts)[to_tensor(np.argsort(np.argsort(blocks, kind="stable")), parts[0].device)]

    @cached_property
    def _places(self) -> dict[bytes, int]:
        keys = list(enumerate(_make_keys(self._histories, self._times)))
        return {key: place for place, key in reversed(keys)}  # of equal histories, the first stands for all

    def _get_block(self, block: int) -> tuple[Tensor, float]:
        if block not in self._blocks:
            start = block * _BLOCK_HISTORIES
            rows = np.arange(start, min(start + _BLOCK_HISTORIES, len(self._histories)))
            started = time.perf_counter()
            states = self._encode(*_take(self._histories, self._times, rows))
            states[0].cpu()  # waits for a GPU to finish
            seconds = time.perf_counter() - started
            charge(-seconds)  # each state is paid for when it is used
            self._blocks[block] = (states, seconds)
        return self._blocks[block]


def _take(histories: Ragged, times: Ragged | None, rows: Ints) -> tuple[Ragged, Ragged | None]:
    return histories.take(rows), None if times is None else times.take(rows)


def _make_keys(histories: Ragged, times: Ragged | None) -> list[bytes]:
    events = histories.values[:, None] if times is None else np.column_stack([histories.values, times.values])
    data = events.tobytes()
    bounds = (histories.offsets * events.itemsize * events.shape[1]).tolist()
    prefix = b"" if times is None else b"t"  # or an item and its time could pass for two items
    return [prefix + data[start:stop] for start, stop in pairwise(bounds)]
