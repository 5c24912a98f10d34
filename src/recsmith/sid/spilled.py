"""Vectors and SID tables as spilled rows, keyed by the hashes of their ids."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl

from recsmith.core.hashing import hash_ids
from recsmith.core.item_vectors import ItemVectors, refuse_items
from recsmith.data.sid_tables import SIDS, code_matrix
from recsmith.data.vector_files import VectorFiles
from recsmith.io.tables.reader import Piece, no_rows, piece_batches, pieces_of
from recsmith.parallel.job import Job, files_in
from recsmith.parallel.scale import scale
from recsmith.parallel.spill import PLACE, KeyRange, Rows, even_ranges, read_rows

_CODED_ROWS = 1 << 20


def coded_rows() -> int:
    """In a shard that holds no vectors."""
    return scale().shard_rows or _CODED_ROWS


@dataclass(frozen=True)
class SpilledVectors:
    origin: VectorFiles
    files: Sequence[Path]
    count: int

    @classmethod
    def of(cls, job: Job, origin: VectorFiles) -> "SpilledVectors":
        shards = job.step("Reading vectors", _spill_vectors, origin.pieces, origin)
        if not (count := sum(shard.summary for shard in shards)):
            raise no_rows(origin.source)
        return cls(origin, files_in(shards, "*.rows"), count)

    def read(self, keys: KeyRange) -> tuple[ItemVectors, Rows]:
        """The vectors of a range, and where they are stored."""
        rows = read_rows(self.files, keys, "id", "vector", PLACE).in_hash_order()
        refuse_items(self.origin.source, rows.ids, rows.ids.is_duplicated(), "these items have more than one row")
        return ItemVectors(rows.ids, rows["vector"], self.origin.lineage), rows

    def first(self, size: int) -> ItemVectors:
        """In hash order: a random sample that the order of the rows has no part in."""
        return self.read(first_keys(self.files, self.count, size))[0].take(slice(size))


def first_keys(files: Sequence[Path], count: int, size: int) -> KeyRange:
    """The range that holds the first `size` of `count` rows."""
    found = [np.empty(0, np.uint64)]
    for keys in even_ranges(count, max(size // 2, 1)):
        found.append(np.sort(read_rows(files, keys).keys))
        if sum(map(len, found)) >= size:
            break
    return 0, int(np.concatenate(found)[:size][-1])


def _spill_vectors(out: Path, piece: Piece, origin: VectorFiles) -> int:
    return _spill(out, "vector", ((each.ids, each.values) for each in origin.batches(piece)))


def spill_table(job: Job, path: Path) -> tuple[list[Path], int]:
    """The files of a bundle's table, and its number of rows."""
    shards = job.step(f"Reading {path.stem}", _spill_codes, pieces_of(path, coded_rows()), coded_rows())
    return files_in(shards, "*.rows"), sum(shard.summary for shard in shards)


def _spill_codes(out: Path, piece: Piece, rows: int) -> int:
    batches = (code_matrix(table, None) for table in piece_batches(piece, SIDS, rows))
    return _spill(out, "codes", ((ids, codes.astype(np.int32)) for ids, codes in batches))


def _spill(out: Path, name: str, batches: Iterator[tuple[pl.Series, np.ndarray]]) -> int:
    count = 0
    for number, (ids, values) in enumerate(batches):
        Rows(hash_ids(ids), {name: values}, {"id": ids}).write(out / f"{number:06d}.rows")
        count += len(ids)
    return count
