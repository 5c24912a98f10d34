"""Rows on disk, sorted by a key, so that any range of keys can be read from many files at little cost."""

from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from safetensors import safe_open

from recsmith.core.arrays import Ints, offsets_of
from recsmith.io.stored import reading_stored, write_arrays
from recsmith.parallel import rows as keyed
from recsmith.parallel.rows import EVERY_KEY, KeyRange, even_ranges

__all__ = ["EVERY_KEY", "PLACE", "KeyRange", "Rows", "even_ranges", "fetch", "read_rows"]  # TRANSITIONAL
PLACE = "place"
"""A column that is not stored: each row's file and its number there, for `fetch`."""
_KEYS = "keys"
_TEXT = "text "
_ENDS = "ends "
_ROW_BITS = 32


class Rows(keyed.Rows):  # TRANSITIONAL
    def take(self, rows: Ints | slice) -> "Rows":
        return Rows(**vars(super().take(rows)))

    def in_hash_order(self) -> "Rows":
        return Rows(**vars(super().in_hash_order()))

    def write(self, path: Path) -> None:
        if len(self):
            write_rows(path, self)


def write_rows(path: Path, rows: keyed.Rows) -> None:
    """Write rows in the order of their keys. Rows with equal keys keep their order."""
    if rows.arrays or rows.texts:
        rows = rows.take(np.argsort(rows.keys, kind="stable"))
    else:
        rows = keyed.Rows(np.sort(rows.keys))
    stored = {_KEYS: rows.keys, **rows.arrays}
    for name, texts in rows.texts.items():
        stored[_TEXT + name] = np.frombuffer((texts + "\0").str.join("").item().encode(), np.uint8)
        stored[_ENDS + name] = offsets_of(texts.str.len_bytes().to_numpy() + 1)
    write_arrays(path, stored)


@dataclass(frozen=True)
class SpillFile:
    """A file that `write_rows` wrote. It is mapped only while it is read, so that its pages are let go of."""

    path: Path

    def read(self, keys: KeyRange, names: Sequence[str]) -> tuple[keyed.Rows, slice]:
        """Return the named columns of the rows in a range, and where those rows lie in the file."""
        lowest, highest = keys
        arrays = {}
        texts = {}
        with reading_stored(self.path), safe_open(self.path, "numpy") as file:
            stored_keys = file.get_slice(_KEYS)
            start = _first_above(stored_keys, lowest - 1)
            stop = _first_above(stored_keys, highest)
            stored_names = file.keys()
            for name in names:
                if name in stored_names:
                    arrays[name] = _part(file.get_slice(name), start, stop)
                else:
                    ends = file.get_slice(_ENDS + name)[start : stop + 1]
                    joined = _part(file.get_slice(_TEXT + name), int(ends[0]), int(ends[-1])).tobytes()
                    texts[name] = _split_texts(joined, ends - ends[0])
            return keyed.Rows(_part(stored_keys, start, stop), arrays, texts), slice(start, stop)

    def fetch(self, rows: Ints, name: str) -> np.ndarray:
        """Return one column of numbers for single rows."""
        with reading_stored(self.path), safe_open(self.path, "numpy") as file:
            stored = file.get_slice(name)
            return np.concatenate([stored[row : row + 1] for row in rows.tolist()])


# TRANSITIONAL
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


def _split_texts(joined: bytes, offsets: Ints) -> pl.Series:
    texts = pl.Series([joined.decode()]).str.split("\0")[0][:-1]
    if len(texts) == len(offsets) - 1:
        return texts
    # A text holds a zero byte of its own, so only the offsets tell where each one ends.
    return pl.Series([joined[start : stop - 1].decode() for start, stop in pairwise(offsets.tolist())])


def _part(stored: Any, start: int, stop: int) -> np.ndarray:
    return stored[start:stop] if start < stop else stored[0:1][:0]


def _first_above(stored: Any, key: int) -> int:
    return bisect_right(range(stored.get_shape()[0]), key, key=lambda row: int(stored[row : row + 1][0]))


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
