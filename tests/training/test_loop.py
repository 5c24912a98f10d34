import math

import pytest
import torch
from hypothesis import example, given
from hypothesis import strategies as st

from recsmith import RecsmithError
from recsmith.nn.hardware import Hardware, resolve_device
from recsmith.training import loop
from recsmith.training.batches import Batches
from recsmith.training.loop import Task, Trainer
from recsmith.training.settings import TrainingSettings
from recsmith.training.state import plan
from tests.helpers import CPU, tiny


def train(split, scores, loss=lambda network, _: network.weight.sum(), hardware=None, **settings):
    """Train one weight against scripted validation scores. Returns the log, the weights validated, and the last."""
    settings = TrainingSettings(validation_steps=1, **settings)
    network = torch.nn.Linear(1, 1, bias=False)
    script = iter(scores)
    validated = []
    torch.nn.init.zeros_(network.weight)

    def validate():
        validated.append(network.weight.item())
        return next(script)

    task = Task("test", network, lambda batch: loss(network, batch), Batches(split.train, settings, CPU), validate)
    return Trainer(task, settings, hardware or Hardware(CPU, False), None).run(), validated, network.weight.item()


def test_it_stops_on_patience_and_keeps_the_best_weights(split):
    log, validated, weight = train(split, [0.1, 0.3, 0.2, 0.25, 0.9], patience=2)
    assert (log.stopped_by, log.best_score, log.best_epoch) == ("patience", 0.3, 2)
    assert len(set(validated)) == 4
    assert weight == validated[1]


def test_it_stops_at_max_epochs(split):
    log, validated, weight = train(split, [0.1, 0.2, 0.3], max_epochs=2)
    assert (log.stopped_by, len(validated), weight) == ("max_epochs", 2, validated[-1])


def test_the_clock_ends_training_that_outlasts_its_budget(split):
    log, validated, _ = train(split, [0.1], time_budget=1e-9)
    assert (log.stopped_by, log.steps, len(validated)) == ("clock", 1, 1)


def test_accumulation_puts_several_batches_in_one_update(split):
    numbers = []

    def loss(network, batch):
        numbers.append(batch.number)
        return network.weight.sum()

    log, _, _ = train(split, [0.1] * 2, loss, accumulation=4, max_epochs=1)
    assert numbers == list(range(4 * log.steps))


def test_a_loss_that_blows_up_is_an_error(split):
    with pytest.raises(RecsmithError, match="Lower learning_rate"):
        train(split, [], lambda network, _: network.weight.sum() * torch.nan)


@given(st.floats(10, 1e4), st.integers(1, 100_000), st.floats(1e-3, 1), st.floats(0, 4))
@example(10, 1, 1 / 32, 3)
@example(21, 1, 1e-3, 4)
def test_a_plan_fits_its_budget(budget, steps_per_epoch, step_seconds, validation_seconds):
    schedule = plan(TrainingSettings(time_budget=budget), steps_per_epoch, step_seconds, validation_seconds)
    rounds = math.ceil(schedule.last_step / schedule.round_steps)
    assert schedule.last_step * step_seconds + rounds * validation_seconds <= budget * 1.000001


class Killed(BaseException):
    pass


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
@pytest.mark.parametrize("kind", ["sasrec-content", "bert4rec", "generator", "teacher", "slmrec"])
def test_resuming_mid_epoch_gives_the_weights_of_an_unbroken_run(zoo, kind, precision, tmp_path, monkeypatch):
    settings = {"max_epochs": 2, "precision": precision}
    unbroken = zoo.fit(tiny(kind, **settings))
    update = Trainer._update
    updates = []

    def mortal_update(trainer):
        updates.append(trainer._log.steps)
        if len(updates) in (6, 22):
            raise Killed
        update(trainer)

    monkeypatch.setattr(loop, "_SECONDS_BETWEEN_CHECKPOINTS", -1)
    monkeypatch.setattr(loop, "_SAVES_IN_A_PAUSE", 0)
    monkeypatch.setattr(Trainer, "_update", mortal_update)
    for _ in range(2):
        with pytest.raises(Killed):
            zoo.fit(tiny(kind, **settings), workspace=tmp_path)
    resumed = zoo.fit(tiny(kind, **settings), workspace=tmp_path)
    assert len(updates) == unbroken.record.training["steps"] + 2
    torch.testing.assert_close(resumed.network.state_dict(), unbroken.network.state_dict(), rtol=0, atol=0)


def test_training_leaves_the_callers_random_state_alone(split):
    before = torch.get_rng_state()
    tiny("sasrec", max_epochs=1).fit(split)
    assert torch.equal(torch.get_rng_state(), before)


@pytest.mark.parametrize("name", ["gpu", "cuda:99"])
def test_a_device_that_is_not_there(name):
    with pytest.raises(RecsmithError, match=name):
        resolve_device(name)
