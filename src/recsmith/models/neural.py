"""What every model on the training loop shares."""

from abc import abstractmethod
from collections.abc import Callable
from pathlib import Path
from typing import Any, ClassVar, Generic, TypeVar

import numpy as np
import torch
from safetensors.torch import load_file, save_file
from torch import Tensor, nn

from recsmith.core.arrays import Bools, Floats, Ints, Ragged
from recsmith.core.catalogue import indices_in
from recsmith.core.hashing import derive_seed
from recsmith.core.split import Queries
from recsmith.core.training_summary import LoopSummary, TrainingSummary
from recsmith.models.base import FitRecord, Model, ModelState, Structure, TrainingData, set_by_fit
from recsmith.nn.hardware import Hardware, seeded, tensor
from recsmith.nn.packing import Packed, pack
from recsmith.training.batches import Batch, Batches
from recsmith.training.loop import Task, Trainer
from recsmith.training.settings import TrainingSettings
from recsmith.training.warm_start import carry_over

_EVENTS_AT_ONCE = 2048


class Network(nn.Module):
    """Reads packed histories into a state for each event."""

    counts: Tensor
    """Each item's training events."""

    def __init__(self, items: int) -> None:
        super().__init__()
        self.register_buffer("counts", torch.zeros(items))
        self._kept: dict[str, Tensor] = {}

    def train(self, mode: bool = True) -> "Network":
        self._kept = {}
        return super().train(mode)

    def kept(self, name: str, compute: Callable[[], Tensor]) -> Tensor:
        """A tensor that depends on the weights alone, computed once between two spells of training."""
        if name not in self._kept:
            with torch.no_grad():
                self._kept[name] = compute()
        return self._kept[name]

    def states(self, packed: Packed) -> Tensor:
        """(events, width), in the order of the histories."""
        raise NotImplementedError

    def loss(self, batch: Batch) -> Tensor:
        raise NotImplementedError

    def last_states(self, histories: Ragged) -> Tensor:
        """The state after each history, none of which is empty."""
        packed = pack(histories, self.counts.device)
        return self.states(packed)[packed.ends]

    def operations_per_event(self) -> tuple[float, float]:
        """Rough floating-point operations to train on one event, and to read one."""
        size = sum(weight.numel() for weight in self.parameters() if len(self.counts) not in weight.shape)
        return 6.0 * size, 2.0 * size


SettingsT = TypeVar("SettingsT", bound=TrainingSettings, covariant=True)
NetworkT = TypeVar("NetworkT", bound=Network)


class NeuralModel(Model[SettingsT], Generic[SettingsT, NetworkT]):
    """A query with no history is answered by popularity."""

    target_shift: ClassVar[int] = 1
    uses_torch = True
    network: NetworkT = set_by_fit()
    _structure: Structure = set_by_fit()

    @property
    def time_budget(self) -> float | None:
        return self.settings.time_budget

    @property
    def _max_validation_users(self) -> int:
        return self.settings.validation_users

    def _write_tensors(self, state: ModelState[Tensor], path: Path) -> None:
        save_file({name: value.detach().cpu().contiguous() for name, value in state.tensors.items()}, path)

    def _read_tensors(self, structure: Structure, path: Path) -> ModelState[Tensor]:
        # Copied out of the mapped file: it may be replaced, and its alignment would change the rounding.
        return ModelState(structure, {name: value.clone() for name, value in load_file(path).items()})

    @property
    def _hardware(self) -> Hardware:
        return Hardware.detect(self.device, self.settings.precision)

    def score(self, queries: Queries, candidates: Ints | None = None) -> Floats:
        known = self._answerable(queries)
        if len(queries) and known.all():
            with torch.no_grad():
                chosen = None if candidates is None else tensor(candidates, self.device).long()
                return self._score(queries, chosen).float().cpu().numpy()
        popularity = self.network.counts.cpu().numpy()
        scores = np.tile(popularity, (len(queries), 1)) if candidates is None else popularity[candidates]
        if known.any():
            scores[known] = self.score(
                queries.take(np.flatnonzero(known)), None if candidates is None else candidates[known]
            )
        return scores

    def _answerable(self, queries: Queries) -> Bools:
        known = queries.histories.lengths > 0
        return (
            known | queries.texts.is_not_null().to_numpy()
            if self.reads_queries and queries.texts is not None
            else known
        )

    @torch.no_grad()
    def read(self, queries: Queries) -> Tensor:
        """The state after each query's history."""
        histories = queries.histories.tail(self.settings.max_length)
        cuts = np.flatnonzero(np.diff(histories.offsets[:-1] // _EVENTS_AT_ONCE)) + 1
        parts = np.split(np.arange(len(histories)), cuts)
        return torch.cat([self.network.last_states(histories.take(rows)).float() for rows in parts])

    def _fit(self, data: TrainingData) -> FitRecord:
        batches = Batches(data.histories, self.settings, self.device, self.target_shift, data.texts, data.group.size)
        with seeded(derive_seed("weights", self.settings.seed), self.device):
            self._structure, self.network = self._prepare(data)
            if isinstance(data.start, NeuralModel):
                rows = indices_in(data.start.catalogue.ids, data.catalogue.ids)
                carry_over(self.network, data.start.network.state_dict(), rows, data.label)
            self.network.counts.copy_(tensor(np.bincount(data.histories.values, minlength=len(data.catalogue))))
            self.network.to(self.device)
            trained, loss, extra_operations = self._objective(data, batches)
        to_train, to_read = self.network.operations_per_event()
        task = Task(
            label=data.label,
            network=trained,
            loss=loss,
            batches=batches,
            validate=lambda: data.validate(self),
            step_operations=(to_train + extra_operations) * batches.events / batches.per_epoch,
            validation_operations=to_read
            * len(data.validation_queries.histories.tail(self.settings.max_length).values),
        )
        log = Trainer(task, self.settings, self._hardware, data.checkpoint, data.group).run()
        trained_parameters = sum(weight.numel() for weight in trained.parameters() if weight.requires_grad)
        with self._hardware.autocast():
            score = self._tune(data, log.best_score)
        self._finish()
        self.network.eval()  # forgets what was kept in reduced precision
        summary: LoopSummary = log.summary()
        return FitRecord(
            parameters=sum(weight.numel() for weight in self.network.parameters()),
            trained_parameters=trained_parameters,
            training=TrainingSummary(**summary, hardware=str(self._hardware)),
            train_seconds=log.earlier_seconds,
            validation_score=score,
            details=self._details(),
        )

    def _objective(self, data: TrainingData, batches: Batches) -> tuple[nn.Module, Callable[[Batch], Tensor], float]:
        """The module to train, its loss, and the operations per event that the loss adds to the network's own."""
        return self.network, self.network.loss, 0.0

    def _tune(self, data: TrainingData, score: float) -> float:
        """Choose on validation whatever is not trained. Takes the score so far, and returns the final one."""
        return score

    def _finish(self) -> None:
        """Turn the trained network into the one that serves."""

    def _details(self) -> dict[str, Any]:
        return {}

    def _state(self) -> ModelState[Tensor]:
        return ModelState(self._structure, self.network.state_dict())

    def _restore(self, state: ModelState[Tensor]) -> None:
        structure, tensors = state
        self._structure = structure
        with torch.random.fork_rng(devices=[]):  # building a network draws weights that are then replaced
            self.network = self._blank(structure, tensors)
        self.network.load_state_dict(tensors, assign=True)
        self.network.to(self.device).eval()

    @abstractmethod
    def _prepare(self, data: TrainingData) -> tuple[dict[str, Any], NetworkT]:
        """An untrained network, and the JSON values that `_blank` needs to build its like."""

    @abstractmethod
    def _blank(self, structure: dict[str, Any], tensors: dict[str, Tensor]) -> NetworkT:
        """A network of the shape of a saved one."""

    @abstractmethod
    def _score(self, queries: Queries, candidates: Tensor | None) -> Tensor:
        """`score` for queries that all have a history."""
