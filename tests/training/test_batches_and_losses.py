import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from recsmith.core.arrays import Ragged
from recsmith.nn.layers import Dropout
from recsmith.nn.packing import pack
from recsmith.nn.text_encoder import whiten
from recsmith.training.batches import Batches
from recsmith.training.losses import Candidates, Logits, SoftTargets, item_cross_entropy
from recsmith.training.settings import TrainingSettings, TransformerShape
from tests.helpers import CPU


@given(st.lists(st.lists(st.integers(0, 9), min_size=1, max_size=40), min_size=1, max_size=12))
def test_packing_keeps_every_history_whole_and_apart(histories):
    ragged = Ragged.from_lists(histories)
    packed = pack(ragged, CPU)
    assert packed.items.flatten()[packed.slots].tolist() == ragged.values.tolist()
    rows = ragged.rows
    places = ragged.positions
    expected = (rows[:, None] == rows) & (places[:, None] >= places)
    visible = torch.block_diag(*packed.visible()[:, 0].int())[packed.slots][:, packed.slots]
    assert visible.bool().tolist() == expected.tolist()
    assert torch.stack(packed.pairs(), dim=1).tolist() == np.argwhere(expected).tolist()


def test_packing_wastes_little(split):
    packed = pack(split.train, CPU)
    assert len(packed.slots) / packed.items.numel() > 0.97


@given(st.lists(st.integers(1, 90), min_size=1, max_size=30), st.integers(1, 12), st.integers(0, 2))
def test_an_epoch_trains_every_transition_once(lengths, max_length, epoch):
    lengths = [2, *lengths]
    histories = Ragged(np.arange(sum(lengths)), np.cumsum([0, *lengths]))
    batches = Batches(histories, TrainingSettings(max_length=max_length, lookahead=2, lookahead_decay=0.25), CPU)
    found = []
    for number in range(epoch * batches.per_epoch, (epoch + 1) * batches.per_epoch):
        batch = batches[number]
        assert batch.inputs.positions.max() < max_length
        inputs = batch.inputs.items.flatten()[batch.inputs.slots].tolist()
        for item, targets, weights in zip(
            inputs, batch.targets.items.tolist(), batch.targets.weights.tolist(), strict=True
        ):
            found.append(
                (item, [(target, round(weight, 3)) for target, weight in zip(targets, weights, strict=True) if weight])
            )
    expected = [
        (item, [(item + 1, 0.8), (item + 2, 0.2)] if item + 2 in row else [(item + 1, 1.0)])
        for row in histories.tolist()
        for item in row[:-1]
    ]
    assert sorted(found) == expected


@pytest.mark.parametrize("share", [0.0, 0.7])
@pytest.mark.parametrize("negatives", [10, 5000])
def test_the_fused_loss_equals_torchs_own(negatives, share):
    torch.manual_seed(0)
    histories = Ragged.from_lists(
        np.random.default_rng(0).integers(3000, size=(2000, 7)) // [1, 1, 1, 500, 500, 500, 1]
    )
    batch = Batches(histories, TrainingSettings(), CPU)[0]
    counts = torch.tensor(np.bincount(histories.values, minlength=3000)).float()
    packed = batch.inputs
    candidates = Candidates.draw(packed, batch.targets, packed.pairs(), counts, negatives, counts.sum())
    events = len(packed.slots)
    width = len(candidates.items)
    leaves = [torch.randn(shape, requires_grad=True) for shape in ((events, 4), (width, 4), ())]
    taught = [torch.randn(shape) for shape in ((events, 3), (width, 3), ())]
    ours = item_cross_entropy(
        Logits(*leaves), candidates, batch.targets, SoftTargets(Logits(*taught), share) if share else None
    )

    items = packed.items.flatten()[packed.slots]
    places = packed.event_positions.tolist()
    seen = torch.stack(
        [torch.isin(candidates.items, items[event - place : event + 1]) for event, place in enumerate(places)]
    )
    wanted = ((candidates.items == batch.targets.items[..., None]) * batch.targets.weights[..., None]).sum(dim=1)
    mine, teachers = (
        states @ vectors.T + bias * seen + candidates.offsets for states, vectors, bias in (leaves, taught)
    )
    plain = torch.nn.functional.cross_entropy(mine, (1 - share) * wanted + share * teachers.softmax(dim=1))
    torch.testing.assert_close(ours, plain)
    torch.testing.assert_close(torch.autograd.grad(3 * ours, leaves), torch.autograd.grad(3 * plain, leaves))


def test_sampled_candidates_stand_for_the_whole_catalogue():
    torch.manual_seed(0)
    histories = Ragged.from_lists((np.random.default_rng(0).random((3000, 8)) ** 3 * 20_000).astype(int))
    batches = Batches(histories, TrainingSettings(), CPU)
    counts = torch.tensor(np.bincount(histories.values, minlength=20_000)).float()
    draws = [
        Candidates.draw(batch.inputs, batch.targets, batch.inputs.pairs(), counts, 1024, counts.sum())
        for batch in map(batches.__getitem__, range(10))
    ]
    assert len(draws[0].items) < 3000
    assert np.mean([draw.offsets.exp().sum() for draw in draws]) == pytest.approx(20_000, rel=0.05)


def test_dropout_keeps_the_mean_and_stops_in_service():
    torch.manual_seed(0)
    dropout = Dropout(0.25)
    ones = torch.ones(100_001, 8)
    dropped = dropout(ones)
    assert (dropped == 0).float().mean(dim=0).tolist() == pytest.approx([0.25] * 8, abs=0.01)
    assert dropped.mean().item() == pytest.approx(1, abs=0.01)
    assert dropout.eval()(ones) is ones


def test_whitening_evens_out_directions_and_survives_constants():
    vectors = np.random.default_rng(0).normal(5, [100, 10, 1, 0], size=(4000, 4))
    np.testing.assert_allclose(np.cov(whiten(vectors, 8).T), np.diag([1, 1, 1, 0]) / 3, atol=0.02)
    assert not whiten(np.ones((20, 4)), 8).any()


def test_defaults_follow_the_length_of_histories():
    short, long = (TransformerShape().suited_to(Ragged.from_lists([range(length)])) for length in (6, 200))
    assert (short["layers"], long["layers"]) == (1, 2)
    assert short["dropout"] == TransformerShape().dropout > long["dropout"]
