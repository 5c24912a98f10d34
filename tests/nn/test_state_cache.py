"""States that several evaluations share: the same values, from one pass, with its time charged to each."""

import time

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from recsmith.core.arrays import Ragged
from recsmith.core.model_clock import read_model_clock
from recsmith.nn import state_cache
from recsmith.nn.state_cache import StateCache

HISTORIES = st.lists(st.lists(st.integers(0, 2), min_size=1, max_size=3), min_size=1, max_size=9)


def spell(histories, times):
    padded = np.hstack([histories.padded(3), (histories if times is None else times).padded(3)])
    return torch.from_numpy(padded)


@given(HISTORIES, st.lists(st.tuples(HISTORIES, st.sampled_from([None, 0, 5])), max_size=3), st.booleans())
def test_any_history_gets_its_own_state_whether_or_not_it_was_expected(expected, requests, has_times):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(state_cache, "_BLOCK_HISTORIES", 2)
        patch.setattr(state_cache, "_MOST_HISTORIES", 7)
        expected = Ragged.from_lists([[], *expected])
        cache = StateCache(expected, expected if has_times else None, spell)
        for histories, delay in requests:
            histories = Ragged.from_lists(histories)
            times = None if delay is None else Ragged(histories.values + delay, histories.offsets)
            assert torch.equal(cache.fetch(histories, times), spell(histories, times))


def test_the_batches_do_not_depend_on_the_requests_and_each_use_is_charged(monkeypatch):
    monkeypatch.setattr(state_cache, "_BLOCK_HISTORIES", 2)
    batches = []
    monkeypatch.setattr(time, "perf_counter", lambda: 10.0 * len(batches))

    def encode(histories, times):
        batches.append(histories.tolist())
        return spell(histories, times)

    histories = Ragged.from_lists([[1], [2], [3], [4]])
    cache = StateCache(histories, None, encode)
    seconds = []
    for rows in ([2], [0, 1, 2, 3], [0, 1, 2, 3]):
        started = read_model_clock()
        cache.fetch(histories.take(np.array(rows)), None)
        seconds.append(read_model_clock() - started)
    assert batches == [[[3], [4]], [[1], [2]]]
    assert seconds == pytest.approx([5, 20, 20])
