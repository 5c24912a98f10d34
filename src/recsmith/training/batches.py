"""Streams of training batches. Batch n depends on the seed and n alone, so training can resume anywhere."""

import math
from dataclasses import dataclass, replace

import numpy as np
import polars as pl
import torch
from torch import Tensor

from recsmith.core.arrays import Bools, Ints, Ragged, offsets_of, spans
from recsmith.core.errors import InputError
from recsmith.core.event_stream import EventStream
from recsmith.core.hashing import derive_seed
from recsmith.nn.hardware import to_tensor
from recsmith.nn.packing import Packed, pack
from recsmith.training.settings import TrainingSettings

_MIN_BATCHES_PER_EPOCH = 16
"""A small log gets small batches, or an epoch would be too few updates to learn from."""
_MIN_BATCH_EVENTS = 128


@dataclass(frozen=True, eq=False)
class Targets:
    """The items that should score high after each input event."""

    items: Tensor
    """(events, lookahead). Where a history ends too soon, the first target fills the row, with a weight of 0."""
    weights: Tensor
    """(events, lookahead). Each row adds up to 1."""


@dataclass(frozen=True, eq=False)
class Batch:
    """Some windows of the training histories, and their targets."""

    number: int
    """The batch's index in the stream, counted over all epochs."""
    inputs: Packed
    targets: Targets
    event_indices: Tensor
    """(events,): each input event's index among all training events, which is the same in every epoch."""
    texts: list[str | None] | None = None
    """In the search task, the query that led to each event's first target."""
    is_opening: Tensor | None = None
    """(events,): where the target is a user's first event. The input there is a placeholder, which must not be read."""


class Batches:
    """The batches for next-item training: each event is an input, and the events after it are its targets.

    Histories are cut into windows of `max_length`, counted from the end. Each epoch shuffles the windows, and cuts
    them into batches with about equally many events.

    Args:
        histories: Each user's training events.
        settings: The seed, and the sizes of windows, batches and the lookahead.
        device: Where the batches go.
        shift: How far after an input its first target is. With 0, each event is its own target, for a model that
            hides some of them itself.
        texts: In the search task, each event's query or null.
        processes: How many processes train together. Each takes a batch of that fraction of the size.
        openings: Whether a user's first event is a target too, if a query led to it. It needs a `shift` of 1.
        times: Each event's time, for a model that reads the times of its inputs.

    Attributes:
        per_epoch: How many batches make an epoch.
        input_events: How many events are inputs in an epoch.
        total_events: How many training events there are, inputs or not.
    """

    def __init__(
        self,
        histories: Ragged,
        settings: TrainingSettings,
        device: torch.device,
        shift: int = 1,
        texts: pl.Series | None = None,
        processes: int = 1,
        openings: bool = False,
        times: Ints | None = None,
    ) -> None:
        if histories.lengths.max() < 2 and (texts is None or texts.count() == 0):
            raise InputError(
                "No user has two training events, so there is no sequence to learn from. "
                "Under leave-one-out that takes a user with four events."
            )
        self._histories = histories
        self._settings = settings
        self._device = device
        self._shift = shift
        self._texts = texts
        self._times = times
        inputs_per_user = np.maximum(histories.lengths - shift, 0)
        self._windows = _cut_windows(histories, inputs_per_user, settings.max_length)
        if openings and texts is not None:
            self._windows = _add_openings(self._windows, histories, texts)
        self.input_events = int(self._windows.lengths.sum())
        self.total_events = len(histories.values)

        self.per_epoch = _count_batches(self.input_events, settings, processes)
        self._epoch = -1
        self._windows_by_batch: list[Ints] = []

    def __getitem__(self, number: int) -> Batch:
        epoch, index = divmod(number, self.per_epoch)
        if epoch != self._epoch:
            self._epoch = epoch
            self._windows_by_batch = self._shuffle_into_batches(epoch)
        return self._build_batch(number, self._windows_by_batch[index])

    def _shuffle_into_batches(self, epoch: int) -> list[Ints]:
        """Return the indices of the windows in each of an epoch's batches."""
        random = np.random.default_rng(derive_seed("order", self._settings.seed, epoch))
        order = random.permutation(len(self._windows.starts))
        events_before_window = offsets_of(self._windows.lengths[order])
        events_before_batch = np.arange(1, self.per_epoch) * self.input_events / self.per_epoch
        return np.split(order, np.searchsorted(events_before_window, events_before_batch))

    def _build_batch(self, number: int, windows: Ints) -> Batch:
        starts = self._windows.starts[windows]
        lengths = self._windows.lengths[windows]
        events = spans(starts, lengths)
        history_ends = np.repeat(self._windows.history_ends[windows], lengths)
        is_opening = np.repeat(self._windows.is_opening[windows], lengths)

        steps_ahead = np.arange(self._settings.lookahead)
        first_targets = np.where(is_opening, events, events + self._shift)
        target_events = first_targets[:, None] + steps_ahead  # (events, lookahead)
        is_target = target_events < history_ends[:, None]
        texts = None
        if self._texts is not None:
            queries = self._texts[target_events[:, 0]]
            is_target[queries.is_not_null().to_numpy(), 1:] = False  # a query says nothing about later events
            texts = queries.to_list()
        items = self._histories.values[np.where(is_target, target_events, target_events[:, :1])]
        weights = np.where(is_target, self._settings.lookahead_decay**steps_ahead, 0).astype(np.float32)
        weights /= weights.sum(axis=1, keepdims=True)

        times = None if self._times is None else self._times[events]
        return Batch(
            number=number,
            inputs=pack(self._histories.cut(starts, lengths), self._device, times),
            targets=Targets(to_tensor(items, self._device), to_tensor(weights, self._device)),
            event_indices=to_tensor(events, self._device),
            texts=texts,
            is_opening=to_tensor(is_opening, self._device) if is_opening.any() else None,
        )


def _count_batches(input_events: int, settings: TrainingSettings, processes: int) -> int:
    size_for_this_log = max(input_events // _MIN_BATCHES_PER_EPOCH, _MIN_BATCH_EVENTS)
    size_per_process = min(settings.batch_events, size_for_this_log) / processes
    size = max(size_per_process, 2 * settings.max_length)  # with room for two windows, no batch is empty
    return math.ceil(input_events / size)


class StreamedBatches(Batches):
    """The `Batches` of one shard after another, so that only one is in memory. Each epoch shuffles the shards."""

    def __init__(self, stream: EventStream, settings: TrainingSettings, device: torch.device, processes: int) -> None:
        self._stream = stream
        self._settings = settings
        self._device = device
        self._processes = processes
        inputs = [events - rows for events, rows in zip(stream.events, stream.rows, strict=True)]
        self._batch_counts = np.array([_count_batches(count, settings, processes) for count in inputs])
        self.per_epoch = int(self._batch_counts.sum())
        self.input_events = sum(inputs)
        self.total_events = sum(stream.events)
        self._open_shards: dict[int, Batches] = {}

    def __getitem__(self, number: int) -> Batch:
        epoch, index = divmod(number, self.per_epoch)
        random = np.random.default_rng(derive_seed("shards", self._settings.seed, epoch))
        order = random.permutation(len(self._batch_counts))
        starts = offsets_of(self._batch_counts[order])
        place = int(np.searchsorted(starts, index, side="right")) - 1
        shard = int(order[place])
        if shard not in self._open_shards:
            histories = self._stream.read_shard(shard)
            self._open_shards = {shard: Batches(histories, self._settings, self._device, processes=self._processes)}
        batches = self._open_shards[shard]
        return replace(batches[epoch * batches.per_epoch + index - int(starts[place])], number=number)


@dataclass(frozen=True, eq=False)
class _Windows:
    """Stretches of input events, by their indices among all training events."""

    starts: Ints
    lengths: Ints
    history_ends: Ints
    """Where the history of each window's user ends. Targets may lie beyond the window, but not beyond this."""
    is_opening: Bools


def _cut_windows(histories: Ragged, inputs_per_user: Ints, max_length: int) -> _Windows:
    """Cut each user's input events into windows from the end, so that only the oldest window can be short."""
    windows_per_user = (inputs_per_user + max_length - 1) // max_length
    users = np.repeat(np.arange(len(histories)), windows_per_user)
    later_windows = spans(np.zeros_like(windows_per_user), windows_per_user)  # 0, 1, 2 ... for each user
    ends_in_history = inputs_per_user[users] - later_windows * max_length
    lengths = np.minimum(ends_in_history, max_length)
    starts = histories.offsets[users] + ends_in_history - lengths
    return _Windows(starts, lengths, histories.offsets[users + 1], is_opening=np.zeros(len(users), np.bool_))


def _add_openings(windows: _Windows, histories: Ragged, texts: pl.Series) -> _Windows:
    """Add a window for each user's first event that has a query. Most people who search have no event before it."""
    events = np.flatnonzero((histories.positions == 0) & texts.is_not_null().to_numpy())
    return _Windows(
        starts=np.concatenate([windows.starts, events]),
        lengths=np.concatenate([windows.lengths, np.ones_like(events)]),
        history_ends=np.concatenate([windows.history_ends, events + 1]),
        is_opening=np.concatenate([windows.is_opening, np.ones(len(events), np.bool_)]),
    )


class RowBatches:
    """The batches for training on a table rather than on histories: row indices, shuffled anew in each epoch.

    A batch has at most `size` rows, which are divided among the `processes` that train together.
    """

    def __init__(self, rows: int, size: int, seed: int, device: torch.device, processes: int = 1) -> None:
        self._rows = rows
        self._seed = seed
        self._device = device
        self.per_epoch = min(rows, math.ceil(rows / size) * processes)
        self._epoch = -1
        self._order = np.arange(rows)

    def __getitem__(self, number: int) -> Tensor:
        epoch, index = divmod(number, self.per_epoch)
        if epoch != self._epoch:
            random = np.random.default_rng(derive_seed("rows", self._seed, epoch))
            self._epoch = epoch
            self._order = random.permutation(self._rows)
        return to_tensor(self._order[index :: self.per_epoch], self._device)
