"""Reading a log that may not fit in memory as several datasets, each with the whole histories of some users."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import polars as pl

from recsmith.core.dataset import Dataset
from recsmith.core.errors import InputError
from recsmith.core.hashing import hash_ids
from recsmith.core.progress import logger
from recsmith.data import amazon
from recsmith.data.loading import load
from recsmith.data.log import build_event_request
from recsmith.data.options import DataOptions
from recsmith.io.tables.columns import MissingColumn
from recsmith.io.tables.reader import first_batch, pieces_of, without_repeated_notes
from recsmith.io.tables.sources import File, Frame, TableLike, source_of
from recsmith.io.tables.table import holds_single_values
from recsmith.parallel.sizing import size_of

ROWS_IN_A_BATCH = 1 << 18


@contextmanager
def reading_by_users(log: TableLike | Dataset, options: Mapping[str, Any]) -> Iterator[Iterable[Dataset]]:
    """Give a log as `load` reads it, in batches that can be gone through several times during the block.

    A large file is first partitioned by user, in a temporary folder.
    """
    if isinstance(log, Dataset):
        if options:
            raise InputError(f"`{min(options)}=` says how to read a log, and this one is loaded already.")
        yield [log]
        return
    source = source_of(log, "log")
    checked = DataOptions.checked(options, "load")
    is_file = isinstance(source, File) and not amazon.is_named(str(source)) and source.path.exists()
    count = math.ceil(size_of(source).rows / ROWS_IN_A_BATCH) if is_file else 1
    # A k-core is a property of the whole log.
    if count <= 1 or checked.min_interactions > 1 or not _has_user_column(source, checked):
        yield [load(log, **options)]
        return
    with TemporaryDirectory(prefix="recsmith-") as scratch, without_repeated_notes():
        folders = _partition_by_user(source, checked, Path(scratch), count)
        yield _Partitions(f"{source} (some of its users)", folders, options)


@dataclass(frozen=True)
class _Partitions:
    name: str
    folders: Sequence[Path]
    options: Mapping[str, Any]

    def __iter__(self) -> Iterator[Dataset]:
        for folder in self.folders:
            rows = pl.concat(map(pl.read_ipc, sorted(folder.iterdir())), how="diagonal_relaxed")
            yield load(Frame(self.name, rows), **self.options)


def _has_user_column(source: File | Frame, options: DataOptions) -> bool:
    try:
        table = first_batch(source, build_event_request(options))
    except MissingColumn:
        table = None
    if table is not None and "user" in table and holds_single_values(table.frame["user"].dtype):
        return True
    logger.info("%s has no plain columns of users and items, so it is read whole.", source)
    return False


def _partition_by_user(source: File | Frame, options: DataOptions, scratch: Path, count: int) -> list[Path]:
    """Write the rows, as they were read, into a folder for each range of users. Their order is kept."""
    tables = (
        table for piece in pieces_of(source, ROWS_IN_A_BATCH) for table in piece.read(build_event_request(options))
    )
    for number, table in enumerate(tables):
        partitions = pl.Series(hash_ids(table.ids("user").fill_null("")) % np.uint64(count))
        for (partition,), part in table.named().group_by(partitions.alias("")):
            folder = scratch / str(partition)
            folder.mkdir(exist_ok=True)
            part.write_ipc(folder / f"{number:09d}.arrow", compression="lz4")
    return sorted(scratch.iterdir())
