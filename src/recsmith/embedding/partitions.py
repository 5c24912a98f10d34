"""How `embed` cuts a table of items into parts.

Items are partitioned by the hashes of their ids, so all rows of an item meet in one partition. A partition has two
parts: its items of the sample that the fusion is fitted on, and the rest. Unless the input is large, the sample is
every item.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl
from typing_extensions import TypedDict

from recsmith.core.hashing import hash_ids
from recsmith.io.tables.columns import Request
from recsmith.io.tables.reader import (
    FoundColumns,
    Piece,
    check_same_columns,
    describe_columns,
    join_shards,
    make_no_rows_error,
    pieces_of,
)
from recsmith.io.tables.sources import File, Frame
from recsmith.io.tables.table import Table
from recsmith.parallel.jobs import Job
from recsmith.parallel.rows import EVERY_KEY, KeyRange, even_ranges, is_in_range
from recsmith.parallel.store import Shard, Store

ITEMS_IN_A_SHARD = 1 << 17
_SAMPLE_SIZE = 1 << 17
_ROWS_IN_A_PIECE = 1 << 18


@dataclass(frozen=True)
class Part:
    """The items of one partition that are in the sample, or those that are not."""

    keys: KeyRange
    in_sample: bool

    @property
    def name(self) -> str:
        kind = "sample" if self.in_sample else "rest"
        return f"{kind}-{self.keys[0]:x}"


@dataclass(frozen=True, eq=False)
class Partitioning:
    """Which part each item belongs to."""

    ranges: Sequence[KeyRange]
    sample_keys: KeyRange
    """The items whose hashes lie here are a random sample."""
    related_ids: pl.Series
    """The items that have related ones are in the sample too, since the fusion is trained on them."""

    @classmethod
    def plan(cls, job: Job, rows: int, related_ids: pl.Series, *, large: bool) -> "Partitioning":
        """Plan for about so many rows. The sample depends on the input alone, and not on the number of partitions."""
        sample_keys = even_ranges(rows, _SAMPLE_SIZE)[0] if large else EVERY_KEY
        return cls(job.key_ranges(rows, ITEMS_IN_A_SHARD), sample_keys, related_ids)

    @property
    def sample(self) -> list[Part]:
        return [Part(keys, in_sample=True) for keys in self.ranges]

    def estimate_sample_size(self, rows: int) -> int:
        """Estimate how many of so many items are in the sample."""
        share = self.sample_keys[1] / EVERY_KEY[1]
        return min(rows, round(share * rows) + len(self.related_ids))

    def split(self, rows: pl.DataFrame) -> Iterator[tuple[Part, pl.DataFrame]]:
        """Yield the rows of each part that has any, by their column `item`."""
        if len(self.ranges) == 1 and self.sample_keys == EVERY_KEY:
            yield self.sample[0], rows
            return
        hashes = hash_ids(rows["item"])
        highest_keys = np.array([highest for _, highest in self.ranges], np.uint64)
        partition = pl.Series("#partition", np.searchsorted(highest_keys, hashes))
        is_related = rows["item"].is_in(self.related_ids.implode()).to_numpy()
        in_sample = pl.Series("#in sample", is_in_range(hashes, self.sample_keys) | is_related)
        labelled = rows.with_columns(partition, in_sample)
        groups = labelled.partition_by(partition.name, in_sample.name, as_dict=True, include_key=False)
        for (number, is_sampled), group in groups.items():
            yield Part(self.ranges[number], is_sampled), group


class _BatchSummary(TypedDict):
    columns: FoundColumns
    files: list[str]


@dataclass(frozen=True, eq=False)
class PartitionedTable:
    """A table of items that was read once, and can be read again a part at a time."""

    source: File | Frame
    shards: Sequence[Shard[list[_BatchSummary]]]

    @classmethod
    def store(cls, job: Job, step: str, source: File | Frame, reading: "Reading") -> "PartitionedTable":
        """Read the source piece by piece, as a step of the job with this name."""
        pieces = pieces_of(source, _ROWS_IN_A_PIECE if job.on_disk else None)
        table = cls(source, job.step(step, _store_piece, pieces, reading))
        if not table._batches:
            raise make_no_rows_error(source)
        check_same_columns([batch["columns"] for batch in table._batches])
        return table

    @property
    def _batches(self) -> list[_BatchSummary]:
        return [batch for shard in self.shards for batch in shard.summary]

    @property
    def headings(self) -> dict[str, str]:
        """What each role's column is called in the source."""
        return self._batches[0]["columns"]["headings"]

    def read(self, parts: Sequence[Part]) -> Table | None:
        """Return the rows of some parts, or None if they have none. A fault in a cell still names its file and row."""
        tables = []
        for shard in self.shards:
            if not shard.summary:
                continue
            first = shard.summary[0]
            files = tuple(map(Path, first["files"]))
            for part in parts:
                frames = shard.store.get_frames(part.name)
                tables += [Table(frame, files, first["columns"]["headings"]) for frame in frames]
        return join_shards(self.source, tables) if tables else None


@dataclass(frozen=True, eq=False)
class Reading:
    """What to read of a table of items, and how to store it."""

    request: Request
    partitioning: Partitioning
    prepare: Callable[[Table], Table] | None = None
    """What to do to each batch while its file is known."""


def _store_piece(store: Store, piece: Piece, reading: Reading) -> list[_BatchSummary]:
    summaries = []
    for table in piece.read(reading.request):
        table = table.having("item", table.ids("item", complete=True))
        if reading.prepare is not None:
            table = reading.prepare(table)
        for part, rows in reading.partitioning.split(table.frame):
            store.put_frame(part.name, rows)
        files = list(map(str, table.files))
        summaries.append(_BatchSummary(columns=describe_columns(table), files=files))
    return summaries
