"""Ranks from predictions that another tool wrote down."""

from typing import Literal, TypeAlias

import polars as pl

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
    numbered = predictions.with_columns(query=indices_in(query_ids, predictions["query"]))
    judged = numbered.filter(pl.col("query") >= 0)
    counts = {
        "queries_without_prediction": len(query_ids) - judged["query"].n_unique(),
        "queries_without_truth": predictions["query"].filter(numbered["query"] < 0).n_unique(),
        "repeated_targets": truth.height - targets.height,
    }

    if sids is None:
        targets = targets.with_columns(entry="item", place=0)
        judged = judged.with_columns(size=1)
    else:
        targets = targets.join(sids.with_columns(place=pl.int_range(pl.len()).over("entry")), on="item", how="left")
        known = judged.join(sids.group_by("entry").len("size"), on="entry", maintain_order="left")
        counts |= {"unknown_sids": judged.height - known.height, "targets_without_sid": targets["entry"].null_count()}
        judged = known
    placed = _placed_by_score(judged) if "score" in judged.columns else _placed_in_order(judged)
    counts["repeated_predictions"] = judged.height - placed.height

    found = targets.join(placed, on=["query", "entry"], how="left").sort("query", "item")
    if sids is not None and within_sid == "table-order":
        found = found.with_columns(better=pl.col("better") + pl.col("place"), tied=0)
    ranks = Ranks(
        found["query"].to_numpy(),
        found["better"].cast(pl.Int64).fill_null(UNRANKED).to_numpy(),
        found["tied"].cast(pl.Int64).fill_null(0).to_numpy(),
    )
    return Evaluation(query_ids, found["item"], ranks, metrics, "the given predictions", counts)


def _placed_in_order(rows: pl.DataFrame) -> pl.DataFrame:
    """A SID takes as many places as it has items, so lists are never expanded."""
    size = pl.col("size").cast(pl.Int64)
    distinct = rows.unique(["query", "entry"], keep="first", maintain_order=True)
    return distinct.select("query", "entry", better=size.cum_sum().over("query") - size, tied=size - 1)


def _placed_by_score(rows: pl.DataFrame) -> pl.DataFrame:
    distinct = rows.group_by("query", "entry").agg(pl.col("score").max())
    first, last = (pl.col("score").rank(end, descending=True).over("query") for end in ("min", "max"))
    return distinct.select("query", "entry", better=first - 1, tied=last - first)
