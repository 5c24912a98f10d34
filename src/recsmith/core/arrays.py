"""Array aliases, and `Ragged`: rows of unequal length as one flat array."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from recsmith.core.errors import InputError

Ints: TypeAlias = NDArray[np.integer[Any]]
Floats: TypeAlias = NDArray[np.floating[Any]]
Bools: TypeAlias = NDArray[np.bool_]

NO_ITEM = -1
"""Fills the places of a rectangular array that hold no item. It is never an item's index."""


def read_only(array: NDArray[Any], dtype: type[np.generic]) -> NDArray[Any]:
    """A view that cannot be written through."""
    view = np.ascontiguousarray(array, dtype=dtype).view()
    view.flags.writeable = False
    return view


def offsets_of(lengths: Ints) -> Ints:
    """Where each row starts, followed by where the last one ends."""
    return np.concatenate([np.zeros(1, np.int64), np.cumsum(lengths, dtype=np.int64)])


def spans(starts: Ints, lengths: Ints) -> Ints:
    """The ranges `start .. start + length`, end to end."""
    offsets = offsets_of(lengths)
    return np.repeat(starts - offsets[:-1], lengths) + np.arange(offsets[-1])


def chunks(total: int, size: int) -> Iterator[slice]:
    """Cut `range(total)` into slices of at most `size`."""
    size = max(1, size)
    for start in range(0, total, size):
        yield slice(start, min(start + size, total))


def sorted_set(values: Ints) -> Ints:
    """`np.unique`, whose own hash table is many times slower than a sort."""
    ordered = np.sort(values)
    return ordered[np.append(True, ordered[1:] != ordered[:-1])[: len(ordered)]]


def stable_order(keys: Ints) -> Ints:
    """A stable `argsort`. Where a key and its place fit one number, a plain sort gives it many times faster."""
    bits = len(keys).bit_length()
    if not len(keys) or (int(keys.max()) - int(keys.min())).bit_length() + bits > 63:
        return np.argsort(keys, kind="stable")
    return np.sort((keys - keys.min()).astype(np.int64) << bits | np.arange(len(keys))) & ((1 << bits) - 1)


def row_groups(rows: Ints) -> Ints:
    """A number for each row of whole numbers from 0: equal rows share one, and they count up in sorted order."""
    keys = np.zeros(len(rows), dtype=np.int64)
    span = 1
    for column in rows.T:
        size = int(column.max(initial=0)) + 1
        if span * size >= 2**63:  # close the gaps, to make room for this column
            keys, column = (np.unique(each, return_inverse=True)[1] for each in (keys, column))
            span = int(keys.max()) + 1
            size = int(column.max()) + 1
        keys = keys * size + column.astype(np.int64)
        span = span * size
    return np.unique(keys, return_inverse=True)[1]


def ranks_in_groups(groups: Ints, *keys: np.ndarray) -> Ints:
    """Each element's place in its group, from 0, by the first key and then by the next."""
    order = np.lexsort((*keys[::-1], groups))
    places = np.empty(len(order), dtype=np.int64)
    places[order] = np.arange(len(order)) - np.searchsorted(groups[order], groups[order])
    return places


@dataclass(frozen=True, eq=False)
class Ragged:
    """Immutable rows of integers: row i is `values[offsets[i] : offsets[i + 1]]`."""

    values: Ints
    offsets: Ints

    def __post_init__(self) -> None:
        object.__setattr__(self, "values", read_only(self.values, np.int64))
        object.__setattr__(self, "offsets", read_only(self.offsets, np.int64))
        ends = self.offsets
        if not len(ends) or ends[0] != 0 or ends[-1] != len(self.values) or (self.lengths < 0).any():
            raise InputError("Offsets must rise from 0 to the number of values.")

    @classmethod
    def from_lists(cls, rows: Iterable[Sequence[int] | Ints]) -> "Ragged":
        every = list(rows)
        lengths = np.array([len(row) for row in every], dtype=np.int64)
        return cls(np.fromiter(chain.from_iterable(every), np.int64), offsets_of(lengths))

    @classmethod
    def from_rows(cls, rows: Ints, values: Ints, count: int) -> "Ragged":
        """Group `values` by their ascending row numbers into `count` rows."""
        return cls(values, offsets_of(np.bincount(rows, minlength=count)))

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __getitem__(self, row: int) -> Ints:
        return self.values[self.offsets[row] : self.offsets[row + 1]]

    @cached_property
    def lengths(self) -> Ints:
        return read_only(np.diff(self.offsets), np.int64)

    @property
    def rows(self) -> Ints:
        """The row of each value."""
        return np.repeat(np.arange(len(self)), self.lengths)

    @property
    def positions(self) -> Ints:
        """The place of each value in its row."""
        return np.arange(len(self.values)) - np.repeat(self.offsets[:-1], self.lengths)

    def cut(self, starts: Ints, lengths: Ints) -> "Ragged":
        """New rows from spans of the flat values."""
        return Ragged(self.values[spans(starts, lengths)], offsets_of(lengths))

    def take(self, rows: Ints | slice) -> "Ragged":
        return self.cut(self.offsets[:-1][rows], self.lengths[rows])

    def head(self, lengths: Ints) -> "Ragged":
        """The first `lengths[i]` values of each row."""
        return self.cut(self.offsets[:-1], lengths)

    def tail(self, most: int) -> "Ragged":
        """The last `most` values of each row, or all of a shorter one."""
        lengths = np.minimum(self.lengths, most)
        return self.cut(self.offsets[1:] - lengths, lengths)

    def padded(self, width: int | None = None) -> Ints:
        """The rows as a rectangle, filled up with `NO_ITEM`."""
        width = int(self.lengths.max(initial=0)) if width is None else width
        rectangle = np.full((len(self), width), NO_ITEM, dtype=np.int64)
        rectangle[np.arange(width) < self.lengths[:, None]] = self.values
        return rectangle

    def tolist(self) -> list[list[int]]:
        return [self[row].tolist() for row in range(len(self))]
