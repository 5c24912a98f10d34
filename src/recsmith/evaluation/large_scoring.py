"""`score`, shard by shard: predictions are spilled by query, and each range of queries is judged by itself."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from recsmith.core.errors import InputError
from recsmith.core.hashing import hash_ids
from recsmith.data.predictions import Predictions, first_predictions, predictions_of
from recsmith.evaluation.lists import WithinSid, evaluate_lists
from recsmith.evaluation.ranks import Ranks
from recsmith.evaluation.result import Evaluation
from recsmith.io.tables.reader import Piece, piece_batches, pieces_of
from recsmith.io.tables.request import Request
from recsmith.parallel.job import Job, files_in
from recsmith.parallel.scale import scale
from recsmith.parallel.sizing import require_room, size_of
from recsmith.parallel.spill import EVERY_KEY, KeyRange, Rows, even_ranges, read_rows

_ROWS_IN_A_SHARD = 1 << 21
_LISTS_IN_A_SHARD = 1 << 11
_BYTES_FOR_A_ROW = 300


@dataclass(frozen=True, eq=False)
class Spilled:
    files: Sequence[Path]
    rows: int
    summary: Predictions
    """Its rows are the distinct SIDs that were predicted, or none. Its truth is all that the file carries."""
    scored: bool


def _shard_rows() -> int:
    return scale().shard_rows or _ROWS_IN_A_SHARD


def check_room(job: Job, predictions: str | Path) -> None:
    size = size_of(predictions)
    memory = _BYTES_FOR_A_ROW * min(_shard_rows(), max(size.rows, size.bytes // 8))
    disk = max(60 * size.rows, 4 * size.bytes)
    require_room(f"Scoring {size.rows:,} rows", memory, "Lower --shard-rows.", {job.folder: disk})


def spill(job: Job, source: str | Path) -> Spilled:
    request, first = first_predictions(source)
    scored = "score" in first.rows.columns
    size = _shard_rows() if scored else min(_shard_rows(), _LISTS_IN_A_SHARD)
    pieces = list(enumerate(pieces_of(source, size)))
    shards = job.step("Reading predictions", _spill, pieces, (request, size))
    entries = first.rows.select("entry").clear()
    truth = None
    if first.entries != "items":
        entries = pl.scan_parquet(files_in(shards, "*.entries"), glob=False).unique().collect(engine="streaming")
    if first.truth is not None:
        truth = pl.concat(pl.read_parquet(file, glob=False) for file in files_in(shards, "*.truth"))
    if not scored:
        asked = read_rows(files_in(shards, "*.queries"), EVERY_KEY, "id").ids
        if len(twice := asked.filter(asked.is_duplicated())):
            raise InputError(f"{source}: query {twice[0]!r} has a second ranked list. Keep one list for each query.")
    rows = sum(shard.summary for shard in shards)
    return Spilled(files_in(shards, "*.rows"), rows, replace(first, rows=entries, truth=truth), scored)


def _spill(out: Path, task: tuple[int, Piece], shared: tuple[Request, int]) -> int:
    (place, piece) = task
    (request, size) = shared
    count = 0
    for number, table in enumerate(piece_batches(piece, request, size)):
        given = predictions_of(table, f"{place + 1}.{number + 1}.")
        name = out / f"{number:06d}"
        rows = given.rows.with_columns(pl.col("entry").fill_null(""))
        runs = rows["query"].rle().struct.unnest()
        keys = np.repeat(hash_ids(runs["value"]), runs["len"].to_numpy())
        scores = {"score": rows["score"].to_numpy()} if "score" in rows.columns else {}
        Rows(keys, scores, {"query": rows["query"], "entry": rows["entry"]}).write(name.with_suffix(".rows"))
        if given.listed is not None:
            Rows(hash_ids(given.listed), texts={"id": given.listed}).write(name.with_suffix(".queries"))
        if given.entries != "items":
            rows.select("entry").unique().write_parquet(name.with_suffix(".entries"))
        if given.truth is not None:
            given.truth.write_parquet(name.with_suffix(".truth"))
        count += rows.height
    return count


def judge(
    job: Job, given: Spilled, truth: pl.DataFrame, metrics: tuple[str, ...], sids: pl.DataFrame | None, order: WithinSid
) -> Evaluation:
    shared = given.files, given.scored, truth.with_columns(key=hash_ids(truth["query"])), sids, order
    shards = job.step("Judging queries", _judge, even_ranges(given.rows, _shard_rows()), shared)
    found = pl.concat(pl.read_parquet(file, glob=False) for file in files_in(shards, "ranks")).sort(
        "query_id", "item_id"
    )
    counts: Counter[str] = Counter()
    for shard in shards:
        counts.update(shard.summary)
    query_ids = found["query_id"].unique(maintain_order=True)
    return Evaluation(
        query_ids, found["item_id"], Ranks.of_frame(found), metrics, "the given predictions", dict(counts)
    )


def _judge(out: Path, keys: KeyRange, shared: tuple[Sequence[Path], bool, pl.DataFrame, Any, WithinSid]) -> Any:
    files, scored, truth, sids, order = shared
    predictions = pl.DataFrame(schema={"query": pl.String, "entry": pl.String})
    if files:
        rows = read_rows(files, keys, "query", "entry", *["score"] * scored)
        predictions = pl.DataFrame({**rows.texts, **rows.arrays})
    own = truth.filter((truth["key"].to_numpy() >= keys[0]) & (truth["key"].to_numpy() <= keys[1])).drop("key")
    evaluation = evaluate_lists(predictions, own, (), sids, order)
    evaluation.to_frame().write_parquet(out / "ranks")
    return evaluation.counts
