"""FORGE's prompt and sequence files, read a batch at a time as item indices of a SID index."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np
import polars as pl

from recsmith.core.arrays import NO_ITEM, Ints, Ragged, offsets_of
from recsmith.core.errors import InputError, format_values
from recsmith.core.semantic_ids import format_levels
from recsmith.core.sid_index import IndexedCatalogue
from recsmith.data.history_rows import parse_history_rows
from recsmith.data.log import FORGE_LAYOUTS
from recsmith.data.log_columns import list_query_column
from recsmith.data.options import DataOptions
from recsmith.data.sid_tables import find_level_starts
from recsmith.io.tables.columns import MissingColumn, Request
from recsmith.io.tables.reader import first_batch, pieces_of
from recsmith.io.tables.sources import File

_ROWS_AT_ONCE = 16_384
UNKNOWN_SID = "unknown_sid"
_UNCODED = "no_sid"


@dataclass(frozen=True)
class ForgeFile:
    """A file or a folder of shards in one of FORGE's layouts."""

    source: File
    request: Request
    is_prompts: bool

    @classmethod
    def find(cls, source: File) -> "ForgeFile | None":
        """Recognise the layout from the first rows. A table that also names users or queries does not count."""
        for columns in FORGE_LAYOUTS:
            try:
                start = first_batch(source, Request([*columns, *list_query_column(DataOptions())]))
            except MissingColumn:
                continue
            if "user" in start or "query" in start:
                return None
            return cls(source, Request(columns), "prompt" in start)
        return None


@dataclass(frozen=True, eq=False)
class RowReader:
    """Turns rows into item indices. One item stands for each SID, and what the index lacks is counted."""

    catalogue: IndexedCatalogue
    options: DataOptions
    dropped: Counter[str] = field(default_factory=Counter)

    def read(self, file: ForgeFile) -> Iterator[tuple[Ragged, Ragged]]:
        """Yield the histories and the targets of each batch of rows."""
        is_start = True
        for piece in pieces_of(file.source, _ROWS_AT_ONCE):
            for table in piece.read(file.request):
                rows = parse_history_rows(table, self.options, is_start)
                is_start = False
                histories = rows["history"].explode(empty_as_null=False, keep_nulls=False)
                items = self._find_sids(histories, file) if file.is_prompts else self._find_ids(histories, file)
                yield _regroup(items, rows["history"]), _regroup(self._find_targets(rows, file), rows["targets"])

    def _find_targets(self, rows: pl.DataFrame, file: ForgeFile) -> Ints:
        """A prompt's answer is a SID in a training file, and item ids in a test file."""
        names = rows["targets"].explode(empty_as_null=False, keep_nulls=False)
        depth = len(self.catalogue.index.levels)
        is_sid = names.str.contains(rf"^(C\d+){{{depth}}}$").to_numpy() & file.is_prompts
        items = np.empty(len(names), np.int64)
        items[is_sid] = self._find_sids(names.filter(is_sid), file)
        items[~is_sid] = self._find_ids(names.filter(~is_sid), file)
        return items

    def _find_sids(self, names: pl.Series, file: ForgeFile) -> Ints:
        levels = self.catalogue.index.levels
        tokens = names.str.slice(1).str.split("C").explode(empty_as_null=False).cast(pl.Int64, strict=False)
        codes = tokens.fill_null(-1).to_numpy().reshape(-1, len(levels)) - find_level_starts(levels)
        is_outside = ((codes < 0) | (codes >= levels)).any(axis=1)
        if is_outside.any():
            raise InputError(
                f"{file.source}: the SID {names.filter(is_outside)[0]} does not fit the levels "
                f"{format_levels(levels)}. Give the right shape with `sid_levels=`."
            )
        items = self.catalogue.find_first_items(codes)
        self.dropped[UNKNOWN_SID] += int(np.count_nonzero(items == NO_ITEM))
        return items

    def _find_ids(self, ids: pl.Series, file: ForgeFile) -> Ints:
        items = self.catalogue.find_indices(ids)
        lacking = ids.filter(items == NO_ITEM)
        if len(lacking) and not self.options.drop_uncoded:
            raise InputError(
                f"The SID table (with ids such as {self.catalogue.ids[0]!r}) lacks items of {file.source}: "
                f"{format_values(lacking.unique(maintain_order=True).head(5))}. "
                "Give them SIDs with `append_sids()`, or pass `drop_uncoded=True` to leave their events out."
            )
        self.dropped[_UNCODED] += len(lacking)
        return items


def _regroup(items: Ints, lists: pl.Series) -> Ragged:
    """Give the items the rows of the lists that they came from, and leave out the unknown ones."""
    rows = Ragged(items, offsets_of(lists.list.len().fill_null(0).to_numpy())).rows
    is_known = items != NO_ITEM
    return Ragged.from_rows(rows[is_known], items[is_known], len(lists))
