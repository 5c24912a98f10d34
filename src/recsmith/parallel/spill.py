"""Rows on disk, sorted by their keys, so that any range of keys can be read from many files at little cost.

A file is in the safetensors format, which can be read in slices. A column of texts is stored as UTF-8 with a zero
byte after each text, and the offset at which each begins.
"""

import json
from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import polars as pl
from safetensors import safe_open

from recsmith.core.arrays import Ints, offsets_of
from recsmith.io.stored import reading_stored, write_arrays
from recsmith.parallel.rows import KeyRange, Rows

_KEYS = "keys"
_TEXT = "text "
_OFFSETS = "offsets "
_TERMINATOR = "\0"


def write_rows(path: Path, rows: Rows) -> None:
    """Write one or more rows in the order of their keys. Rows with equal keys keep their order."""
    has_columns = rows.arrays or rows.texts
    rows = rows.take(np.argsort(rows.keys, kind="stable")) if has_columns else Rows(np.sort(rows.keys))
    stored = {_KEYS: rows.keys, **rows.arrays}
    for name, texts in rows.texts.items():
        joined = (texts + _TERMINATOR).str.join("").item()
        stored[_TEXT + name] = np.frombuffer(joined.encode(), np.uint8)
        stored[_OFFSETS + name] = offsets_of(texts.str.len_bytes().to_numpy() + 1)
    write_arrays(path, stored)


@dataclass(frozen=True)
class SpillFile:
    """A file that `write_rows` wrote. It is mapped only while it is read, so that its pages are let go of."""

    path: Path

    def read(self, keys: KeyRange, names: Sequence[str]) -> tuple[Rows, slice]:
        """Return the named columns of the rows in a range, and where those rows lie in the file."""
        lowest, highest = keys
        arrays = {}
        texts = {}
        with reading_stored(self.path), safe_open(self.path, "numpy") as file:
            stored_keys = file.get_slice(_KEYS)
            start = _find_first_above(stored_keys, lowest - 1)
            stop = _find_first_above(stored_keys, highest)
            stored_names = file.keys()
            for name in names:
                if name in stored_names:
                    arrays[name] = _read_slice(file.get_slice(name), start, stop)
                else:
                    offsets = file.get_slice(_OFFSETS + name)[start : stop + 1]
                    joined = _read_slice(file.get_slice(_TEXT + name), int(offsets[0]), int(offsets[-1]))
                    texts[name] = _split_texts(joined.tobytes(), offsets - offsets[0])
            return Rows(_read_slice(stored_keys, start, stop), arrays, texts), slice(start, stop)

    def fetch(self, rows: Ints, name: str) -> np.ndarray:
        """Return one column of numbers for single rows. Plain reads cost less than a page fault for each."""
        with reading_stored(self.path):
            with safe_open(self.path, "numpy") as checked:
                first = checked.get_slice(name)[0:1]
            content = bytearray()
            with self.path.open("rb", buffering=0) as file:
                start = _locate_array(file, name)
                for offset in (start + rows * first.nbytes).tolist():
                    file.seek(offset)
                    content += file.read(first.nbytes)
            return np.frombuffer(content, first.dtype).reshape(len(rows), *first.shape[1:])


def _locate_array(file: BinaryIO, name: str) -> int:
    """Find the byte at which an array starts, which the safetensors library does not tell."""
    header_size = int.from_bytes(file.read(8), "little")
    header = json.loads(file.read(header_size))
    return 8 + header_size + int(header[name]["data_offsets"][0])


def _find_first_above(stored_keys: Any, key: int) -> int:
    rows = range(stored_keys.get_shape()[0])
    return bisect_right(rows, key, key=lambda row: int(stored_keys[row : row + 1][0]))


def _read_slice(stored: Any, start: int, stop: int) -> np.ndarray:
    if start == stop:  # safetensors refuses an empty slice
        return stored[0:1][:0]
    return stored[start:stop]


def _split_texts(joined: bytes, offsets: Ints) -> pl.Series:
    texts = pl.Series([joined.decode()]).str.split(_TERMINATOR)[0][:-1]
    if len(texts) == len(offsets) - 1:
        return texts
    # A text holds a zero byte of its own, so only the offsets tell where each one ends.
    return pl.Series([joined[start : stop - 1].decode() for start, stop in pairwise(offsets.tolist())])
