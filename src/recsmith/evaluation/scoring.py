"""`score`: judge another tool's predictions by the same rules as our own models.

Predictions are stored by the hashes of their queries, and each range of queries is then judged by itself.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from typing import get_args

import polars as pl

from recsmith.core.errors import InputError, unknown_name
from recsmith.data.predicted_sids import match_sids, warn_of_sids_as_items
from recsmith.data.prediction_layout import Wishes
from recsmith.data.score_columns import NO_COLUMN, ScoreColumns
from recsmith.data.sid_tables import find_table
from recsmith.data.sid_texts import EntryKind
from recsmith.data.stored_predictions import ROWS_IN_A_SHARD, ReadPredictions, store_predictions
from recsmith.data.truth import read_truth
from recsmith.evaluation.judging import judge
from recsmith.evaluation.lists import WithinSid, rank_targets
from recsmith.evaluation.metrics import MetricLike, check_cutoffs, resolve_metrics
from recsmith.evaluation.ranks import Ranks
from recsmith.evaluation.result import Evaluation
from recsmith.io.outputs import guarding, scratch_folder
from recsmith.io.tables.sources import File, Frame, TableLike, source_of
from recsmith.parallel.jobs import Job
from recsmith.parallel.rows import EVERY_KEY
from recsmith.parallel.scale import scale
from recsmith.parallel.sizing import is_large, size_of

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
    user_column: str | None = None,
    item_column: str | None = None,
    score_column: str | None = None,
    distance_column: str | None = None,
    rank_column: str | None = None,
    relevance_column: str | None = None,
    truth_user_column: str | None = None,
    truth_item_column: str | None = None,
    where: Mapping[str, object] | None = None,
) -> Evaluation:
    """Judge another tool's predictions by HR, Recall and NDCG at each k, and by MRR.

    Tied items earn their expected value under a random order. Large files are scored in shards, with the same result.

    Args:
        predictions: A file, a folder of shards or a frame. It has `query_id, item_id` and `score`, `distance` or
            `rank`; or `query_id` and a ranked list called `items` or `sids`; or the layout of a well-known tool.
        truth: `query_id, item_id`, with a row or a list for the targets, or TREC judgements. Of a whole split, the
            test rows count. It may be left out if the predictions carry their answers, as FORGE's do.
        k: The cut-offs, counted in items.
        sids: For ranked Semantic IDs, the bundle or table that gives each item's SID.
        levels: The shape of the SIDs, such as `3x256`. For FORGE's files it is `3x8192` by default.
        within_sid: How the items that share a SID rank. With `expected` they tie, and with `table-order` they
            follow the order of the SID table.
        metrics: Further metrics: names such as `HR@50`, or your own `Metric` objects or their import paths.
        user_column: The column of users or queries in either file, if its name is not a usual one. In predictions
            without a header, a column is named by its number from 1.
        item_column: Likewise for items, or for lists of them.
        score_column: The column by which items are ranked, highest first. With `none`, scores are passed over.
        distance_column: The column by which items are ranked, lowest first.
        rank_column: The column of ranks. With `none`, ranks are passed over, and without scores the rows are in order.
        relevance_column: The truth's column that is above 0 for a target. With `none`, every row is a target.
        truth_user_column: The truth's column of users or queries, if it differs from `user_column`.
        truth_item_column: The truth's column of items, if it differs from `item_column`.
        where: The value, or the list of values, that a row must have in some columns, such as `{"model": "als"}`.
            It applies to each file that has the column.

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
    names = name_columns(
        user_column=user_column,
        item_column=item_column,
        score_column=score_column,
        distance_column=distance_column,
        rank_column=rank_column,
        relevance_column=relevance_column,
        truth_user_column=truth_user_column,
        truth_item_column=truth_item_column,
        where=where,
    )
    with judging_file(predictions, truth, names, sids, levels, within_sid) as judged:
        rows = judged.rows
        counts = judged.counts
    query_ids = rows["query_id"].unique(maintain_order=True).alias("query")
    target_ids = rows["item_id"].alias("item")
    evaluation = Evaluation(query_ids, target_ids, Ranks.of_frame(rows), metric_names, "the given predictions", counts)
    return evaluation.with_metrics(further_metrics)


def name_columns(where: Mapping[str, object] | None = None, **columns: str | None) -> ScoreColumns:
    """Gather and check the arguments of `score` that name columns."""
    by_role = {argument.removesuffix("_column"): name for argument, name in columns.items()}
    names = ScoreColumns(**by_role, where={name: _list_values(values) for name, values in (where or {}).items()})
    if names.score not in (None, NO_COLUMN) and names.distance not in (None, NO_COLUMN):
        raise InputError("Give `score_column=` or `distance_column=`, not both.")
    return names


@dataclass(frozen=True, eq=False)
class JudgedFile:
    """A file of predictions, and where the targets stand in it."""

    rows: pl.DataFrame
    """The columns of `Evaluation.to_frame`."""
    counts: dict[str, int]
    given: ReadPredictions
    item_sids: pl.DataFrame | None
    within_sid: WithinSid

    def rank_every_item(self) -> pl.DataFrame:
        """Return `query_id, item_id, better` for each item that is listed for a query of the truth, in memory."""
        predictions = self.given.predictions.read(EVERY_KEY)
        listed = predictions.filter(pl.col("query").is_in(self.rows["query_id"].implode())).select("query", "entry")
        if self.item_sids is None:
            listed = listed.with_columns(item="entry")
        else:
            listed = listed.join(self.item_sids, on="entry")
        if listed.is_empty():
            return self.rows.clear()
        # Taken as targets, they are ranked by the very rules that rank the true ones.
        as_targets = listed.select("query", "item")
        is_trec = self.given.file.layout.is_trec
        return rank_targets(predictions, as_targets, self.item_sids, self.within_sid, prefers_scores=is_trec).rows


@contextmanager
def judging_file(
    predictions: TableLike,
    truth: TableLike | None,
    names: ScoreColumns,
    sids: TableLike | None,
    levels: str | None,
    within_sid: WithinSid,
) -> Iterator[JudgedFile]:
    """Read and judge predictions, which stay readable during the block."""
    if within_sid not in get_args(WithinSid):
        raise unknown_name("order within a SID", within_sid, get_args(WithinSid))
    source = source_of(predictions, "predictions")
    sid_table = None if sids is None else find_table(source_of(sids, "SID"))
    with guarding([scratch_folder(scale().scratch)], [predictions, truth, sids]):
        known = None if truth is None else read_truth(source_of(truth, "truth"), names)
        wishes = Wishes(names, None if known is None else known.headings, sid_table is not None)
        settings = ["score", levels, within_sid, asdict(wishes), *([] if known is None else known.rows.get_columns())]
        large = is_large(source, most_rows=_ROWS_IN_MEMORY) or is_large(sid_table)
        job = Job(scale(), [source, sid_table], settings, large=large)
        _require_room(job, source, sid_table)
        with job.running():
            given = store_predictions(job, source, wishes)
            targets = _take_answers(given, names) if known is None else known.rows
            _check_kind(source, given.kind, sid_table)
            item_sids = None
            if sid_table is None:
                warn_of_sids_as_items(targets["item"])
            else:
                item_sids, targets = match_sids(job, sid_table, given, targets, levels, within_sid == "table-order")
            rows, counts = judge(job, given, targets, item_sids, within_sid)
            left_out = given.counts | ({} if known is None else known.counts)
            counts |= {name: count for name, count in left_out.items() if count}
            yield JudgedFile(rows, counts, given, item_sids, within_sid)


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


def _list_values(values: object) -> tuple[str, ...]:
    several = values if isinstance(values, list | tuple | set) else [values]
    return tuple(str(value).lower() if isinstance(value, bool) else str(value) for value in several)


def _take_answers(given: ReadPredictions, names: ScoreColumns) -> pl.DataFrame:
    source = given.file.source
    if given.answers is None:
        raise InputError(f"{source} carries no answers. Give them with `truth=`, as the columns query_id and item_id.")
    if (names.relevance, names.truth_user, names.truth_item) != (None, None, None):
        raise InputError("A column of the truth is named, but there is no truth. Give it with `truth=`.")
    if given.answers.is_empty():
        raise InputError(f"{source}: none of its rows has a target. Give the targets with `truth=`.")
    return given.answers
