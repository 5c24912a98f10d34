"""`score --into`: another tool's predictions become rows of a finished run, judged on the same users."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, cast

import polars as pl

from recsmith.core.dataset import Dataset
from recsmith.core.errors import InputError
from recsmith.core.hashing import fingerprint
from recsmith.core.progress import logger
from recsmith.core.split import Holdout, Split
from recsmith.data.loading import load_with
from recsmith.data.options import DataOptions
from recsmith.evaluation.beyond_accuracy import ListMeasure
from recsmith.evaluation.comparison import compare
from recsmith.evaluation.evaluator import Evaluator
from recsmith.evaluation.listed import ListedPredictions, UnlistedCandidateError
from recsmith.evaluation.lists import WithinSid
from recsmith.evaluation.metrics import is_built_in
from recsmith.evaluation.protocols import Protocol
from recsmith.evaluation.run_folder import REPORT, RunFolder, find_runs
from recsmith.evaluation.run_results import PREDICTIONS, ResultRow, RunResults, find_protocol
from recsmith.evaluation.scoring import judging_file, name_columns
from recsmith.experiment.plan import check_model_name
from recsmith.experiment.records import Record, make_record, summarise
from recsmith.experiment.segments import Segmenter
from recsmith.io.atomic import expand, write_text
from recsmith.io.outputs import OutputFolder, guarding, protect
from recsmith.io.parts import RUN
from recsmith.io.tables.sources import TableLike
from recsmith.models.registry import STREAMED_KIND
from recsmith.report.html import as_html
from recsmith.report.model_pages import run_page


def add_predictions(
    run: str | Path,
    name: str,
    predictions: TableLike,
    *,
    log: TableLike | Dataset | None = None,
    sids: TableLike | None = None,
    levels: str | None = None,
    within_sid: WithinSid = "expected",
    user_column: str | None = None,
    item_column: str | None = None,
    score_column: str | None = None,
    distance_column: str | None = None,
    rank_column: str | None = None,
    where: Mapping[str, object] | None = None,
    overwrite: bool = False,
) -> RunResults:
    """Add another tool's predictions to a run, as one more model in its tables and its report.

    They meet the run's own test users, masks and negatives. A protocol is left out, with a note, if the lists are too
    short for it. The row has no validation score, so it is never chosen, and its costs are unknown.

    Args:
        run: The folder of one run.
        name: What to call the row.
        predictions: A table that `score` can read, whose queries are the run's test users.
        log: The run's log or dataset, if it is not where the run read it. It is read with the run's own options.
        sids: As for `score`, like the arguments that follow.
        levels: The shape of the SIDs.
        within_sid: How the items that share a SID rank.
        user_column: The column of users or queries.
        item_column: The column of items, or of lists of them.
        score_column: The column by which items are ranked, highest first.
        distance_column: The column by which items are ranked, lowest first.
        rank_column: The column of ranks.
        where: The values that a row must have in some columns.
        overwrite: Whether to replace predictions that were added under this name. A trained model is never replaced.

    Returns:
        The run's results, with the new rows.

    Example:
        >>> import polars as pl
        >>> _ = recsmith.run(data, models=["popularity"], protocols="full", out="runs/others")
        >>> ten = data.catalogue.ids[:10].to_list()
        >>> lists = pl.DataFrame({"user_id": data.users, "items": [ten] * len(data.users)})
        >>> results = recsmith.add_predictions("runs/others", "fixed", lists, log=data)
        >>> [row["model"] for row in results["results"]]
        ['popularity', 'fixed']
    """
    check_model_name(name)
    names = name_columns(
        user_column=user_column,
        item_column=item_column,
        score_column=score_column,
        distance_column=distance_column,
        rank_column=rank_column,
        where=where,
    )
    folder = _find_one_run(expand(run))
    with guarding([OutputFolder("into", folder.path, RUN, overwrite)], [predictions, log, sids]), folder.claimed():
        results = folder.read()
        _check_name_is_free(folder, results, name, overwrite)
        test = _Test.rebuild(results, log)
        with judging_file(predictions, test.list_targets(), names, sids, levels, within_sid) as judged:
            lists = judged.rank_every_item().sort("query_id", "item_id")
            counts = judged.counts
        if lists.is_empty():
            raise InputError(
                f"The predictions are for none of the run's test users, such as {test.holdout.users[0]!r}."
            )
        records = _judge(test, name, lists, counts)
        return _store(folder, results, name, records)


def _find_one_run(path: Path) -> RunFolder:
    first, *others = find_runs(path)
    if others:
        raise InputError(f"{path} holds {len(others) + 1} runs. Name one, such as {first.path}.")
    return first


def _check_name_is_free(folder: RunFolder, results: RunResults, name: str, overwrite: bool) -> None:
    own_rows = [row for row in results["results"] if row["model"] == name and row["kind"] == PREDICTIONS]
    if all(row["kind"] == PREDICTIONS for row in results["results"]):
        raise InputError(f"{folder.path} has no results yet. Finish the run first.")
    if own_rows and not overwrite:
        raise InputError(f"{folder.path} already has predictions called {name}. Pass `overwrite=True` to replace them.")
    if not own_rows and name.lower() in map(str.lower, folder.list_models()):
        raise InputError(f"{folder.path} already has a model called {name}. Choose another `name=`.")


@dataclass(frozen=True, eq=False)
class _Test:
    """The test of a finished run, made again from its log."""

    results: RunResults
    dataset: Dataset
    split: Split
    holdout: Holdout

    @classmethod
    def rebuild(cls, results: RunResults, log: TableLike | Dataset | None) -> "_Test":
        if any(row["kind"] == STREAMED_KIND for row in results["results"]):  # its data may not fit in memory
            raise InputError("Predictions cannot be added to a streamed run. Judge them alone, with `score`.")
        dataset = log if isinstance(log, Dataset) else _load_again(results, log)
        protect(dataset)
        identity = results["identity"]
        fingerprints = [split.fingerprint for split in dataset.splits()]
        if dataset.fingerprint != identity["data"] or identity["split"] not in fingerprints:
            raise InputError(
                f"{dataset.provenance.source} is not the data that the run was tested on. "
                f"Give {results['data']['source']} as it was then, with `log=`."
            )
        stage = fingerprints.index(identity["split"])
        holdout = dataset.splits()[stage].test.sample(identity["test_users"], identity["negatives_seed"])
        return cls(results, dataset, dataset.splits(refit=identity.get("refit", False))[stage], holdout)

    def list_targets(self) -> pl.DataFrame:
        targets = self.holdout.targets
        ids = self.split.catalogue.ids
        return pl.DataFrame({"query_id": self.holdout.query_ids[targets.rows], "item_id": ids[targets.values]})

    def list_protocols(self) -> list[Protocol]:
        """List the run's protocols. A user's own metrics are left out, since their code is not at hand."""
        protocols: dict[str, Protocol] = {}
        for row in self.results["results"]:
            stored = find_protocol(row)
            metrics = list(filter(is_built_in, stored["metrics"])) or ["MRR"]
            selects_on = stored["selects_on"] if stored["selects_on"] in metrics else metrics[0]
            keep_seen = stored["keep_seen"] or (self.results["identity"]["keep_seen"] and stored["negatives"] is None)
            protocol = Protocol(stored["name"], metrics, selects_on, stored["negatives"], keep_seen, stored["percent"])
            protocols.setdefault(protocol.name, protocol)
        return list(protocols.values())


def _load_again(results: RunResults, log: TableLike | None) -> Dataset:
    stored = cast(dict[str, Any], results["config"]["data"])
    given = DataOptions.checked(stored, "data").model_dump(exclude_defaults=True)
    try:
        return load_with(results["data"]["source"] if log is None else log, DataOptions.checked(given, "data"))
    except InputError as error:
        advice = "Work in the folder where the run was started or, if only its log has moved, give that with `log=`."
        raise InputError(f"The run's data is needed for its histories and negatives. {error} {advice}") from error


def _judge(test: _Test, name: str, lists: pl.DataFrame, counts: dict[str, int]) -> list[Record]:
    model = ListedPredictions(test.split.catalogue, test.holdout, lists)
    if model.unknown_items:
        logger.warning(
            "%s predicted items are not in the run's catalogue, and take no place.", f"{model.unknown_items:,}"
        )
    counts = counts | {"unknown_items": model.unknown_items}
    key = fingerprint(*lists.select("query_id", "item_id", "better"))
    unmasked_items = len(test.split.catalogue) - int(test.holdout.queries.histories.lengths.max())
    records = []
    reasons = []
    for protocol in test.list_protocols():
        if protocol.negatives is None and model.longest < min(protocol.largest_k, unmasked_items):
            reasons.append(f"{protocol.name} needs lists of {protocol.largest_k:,} items, not {model.longest:,}")
            continue
        try:
            records.append(_make_record(test, name, model, protocol, counts, key))
        except UnlistedCandidateError:
            reasons.append(f"{protocol.name} needs a score for every target and negative")
    if not records:
        raise InputError(f"The predictions suit none of the run's protocols: {'; '.join(reasons)}. List more items.")
    for reason in reasons:
        logger.warning("Leaving out a protocol: %s.", reason)
    return records


def _make_record(
    test: _Test, name: str, model: ListedPredictions, protocol: Protocol, counts: dict[str, int], key: str
) -> Record:
    identity = test.results["identity"]
    list_measure = ListMeasure.of_split(test.split)
    evaluator = Evaluator(
        model.catalogue, model.holdout, protocol, identity["negatives_seed"], list_measure=list_measure
    )
    evaluation = evaluator(model)
    summary = summarise(evaluation)
    alike = next(row for row in test.results["results"] if row["protocol"] == protocol.name)
    row: ResultRow = {
        "model": name,
        "kind": PREDICTIONS,
        "protocol": protocol.name,
        "protocol_definition": {**find_protocol(alike), "metrics": list(protocol.metric_names)},
        "split": alike["split"],
        "candidates": evaluator.candidates,
        "metrics": summary["metrics"],
        "intervals": summary["intervals"],
        "beyond_accuracy": evaluation.beyond_accuracy,
        "queries": summary["queries"],
        "sampled": alike["sampled"],
        "counts": counts | dict(evaluation.counts),
        "beam_width": evaluation.beam_width,
        "selected_by": None,
        "validation_score": None,
        "validation_users": None,
        "train_seconds": None,
        "base": None,
        "base_train_seconds": None,
        "inference_seconds": None,
        "latency_seconds": None,
        "parameters": None,
        "trained_parameters": None,
        "peak_memory_bytes": None,
        "seed": identity["seed"],
        "config": {},
        "training": None,
        "details": {},
        # Under one name, the predictions in the runs of several seeds are repeats of one model.
        "fingerprints": {"data": identity["data"], "split": identity["split"], "model": key, "recipe": PREDICTIONS},
    }
    record = make_record(row, evaluation, test.split, test.holdout)
    if test.dataset.segments is None or test.holdout.target_labels is None:
        return record
    segmenter = Segmenter.of_labels(test.dataset.segments.name, test.holdout.target_labels)
    return Record(segmenter.add_to(record, protocol), record.ranks)


def _store(folder: RunFolder, results: RunResults, name: str, records: list[Record]) -> RunResults:
    replaced = [row for row in results["results"] if row["model"] == name]
    for record in records:
        folder.check_ranks_room(name, record.row["protocol"])
    others = [row for row in results["results"] if row["model"] != name]
    folder.write({**results, "results": others})
    folder.remove_ranks(replaced)
    for record in records:
        folder.write_ranks(name, record.row["protocol"], record.ranks)
    results = {**results, "results": [*others, *(record.row for record in records)]}
    folder.write(results)
    selector = results["validation"]["protocol"] if "validation" in results else others[0]["protocol"]
    write_text(folder.path / REPORT, as_html(run_page(results, compare([folder.path], selector))))
    return {**results, "folder": str(folder.path)}
