"""`embed`, shard by shard: items are dealt into parts by the hashes of their ids, and each part is a small table."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl

from recsmith.core.hashing import hash_ids
from recsmith.core.progress import log
from recsmith.data.item_fields import IMAGE, with_image_sources
from recsmith.data.items import item_key
from recsmith.data.tables.reader import Piece, piece_batches, pieces_of
from recsmith.data.tables.request import Request
from recsmith.data.vectors import VECTORS, ids_and_values
from recsmith.embedding.settings import EmbedSettings
from recsmith.jobs.job import Job, Shard, files_in
from recsmith.jobs.spill import KeyRange

FIT = "fit"
"""The part that the fusion is fitted on: a random sample, and the items that have related ones."""
_ROWS_IN_A_PIECE = 1 << 18


@dataclass(frozen=True, eq=False)
class Dealing:
    ranges: Sequence[KeyRange]
    sample: KeyRange
    related: pl.Series
    settings: EmbedSettings


def deal(job: Job, source: str | Path, number: int, dealing: Dealing) -> list[Shard]:
    """Table 0 is the item table, and the others hold ready-made vectors."""
    return job.step(f"Dealing table {number + 1}", _deal, pieces_of(source, _ROWS_IN_A_PIECE), (dealing, number > 0))


def _deal(out: Path, piece: Piece, shared: tuple[Dealing, bool]) -> None:
    (dealing, ready_made), settings = shared, shared[0].settings
    wanted = Request(
        [item_key(settings.item_column), IMAGE.named(settings.image_column, "--image-column")], lambda _: True
    )
    ends = np.array([high for _, high in dealing.ranges], np.uint64)
    for number, table in enumerate(piece_batches(piece, VECTORS if ready_made else wanted, _ROWS_IN_A_PIECE)):
        ids = table.ids("item", complete=True)
        if ready_made:
            rows = pl.DataFrame({"item_id": ids, "embedding": ids_and_values(table, piece.path)[1]})
        else:
            if "image" in table:  # paths are from the table's own folder, which the parts are not in
                found = with_image_sources(table).frame.select(pl.struct(path="image", bytes="image bytes"))
                table = table.having("image", found.to_series())
            rows = table.having("item", ids).named()
        hashes = hash_ids(ids)
        fitted = pl.Series(hashes <= dealing.sample[1]) | ids.is_in(dealing.related.implode())
        parts = rows.with_columns(pl.Series("#part", np.searchsorted(ends, hashes))).partition_by("#part", as_dict=True)
        for (name,), part in {**parts, (FIT,): rows.filter(fitted)}.items():
            if part.height:
                part.drop("#part", strict=False).write_parquet(out / f"{name}.{number:06d}.parquet", compression="lz4")


def gathered(shards: Sequence[Shard], part: int | str, folder: Path) -> Path | None:
    """One part's rows as a file, or None if it has none."""
    if not (files := files_in(shards, f"{part}.*.parquet")):
        return None
    path = folder / f"{shards[0].folder.parent.name}.parquet"
    pl.concat([pl.read_parquet(file, glob=False) for file in files], how="diagonal_relaxed").write_parquet(path)
    return path


@contextmanager
def without_notes() -> Iterator[None]:
    """What was inferred was said of the first part. Warnings still show."""
    level = log.level
    log.setLevel(logging.WARNING)
    try:
        yield
    finally:
        log.setLevel(level)
