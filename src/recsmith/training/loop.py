"""The one training loop: updates, validation, early stopping, a time budget and checkpoints."""

import json
import math
import time
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Generic, Protocol, TypeVar

from safetensors import safe_open
from safetensors.torch import save_file
from torch import Tensor, nn

from recsmith.core.errors import RecsmithError
from recsmith.core.hashing import derive_seed
from recsmith.core.progress import duration, logger, progress
from recsmith.io.atomic import replacing
from recsmith.io.manifest import reading_stored
from recsmith.nn.hardware import Hardware, seeded
from recsmith.parallel.distributed import all_reduce_gradients, broadcast_tensors
from recsmith.parallel.process_group import SINGLE_PROCESS, ProcessGroup
from recsmith.training.optimiser import Optimiser
from recsmith.training.settings import LoopSettings
from recsmith.training.state import plan

_SECONDS_BETWEEN_CHECKPOINTS = 60
_SAVES_IN_A_PAUSE = 30
"""A large model is saved less often."""
_STEPS_BEFORE_AN_ESTIMATE = 4
_SMALLEST_GAIN = 1.002
"""A smaller gain still gives the best weights, but does not renew the patience."""


BatchT = TypeVar("BatchT", covariant=True)


class Stream(Protocol[BatchT]):
    """Batch n depends on the seed and n alone, so that training can resume anywhere."""

    per_epoch: int

    def __getitem__(self, number: int) -> BatchT: ...


@dataclass(frozen=True, eq=False)
class Task(Generic[BatchT]):
    """What to train, and how to tell whether it is getting better."""

    label: str
    network: nn.Module
    loss: Callable[[BatchT], Tensor]
    batches: Stream[BatchT]
    validate: Callable[[], float]
    """The network's present score; higher is better."""
    step_operations: float = 0.0
    """Floating-point operations in a batch and, below, in a validation: they turn a time budget into updates."""
    validation_operations: float = 0.0


@dataclass
class TrainingLog:
    steps: int = 0
    seconds: float = 0.0
    earlier_seconds: float = 0.0
    """The part of `seconds` that was spent before the last resumption."""
    stopped_by: str | None = None
    """`patience`, `max_epochs`, `time_budget`, or `clock` if the budget ran out before the planned updates did."""
    best_epoch: float = 0.0
    best_score: float = -1.0
    curve: list[dict[str, float]] = field(default_factory=list)
    mark: float = -1.0
    stale_rounds: int = 0
    round_losses: list[float] = field(default_factory=list)

    def summary(self) -> Any:  # TRANSITIONAL: LoopSummary
        return {key: getattr(self, key) for key in ("steps", "stopped_by", "best_epoch", "curve")}


class Trainer:
    def __init__(
        self,
        task: Task[Any],
        settings: LoopSettings,
        hardware: Hardware,
        checkpoint: Path | None,
        group: ProcessGroup = SINGLE_PROCESS,
    ) -> None:
        self._task = task
        self._settings = settings
        self._hardware = hardware
        self._checkpoint = checkpoint if group.is_main_process else None
        self._group = group
        self._steps_per_epoch = task.batches.per_epoch / settings.accumulation / self._group.size
        self._optimiser = Optimiser(task.network, settings, self._steps_per_epoch)
        rate = hardware.nominal_rate or math.inf
        step_seconds = task.step_operations * settings.accumulation / rate
        self._schedule = plan(settings, self._steps_per_epoch, step_seconds, task.validation_operations / rate)
        self._log = TrainingLog()
        self._validation_seconds = task.validation_operations / rate

    def run(self) -> TrainingLog:
        """Train until a stopping rule holds, and leave the best validated weights in the network."""
        if self._checkpoint and (saved := restore_checkpoint(self._checkpoint, self._optimiser.tensors())):
            self._log = TrainingLog(**saved | {"earlier_seconds": saved["seconds"]})
            logger.info("%s: resuming from update %d.", self._task.label, self._log.steps)
        broadcast_tensors(self._optimiser.tensors().values(), self._group)
        self._log = self._group.broadcast(self._log)
        state = self._log
        first_step = self._log.steps
        saved_at = state.seconds
        origin = time.perf_counter() - state.seconds
        pause: float = _SECONDS_BETWEEN_CHECKPOINTS
        self._task.network.train()
        with progress(f"Training {self._task.label}", self._schedule.last_step, state.steps) as advance:
            while state.stopped_by is None:
                started = time.perf_counter()
                self._update()
                advance(1)
                if state.steps == first_step + _STEPS_BEFORE_AN_ESTIMATE:
                    self._announce(time.perf_counter() - started)
                state.seconds = time.perf_counter() - origin
                state.stopped_by = self._group.broadcast(self._limit_reached())  # clocks differ
                ends_round = state.steps % self._schedule.round_steps == 0 or state.stopped_by is not None
                if ends_round:
                    self._validate()
                    state.seconds = time.perf_counter() - origin
                if self._checkpoint and (ends_round or state.seconds - saved_at > pause):
                    save_checkpoint(self._checkpoint, self._optimiser.tensors(), asdict(state))
                    saved_at = time.perf_counter() - origin
                    pause = max(_SECONDS_BETWEEN_CHECKPOINTS, _SAVES_IN_A_PAUSE * (saved_at - state.seconds))
        self._optimiser.load_best()
        self._task.network.eval()
        return state

    def _update(self) -> None:
        """Each process takes its own batches, and all apply the same mean gradient."""
        state = self._log
        batches = self._settings.accumulation * self._group.size
        total = 0.0
        for number in range(state.steps * batches + self._group.rank, (state.steps + 1) * batches, self._group.size):
            with seeded(derive_seed("step", self._settings.seed, number), self._hardware.device):
                with self._hardware.autocast():
                    loss = self._task.loss(self._task.batches[number]) / batches
                loss.backward()
            total += loss.item()
        total = all_reduce_gradients(self._task.network, total, self._group)
        if not math.isfinite(total):
            raise RecsmithError(
                f"{self._task.label}: the loss became {total} at update {state.steps + 1}. "
                "Lower learning_rate, or set precision to fp32."
            )
        state.steps += 1
        state.round_losses.append(total)
        self._optimiser.update(state.steps)

    def _limit_reached(self) -> str | None:
        if self._log.steps >= self._schedule.last_step:
            return self._schedule.limit
        budget = self._settings.time_budget
        return "clock" if budget is not None and self._log.seconds + self._validation_seconds >= budget else None

    def _validate(self) -> None:
        state = self._log
        started = time.perf_counter()
        with self._optimiser.averaged(), self._hardware.autocast():
            self._task.network.eval()
            score = self._group.broadcast(self._task.validate())
        self._task.network.train()
        self._validation_seconds = time.perf_counter() - started

        epoch = state.steps / self._steps_per_epoch
        loss = sum(state.round_losses) / len(state.round_losses)
        state.curve.append({"epoch": epoch, "seconds": state.seconds, "loss": loss, "validation": score})
        state.round_losses.clear()
        logger.debug("%s: epoch %.1f, loss %.3f, validation %.4f", self._task.label, epoch, loss, score)
        if score > state.best_score:
            state.best_score = score
            state.best_epoch = epoch
            self._optimiser.keep_as_best()
        if score > state.mark * _SMALLEST_GAIN:
            state.mark = score
            state.stale_rounds = 0
        else:
            state.stale_rounds += 1
        if state.stale_rounds >= self._settings.patience:
            state.stopped_by = "patience"

    def _announce(self, step_seconds: float) -> None:
        schedule = self._schedule
        budget = self._settings.time_budget
        longest = min(step_seconds * (schedule.last_step - self._log.steps), budget or math.inf)
        logger.info(
            "%s: about %s an epoch (%s). It stops when validation stops improving, or after %.3g epochs, about %s.%s",
            self._task.label,
            duration(step_seconds * self._steps_per_epoch),
            self._hardware,
            schedule.last_step / self._steps_per_epoch,
            duration(longest),
            "" if budget is None else f" Its time_budget is {duration(budget)}.",
        )


def save_checkpoint(path: Path, tensors: Mapping[str, Tensor], progress: Mapping[str, Any]) -> None:
    with replacing(path) as draft:
        plain = {name: value.detach().cpu().contiguous() for name, value in tensors.items()}
        save_file(plain, draft, {"progress": json.dumps(progress)})


def restore_checkpoint(path: Path, tensors: Mapping[str, Tensor]) -> dict[str, Any] | None:
    """Fill `tensors` from the file and return its progress, or None if there is nothing to resume."""
    if not path.exists():
        return None
    with reading_stored(path), safe_open(path, "pt") as file:
        for name, value in tensors.items():
            value.data.copy_(file.get_tensor(name))
        return json.loads(file.metadata()["progress"])
