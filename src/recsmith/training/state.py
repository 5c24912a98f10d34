"""How long training may last, and how often it validates."""

import math
from dataclasses import dataclass
from pathlib import Path

from recsmith.training.settings import LoopSettings

_LONGEST_ROUND = 2_000
_ROUNDS_IN_A_BUDGET = 5


@dataclass(frozen=True)
class Schedule:
    last_step: int
    round_steps: int
    """Updates between validations."""
    limit: str
    """The setting that put `last_step` where it is."""


def plan(settings: LoopSettings, steps_per_epoch: float, step_seconds: float, validation_seconds: float) -> Schedule:
    """The seconds are nominal ones, or 0 where there are none.

    A budget becomes a number of updates by arithmetic rather than by the clock, so that a run can be repeated.
    """
    last_step = math.ceil(settings.max_epochs * steps_per_epoch)
    round_steps = max(settings.validation_steps, min(math.ceil(steps_per_epoch), _LONGEST_ROUND))
    if settings.time_budget is not None and step_seconds:
        round_seconds = round_steps * step_seconds + validation_seconds
        rounds = max(_ROUNDS_IN_A_BUDGET, math.ceil(settings.time_budget / round_seconds))
        # Validating may take half of a budget, and no more.
        rounds = max(1, min(rounds, int(settings.time_budget / 2 / max(validation_seconds, 1e-9))))
        affordable = max(1, int((settings.time_budget / rounds - validation_seconds) / step_seconds))
        if rounds * affordable < last_step:
            return Schedule(rounds * affordable, affordable, "time_budget")
        if last_step * step_seconds + math.ceil(last_step / round_steps) * validation_seconds > settings.time_budget:
            round_steps = affordable
    return Schedule(last_step, round_steps, "max_epochs")


def checkpoint_path(workspace: Path, key: str) -> Path:
    """The key covers the data and the settings, so no training can resume from another's file."""
    return workspace / f"checkpoint-{key}.safetensors"
