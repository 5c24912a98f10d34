"""Embedding hitrate among more items than fit in memory: sampled queries, each compared with every item."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from recsmith.core.arrays import Floats, Ints
from recsmith.core.catalogue import indices_in
from recsmith.core.pairs import Pairs
from recsmith.data.vector_files import VectorFiles
from recsmith.evaluation.neighbours import Hitrate, Probe, unit_length
from recsmith.io.tables.reader import Piece
from recsmith.parallel.job import Job
from recsmith.sid.inspection import Decoder
from recsmith.sid.surveying import TableFiles


@dataclass(frozen=True, eq=False)
class QuantizedFiles:
    """What a table's codes stand for."""

    table: TableFiles
    decode: Decoder
    depth: int
    """Without a suffix."""
    rows_at_once: int


def _batches(origin: VectorFiles | QuantizedFiles, piece: Piece) -> Iterator[tuple[pl.Series, Floats]]:
    if isinstance(origin, VectorFiles):
        yield from ((vectors.ids, vectors.values) for vectors in origin.batches(piece))
        return
    for ids, codes, _ in origin.table.batches(piece):
        for start in range(0, len(ids), origin.rows_at_once):
            rows = slice(start, start + origin.rows_at_once)
            yield ids[rows], origin.decode(codes[rows, : origin.depth])


def hitrate_among(
    job: Job, origin: VectorFiles | QuantizedFiles, ids: pl.Series, values: Floats, pairs: Pairs, cutoffs: Sequence[int]
) -> Hitrate:
    """`pairs` are places in `ids`, whose vectors are `values`."""
    probe = Probe.of(unit_length(values), pairs, Probe.FEWEST_QUERIES)
    pieces, what = (origin.pieces, "") if isinstance(origin, VectorFiles) else (origin.table.pieces, "quantized ")
    shards = job.step(f"Finding {what}neighbours", _count, pieces, (origin, probe, ids))
    better, as_good = np.sum([shard.summary for shard in shards], axis=0)
    return probe.hitrate(better, as_good, cutoffs)


def _count(_: Path, piece: Piece, shared: tuple[VectorFiles | QuantizedFiles, Probe, pl.Series]) -> Any:
    origin, probe, known = shared
    counts: Ints = np.zeros((2, len(probe.related)), np.int64)
    for ids, values in _batches(origin, piece):
        counts += probe.counts(unit_length(values), indices_in(ids, known))
    return counts.tolist()
