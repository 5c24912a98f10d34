"""A table of vectors that is read a partition at a time."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from recsmith.core.errors import InputError
from recsmith.core.item_vectors import ItemVectors
from recsmith.core.lineage import Lineage
from recsmith.data.vectors import VECTORS, ids_and_values
from recsmith.io.parquet_metadata import read_metadata
from recsmith.io.tables.reader import Piece, first_batch, piece_batches, pieces_of
from recsmith.io.tables.sources import files_of
from recsmith.parallel.scale import scale

_VALUES_IN_A_SHARD = 1 << 24
_MOST_ROWS = 1 << 20


@dataclass(frozen=True)
class VectorFiles:
    """What is known of a table of vectors from its first rows."""

    source: str | Path
    width: int
    lineage: Lineage
    shard_rows: int

    @classmethod
    def at(cls, source: str | Path) -> "VectorFiles":
        width = ids_and_values(first_batch(source, VECTORS), source)[1].shape[1]
        rows = scale().shard_rows or min(_MOST_ROWS, max(1, _VALUES_IN_A_SHARD // width))
        return cls(source, width, read_metadata(files_of(Path(source).expanduser())).lineage, rows)

    @property
    def pieces(self) -> list[Piece]:
        return pieces_of(self.source, self.shard_rows)

    def batches(self, piece: Piece) -> Iterator[ItemVectors]:
        for table in piece_batches(piece, VECTORS, self.shard_rows):
            vectors = ItemVectors.checked(*ids_and_values(table, piece.path), piece.path, self.lineage)
            if vectors.width != self.width:
                raise InputError(f"{piece.path}: its vectors have {vectors.width} values, and others {self.width}.")
            yield vectors
