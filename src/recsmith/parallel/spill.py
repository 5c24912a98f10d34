"""Rows on disk, sorted by a key, so that any range of keys can be read from many files at little cost."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from safetensors import safe_open

from recsmith.core.arrays import Ints, offsets_of
from recsmith.core.errors import InputError
from recsmith.core.hashing import hash_order
from recsmith.io.folders import write_arrays
from recsmith.io.manifest import reading_stored

KeyRange = tuple[int, int]
"""With both ends."""
EVERY_KEY = (0, 2**64 - 1)
PLACE = "place"
"""A column that is not stored: each row's file and its number there, for `fetch`."""
_KEYS = "keys"
_TEXT = "text "
_ENDS = "ends "
_ROW_BITS = 32


@dataclass(frozen=True, eq=False)
class Rows:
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

    def take(self, rows: Ints | slice) -> "Rows":
        arrays = {name: each[rows] for name, each in self.arrays.items()}
        return Rows(self.keys[rows], arrays, {name: each[rows] for name, each in self.texts.items()})

    def in_hash_order(self) -> "Rows":
        """Where the keys are hashes of the ids."""
        return self.take(hash_order(self.ids, self.keys))

    def write(self, path: Path) -> None:
        """Rows with equal keys keep their order."""
        rows = (
            self.take(np.argsort(self.keys, kind="stable")) if self.arrays or self.texts else Rows(np.sort(self.keys))
        )
        stored = {_KEYS: rows.keys, **rows.arrays}
        for name, texts in rows.texts.items():
            if texts.str.contains("\0", literal=True).any():
                raise InputError(
                    f"The id {texts.filter(texts.str.contains(chr(0)))[0]!r} holds a zero byte. Repair it."
                )
            stored[_TEXT + name] = np.frombuffer((texts + "\0").str.join("").item().encode(), np.uint8)
            stored[_ENDS + name] = offsets_of(texts.str.len_bytes().to_numpy() + 1)
        if len(self):
            write_arrays(path, stored)


def even_ranges(rows: int, size: int) -> list[KeyRange]:
    """Ranges of 64-bit hashes that hold about `size` rows each."""
    count = max(1, -(-rows // size))
    return [(2**64 * part // count, 2**64 * (part + 1) // count - 1) for part in range(count)]


def read_rows(files: Sequence[Path], keys: KeyRange, *names: str) -> Rows:
    """The named columns of the rows in a range, file after file. There must be a file."""
    arrays: dict[str, list[Any]] = {}
    texts: dict[str, list[bytes]] = {}
    for number, path in enumerate(files):
        with reading_stored(path), safe_open(path, "numpy") as file:
            start, stop = (_first_above(file.get_slice(_KEYS), key) for key in (keys[0] - 1, keys[1]))
            for name in (_KEYS, *names):
                if name == PLACE:
                    arrays.setdefault(name, []).append((number << _ROW_BITS) + np.arange(start, stop))
                elif _TEXT + name in file.keys():  # noqa: SIM118
                    first, last = (int(file.get_slice(_ENDS + name)[row : row + 1][0]) for row in (start, stop))
                    texts.setdefault(name, []).append(_part(file.get_slice(_TEXT + name), first, last).tobytes())
                else:
                    arrays.setdefault(name, []).append(_part(file.get_slice(name), start, stop))
    joined = {name: np.concatenate(parts) for name, parts in arrays.items()}
    split = {name: pl.Series([b"".join(parts).decode()]).str.split("\0")[0][:-1] for name, parts in texts.items()}
    return Rows(joined.pop(_KEYS), joined, split)


def _part(stored: Any, start: int, stop: int) -> np.ndarray:
    return stored[start:stop] if start < stop else stored[0:1][:0]


def _first_above(stored: Any, key: int) -> int:
    low = 0
    high = stored.get_shape()[0]
    while low < high:
        middle = (low + high) // 2
        low, high = (low, middle) if int(stored[middle : middle + 1][0]) > key else (middle + 1, high)
    return low


def fetch(files: Sequence[Path], places: Ints, name: str) -> np.ndarray:
    """One column of single rows, of which there is at least one. Pages are let go of file by file."""
    order = np.argsort(places)
    found = []
    numbers, rows = np.divmod(places[order], 1 << _ROW_BITS)
    for number in np.unique(numbers):
        with reading_stored(files[number]), safe_open(files[number], "numpy") as file:
            stored = file.get_slice(name)
            found.append(np.concatenate([stored[row : row + 1] for row in rows[numbers == number].tolist()]))
    return np.concatenate(found)[np.argsort(order)]
