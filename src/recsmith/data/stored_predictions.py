"""The first step of `score`: predictions are read piece by piece, and stored by the hashes of their queries."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import accumulate

import polars as pl
from typing_extensions import TypedDict

from recsmith.data.predictions import (
    EntryKind,
    find_decimal_mark,
    find_list_column,
    parse_predictions,
    read_prediction_tables,
)
from recsmith.io.tables.reader import (
    FoundColumns,
    Piece,
    check_same_columns,
    describe_columns,
    make_no_rows_error,
    pieces_of,
)
from recsmith.io.tables.sources import File, Frame
from recsmith.io.tables.table import DecimalMark
from recsmith.parallel.jobs import Job
from recsmith.parallel.rows import KeyRange
from recsmith.parallel.store import Store, StoredRows, frames_in, rows_in

ROWS_IN_A_SHARD = 1 << 21
_LISTS_IN_A_SHARD = 1 << 11
_ROWS_TO_PREVIEW = 1024


@dataclass(frozen=True, eq=False)
class StoredPredictions:
    """Predictions that can be read a range of queries at a time."""

    stored: StoredRows
    count: int
    """How many entries were predicted, over all queries."""
    kind: EntryKind
    is_scored: bool

    def read(self, keys: KeyRange) -> pl.DataFrame:
        """Return `query, entry` and any `score`, for the queries whose hashes lie in a range."""
        if not self.stored:  # every list is empty
            return pl.DataFrame(schema={"query": pl.String, "entry": pl.String})
        columns = ["query", "entry", "score"] if self.is_scored else ["query", "entry"]
        return self.stored.read(keys, *columns).to_frame()


@dataclass(frozen=True, eq=False)
class ReadPredictions:
    """Stored predictions, with what the main process needs to know of them."""

    predictions: StoredPredictions
    answers: pl.DataFrame | None
    """`query, item`, where the file carries its own truth."""
    sids: pl.Series
    """The SIDs that were predicted, if any, with few repeats."""


@dataclass(frozen=True)
class _Task:
    piece: Piece
    earlier_rows: int = 0
    """How many rows the pieces before it have. It is counted only where queries have no ids."""
    decimal_mark: DecimalMark | None = None
    """That of the first scores, so that a batch whose own scores leave it open is read like the others."""


class _BatchSummary(TypedDict):
    columns: FoundColumns
    kind: EntryKind
    is_scored: bool
    entries: int


def store_predictions(job: Job, source: File | Frame) -> ReadPredictions:
    """Read and check predictions of any size."""
    tasks = _plan_tasks(job, source)
    shards = job.step("Reading predictions", _store_piece, tasks, None)
    batches = [batch for shard in shards for batch in shard.summary]
    check_same_columns([batch["columns"] for batch in batches])
    first = batches[0]
    if not first["is_scored"]:
        _refuse_second_lists(tasks, pl.concat(frames_in(shards, "queries")).to_series())

    count = sum(batch["entries"] for batch in batches)
    predictions = StoredPredictions(rows_in(shards, "predictions"), count, first["kind"], first["is_scored"])
    answers = pl.concat(frames_in(shards, "answers")) if "answer" in first["columns"]["headings"] else None
    return ReadPredictions(predictions, answers, _merge_entries(frames_in(shards, "sids")))


def _plan_tasks(job: Job, source: File | Frame) -> list[_Task]:
    """Cut the source into pieces. On disk their size depends on the layout, which the first rows show."""
    shard_rows = job.shard_rows(ROWS_IN_A_SHARD)
    if shard_rows is None:
        return [_Task(Piece(source))]
    preview = next(read_prediction_tables(Piece(source, _ROWS_TO_PREVIEW, length=_ROWS_TO_PREVIEW)), None)
    if preview is None:
        raise make_no_rows_error(source)
    if find_list_column(preview) is not None:
        shard_rows = min(shard_rows, _LISTS_IN_A_SHARD)
    pieces = pieces_of(source, shard_rows)
    if "query" in preview:
        decimal_mark = find_decimal_mark(preview)
        return [_Task(piece, decimal_mark=decimal_mark) for piece in pieces]
    counted = job.step("Numbering queries", _count_rows, pieces[:-1], None)
    starts = accumulate((shard.summary for shard in counted), initial=0)
    return [_Task(piece, start) for piece, start in zip(pieces, starts, strict=True)]


def _count_rows(store: Store, piece: Piece, shared: None) -> int:
    if piece.length is not None:
        return piece.length
    return sum(len(table) for table in read_prediction_tables(piece))


def _store_piece(store: Store, task: _Task, shared: None) -> list[_BatchSummary]:
    summaries = []
    earlier_rows = task.earlier_rows
    for table in read_prediction_tables(task.piece):
        batch = parse_predictions(table, earlier_rows, task.decimal_mark)
        earlier_rows += len(table)
        store.put_by_hash("predictions", batch.rows, "query")
        if batch.listed_queries is not None:
            store.put_frame("queries", batch.listed_queries.to_frame("query"))
        if batch.kind != "items":
            store.put_frame("sids", batch.rows.select("entry").unique())
        if batch.answers is not None:
            store.put_frame("answers", batch.answers)
        summaries.append(
            _BatchSummary(
                columns=describe_columns(table),
                kind=batch.kind,
                is_scored=batch.listed_queries is None,
                entries=batch.rows.height,
            )
        )
    return summaries


def _refuse_second_lists(tasks: Sequence[_Task], queries: pl.Series) -> None:
    """Refuse the first query that has two ranked lists. Only then is the file read again, to name the row."""
    repeats = (~queries.is_first_distinct()).arg_true()
    if repeats.is_empty():
        return
    index = repeats[0]
    for task in tasks:
        for table in read_prediction_tables(task.piece):
            if index < len(table):
                table = table.having("query", table.ids("query"))
                raise table.fault(index, "query", "has a second ranked list. Keep one list for each query.")
            index -= len(table)


def _merge_entries(frames: Iterable[pl.DataFrame]) -> pl.Series:
    """Join the entries of many frames. Repeats are dropped whenever they may have come to take most of the memory."""
    entries = pl.Series("entry", dtype=pl.String)
    distinct = 0
    for frame in frames:
        entries.append(frame["entry"])
        if len(entries) > 2 * distinct + ROWS_IN_A_SHARD:
            entries = entries.unique()
            distinct = len(entries)
    return entries
