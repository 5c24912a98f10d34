"""Refitting a neural model: the chosen length and tuned weights, on more events, with no validation."""

import pytest
import torch

import recsmith
from recsmith.evaluation.evaluator import Evaluator
from recsmith.models.sequential import base as sequential
from recsmith.training import loop
from recsmith.training.loop import Trainer
from recsmith.training.settings import LoopSettings
from recsmith.training.state import plan_fixed_schedule
from tests.helpers import tiny


@pytest.fixture(scope="module")
def larger(shop):
    return shop.leave_one_out(refit=True)


@pytest.fixture(scope="module")
def refitted_base(zoo, larger):
    return zoo["sasrec-content"].refit(larger)


def assert_same_weights(model, other, tolerance=0.0):
    torch.testing.assert_close(model.network.state_dict(), other.network.state_dict(), rtol=0, atol=tolerance)


@pytest.mark.parametrize("kind", ["sasrec-content", "generator", "teacher", "teacher-inner", "slmrec"])
def test_on_the_same_events_it_gives_the_weights_that_validation_chose(zoo, split, kind, monkeypatch):
    selected = zoo[kind]
    bases = selected.base_types(split.catalogue)
    base = zoo[bases[0].kind] if bases else None
    monkeypatch.setattr(Evaluator, "__call__", lambda *_: pytest.fail("A refit must not validate."))
    refitted = selected.refit(split, base=base)
    assert_same_weights(refitted, selected)
    assert refitted.record.details == selected.record.details
    assert refitted.record.parameters == selected.record.parameters
    assert refitted.reads == selected.reads


def test_it_trains_to_the_best_epoch_and_not_to_the_last(split, larger, monkeypatch):
    monkeypatch.setattr(sequential, "_LARGEST_DENSE_TABLE", 0)  # a sparse table's average is brought up to date late
    scores = iter([0.1, 0.3, 0.2, 0.2])
    real_validate = Trainer._validate

    def validate_by_script(trainer):
        object.__setattr__(trainer._task, "validate", lambda: next(scores))
        real_validate(trainer)

    monkeypatch.setattr(Trainer, "_validate", validate_by_script)
    selected = tiny("sasrec", max_epochs=9, patience=2, validation_steps=1).fit(split)
    chosen = selected.record.training
    assert (chosen["best_epoch"], chosen["stopped_by"]) == (2, "patience")

    again = selected.refit(split)
    assert again.record.training == chosen | {"steps": chosen["steps"] // 2}
    assert_same_weights(again, selected, tolerance=1e-4)
    assert selected.refit(larger).network.counts.sum() == len(larger.train.values) > len(split.train.values)


def test_a_generator_keeps_its_sids_though_its_base_is_refitted(zoo, larger, refitted_base):
    refitted = zoo["generator"].refit(larger, base=refitted_base)
    fresh = tiny("generator", max_epochs=1).fit(larger, base=refitted_base)
    assert refitted.semantic_ids.fingerprint != fresh.semantic_ids.fingerprint
    assert refitted.semantic_ids.fingerprint == zoo["generator"].semantic_ids.fingerprint


@pytest.mark.parametrize("kind", ["generator", "teacher-inner"])
def test_a_missing_base_is_refused(zoo, larger, kind):
    with pytest.raises(recsmith.InputError, match="base="):
        zoo[kind].refit(larger)


def test_a_warm_started_model_keeps_its_head_start(zoo, split, larger, tmp_path):
    idle = {"max_epochs": 1, "learning_rate": 1e-9}
    tiny("sasrec", **idle).fit(split, start=zoo["sasrec"]).save(tmp_path / "warm")
    refitted = recsmith.load_model(tmp_path / "warm", "cpu").refit(larger)
    torch.testing.assert_close(refitted.network.table.ids, zoo["sasrec"].network.table.ids, rtol=0, atol=1e-5)


def test_a_time_budget_cuts_the_chosen_length_short():
    roomy = plan_fixed_schedule(LoopSettings(time_budget=100), steps_per_epoch=10, step_seconds=2, epochs=4.5)
    tight = plan_fixed_schedule(LoopSettings(time_budget=60), steps_per_epoch=10, step_seconds=2, epochs=4.5)
    assert (roomy.last_step, roomy.limited_by) == (45, "max_epochs")
    assert (tight.last_step, tight.limited_by) == (30, "time_budget")


def test_it_resumes_with_the_weights_of_an_unbroken_refit(zoo, larger, refitted_base, tmp_path, monkeypatch):
    real_update = Trainer._update
    attempts = 0

    def update_or_stop(trainer):
        nonlocal attempts
        attempts += 1
        if attempts == 6:
            raise KeyboardInterrupt
        real_update(trainer)

    selected = zoo["sasrec-content"]
    monkeypatch.setattr(loop, "_CHECKPOINT_SECONDS", -1)  # save after every update
    monkeypatch.setattr(loop, "_MIN_INTERVAL_IN_SAVES", 0)
    monkeypatch.setattr(Trainer, "_update", update_or_stop)
    with pytest.raises(KeyboardInterrupt):
        selected.refit(larger, workspace=tmp_path)
    assert_same_weights(selected.refit(larger, workspace=tmp_path), refitted_base)
    assert_same_weights(selected.refit(larger, workspace=tmp_path), refitted_base)  # from the finished checkpoint
    assert attempts == refitted_base.record.training["steps"] + 1  # no update was made twice
