"""`score`: judge another tool's predictions by the same rules as our own models."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import get_args

import polars as pl

from recsmith.core.errors import InputError, unknown_name
from recsmith.core.hashing import fingerprint
from recsmith.core.progress import logger
from recsmith.core.semantic_ids import parse_levels
from recsmith.data.predictions import Predictions, read_predictions, read_truth
from recsmith.data.sid_tables import FORGE_LEVELS, SIDS, codes_of, distinct_rows, level_starts, read_sid_rows, table_in
from recsmith.evaluation import large_scoring
from recsmith.evaluation.lists import WithinSid, evaluate_lists
from recsmith.evaluation.metrics import check_cutoffs
from recsmith.evaluation.result import Evaluation
from recsmith.io.tables.reader import piece_batches, pieces_of
from recsmith.io.tables.sources import Source, TableLike, path_of, source_of
from recsmith.parallel.job import Job
from recsmith.parallel.sizing import require_memory, streams

_ROWS_IN_MEMORY = 20_000_000
_SIDS_AT_ONCE = 1 << 20


def score(
    predictions: TableLike,
    truth: TableLike | None = None,
    *,
    k: Sequence[int] = (1, 5, 10),
    sids: TableLike | None = None,
    levels: str | None = None,
    within_sid: WithinSid = "expected",
) -> Evaluation:
    """HR, Recall and NDCG at each k, and MRR, of scored items, ranked items or ranked Semantic IDs."""
    metrics = (*(f"{name}@{each}" for name in ("HR", "Recall", "NDCG") for each in check_cutoffs(k)), "MRR")
    if within_sid not in get_args(WithinSid):
        raise unknown_name("order within a SID", within_sid, get_args(WithinSid))
    source = source_of(predictions, "predictions")
    table = None if sids is None else source_of(sids, "SID")
    answers = None if truth is None else read_truth(source_of(truth, "truth"))

    def references(given: Predictions) -> tuple[pl.DataFrame, tuple[str, ...], pl.DataFrame | None, WithinSid]:
        if (targets := given.truth if answers is None else answers) is None:
            raise InputError(
                f"{source} carries no answers. Give them with --truth, as the columns query_id and item_id."
            )
        if (table is None) != (given.entries == "items"):
            need = (
                "Semantic IDs. Give their table with --sids"
                if table is None
                else "items, not Semantic IDs. Drop --sids"
            )
            raise InputError(f"{source} ranks {need}.")
        return targets, metrics, None if table is None else _entries(table, given, targets, levels), within_sid

    if streams(source, most_rows=_ROWS_IN_MEMORY):
        marks = [] if answers is None else [fingerprint(*answers.get_columns())]
        stored = None if table is None else path_of(table_in(table))
        job = Job([str(source), stored], ("score", marks, levels, within_sid), resumes=table is None or bool(stored))
        large_scoring.check_room(job, str(source))
        with job.running():
            spilled = large_scoring.spill(job, str(source))
            evaluation = large_scoring.judge(job, spilled, *references(spilled.summary))
            rows = spilled.rows
    else:
        given = read_predictions(source)
        evaluation = evaluate_lists(given.rows, *references(given))
        rows = given.rows.height
    if evaluation.counts["queries_without_prediction"] == len(evaluation.query_ids):
        logger.warning("No query of the truth has a prediction. Check that both files spell query ids alike.")
    if evaluation.counts.get("unknown_sids") == rows:
        logger.warning("No predicted SID is in the table. Check --sids and --levels.")
    return evaluation


def _entries(source: Source, given: Predictions, truth: pl.DataFrame, levels: str | None) -> pl.DataFrame:
    """`item, entry`. Of a large table, only the targets and the items of predicted SIDs are kept."""
    if (path := path_of(table_in(source))) is None or not streams(path):
        return _spelled(source, read_sid_rows(source, levels).rows, given, levels)
    predicted = given.rows["entry"].unique().implode()
    targets = truth["item"].unique().implode()
    kept = []
    size = 0.0
    for rows in _batches(path, levels):
        kept.append(
            _spelled(source, rows, given, levels).filter(
                pl.col("entry").is_in(predicted) | pl.col("item").is_in(targets)
            )
        )
        size += kept[-1].estimated_size()
        require_memory("Holding the items of the predicted SIDs", 3 * size, "Score fewer queries at a time.")
    return distinct_rows(source, pl.concat(kept))


def _batches(path: Path, levels: str | None) -> Iterator[pl.DataFrame]:
    for piece in pieces_of(path, _SIDS_AT_ONCE):
        for table in piece_batches(piece, SIDS, _SIDS_AT_ONCE):
            yield pl.DataFrame(
                {"item": table.ids("item", complete=True), "codes": codes_of(table, levels)}
            ).drop_nulls()


def _spelled(source: Source, table: pl.DataFrame, given: Predictions, levels: str | None) -> pl.DataFrame:
    """Each item's SID, spelled as the predictions spell theirs."""
    codes = pl.col("codes")
    if given.entries == "forge-sids" or levels is not None:
        sizes = parse_levels(levels or FORGE_LEVELS)
        by_level = [codes.list.get(level, null_on_oob=True) for level in range(len(sizes))]
        too_large = (code >= size for code, size in zip(by_level, sizes, strict=True))
        misfits = table.filter(pl.any_horizontal(codes.list.len() != len(sizes), *too_large))
        if misfits.height:
            item, sid = misfits.row(0)
            raise InputError(
                f"{source}: the SID {sid} of item {item!r} does not fit the levels {levels or FORGE_LEVELS}. "
                "Give the right shape with --levels."
            )
        if given.entries == "forge-sids":
            codes = pl.concat_list(code + start for code, start in zip(by_level, level_starts(sizes), strict=True))
    return table.select("item", entry=codes.cast(pl.List(pl.String)).list.join(","))
