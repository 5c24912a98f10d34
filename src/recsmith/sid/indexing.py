"""Building the index of a SID table of any size: its rows sorted by SID, and the hashes of its ids sorted too."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import polars as pl

from recsmith.core.arrays import Ints, offsets_of
from recsmith.core.errors import InputError
from recsmith.core.hashing import Hashes, hash_ids
from recsmith.core.limits import LARGEST_INDEXED_SID_SPACE, MOST_INDEXED_ITEMS
from recsmith.core.progress import logger
from recsmith.core.semantic_ids import check_learnable, format_levels
from recsmith.core.sid_index import pack_sids
from recsmith.data.index_files import write_index
from recsmith.data.sid_tables import find_table
from recsmith.io.tables.sources import File
from recsmith.parallel.jobs import Job
from recsmith.parallel.rows import KeyRange, Rows, even_ranges
from recsmith.parallel.scale import Scale
from recsmith.parallel.sizing import size_of
from recsmith.parallel.store import Shard, Store, StoredRows, frames_in, rows_in
from recsmith.sid.partitions import SID_ROWS, SidPiece, SidTable
from recsmith.sid.scan import SHARDS_COUNTED_AT_ONCE, Scan, scan_table

_SHARDS = 128
"""More shards hold less in memory, but every partition reads a slice of each."""
_FEWEST_SHARD_ROWS = 1 << 17
_BYTES_TO_SORT_A_ROW = 256
_WORK_BYTES_A_ROW = 75
_INDEX_BYTES_A_ROW = 44


@dataclass(frozen=True)
class _Partition:
    """Some first codes, as a range of packed SIDs."""

    sids: KeyRange
    first_item: int


def build_index(source: File, levels: str | None, folder: Path, scale: Scale) -> None:
    """Check a table or a bundle as `sid inspect` does, and write its index. A stopped build carries on."""
    rows = find_table(source)
    shard_rows = scale.shard_rows or int(np.clip(size_of(rows).rows // _SHARDS, _FEWEST_SHARD_ROWS, SID_ROWS))
    job = Job(replace(scale, shard_rows=shard_rows), [source], ["index", levels], large=True, out=folder)
    with job.running():
        table = SidTable.from_source(rows, levels, shard_rows)
        if table.rows > MOST_INDEXED_ITEMS:
            raise InputError(f"{source}: an index may have {MOST_INDEXED_ITEMS:,} items, not {table.rows:,}.")
        job.require_room(
            f"Indexing {table.rows:,} SIDs",
            memory=min(table.rows, SHARDS_COUNTED_AT_ONCE * shard_rows) * _BYTES_TO_SORT_A_ROW,
            work=table.rows * _WORK_BYTES_A_ROW,
            outputs={folder: table.rows * _INDEX_BYTES_A_ROW},
            advice="Lower `scaling(shard_rows=)`.",
        )
        scan = scan_table(job, table, cap=None, levels=levels)
        sizes = scan.shape.levels
        check_learnable(sizes)
        if math.prod(sizes) > LARGEST_INDEXED_SID_SPACE:
            raise InputError(f"{source}: an index holds up to 2^48 SIDs, and {format_levels(sizes)} has more.")
        stored = job.step("Packing SIDs", _store_by_sid, scan.table.pieces, sizes)
        by_sid = job.step("Sorting SIDs", _sort_partition, _cut_by_sid(scan), rows_in(stored, "rows"))
        logger.info("Writing the index of %s items into %s.", f"{scan.usage.items:,}", folder)
        write_index(
            folder,
            sizes,
            ((frame["id"], frame["sid"].to_numpy()) for frame in frames_in(by_sid, "items")),
            _sort_hashes(by_sid, even_ranges(scan.usage.items, SHARDS_COUNTED_AT_ONCE * shard_rows)),
        )


def _store_by_sid(store: Store, piece: SidPiece, levels: tuple[int, ...]) -> None:
    for batch in piece.read():
        coded = batch.drop_uncoded()
        if len(coded):
            store.put_rows("rows", Rows(pack_sids(coded.codes, levels), texts={"id": coded.ids}))


def _cut_by_sid(scan: Scan) -> list[_Partition]:
    """Take over the partitions in which the scan counted the table."""
    stride = math.prod(scan.shape.levels[1:])
    first_codes = [part["levels"][0]["codes"] for part in scan.usage.parts]
    first_items = offsets_of(np.array([sum(codes["counts"]) for codes in first_codes])).tolist()
    return [
        _Partition((min(codes["values"]) * stride, (max(codes["values"]) + 1) * stride - 1), first_item)
        for codes, first_item in zip(first_codes, first_items, strict=False)
    ]


def _sort_partition(store: Store, partition: _Partition, stored: StoredRows) -> None:
    rows = stored.read(partition.sids, "id")
    items = pl.DataFrame({"id": rows.ids, "sid": rows.keys, "hash": hash_ids(rows.ids)}).sort("sid", "hash", "id")
    store.put_frame("items", items.drop("hash"))
    indices = np.arange(partition.first_item, partition.first_item + len(items), dtype=np.uint32)
    store.put_rows("hashes", Rows(items["hash"].to_numpy(), {"item": indices}))


def _sort_hashes(shards: Sequence[Shard[None]], ranges: Sequence[KeyRange]) -> Iterator[tuple[Hashes, Ints]]:
    stored = rows_in(shards, "hashes")
    for keys in ranges:
        rows = stored.read(keys, "item")
        order = np.argsort(rows.keys, kind="stable")
        yield rows.keys[order], rows["item"][order]
