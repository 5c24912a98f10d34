"""Array aliases and helpers, and `Ragged`: rows of unequal length as one flat array."""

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
"""Stands for an unknown item, and pads the rows of a rectangular array. It is never an item's index."""


def read_only(array: NDArray[Any], dtype: type[np.generic]) -> NDArray[Any]:
    """Return a contiguous view of an array that cannot be written through."""
    view = np.ascontiguousarray(array, dtype=dtype).view()
    view.flags.writeable = False
    return view


def offsets_of(lengths: Ints) -> Ints:
    """Return where each row starts, followed by where the last one ends."""
    return np.concatenate([np.zeros(1, np.int64), np.cumsum(lengths, dtype=np.int64)])


def spans(starts: Ints, lengths: Ints) -> Ints:
    """Concatenate `range(start, start + length)` for each start and length."""
    offsets = offsets_of(lengths)
    return np.repeat(starts - offsets[:-1], lengths) + np.arange(offsets[-1])


def chunks(total: int, size: int) -> Iterator[slice]:
    """Cut `range(total)` into slices of at most `size`."""
    size = max(1, size)
    for start in range(0, total, size):
        yield slice(start, min(start + size, total))


def sort_unique(values: Ints) -> Ints:
    """Do what `np.unique` does by sorting, which is many times faster than its hash table."""
    return drop_adjacent_repeats(np.sort(values))


def drop_adjacent_repeats(ordered: Ints) -> Ints:
    """Keep the first of each run of equal values."""
    is_first = np.ones(len(ordered), dtype=np.bool_)
    is_first[1:] = ordered[1:] != ordered[:-1]
    return ordered[is_first]


def stable_order(keys: Ints) -> Ints:
    """Do a stable `argsort`. Where a key and its index fit one number, a plain sort gives it many times faster."""
    index_bits = len(keys).bit_length()
    key_bits = (int(keys.max()) - int(keys.min())).bit_length() if len(keys) else 64
    if key_bits + index_bits > 63:
        return np.argsort(keys, kind="stable")
    packed = (keys - keys.min()).astype(np.int64) << index_bits
    packed |= np.arange(len(keys))
    packed.sort()
    return packed & ((1 << index_bits) - 1)


def row_groups(rows: Ints) -> Ints:
    """Number the distinct rows of a matrix of non-negative integers from 0, in sorted order. Return each row's."""
    keys = np.zeros(len(rows), dtype=np.int64)
    key_count = 1
    for column in rows.T:
        value_count = int(column.max(initial=0)) + 1
        if key_count * value_count >= 2**63:  # close the gaps, to make room for this column
            keys = _rank_densely(keys)
            column = _rank_densely(column)
            key_count = int(keys.max()) + 1
            value_count = int(column.max()) + 1
        keys = keys * value_count + column.astype(np.int64)
        key_count *= value_count
    return _rank_densely(keys)


def _rank_densely(values: Ints) -> NDArray[np.int64]:
    return np.unique(values, return_inverse=True)[1]


def ranks_in_groups(groups: Ints, *keys: np.ndarray) -> Ints:
    """Rank each element within its group, from 0, by the first key and then by the next."""
    order = np.lexsort((*keys[::-1], groups))
    sorted_groups = groups[order]
    ranks = np.empty(len(order), dtype=np.int64)
    ranks[order] = np.arange(len(order)) - np.searchsorted(sorted_groups, sorted_groups)
    return ranks


@dataclass(frozen=True, eq=False)
class Ragged:
    """Immutable rows of integers with unequal lengths, such as users' histories, stored as one flat array.

    Args:
        values: The rows, end to end.
        offsets: Where each row starts, and then where the last ends: row i is `values[offsets[i] : offsets[i + 1]]`.

    Example:
        >>> rows = recsmith.Ragged.from_lists([[7, 8, 9], [], [5]])
        >>> len(rows), rows[0].tolist(), rows.lengths.tolist()
        (3, [7, 8, 9], [3, 0, 1])
        >>> rows.tail(2).padded().tolist()
        [[8, 9], [-1, -1], [5, -1]]
    """

    values: Ints
    offsets: Ints

    def __post_init__(self) -> None:
        object.__setattr__(self, "values", read_only(self.values, np.int64))
        object.__setattr__(self, "offsets", read_only(self.offsets, np.int64))
        covers_values = len(self.offsets) > 0 and self.offsets[0] == 0 and self.offsets[-1] == len(self.values)
        if not covers_values or (self.lengths < 0).any():
            raise InputError("Offsets must rise from 0 to the number of values.")

    @classmethod
    def from_lists(cls, rows: Iterable[Sequence[int] | Ints]) -> "Ragged":
        """Pack lists of integers.

        Args:
            rows: A list or an array for each row.

        Returns:
            The same rows.
        """
        lists = list(rows)
        lengths = np.array([len(row) for row in lists], dtype=np.int64)
        return cls(np.fromiter(chain.from_iterable(lists), np.int64), offsets_of(lengths))

    @classmethod
    def from_rows(cls, rows: Ints, values: Ints, count: int) -> "Ragged":
        """Group values that are already in row order.

        Args:
            rows: The row of each value, in ascending order.
            values: The values.
            count: How many rows there are, empty ones included.

        Returns:
            The rows, each with its values in the given order.
        """
        return cls(values, offsets_of(np.bincount(rows, minlength=count)))

    @classmethod
    def from_pairs(cls, rows: Ints, values: Ints, count: int) -> "Ragged":
        """Group values that come in any order, and drop the repeats within a row.

        Args:
            rows: The row of each value.
            values: The values, none of them negative.
            count: How many rows there are, empty ones included.

        Returns:
            The rows, each with its distinct values in ascending order.
        """
        width = int(values.max(initial=0)) + 1
        keys = sort_unique(rows * width + values)
        return cls.from_rows(keys // width, keys % width, count)

    @classmethod
    def concatenate(cls, parts: Sequence["Ragged"]) -> "Ragged":
        """Put the rows of several after each other.

        Args:
            parts: One or more.

        Returns:
            All their rows, in order.
        """
        lengths = np.concatenate([part.lengths for part in parts])
        return cls(np.concatenate([part.values for part in parts]), offsets_of(lengths))

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __getitem__(self, row: int) -> Ints:
        return self.values[self.offsets[row] : self.offsets[row + 1]]

    @cached_property
    def lengths(self) -> Ints:
        """The length of each row."""
        return read_only(np.diff(self.offsets), np.int64)

    @property
    def rows(self) -> Ints:
        """The row of each value."""
        return np.repeat(np.arange(len(self)), self.lengths)

    @property
    def positions(self) -> Ints:
        """The position of each value in its row, from 0."""
        return np.arange(len(self.values)) - np.repeat(self.offsets[:-1], self.lengths)

    def cut(self, starts: Ints, lengths: Ints) -> "Ragged":
        """Make new rows from stretches of the flat values.

        Args:
            starts: Where in `values` each new row starts.
            lengths: The length of each new row.

        Returns:
            One row for each start.
        """
        return Ragged(self.values[spans(starts, lengths)], offsets_of(lengths))

    def take(self, rows: Ints | slice) -> "Ragged":
        """Select rows.

        Args:
            rows: Their indices, or a slice.

        Returns:
            Those rows, in that order.
        """
        return self.cut(self.offsets[:-1][rows], self.lengths[rows])

    def head(self, lengths: Ints) -> "Ragged":
        """Keep the start of each row.

        Args:
            lengths: How many values to keep of each row, at most its length.

        Returns:
            The shortened rows.
        """
        return self.cut(self.offsets[:-1], lengths)

    def tail(self, most: int) -> "Ragged":
        """Keep the end of each row, which in a history is its latest events.

        Args:
            most: How many values to keep. A shorter row stays whole.

        Returns:
            The shortened rows.
        """
        lengths = np.minimum(self.lengths, most)
        return self.cut(self.offsets[1:] - lengths, lengths)

    def padded(self, width: int | None = None) -> Ints:
        """Lay the rows out as a matrix, padded on the right with -1.

        Args:
            width: The number of columns, at least the length of the longest row. By default it is that length.

        Returns:
            An array of shape (rows, width).
        """
        if width is None:
            width = int(self.lengths.max(initial=0))
        matrix = np.full((len(self), width), NO_ITEM, dtype=np.int64)
        matrix[np.arange(width) < self.lengths[:, None]] = self.values
        return matrix

    def tolist(self) -> list[list[int]]:
        """Unpack the rows.

        Returns:
            A Python list for each row.
        """
        return [self[row].tolist() for row in range(len(self))]
