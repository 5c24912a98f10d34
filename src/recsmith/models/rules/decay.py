"""Counts of events that halve with age: every user's events on an item, and one user's own.

A count is held as its value at its latest event, which lies between 1 and the number of events, and is given out as a
logarithm. So no half-life and no unit of time can make it overflow, or underflow into a tie.
"""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from scipy import sparse

from recsmith.core.arrays import Floats, Ints, Ragged, sort_unique, stable_order
from recsmith.core.ranking import Ranking
from recsmith.core.split import Queries
from recsmith.models.rules.shortlists import rank_shortlists, select_best

_SHORTEST_HALF_LIFE = 1 / 64
"""Times are whole numbers, so here one later event outweighs any number of earlier ones. Less would change no order."""


@dataclass(frozen=True, eq=False)
class Timeline:
    """Every training event in order of time. Any number of trends can share one."""

    items: Ints
    times: Ints
    item_count: int
    has_times: bool
    """If the log has no times, they are all 0, and a query's `now` is passed over."""

    @classmethod
    def from_histories(cls, histories: Ragged, times: Ints | None, item_count: int) -> Self:
        """Sort the events of some histories. `times` holds the time of each, if the log has times."""
        if times is None:
            return cls(histories.values, np.zeros(len(histories.values), np.int64), item_count, has_times=False)
        order = stable_order(times)
        return cls(histories.values[order], times[order], item_count, has_times=True)

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray], item_count: int) -> Self:
        """Take back what `to_arrays` returned."""
        items = arrays["timeline.items"].astype(np.int64)
        times = arrays.get("timeline.times", np.zeros(len(items), np.int64))
        return cls(items, times, item_count, has_times="timeline.times" in arrays)

    def to_arrays(self) -> dict[str, np.ndarray]:
        """Return the arrays to store."""
        arrays: dict[str, np.ndarray] = {"timeline.items": self.items.astype(np.int32)}
        if self.has_times:
            arrays["timeline.times"] = self.times
        return arrays

    @property
    def end(self) -> int:
        """The time of the last event."""
        return int(self.times[-1])

    @property
    def span(self) -> float:
        """How long the log lasts, without its first and last hundredth, where stray times lie. It is at least 1."""
        margin = len(self.times) // 100
        return float(max(int(self.times[-1 - margin]) - int(self.times[margin]), 1))

    @cached_property
    def by_item(self) -> Ragged:
        """The indices of each item's events, oldest first."""
        order = stable_order(self.items)
        return Ragged.from_rows(self.items[order], order, self.item_count)


@dataclass(frozen=True, eq=False)
class _Snapshot:
    """Each item's latest event so far: its time, and the log of the item's count at that time."""

    times: Ints
    levels: Floats


class Trend:
    """Each item's training events strictly before a query's `now`, each halved for every half-life of its age.

    A query with no `now` is answered as of the end of training, with every event counted. A call walks through the
    timeline at most once, so ask for many queries at a time.
    """

    def __init__(self, timeline: Timeline, half_life: float) -> None:
        self.timeline = timeline
        self.half_life = half_life
        self._rate = _find_rate(half_life)
        by_item = timeline.by_item
        self._levels = np.empty(len(timeline.items))
        self._levels[by_item.values] = _accumulate(timeline.times[by_item.values], by_item.positions, self._rate)
        self._final = self._make_empty_snapshot()
        self._advance(self._final, slice(None))

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray], item_count: int) -> Self:
        """Take back what `to_arrays` returned."""
        return cls(Timeline.from_arrays(arrays, item_count), float(arrays["trend.half_life"][0]))

    def to_arrays(self) -> dict[str, np.ndarray]:
        """Return the arrays to store."""
        return {"trend.half_life": np.array([self.half_life], np.float64), **self.timeline.to_arrays()}

    def log_counts(self, queries: Queries, candidates: Ints | None = None) -> Floats:
        """Return the log of the count of each query's candidates, or of every item. No event gives minus infinity."""
        if candidates is not None:
            rows = Ragged(candidates.ravel(), np.arange(len(candidates) + 1) * candidates.shape[1])
            return self.log_counts_of(queries, rows).reshape(candidates.shape)
        counts = np.empty((len(queries), self.timeline.item_count))
        for now, rows_at_now, snapshot, _ in self._walk(queries):
            counts[rows_at_now] = self._decay(snapshot, slice(None), now)
        return counts

    def log_counts_of(self, queries: Queries, items: Ragged) -> Floats:
        """Do what `log_counts` does for rows of unequal length. The result lines up with `items.values`."""
        counts = np.empty(len(items.values))
        for now, rows, snapshot, _ in self._walk(queries):
            for row in rows:
                counts[items.offsets[row] : items.offsets[row + 1]] = self._decay(snapshot, items[row], now)
        return counts

    def rank(self, queries: Queries, k: int, hidden: Ragged | None = None) -> Ranking:
        """Find the k items that `log_counts` puts first for each query, less its row of `hidden` ones."""
        return rank_shortlists(self._make_shortlists(queries, k, hidden), len(queries), k)

    def _make_shortlists(self, queries: Queries, k: int, hidden: Ragged | None) -> Iterator[tuple[int, Ints, Floats]]:
        """All counts decay alike, so an item can join the leaders only by having a new event."""
        width = k if hidden is None else k + int(hidden.lengths.max(initial=0))
        leaders: Ints = np.arange(self.timeline.item_count)
        is_hidden = np.zeros(self.timeline.item_count, np.bool_)
        for now, rows, snapshot, passed in self._walk(queries):
            contenders = sort_unique(np.concatenate([leaders, passed]))
            leaders, counts = select_best(contenders, self._decay(snapshot, contenders, now), width)
            for row in rows:
                barred = leaders[:0] if hidden is None else hidden[row]
                is_hidden[barred] = True
                allowed = np.flatnonzero(~is_hidden[leaders])[:k]
                is_hidden[barred] = False
                yield row, leaders[allowed], counts[allowed]

    def _walk(self, queries: Queries) -> Iterator[tuple[int, Ints, _Snapshot, Ints]]:
        """Yield each distinct `now` in order, with its queries, the snapshot then, and the items of the new events."""
        timeline = self.timeline
        if queries.now is None or not timeline.has_times:
            yield timeline.end, np.arange(len(queries)), self._final, timeline.items[:0]
            return
        moments, groups = np.unique(queries.now, return_inverse=True)
        order = stable_order(groups)
        rows = Ragged.from_rows(groups[order], order, len(moments))
        stops = np.searchsorted(timeline.times, moments)
        is_after_training = (stops == len(timeline.times)).all()
        snapshot = self._final if is_after_training else self._make_empty_snapshot()
        start = len(timeline.times) if is_after_training else 0
        for group, stop in enumerate(stops):
            self._advance(snapshot, slice(start, stop))
            yield int(moments[group]), rows[group], snapshot, timeline.items[start:stop]
            start = stop

    def _make_empty_snapshot(self) -> _Snapshot:
        items = self.timeline.item_count
        return _Snapshot(np.zeros(items, np.int64), np.full(items, -np.inf))

    def _advance(self, snapshot: _Snapshot, events: slice) -> None:
        items = self.timeline.items[events]  # where an item recurs, NumPy assigns its last value
        snapshot.times[items] = self.timeline.times[events]
        snapshot.levels[items] = self._levels[events]

    def _decay(self, snapshot: _Snapshot, items: Ints | slice, now: int) -> Floats:
        return snapshot.levels[items] - self._rate * _measure_ages(now, snapshot.times[items])


@dataclass(frozen=True, eq=False)
class OwnCounts:
    """The distinct items of each history, and the log of the user's decayed count of each."""

    items: Ragged
    log_counts: Floats
    """One for each of `items.values`."""

    @classmethod
    def from_histories(cls, histories: Ragged, half_life: float, times: Ints | None, now: Ints | None = None) -> Self:
        """Count as of `now`, or else of each history's last event. Without `times`, age is measured in events."""
        rows = histories.rows
        if times is None:
            times = histories.positions
            now = None
        latest = np.full(len(histories), np.iinfo(np.int64).min)
        np.maximum.at(latest, rows, times)
        now = latest if now is None else np.maximum(now, latest)

        by_time = stable_order(times)
        keys = rows * (int(histories.values.max(initial=0)) + 1) + histories.values
        order = by_time[stable_order(keys[by_time])]
        starts = np.flatnonzero(np.diff(keys[order], prepend=-1))
        by_pair = Ragged(order, np.append(starts, len(order)))
        rate = _find_rate(half_life)
        ends = by_pair.offsets[1:] - 1
        levels = _accumulate(times[order], by_pair.positions, rate)[ends]
        last = order[ends]
        items = Ragged.from_rows(rows[last], histories.values[last], len(histories))
        return cls(items, levels - rate * _measure_ages(now[rows[last]], times[last]))

    def look_up(self, values: Floats, candidates: Ints, item_count: int) -> Floats:
        """Lay out a value for each of `items.values` by each history's candidates. Other candidates get 0."""
        if not candidates.size:
            return np.zeros(candidates.shape)
        matrix = sparse.csr_array((values, self.items.values, self.items.offsets), (len(self.items), item_count))
        rows = np.repeat(np.arange(len(candidates)), candidates.shape[1])
        return matrix[rows, candidates.ravel()].reshape(candidates.shape)


def _find_rate(half_life: float) -> float:
    return math.log(2) / max(half_life, _SHORTEST_HALF_LIFE)


def _measure_ages(later: Ints | int, earlier: Ints) -> Floats:
    """Subtract as integers, since a float cannot hold nanoseconds since 1970. Unsigned, no difference overflows."""
    return np.subtract(later, earlier, dtype=np.int64).view(np.uint64).astype(np.float64)


def _accumulate(times: Ints, positions: Ints, rate: float) -> Floats:
    """Return the log of its group's decayed count at each event. Groups lie end to end, each in order of time.

    Each pass doubles the number of earlier events that a count covers.
    """
    counts = np.ones(len(times))
    reach = 1
    events = np.flatnonzero(positions >= reach)
    while len(events):
        earlier = events - reach
        counts[events] += counts[earlier] * np.exp(-rate * _measure_ages(times[events], times[earlier]))
        reach *= 2
        events = events[positions[events] >= reach]
    return np.log(counts)
