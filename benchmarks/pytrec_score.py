"""Score Parquet files of predictions and truth with pytrec_eval, and print the mean NDCG@10."""

import json
import statistics
import sys

import polars as pl
import pytrec_eval

MEASURES = {"recip_rank", "success.1,5,10", "recall.1,5,10", "ndcg_cut.1,5,10"}


def nest_by_query(rows: pl.DataFrame, column: str) -> dict[str, dict[str, float]]:
    """Return a column's values by query and then by item, as pytrec_eval takes them."""
    lists = rows.group_by("query_id").agg("item_id", column)
    return {query: dict(zip(items, values, strict=True)) for query, items, values in lists.iter_rows()}


def main() -> None:
    predictions = nest_by_query(pl.read_parquet(sys.argv[1]), "score")
    truth = nest_by_query(pl.read_parquet(sys.argv[2]).with_columns(relevance=1), "relevance")
    by_query = pytrec_eval.RelevanceEvaluator(truth, MEASURES).evaluate(predictions)
    print(json.dumps(statistics.fmean(metrics["ndcg_cut_10"] for metrics in by_query.values())))


if __name__ == "__main__":
    main()
