"""Rows with a key each. A job cuts its data into partitions by ranges of these keys."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TypeAlias

import numpy as np
import polars as pl

from recsmith.core.arrays import Bools, Ints
from recsmith.core.hashing import hash_order

KeyRange: TypeAlias = tuple[int, int]
"""The lowest key of a partition and its highest."""

_KEY_COUNT = 2**64
EVERY_KEY: KeyRange = (0, _KEY_COUNT - 1)


def even_ranges(rows: int, size: int) -> list[KeyRange]:
    """Cut the 64-bit hashes of so many rows into ranges that hold about `size` rows each."""
    count = max(1, math.ceil(rows / size))
    return [(_KEY_COUNT * part // count, _KEY_COUNT * (part + 1) // count - 1) for part in range(count)]


def is_in_range(keys: np.ndarray, key_range: KeyRange) -> Bools:
    """Tell which keys lie in a range."""
    lowest, highest = key_range
    return (keys >= lowest) & (keys <= highest)


@dataclass(frozen=True, eq=False)
class Rows:
    """Columns of numbers and of text, with a whole number from 0 as the key of each row."""

    keys: np.ndarray
    arrays: Mapping[str, np.ndarray] = field(default_factory=dict)
    texts: Mapping[str, pl.Series] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.keys)

    def __getitem__(self, name: str) -> np.ndarray:
        return self.arrays[name]

    @property
    def ids(self) -> pl.Series:
        return self.texts["id"]

    @classmethod
    def concatenate(cls, parts: Sequence["Rows"]) -> "Rows":
        """Join one or more batches with the same columns. A single batch is not copied."""
        first = parts[0]
        if len(parts) == 1:
            return first
        arrays = {name: np.concatenate([part[name] for part in parts]) for name in first.arrays}
        texts = {name: pl.concat([part.texts[name] for part in parts], rechunk=True) for name in first.texts}
        return cls(np.concatenate([part.keys for part in parts]), arrays, texts)

    def take(self, rows: Ints | slice) -> "Rows":
        arrays = {name: column[rows] for name, column in self.arrays.items()}
        texts = {name: column[rows] for name, column in self.texts.items()}
        return Rows(self.keys[rows], arrays, texts)

    def to_frame(self) -> pl.DataFrame:
        """Return the columns without the keys."""
        return pl.DataFrame({**self.texts, **self.arrays})

    def in_hash_order(self) -> "Rows":
        """Sort rows whose keys are the hashes of their ids. Rows that are in order are not copied."""
        if (self.keys[1:] > self.keys[:-1]).all():
            return self
        return self.take(hash_order(self.ids, self.keys))
