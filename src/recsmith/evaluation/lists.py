"""Ranks from predictions that another tool wrote down."""

from typing import Literal, TypeAlias

import numpy as np
import polars as pl

from recsmith.core.arrays import Ints, sorted_set
from recsmith.core.catalogue import indices_in
from recsmith.evaluation.ranks import UNRANKED, Ranks
from recsmith.evaluation.result import Evaluation

WithinSid: TypeAlias = Literal["expected", "table-order"]


def evaluate_lists(
    predictions: pl.DataFrame,
    truth: pl.DataFrame,
    metrics: tuple[str, ...],
    sids: pl.DataFrame | None = None,
    within_sid: WithinSid = "expected",
) -> Evaluation:
    """Judge `query, entry[, score]` rows against `query, item` rows.

    Entries are items or, with a table of `item, entry` in `sids`, Semantic IDs that stand for their items.
    """
    query_ids = truth["query"].unique().sort()
    targets = truth.with_columns(query=indices_in(query_ids, truth["query"])).unique()
    runs = predictions["query"].rle().struct.unnest()  # a query's rows mostly lie together
    numbers = indices_in(query_ids, runs["value"])
    judged = predictions.with_columns(query=np.repeat(numbers, runs["len"].to_numpy()))
    judged = judged if (numbers >= 0).all() else judged.filter(pl.col("query") >= 0)
    counts = {
        "queries_without_prediction": len(query_ids) - len(sorted_set(numbers[numbers >= 0])),
        "queries_without_truth": runs["value"].filter(numbers < 0).n_unique(),
        "repeated_targets": truth.height - targets.height,
    }

    if sids is None:
        targets = targets.with_columns(entry="item", place=0)
    else:
        targets = targets.join(sids.with_columns(place=pl.int_range(pl.len()).over("entry")), on="item", how="left")
        known = judged.join(sids.group_by("entry").len("size"), on="entry", maintain_order="left")
        counts |= {"unknown_sids": judged.height - known.height, "targets_without_sid": targets["entry"].null_count()}
        judged = known
    distinct = _distinct(judged)
    counts["repeated_predictions"] = judged.height - distinct.height
    placed = _placed_by_score(distinct, targets, len(query_ids)) if "score" in judged.columns else _in_order(distinct)

    found = targets.join(placed, on=["query", "entry"], how="left").sort("query", "item")
    if sids is not None and within_sid == "table-order":
        found = found.with_columns(better=pl.col("better") + pl.col("place"), tied=0)
    ranks = Ranks(
        found["query"].to_numpy(),
        found["better"].cast(pl.Int64).fill_null(UNRANKED).to_numpy(),
        found["tied"].cast(pl.Int64).fill_null(0).to_numpy(),
    )
    return Evaluation(query_ids, found["item"], ranks, metrics, "the given predictions", counts)


def _pair_hashes(rows: pl.DataFrame) -> pl.Series:
    """Equal for equal pairs. They only narrow a search: the pairs themselves decide."""
    return pl.Series(rows["entry"].hash().to_numpy() + rows["query"].to_numpy().astype(np.uint64))


def _distinct(rows: pl.DataFrame) -> pl.DataFrame:
    """A repeated entry counts once, at its best place. Adds the column `pair`."""
    rows = rows.with_columns(pair=_pair_hashes(rows))
    ordered = np.sort(rows["pair"].to_numpy())
    if not len(repeated := ordered[1:][ordered[1:] == ordered[:-1]]):
        return rows
    suspects = rows.with_row_index("row").filter(pl.col("pair").is_in(pl.Series(repeated).implode()))
    suspects = suspects.sort("score", descending=True) if "score" in rows.columns else suspects
    kept = np.ones(rows.height, dtype=np.bool_)
    kept[suspects.filter(~pl.struct("query", "entry").is_first_distinct())["row"].to_numpy()] = False
    return rows.filter(kept)


def _in_order(rows: pl.DataFrame) -> pl.DataFrame:
    """A SID takes as many places as it has items, so lists are never expanded."""
    rows = rows if "size" in rows.columns else rows.with_columns(size=1)
    size = pl.col("size").cast(pl.Int64)
    return rows.select("query", "entry", better=size.cum_sum().over("query") - size, tied=size - 1)


def _placed_by_score(rows: pl.DataFrame, targets: pl.DataFrame, queries: int) -> pl.DataFrame:
    """Rows above a query's best target are counted, and only those among its targets are ranked."""
    hits = rows.filter(pl.col("pair").is_in(_pair_hashes(targets).implode()))
    highest = np.full(queries, -np.inf)
    lowest = np.full(queries, np.inf)
    np.maximum.at(highest, hits["query"].to_numpy(), hits["score"].to_numpy())
    np.minimum.at(lowest, hits["query"].to_numpy(), hits["score"].to_numpy())
    query = rows["query"].to_numpy()
    scores = rows["score"].to_numpy()
    is_above = scores > highest[query]
    above: Ints = np.bincount(query[is_above], minlength=queries)
    among = rows.filter(~is_above & (scores >= lowest[query]))
    first, last = (pl.col("score").rank(end, descending=True).over("query").cast(pl.Int64) for end in ("min", "max"))
    return among.select("query", "entry", better=first - 1 + pl.Series(above[among["query"]]), tied=last - first)
