"""Item vectors as the input of a job, whether they are in a file, a frame, a NumPy archive or memory."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Protocol

from recsmith.core.arrays import chunks
from recsmith.core.errors import InputError
from recsmith.core.item_vectors import ItemVectors
from recsmith.core.lineage import Lineage
from recsmith.data.vectors import VECTORS, is_archive, parse_vectors, read_lineage, read_vectors
from recsmith.io.tables.reader import Piece, first_batch, pieces_of
from recsmith.io.tables.sources import File, Frame
from recsmith.parallel.jobs import Job
from recsmith.parallel.sizing import size_of

_VALUES_IN_A_SHARD = 1 << 24
_MOST_ROWS = 1 << 20


@dataclass(frozen=True, eq=False)
class VectorTable:
    """Item vectors of any size, in pieces for the tasks of a job."""

    name: str
    """What to call it in messages."""
    width: int
    lineage: Lineage
    rows: int
    """For a text file that is read in pieces, this is an estimate."""
    shard_rows: int
    """The most vectors in a batch."""
    pieces: Sequence["VectorPiece"]

    @classmethod
    def open(cls, source: File | Frame | ItemVectors, job: Job) -> "VectorTable":
        """Read the vectors whole for a job in memory. For a job on disk, read only the first rows of a table."""
        if isinstance(source, ItemVectors):
            return cls._cut(source, "vectors", job)
        if not job.on_disk or is_archive(source):
            return cls._cut(read_vectors(source), str(source), job)
        lineage = read_lineage(source)
        width = parse_vectors(first_batch(source, VECTORS), source, lineage).width
        rows = size_of(source).rows
        shard_rows = job.shard_rows(_default_shard_rows(width)) or rows
        pieces = [_TablePiece(piece, width, lineage) for piece in pieces_of(source, shard_rows)]
        return cls(str(source), width, lineage, rows, shard_rows, pieces)

    @classmethod
    def _cut(cls, vectors: ItemVectors, name: str, job: Job) -> "VectorTable":
        shard_rows = job.shard_rows(_default_shard_rows(vectors.width)) or len(vectors)
        pieces = [_LoadedPiece(vectors.take(rows)) for rows in chunks(len(vectors), shard_rows)]
        return cls(name, vectors.width, vectors.lineage, len(vectors), shard_rows, pieces)


class VectorPiece(Protocol):
    """A part of a `VectorTable` that any process can read by itself."""

    def read(self) -> Iterator[ItemVectors]:
        """Yield checked batches, each in hash order. An id that two batches share is for the job to find."""


@dataclass(frozen=True)
class _LoadedPiece:
    vectors: ItemVectors

    def read(self) -> Iterator[ItemVectors]:
        yield self.vectors


@dataclass(frozen=True)
class _TablePiece:
    piece: Piece
    width: int
    lineage: Lineage

    def read(self) -> Iterator[ItemVectors]:
        source = self.piece.source
        for table in self.piece.read(VECTORS):
            vectors = parse_vectors(table, source, self.lineage)
            if vectors.width != self.width:
                raise InputError(f"{source}: its vectors have {vectors.width} values, and others {self.width}.")
            yield vectors


def _default_shard_rows(width: int) -> int:
    return min(_MOST_ROWS, max(1, _VALUES_IN_A_SHARD // width))
