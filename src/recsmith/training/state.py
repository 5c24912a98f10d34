"""The bookkeeping of a training: how long it may last, how far it has come, and where its checkpoint is kept.

A *round* is the updates between two validations. This module imports no torch, so any model can use it.
"""

import math
from dataclasses import dataclass, field
from pathlib import Path

from recsmith.core.training_summary import CurvePoint, LoopSummary, StopReason
from recsmith.training.settings import LoopSettings

_MAX_ROUND_STEPS = 2_000
_MIN_ROUNDS_IN_A_BUDGET = 5
_MIN_RELATIVE_GAIN = 1.002
"""A smaller gain still gives the best weights, but does not renew the patience."""


@dataclass(frozen=True)
class Schedule:
    """When training validates, and when it ends at the latest."""

    last_step: int
    round_steps: int
    """The updates between two validations."""
    limited_by: StopReason
    """The setting that decided `last_step`."""


def plan_schedule(
    settings: LoopSettings, steps_per_epoch: float, step_seconds: float, validation_seconds: float
) -> Schedule:
    """Plan the updates and validations that `max_epochs` and `time_budget` allow.

    A time budget becomes a number of updates by arithmetic rather than by the clock, so that a run can be repeated.

    Args:
        settings: The loop's settings.
        steps_per_epoch: How many updates make an epoch.
        step_seconds: The estimated time of an update, or 0 if there is no estimate: only the clock keeps a budget then.
        validation_seconds: The estimated time of a validation.
    """
    last_step = math.ceil(settings.max_epochs * steps_per_epoch)
    round_steps = max(settings.validation_steps, min(math.ceil(steps_per_epoch), _MAX_ROUND_STEPS))
    budget = settings.time_budget
    if budget is None or step_seconds == 0:
        return Schedule(last_step, round_steps, "max_epochs")

    round_seconds = round_steps * step_seconds + validation_seconds
    wanted_rounds = max(_MIN_ROUNDS_IN_A_BUDGET, math.ceil(budget / round_seconds))
    max_rounds = int(budget / 2 / max(validation_seconds, 1e-9))  # validation may take half of the budget
    rounds = max(1, min(wanted_rounds, max_rounds))
    budgeted_round_steps = max(1, int((budget / rounds - validation_seconds) / step_seconds))
    if rounds * budgeted_round_steps < last_step:
        return Schedule(rounds * budgeted_round_steps, budgeted_round_steps, "time_budget")

    # Every epoch fits, though perhaps only with fewer validations.
    total_seconds = last_step * step_seconds + math.ceil(last_step / round_steps) * validation_seconds
    if total_seconds > budget:
        round_steps = budgeted_round_steps
    return Schedule(last_step, round_steps, "max_epochs")


def plan_fixed_schedule(settings: LoopSettings, steps_per_epoch: float, step_seconds: float, epochs: float) -> Schedule:
    """Plan a training of `epochs` epochs with no validation, or of as many updates as `time_budget` allows.

    It is one round, which ends with its last update.
    """
    last_step = max(1, round(epochs * steps_per_epoch))
    budget = settings.time_budget
    if budget is not None and last_step * step_seconds > budget:
        last_step = max(1, int(budget / step_seconds))
        return Schedule(last_step, last_step, "time_budget")
    return Schedule(last_step, last_step, "max_epochs")


@dataclass
class TrainingState:
    """How far a training has come. Checkpoints store these fields by name, so renaming one would break them."""

    steps: int = 0
    seconds: float = 0.0
    earlier_seconds: float = 0.0
    """The part of `seconds` that was spent before training last resumed."""
    stopped_by: StopReason | None = None
    best_epoch: float = 0.0
    best_score: float = -1.0
    curve: list[CurvePoint] = field(default_factory=list)
    mark: float = -1.0
    """The validation score that last renewed the patience."""
    stale_rounds: int = 0
    """How many validations in a row have not renewed it."""
    round_losses: list[float] = field(default_factory=list)
    """The loss of each update since the last validation."""

    def record_validation(self, epoch: float, score: float, patience: int) -> bool:
        """Add a point to the curve and apply early stopping. Returns whether the score is the best so far."""
        mean_loss = sum(self.round_losses) / len(self.round_losses)
        self.round_losses.clear()
        self.curve.append(CurvePoint(epoch=epoch, seconds=self.seconds, loss=mean_loss, validation=score))

        if score > self.mark * _MIN_RELATIVE_GAIN:
            self.mark = score
            self.stale_rounds = 0
        else:
            self.stale_rounds += 1
        if self.stale_rounds >= patience:
            self.stopped_by = "patience"

        is_best = score > self.best_score
        if is_best:
            self.best_score = score
            self.best_epoch = epoch
        return is_best

    def summary(self) -> LoopSummary:
        """Return what results report about a finished training."""
        assert self.stopped_by is not None, "training has not finished"
        return LoopSummary(steps=self.steps, stopped_by=self.stopped_by, best_epoch=self.best_epoch, curve=self.curve)


def checkpoint_path(workspace: Path, key: str) -> Path:
    """Name a training's checkpoint. The key must cover its data and settings, so that it resumes from no other's."""
    return workspace / f"checkpoint-{key}.safetensors"
