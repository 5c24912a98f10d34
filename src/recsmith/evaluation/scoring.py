"""`score`: judge another tool's predictions by the same rules as our own models.

Predictions are stored by the hashes of their queries, and each range of queries is then judged by itself.
"""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import get_args

import polars as pl

from recsmith.core.errors import InputError, unknown_name
from recsmith.core.hashing import hash_ids
from recsmith.core.progress import logger
from recsmith.data.predicted_sids import WantedSids, read_wanted_sids
from recsmith.data.predictions import EntryKind, read_truth
from recsmith.data.sid_tables import find_table
from recsmith.data.stored_predictions import ROWS_IN_A_SHARD, StoredPredictions, store_predictions
from recsmith.evaluation.lists import WithinSid, rank_targets
from recsmith.evaluation.metrics import MetricLike, check_cutoffs, resolve_metrics
from recsmith.evaluation.ranks import Ranks
from recsmith.evaluation.result import Evaluation
from recsmith.io.tables.sources import File, Frame, TableLike, source_of
from recsmith.parallel.jobs import Job
from recsmith.parallel.rows import KeyRange, is_in_range
from recsmith.parallel.scale import scale
from recsmith.parallel.sizing import is_large, size_of
from recsmith.parallel.store import Store, frames_in

_ROWS_IN_MEMORY = 20_000_000
_MEMORY_FOR_A_ROW = 300
_DISK_FOR_A_ROW = 60


def score(
    predictions: TableLike,
    truth: TableLike | None = None,
    *,
    k: Sequence[int] = (1, 5, 10),
    sids: TableLike | None = None,
    levels: str | None = None,
    within_sid: WithinSid = "expected",
    metrics: Iterable[MetricLike] = (),
) -> Evaluation:
    """Judge another tool's predictions by HR, Recall and NDCG at each k, and by MRR.

    Tied items earn their expected value under a random order. Large files are scored in shards, with the same result.

    Args:
        predictions: A file, a folder of shards or a frame. It has `query_id, item_id` and `score` or `rank`; or
            `query_id` and a ranked list called `items` or `sids`; or it is a TREC run, or FORGE's output.
        truth: `query_id, item_id`, with a row for each target, or TREC judgements. It may be left out if the
            predictions carry their answers, as FORGE's do.
        k: The cut-offs, counted in items.
        sids: For ranked Semantic IDs, the bundle or table that gives each item's SID.
        levels: The shape of the SIDs, such as `3x256`. For FORGE's files it is `3x8192` by default.
        within_sid: How the items that share a SID rank. With `expected` they tie, and with `table-order` they
            follow the order of the SID table.
        metrics: Further metrics: names such as `HR@50`, or your own `Metric` objects or their import paths.

    Returns:
        The ranks of the targets, with the metrics, their intervals, and counts of what was missing or repeated.

    Example:
        >>> import polars as pl
        >>> ranked = pl.DataFrame({"query_id": ["x", "y"], "items": [["a", "b"], ["a", "b"]]})
        >>> targets = pl.DataFrame({"query_id": ["x", "y"], "item_id": ["a", "b"]})
        >>> recsmith.score(ranked, targets, k=[1]).metrics
        {'HR@1': 0.5, 'Recall@1': 0.5, 'NDCG@1': 0.5, 'MRR': 0.75}
    """
    cutoffs = check_cutoffs(k)
    metric_names = (*(f"{name}@{cutoff}" for name in ("HR", "Recall", "NDCG") for cutoff in cutoffs), "MRR")
    further_metrics = resolve_metrics(metrics)
    if within_sid not in get_args(WithinSid):
        raise unknown_name("order within a SID", within_sid, get_args(WithinSid))
    source = source_of(predictions, "predictions")
    sid_table = None if sids is None else find_table(source_of(sids, "SID"))
    targets = None if truth is None else read_truth(source_of(truth, "truth"))

    settings = ["score", levels, within_sid, *([] if targets is None else targets.get_columns())]
    large = is_large(source, most_rows=_ROWS_IN_MEMORY) or is_large(sid_table)
    job = Job(scale(), [source, sid_table], settings, large=large)
    _require_room(job, source, sid_table)
    with job.running():
        given = store_predictions(job, source)
        if targets is None:
            targets = given.answers
        if targets is None:
            raise InputError(
                f"{source} carries no answers. Give them with `truth=`, as the columns query_id and item_id."
            )
        _check_kind(source, given.predictions.kind, sid_table)
        item_sids = None
        if sid_table is not None:
            wanted = WantedSids(given.predictions.kind, levels, given.sids, targets["item"].unique())
            item_sids = read_wanted_sids(job, sid_table, wanted)
        keyed_targets = targets.with_columns(key=hash_ids(targets["query"]))
        evaluation = _judge(job, _Judging(given.predictions, keyed_targets, item_sids, within_sid), metric_names)
    _warn_of_no_match(evaluation, given.predictions.count)
    return evaluation.with_metrics(further_metrics)


def _require_room(job: Job, source: File | Frame, sid_table: File | Frame | None) -> None:
    shard_rows = job.shard_rows(ROWS_IN_A_SHARD)
    if shard_rows is None:
        return
    size = size_of(source)
    entries = max(size.rows, size.bytes // 8)  # a row may hold a whole list
    work = max(_DISK_FOR_A_ROW * size.rows, 4 * size.bytes)
    if sid_table is not None:
        work += 16 * size_of(sid_table).rows  # two hashes a row
    job.require_room(
        f"Scoring {size.rows:,} rows",
        memory=_MEMORY_FOR_A_ROW * min(shard_rows, entries),
        work=work,
        advice="Lower `scaling(shard_rows=)`.",
    )


def _check_kind(source: File | Frame, kind: EntryKind, sid_table: File | Frame | None) -> None:
    if kind != "items" and sid_table is None:
        raise InputError(f"{source} ranks Semantic IDs. Give their table with `sids=`.")
    if kind == "items" and sid_table is not None:
        raise InputError(f"{source} ranks items, not Semantic IDs. Drop `sids=`.")


@dataclass(frozen=True, eq=False)
class _Judging:
    """What every range of queries is judged with."""

    predictions: StoredPredictions
    targets: pl.DataFrame
    """`query, item`, and the query's hash as `key`."""
    item_sids: pl.DataFrame | None
    within_sid: WithinSid


def _judge(job: Job, judging: _Judging, metric_names: tuple[str, ...]) -> Evaluation:
    ranges = job.key_ranges(judging.predictions.count, ROWS_IN_A_SHARD)
    shards = job.step("Judging queries", _judge_range, ranges, judging)
    counts = Counter[str]()
    for shard in shards:
        counts.update(shard.summary)
    rows = pl.concat(frames_in(shards, "ranks")).sort("query_id", "item_id")
    query_ids = rows["query_id"].unique(maintain_order=True).alias("query")
    target_ids = rows["item_id"].alias("item")
    return Evaluation(query_ids, target_ids, Ranks.of_frame(rows), metric_names, "the given predictions", dict(counts))


def _judge_range(store: Store, keys: KeyRange, judging: _Judging) -> dict[str, int]:
    targets = judging.targets.filter(is_in_range(judging.targets["key"].to_numpy(), keys)).drop("key")
    ranked = rank_targets(judging.predictions.read(keys), targets, judging.item_sids, judging.within_sid)
    store.put_frame("ranks", ranked.rows)
    return ranked.counts


def _warn_of_no_match(evaluation: Evaluation, predicted: int) -> None:
    if evaluation.counts["queries_without_prediction"] == len(evaluation.query_ids):
        logger.warning("No query of the truth has a prediction. Check that both files spell query ids alike.")
    if evaluation.counts.get("unknown_sids") == predicted:
        logger.warning("No predicted SID is in the table. Check `sids=` and `levels=`.")
