"""`score`: judge another tool's predictions by the same rules as our own models."""

from collections.abc import Sequence
from pathlib import Path
from typing import get_args

import polars as pl

from recsmith.core.errors import InputError, unknown_name
from recsmith.core.progress import log
from recsmith.core.semantic_ids import parse_levels
from recsmith.data.predictions import Predictions, read_predictions, read_truth
from recsmith.data.sid_tables import FORGE_LEVELS, level_starts, read_sid_rows
from recsmith.evaluation.lists import WithinSid, evaluate_lists
from recsmith.evaluation.metrics import check_cutoffs
from recsmith.evaluation.result import Evaluation


def score(
    predictions: str | Path,
    truth: str | Path | None = None,
    *,
    k: Sequence[int] = (1, 5, 10),
    sids: str | Path | None = None,
    levels: str | None = None,
    within_sid: WithinSid = "expected",
) -> Evaluation:
    """HR, Recall and NDCG at each k, and MRR, of a file of scored items, ranked items or ranked Semantic IDs."""
    cutoffs = check_cutoffs(k)
    if within_sid not in get_args(WithinSid):
        raise unknown_name("order within a SID", within_sid, get_args(WithinSid))
    given = read_predictions(predictions)
    targets = given.truth if truth is None else read_truth(truth)
    if targets is None:
        raise InputError(
            f"{predictions} carries no answers. Give them with --truth, as the columns query_id and item_id."
        )
    if (sids is None) != (given.entries == "items"):
        need = "Semantic IDs. Give their table with --sids" if sids is None else "items, not Semantic IDs. Drop --sids"
        raise InputError(f"{predictions} ranks {need}.")

    metrics = (*(f"{name}@{each}" for name in ("HR", "Recall", "NDCG") for each in cutoffs), "MRR")
    table = None if sids is None else _entries_of_items(sids, given, levels)
    evaluation = evaluate_lists(given.rows, targets, metrics, table, within_sid)
    if evaluation.counts["queries_without_prediction"] == len(evaluation.query_ids):
        log.warning("No query of the truth has a prediction. Check that both files spell query ids alike.")
    if evaluation.counts.get("unknown_sids") == given.rows.height:
        log.warning("No predicted SID is in the table. Check --sids and --levels.")
    return evaluation


def _entries_of_items(source: str | Path, given: Predictions, levels: str | None) -> pl.DataFrame:
    """Each item's SID, spelled as the predictions spell theirs."""
    table = read_sid_rows(source, levels).rows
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
