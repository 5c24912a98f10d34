"""HSTU's bias for the time between two events."""

import numpy as np
import polars as pl
import pytest
import torch
from torch.nn import functional

import recsmith
from recsmith.models.sequential.hstu import bucket_gaps
from recsmith.nn.packing import pack
from tests.helpers import CPU, tiny

FIRST_HIT = recsmith.Protocol("first-hit", ["HR@1"], selects_on="HR@1", keep_seen=True)


@pytest.fixture(scope="module")
def paused():
    """The next item is one step on from the last or, if a long pause came before the last, seven steps."""
    random = np.random.default_rng(0)
    rows = []
    for user in range(600):
        items = list(random.integers(20, size=2))
        gaps = random.choice([3, 10**6], size=10)
        for gap in gaps[1:-1]:
            items.append((items[-1] + (1 if gap == 3 else 7)) % 20)
        rows += [(str(user), str(item), time) for item, time in zip(items, 10**9 + gaps.cumsum(), strict=True)]
    return recsmith.load(pl.DataFrame(rows, schema=["user_id", "item_id", "timestamp"], orient="row")).leave_one_out()


@pytest.fixture(scope="module")
def model(paused):
    return fit(paused)


def fit(split, **settings):
    return tiny("hstu", max_epochs=25, patience=25, lookahead=1, trend_weight=0, repeat_weight=0, **settings).fit(
        split, FIRST_HIT
    )


def test_a_gap_falls_in_the_bucket_of_its_power_of_two():
    gaps = [0, 1, 2, 3, 4, 1023, 1024, 2**62, 2**63 - 1]
    assert bucket_gaps(torch.tensor([[0, *gaps]]))[0, 0, 1:].tolist() == [1 + gap.bit_length() for gap in gaps]


@torch.no_grad()
def test_the_attention_equals_the_formula(model):
    times = [100, 103, 10**6]
    packed = pack(recsmith.Ragged.from_lists([[1, 2, 3]]), CPU, np.array(times))
    encoder = model.network.encoder
    (unit,) = encoder.units
    states = model.network.embed(packed)[0] + encoder.positions[:3]
    gate, query, key, value = functional.silu(unit.spread(unit.input_norm(states))).view(3, 4, 2, -1).unbind(1)
    attended = 0
    for event, time in enumerate(times):
        bias = unit.distance_bias[2 - event] + 10 * unit.time_bias[1 + (times[2] - time).bit_length()]
        attended += functional.silu((query[2] * key[event]).sum(1) + bias)[:, None] * value[event] / 50
    expected = encoder.norm(states[2] + unit.merge(gate[2].flatten() * unit.attention_norm(attended.flatten())))
    torch.testing.assert_close(model.network.hidden_states(packed)[2], expected, atol=1e-4, rtol=1e-4)


def test_it_learns_what_only_the_times_tell(model, paused, tmp_path):
    control = fit(paused, time_bias=False)
    model.save(tmp_path / "model")
    loaded = recsmith.load_model(tmp_path / "model")
    with_bias, without = (recsmith.evaluate(each, paused, FIRST_HIT) for each in (loaded, control))
    assert with_bias.metrics["HR@1"] > without.metrics["HR@1"] + 0.15
    assert (loaded.reads, control.reads) == (["ids", "time"], ["ids"])
    assert len(loaded.suggest(["1", "2"], k=3).items) == 3
