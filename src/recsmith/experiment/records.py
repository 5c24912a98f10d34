"""What a run writes down about one model under one protocol: a row of results, and a table of ranks."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl

from recsmith.core.arrays import NO_ITEM, Bools, Ints
from recsmith.core.catalogue import Catalogue
from recsmith.core.hashing import fingerprint
from recsmith.core.progress import logger
from recsmith.core.recommender import Recommender
from recsmith.core.split import Holdout, Split
from recsmith.core.words import normalise_queries
from recsmith.evaluation.evaluator import Evaluator
from recsmith.evaluation.protocols import Protocol
from recsmith.evaluation.ranks import Ranks
from recsmith.evaluation.result import Evaluation
from recsmith.evaluation.run_folder import METRIC_PREFIX, QUERY_SEEN
from recsmith.evaluation.run_results import Fingerprints, ResultRow, Sample, SubsetMetrics, find_protocol
from recsmith.experiment.plan import PlannedModel
from recsmith.models.base import Model

_SAMPLE_USERS = 3
_SAMPLE_ITEMS = 5


@dataclass(frozen=True, eq=False)
class Record:
    """A row of results, with the ranks that its metrics follow from."""

    row: ResultRow
    ranks: pl.DataFrame


@dataclass(frozen=True, eq=False)
class Recorder:
    """Tests one trained model, under any number of protocols."""

    planned: PlannedModel
    model: Model
    data_fingerprint: str
    split: Split
    """The split that the model was trained on."""
    holdout: Holdout
    """The users who are tested."""
    keep_seen: bool
    refit: bool
    latency_seconds: float

    @cached_property
    def _samples(self) -> list[Sample]:
        return _draw_samples(self.model, self.holdout, self.keep_seen)

    def test(self, evaluator: Evaluator, of_new_users: Evaluator | None) -> Record:
        """Evaluate the model, apart on the new users if there are any, and describe the result."""
        evaluation = evaluator(self.model)
        record = self.model.record
        summary = summarise(evaluation)
        row: ResultRow = {
            "model": self.planned.name,
            "kind": self.model.kind,
            "protocol": evaluator.protocol.name,
            "protocol_definition": evaluator.protocol.definition,
            "split": self.split.name,
            "candidates": evaluator.candidates,
            "reads_query": self.model.reads_queries,
            "reads": list(self.model.reads),
            "rule_of_thumb": self.planned.is_rule_of_thumb,
            "refit": self.refit,
            "metrics": summary["metrics"],
            "intervals": summary["intervals"],
            "new_users": None if of_new_users is None else self._test_new_users(of_new_users),
            "beyond_accuracy": evaluation.beyond_accuracy,
            "queries": len(self.holdout),
            "sampled": len(self.holdout) < len(self.split.test),
            "counts": dict(evaluation.counts),
            "beam_width": evaluation.beam_width,
            "selected_by": record.selected_by,
            "validation_score": record.validation_score,
            "validation_users": record.validation_users,
            "train_seconds": record.train_seconds,
            "base": self.planned.base,
            "warm": self.planned.warm,
            "base_train_seconds": record.base_train_seconds,
            "inference_seconds": evaluation.inference_seconds,
            "parameters": record.parameters,
            "trained_parameters": record.trained_parameters,
            "peak_memory_bytes": record.peak_memory_bytes,
            "seed": self.model.settings.seed,
            "config": self.model.settings.model_dump(mode="json"),
            "training": record.training,
            "details": record.details,
            "fingerprints": self._list_fingerprints(),
            "latency_seconds": self.latency_seconds,
            "samples": self._samples,
        }
        return make_record(row, evaluation, self.split, self.holdout)

    def _test_new_users(self, evaluator: Evaluator) -> SubsetMetrics | None:
        try:
            return summarise(evaluator(self.model))
        except Exception as error:
            if not self.planned.is_from_outside:
                raise
            # A user's own model that needs a history still deserves its row.
            logger.warning("%s has no figures for new users: an empty history raised %r.", self.planned.name, error)
            return None

    def _list_fingerprints(self) -> Fingerprints:
        record = self.model.record
        fingerprints: Fingerprints = {
            "data": self.data_fingerprint,
            "split": self.split.fingerprint,
            "model": self.planned.key,
            "recipe": record.recipe,
        }
        if self.planned.is_from_outside:
            fingerprints["code"] = self.planned.code
            # Two versions of a user's class must not pass for repeats of one model.
            fingerprints["recipe"] = fingerprint(record.recipe, self.planned.code)
        return fingerprints


def make_record(row: ResultRow, evaluation: Evaluation, split: Split, holdout: Holdout) -> Record:
    """Give a row its ranks, and the metrics of its subsets. `split` is the one that was trained on."""
    # With these two columns, `compare` can slice the queries without the data.
    ranks = evaluation.to_frame().with_columns(
        history_length=holdout.queries.histories.lengths[evaluation.ranks.query],
        item_popularity=split.count_target_events(holdout.targets.values),
    )
    if holdout.queries.texts is not None and split.train_texts is not None:
        seen = normalise_queries(split.train_texts.drop_nulls().unique())
        is_seen = normalise_queries(holdout.queries.texts).is_in(seen.implode())
        ranks = ranks.with_columns(is_seen.gather(evaluation.ranks.query).alias(QUERY_SEEN))
    return Record(_add_subsets(row, evaluation, ranks), _add_metric_columns(ranks, evaluation))


def recompute_metrics(stored: Record, protocol: Protocol) -> Record:
    """Compute a protocol's metrics from stored ranks, which needs no model. The row's other metrics stay."""
    ranks = stored.ranks
    evaluation = restore_evaluation(stored).with_metrics(protocol.resolved_metrics)
    summary = summarise(evaluation)

    row = stored.row.copy()
    row["metrics"] = row["metrics"] | summary["metrics"]
    row["intervals"] = row["intervals"] | summary["intervals"]
    row["protocol_definition"] = {**find_protocol(row), **protocol.definition, "metrics": list(row["metrics"])}
    return Record(_add_subsets(row, evaluation, ranks), _add_metric_columns(ranks, evaluation))


def restore_evaluation(stored: Record) -> Evaluation:
    """Turn a record's ranks back into an evaluation, which reports no metric yet."""
    ranks = stored.ranks
    query_ids = ranks["query_id"].unique(maintain_order=True)
    return Evaluation(query_ids, ranks["item_id"], Ranks.of_frame(ranks), (), stored.row["candidates"])


def summarise(evaluation: Evaluation) -> SubsetMetrics:
    """Return an evaluation's metrics and intervals, as a row stores them."""
    intervals = {name: list(bounds) for name, bounds in evaluation.intervals.items()}
    return {"queries": len(evaluation.query_ids), "metrics": evaluation.metrics, "intervals": intervals}


def _add_subsets(row: ResultRow, evaluation: Evaluation, ranks: pl.DataFrame) -> ResultRow:
    """Return the row with the metrics of new and known items, and of seen and unseen searches."""

    def summarise_some(is_inside: Bools) -> SubsetMetrics | None:
        return summarise(evaluation.of_targets(is_inside)) if is_inside.any() else None

    is_new = ranks["item_popularity"].to_numpy() == 0
    is_seen = ranks.get_column(QUERY_SEEN, default=pl.repeat(None, len(ranks), dtype=pl.Boolean, eager=True))
    return {
        **row,
        "new_items": summarise_some(is_new),
        "known_items": summarise_some(~is_new) if is_new.any() else None,
        "seen_queries": summarise_some(is_seen.fill_null(False).to_numpy()),
        "unseen_queries": summarise_some(is_seen.not_().fill_null(False).to_numpy()),
    }


def _add_metric_columns(ranks: pl.DataFrame, evaluation: Evaluation) -> pl.DataFrame:
    return ranks.with_columns(
        pl.Series(METRIC_PREFIX + metric.name, evaluation.per_query(metric)[evaluation.ranks.query])
        for metric in evaluation.own_metrics
    )


def _draw_samples(model: Recommender, holdout: Holdout, keep_seen: bool) -> list[Sample]:
    """The users are drawn before any answer is seen, so hits are not picked out. No user is named."""
    drawn = holdout.sample(_SAMPLE_USERS, 0)
    ranking = model.recommend(drawn.queries, _SAMPLE_ITEMS, keep_seen=keep_seen)
    samples: list[Sample] = []
    for row, query in enumerate(drawn.queries.text_list()):
        items = ranking.items[row][ranking.items[row] != NO_ITEM]
        samples.append(
            {
                "history": _name_items(drawn.queries.histories[row][-_SAMPLE_ITEMS:], model.catalogue),
                "query": query,
                "targets": _name_items(drawn.targets[row][:_SAMPLE_ITEMS], model.catalogue),
                "recommended": _name_items(items, model.catalogue),
                "hits": np.isin(items, drawn.targets[row]).tolist(),
            }
        )
    return samples


def _name_items(items: Ints, catalogue: Catalogue) -> list[str]:
    ids = catalogue.ids.gather(items)
    return (ids if catalogue.titles is None else catalogue.titles.gather(items).fill_null(ids)).to_list()
