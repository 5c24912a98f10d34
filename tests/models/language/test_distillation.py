"""SLMRec's loss, term by term, and the cache of the teacher's states."""

import math
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from scipy.special import log_softmax, softmax

from recsmith import InputError
from recsmith.models.language import distillation
from recsmith.models.language.slmrec import BlockDistillation, cosine_loss, find_block_ends, norm_loss
from recsmith.training.batches import Batches
from recsmith.training.settings import TrainingSettings
from tests.helpers import CPU, tiny


def test_terms_by_hand():
    student = torch.tensor([[[1.0, 0.0], [2.0, 2.0]], [[0.0, 3.0], [0.0, 1.0]]])
    teacher = torch.tensor([[[0.0, 2.0], [1.0, 0.0]], [[0.0, 4.0], [0.0, -3.0]]])
    assert cosine_loss(student, teacher).item() == pytest.approx(1 - (0 + 1 / math.sqrt(2) + 1 - 1) / 4)
    assert norm_loss(student, teacher).item() == pytest.approx(((5 + 1) / (4 + 16) + (5 + 16) / (1 + 9)) / 2)


def test_blocks_are_as_even_as_they_can_be():
    assert find_block_ends(8, 4) == [2, 4, 6, 8]
    assert find_block_ends(30, 4) == [7, 15, 22, 30]
    assert find_block_ends(3, 3) == [1, 2, 3]


def run_plainly(network, packed):
    """Return each layer's output and the final state of each event, from the decoder's own record of them."""
    mask = torch.where(packed.can_attend(), 0.0, -torch.inf)
    norm = network.decoder.norm
    network.decoder.norm = torch.nn.Identity()
    hidden = network.decoder(
        inputs_embeds=network.lift(network.features[packed.items]),
        attention_mask=mask,
        position_ids=packed.positions,
        output_hidden_states=True,
    ).hidden_states
    network.decoder.norm = norm
    layers = [packed.gather_events(each).numpy() for each in hidden[1:]]
    return layers, packed.gather_events(network.lower(norm(hidden[-1]))).numpy()


@torch.no_grad()
def test_every_term_of_a_real_batch_equals_numpy(zoo, split, monkeypatch):
    with torch.enable_grad():
        base = zoo.fit(tiny("teacher", layers=4, max_epochs=1))
        student = zoo["slmrec"].network
    teacher = base.network
    monkeypatch.setattr(distillation, "_LARGEST_CACHE_BYTES", 0)  # not earlier: the zoo keeps what it trains
    settings = tiny("slmrec", cosine_weight=2, norm_weight=0.3, block_weight=0.5, logit_share=0.25).settings
    batches = Batches(split.train, settings.select(TrainingSettings), CPU)
    objective = BlockDistillation(student, settings, SimpleNamespace(base=base), batches)
    batch = batches[0]
    terms = {name: term.item() for name, term in objective.compute_terms(batch).items()}

    own, state = run_plainly(student, batch.inputs)
    theirs, their_state = run_plainly(teacher, batch.inputs)
    items = batch.inputs.event_items.numpy()
    table = student.catalogue_vectors().numpy()
    seen = np.zeros((len(items), len(table)))
    truth = np.zeros_like(seen)
    for event, position in enumerate(batch.inputs.event_positions.tolist()):
        seen[event, items[event - position : event + 1]] = 1
        np.add.at(truth[event], batch.targets.items[event].numpy(), batch.targets.weights[event].numpy())

    def cross_entropy(states, wanted):
        return -(wanted * log_softmax(states @ table.T + student.repeat_bias.item() * seen, axis=1)).sum(axis=1).mean()

    pairs = [(own[0], theirs[1]), (own[1], theirs[3])]
    cosines = [(a * b).sum(1) / np.linalg.norm(a, axis=1) / np.linalg.norm(b, axis=1) for a, b in pairs]
    soft = softmax(their_state @ teacher.catalogue_vectors().numpy().T + teacher.repeat_bias.item() * seen, axis=1)
    normalised = own[0] / np.sqrt((own[0] ** 2).mean(axis=1, keepdims=True))
    assert terms == pytest.approx(
        {
            "items": cross_entropy(state, 0.75 * truth + 0.25 * soft),
            "cosine": 2 * (1 - np.mean(cosines)),
            "norm": 0.3 * np.mean([((a - b) ** 2).sum() / (b**2).sum() for a, b in pairs]),
            "blocks": 0.5 * cross_entropy(normalised @ objective.heads[0][1].weight.numpy().T, truth),
        },
        rel=1e-3,
    )


def test_cached_teacher_states_equal_fresh_ones_and_are_computed_once(zoo, split, monkeypatch):
    teacher = zoo["teacher"].network
    batches = Batches(split.train, TrainingSettings(), CPU)
    cache = distillation.TeacherCache(teacher, [1, 2], batches)
    later = batches[2 * batches.per_epoch + 3]
    cache.fetch(batches[batches.per_epoch - 1])
    with torch.no_grad():
        fresh = teacher.run_decoder(later.inputs, later.inputs.slots, [1, 2])
    monkeypatch.setattr(teacher, "run_decoder", None)
    torch.testing.assert_close(vars(cache.fetch(later)), vars(fresh), rtol=0.01, atol=1e-4)


def test_with_every_term_off_slmrec_is_the_plain_student(zoo):
    plain = zoo.fit(tiny("student", layers=2, max_epochs=1))
    off = zoo.fit(tiny("slmrec", max_epochs=1, cosine_weight=0, norm_weight=0, block_weight=0, logit_share=0))
    torch.testing.assert_close(off.network.state_dict(), plain.network.state_dict(), rtol=0, atol=0)


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"layers": 2, "blocks": 3}, "cannot be cut into 3 blocks"),
        ({"layers": 1, "block_weight": 0.1}, "two blocks or more"),
        ({"layers": 3}, "teacher's 2 layers cannot be cut"),
        ({"layers": 9}, "has 8 layers"),
    ],
)
def test_a_term_that_cannot_be_computed_is_an_error(zoo, settings, words):
    with pytest.raises(InputError, match=words):
        zoo.fit(tiny("slmrec", **settings))


def test_online_distillation_trains_its_own_teacher(zoo):
    online = zoo.fit(tiny("slmrec", online_teacher_layers=4))
    assert online.record.trained_parameters > 1.5 * zoo["slmrec"].record.trained_parameters
    assert online.record.parameters == zoo["slmrec"].record.parameters
    assert online.record.validation_score > 0.8 * zoo["slmrec"].record.validation_score
