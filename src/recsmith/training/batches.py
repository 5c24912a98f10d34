"""The stream of training batches. Batch n depends on the seed and n alone, so training can resume anywhere."""

import math
from dataclasses import dataclass

import numpy as np
import polars as pl
import torch
from torch import Tensor

from recsmith.core.arrays import Ints, Ragged, offsets_of, spans
from recsmith.core.errors import InputError
from recsmith.core.hashing import derive_seed
from recsmith.nn.hardware import to_tensor
from recsmith.nn.packing import Packed, pack
from recsmith.training.settings import TrainingSettings

_FEWEST_BATCHES = 16
"""A small log gets small batches, or an epoch would be too few updates to learn from."""
_SMALLEST_BATCH = 128


@dataclass(frozen=True, eq=False)
class Targets:
    """For each state, the items that should score high and the weight of each. A row's weights add up to 1."""

    items: Tensor
    weights: Tensor


@dataclass(frozen=True, eq=False)
class Batch:
    number: int
    inputs: Packed
    targets: Targets
    events: Tensor
    """The place of each input event among all training events: the same in every epoch."""
    texts: list[str | None] | None = None
    """In the search task, the query that led to each event's first target."""

    @property
    def event_indices(self) -> Tensor:  # TRANSITIONAL
        return self.events


class Batches:
    """Every event but a user's last is an input, trained to predict the events after it.

    Long histories are cut into windows of `max_length`, counted from the end. With `shift` 0, every event is an
    input and its own target, for a model that hides some of them itself. Several processes share a batch's events.
    """

    def __init__(
        self,
        histories: Ragged,
        settings: TrainingSettings,
        device: torch.device,
        shift: int = 1,
        texts: pl.Series | None = None,
        processes: int = 1,
    ) -> None:
        self._histories = histories
        self._settings = settings
        self._device = device
        self._shift = shift
        self._texts = texts
        inputs = np.maximum(histories.lengths - shift, 0)
        self.events = int(inputs.sum())
        self.places = len(histories.values)
        self.input_events = self.events  # TRANSITIONAL
        self.total_events = self.places  # TRANSITIONAL
        if histories.lengths.max() < 2:
            raise InputError(
                "No user has two training events, so there is no sequence to learn from. "
                "Under leave-one-out that takes a user with four events."
            )
        windows = -(-inputs // settings.max_length)
        user = np.repeat(np.arange(len(histories)), windows)
        ends = inputs[user] - spans(np.zeros_like(windows), windows) * settings.max_length
        self._lengths = np.minimum(ends, settings.max_length)
        self._starts = histories.offsets[user] + ends - self._lengths
        self._limits = histories.offsets[user + 1]
        size = min(settings.batch_events, max(self.events // _FEWEST_BATCHES, _SMALLEST_BATCH))
        self.per_epoch = math.ceil(self.events / max(size / processes, 2 * settings.max_length))
        self._epoch = -1
        self._plan: list[Ints] = []

    def __getitem__(self, number: int) -> Batch:
        epoch, place = divmod(number, self.per_epoch)
        if epoch != self._epoch:
            order = np.random.default_rng(derive_seed("order", self._settings.seed, epoch)).permutation(
                len(self._starts)
            )
            marks = np.arange(1, self.per_epoch) * self.events / self.per_epoch
            cuts = np.searchsorted(offsets_of(self._lengths[order]), marks)
            self._epoch = epoch
            self._plan = np.split(order, cuts)
        return self._batch_of(number, self._plan[place])

    def _batch_of(self, number: int, windows: Ints) -> Batch:
        starts = self._starts[windows]
        lengths = self._lengths[windows]
        events = spans(starts, lengths)
        ahead = np.arange(self._settings.lookahead)
        following = events[:, None] + self._shift + ahead
        exists = following < np.repeat(self._limits[windows], lengths)[:, None]
        texts = None if self._texts is None else self._texts[following[:, 0]]
        if texts is not None:  # a query is for its own event alone
            exists[texts.is_not_null().to_numpy(), 1:] = False
        items = self._histories.values[np.where(exists, following, following[:, :1])]
        weights = (exists * self._settings.lookahead_decay**ahead).astype(np.float32)
        weights /= weights.sum(axis=1, keepdims=True)
        targets = Targets(to_tensor(items, self._device), to_tensor(weights, self._device))
        inputs = pack(self._histories.cut(starts, lengths), self._device)
        return Batch(
            number, inputs, targets, to_tensor(events, self._device), None if texts is None else texts.to_list()
        )


class RowBatches:
    """Row numbers in batches of at most `size`, shuffled anew in each epoch."""

    def __init__(self, rows: int, size: int, seed: int, device: torch.device, processes: int = 1) -> None:
        self._rows = rows
        self._seed = seed
        self._device = device
        self.per_epoch = min(rows, math.ceil(rows / size) * processes)
        self._epoch = -1
        self._order = np.arange(rows)

    def __getitem__(self, number: int) -> Tensor:
        epoch, place = divmod(number, self.per_epoch)
        if epoch != self._epoch:
            random = np.random.default_rng(derive_seed("rows", self._seed, epoch))
            self._epoch = epoch
            self._order = random.permutation(self._rows)
        return to_tensor(self._order[place :: self.per_epoch], self._device)
