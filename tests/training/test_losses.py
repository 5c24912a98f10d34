import numpy as np
import pytest
import torch
from torch.nn import functional

from recsmith.core.arrays import Ragged
from recsmith.nn.hardware import seeded
from recsmith.training.batches import Batches
from recsmith.training.losses import Candidates, Logits, SoftTargets, info_nce, item_cross_entropy
from recsmith.training.settings import TrainingSettings
from tests.helpers import CPU


@pytest.fixture(autouse=True)
def _seed():
    with seeded(0, CPU):
        yield


def draw_candidates(batch, histories, catalogue_size, negatives):
    counts = torch.tensor(np.bincount(histories.values, minlength=catalogue_size)).float()
    return Candidates.draw(batch.inputs, batch.targets, batch.inputs.causal_pairs(), counts, negatives, counts.sum())


def make_random_logits(events, candidates, width):
    return Logits(
        states=torch.randn(events, width, requires_grad=True),
        vectors=torch.randn(candidates, width, requires_grad=True),
        repeat_bias=torch.randn((), requires_grad=True),
    )


def compute_whole_table(logits, candidates, packed):
    items = packed.event_items
    seen = [
        torch.isin(candidates.items, items[event - position : event + 1])
        for event, position in enumerate(packed.event_positions.tolist())
    ]
    return logits.states @ logits.vectors.T + logits.repeat_bias * torch.stack(seen) + candidates.corrections


@pytest.mark.parametrize("teacher_weight", [0.0, 0.7])
@pytest.mark.parametrize("negatives", [10, 5000], ids=["sampled", "whole catalogue in two chunks"])
def test_the_chunked_loss_and_its_gradients_equal_torchs_own(negatives, teacher_weight):
    items = np.random.default_rng(0).integers(3000, size=(2000, 7))
    items[:, 3:6] //= 500  # so that histories repeat items
    histories = Ragged.from_lists(items)
    batch = Batches(histories, TrainingSettings(), CPU)[0]
    candidates = draw_candidates(batch, histories, 3000, negatives)
    student = make_random_logits(len(batch.inputs.slots), len(candidates.items), width=4)
    teacher = make_random_logits(len(batch.inputs.slots), len(candidates.items), width=3)
    soft_targets = SoftTargets(teacher, teacher_weight) if teacher_weight else None
    loss = item_cross_entropy(student, candidates, batch.targets, soft_targets)

    is_target = candidates.items == batch.targets.items[..., None]
    true_distribution = (is_target * batch.targets.weights[..., None]).sum(dim=1)
    teacher_distribution = compute_whole_table(teacher, candidates, batch.inputs).softmax(dim=1)
    distribution = (1 - teacher_weight) * true_distribution + teacher_weight * teacher_distribution
    is_drawn = candidates.corrections.isfinite()
    assert candidates.items[is_drawn].tolist() == candidates.items.unique().tolist()
    table = compute_whole_table(student, candidates, batch.inputs)
    expected = functional.cross_entropy(table[:, is_drawn], distribution[:, is_drawn])

    torch.testing.assert_close(loss, expected)
    leaves = [student.states, student.vectors, student.repeat_bias]
    torch.testing.assert_close(torch.autograd.grad(3 * loss, leaves), torch.autograd.grad(3 * expected, leaves))


def test_corrected_candidates_stand_for_the_whole_catalogue():
    skewed_items = (np.random.default_rng(0).random((3000, 8)) ** 3 * 20_000).astype(int)
    histories = Ragged.from_lists(skewed_items)
    batches = Batches(histories, TrainingSettings(), CPU)
    draws = [draw_candidates(batches[number], histories, 20_000, negatives=1024) for number in range(10)]
    assert len(draws[0].items) < 3000
    assert np.mean([draw.corrections.exp().sum() for draw in draws]) == pytest.approx(20_000, rel=0.05)


def test_info_nce_is_the_cross_entropy_in_both_directions_weighted_by_count():
    left = torch.randn(3, 4)
    right = torch.randn(3, 4)
    pairs = torch.tensor([[0, 1, 1], [2, 3, 2], [4, 5, 5]])
    logits = functional.cosine_similarity(left[:, None], right[None], dim=2) / 0.5
    forwards = functional.cross_entropy(logits, torch.arange(3), weight=pairs[:, 2].float())
    backwards = functional.cross_entropy(logits.T, torch.arange(3), weight=pairs[:, 2].float())
    torch.testing.assert_close(info_nce(left, right, pairs, temperature=0.5), (forwards + backwards) / 2)


def test_info_nce_counts_no_other_partner_of_an_item_as_wrong():
    pairs_of_one_item = torch.tensor([[0, 1, 1], [0, 2, 1]])
    assert info_nce(torch.randn(2, 4), torch.randn(2, 4), pairs_of_one_item, temperature=0.5) == 0
