"""Ranks from predictions that another tool wrote down."""

from dataclasses import dataclass
from typing import Literal, TypeAlias

import numpy as np
import polars as pl

from recsmith.core.arrays import NO_ITEM, sort_unique
from recsmith.core.catalogue import find_indices

WithinSid: TypeAlias = Literal["expected", "table-order"]
"""Whether the items of one SID tie, or rank in the order of the SID table."""


@dataclass(frozen=True, eq=False)
class RankedTargets:
    """Where the targets of some queries stand in the predictions."""

    rows: pl.DataFrame
    """The columns of `Evaluation.to_frame`, in no particular order."""
    counts: dict[str, int]
    """What was missing or repeated. The counts of separate queries can be added up."""


def rank_targets(
    predictions: pl.DataFrame, truth: pl.DataFrame, sids: pl.DataFrame | None, within_sid: WithinSid
) -> RankedTargets:
    """Judge rows of `query, entry` and perhaps `score` against rows of `query, item`.

    Entries are items or, with a table of `item, entry` in `sids`, Semantic IDs that stand for their items.
    """
    query_ids = truth["query"].unique()
    targets = truth.with_columns(query=find_indices(query_ids, truth["query"])).unique()
    judged, counts = _number_queries(predictions, query_ids)
    counts["repeated_targets"] = truth.height - targets.height

    if sids is None:
        targets = targets.with_columns(entry="item")
    else:
        targets = targets.join(sids.with_columns(suffix=pl.int_range(pl.len()).over("entry")), on="item", how="left")
        known = judged.join(sids.group_by("entry").len("size"), on="entry", maintain_order="left")
        counts["unknown_sids"] = judged.height - known.height
        counts["targets_without_sid"] = targets["entry"].null_count()
        judged = known

    distinct = _drop_repeats(judged)
    counts["repeated_predictions"] = judged.height - distinct.height
    if "score" in distinct.columns:
        ranked = _rank_by_score(distinct, targets, len(query_ids))
    else:
        ranked = _rank_by_position(distinct)

    found = targets.join(ranked, on=["query", "entry"], how="left")
    if sids is not None and within_sid == "table-order":
        found = found.with_columns(better=pl.col("better") + pl.col("suffix"), tied=0)
    rows = found.select(
        query_id=query_ids.gather(found["query"]),
        item_id="item",
        better=pl.col("better").cast(pl.Int64),
        tied=pl.col("tied").cast(pl.Int64).fill_null(0),
    )
    return RankedTargets(rows, counts)


def _number_queries(predictions: pl.DataFrame, query_ids: pl.Series) -> tuple[pl.DataFrame, dict[str, int]]:
    """Replace each query by its index in `query_ids`, drop the others, and count those that either side lacks."""
    runs = predictions["query"].rle().struct.unnest()  # a query's rows mostly lie together
    indices = find_indices(query_ids, runs["value"])
    has_truth = indices != NO_ITEM
    numbered = predictions.with_columns(query=np.repeat(indices, runs["len"].to_numpy()))
    if not has_truth.all():
        numbered = numbered.filter(pl.col("query") != NO_ITEM)
    counts = {
        "queries_without_prediction": len(query_ids) - len(sort_unique(indices[has_truth])),
        "queries_without_truth": runs["value"].filter(~has_truth).n_unique(),
    }
    return numbered, counts


def _hash_pairs(rows: pl.DataFrame) -> pl.Series:
    """Hash each row's query and entry. The hashes only narrow a search: the pairs themselves decide."""
    return pl.Series(rows["entry"].hash().to_numpy() + rows["query"].to_numpy().astype(np.uint64))


def _drop_repeats(rows: pl.DataFrame) -> pl.DataFrame:
    """Keep each entry of a query once, at its best rank, and add the column `pair_hash`."""
    rows = rows.with_columns(pair_hash=_hash_pairs(rows))
    hashes = np.sort(rows["pair_hash"].to_numpy())
    repeated = hashes[1:][hashes[1:] == hashes[:-1]]
    if not len(repeated):
        return rows
    suspects = rows.with_row_index("row").filter(pl.col("pair_hash").is_in(pl.Series(repeated).implode()))
    if "score" in rows.columns:
        suspects = suspects.sort("score", descending=True)
    repeats = suspects.filter(~pl.struct("query", "entry").is_first_distinct())
    kept = np.ones(rows.height, dtype=np.bool_)
    kept[repeats["row"].to_numpy()] = False
    return rows.filter(kept)


def _rank_by_position(rows: pl.DataFrame) -> pl.DataFrame:
    """Rank the entries of lists. A SID takes as many positions as it has items, so lists are never expanded."""
    if "size" not in rows.columns:
        rows = rows.with_columns(size=1)
    size = pl.col("size").cast(pl.Int64)
    return rows.select("query", "entry", better=size.cum_sum().over("query") - size, tied=size - 1)


def _rank_by_score(rows: pl.DataFrame, targets: pl.DataFrame, queries: int) -> pl.DataFrame:
    """Rank the rows between a query's best target and its worst. Those above need only be counted."""
    hits = rows.filter(pl.col("pair_hash").is_in(_hash_pairs(targets).implode()))
    highest = np.full(queries, -np.inf)
    lowest = np.full(queries, np.inf)
    np.maximum.at(highest, hits["query"].to_numpy(), hits["score"].to_numpy())
    np.minimum.at(lowest, hits["query"].to_numpy(), hits["score"].to_numpy())

    query = rows["query"].to_numpy()
    scores = rows["score"].to_numpy()
    is_above = scores > highest[query]
    rows_above = np.bincount(query[is_above], minlength=queries)
    between = rows.filter(~is_above & (scores >= lowest[query]))

    first_tie = pl.col("score").rank("min", descending=True).over("query").cast(pl.Int64)
    last_tie = pl.col("score").rank("max", descending=True).over("query").cast(pl.Int64)
    better = first_tie - 1 + pl.Series(rows_above[between["query"]])
    return between.select("query", "entry", better=better, tied=last_tie - first_tie)
