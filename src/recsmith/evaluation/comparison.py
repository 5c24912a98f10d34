"""`compare`: paired differences between the models of finished runs."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import combinations, pairwise
from pathlib import Path
from typing import Literal

import numpy as np
import polars as pl
from typing_extensions import TypedDict

from recsmith.core.arrays import Floats, Ints
from recsmith.core.errors import InputError, unknown_name
from recsmith.core.plugins import is_import_path
from recsmith.data.audit import AuditedSummary
from recsmith.evaluation.metrics import Metric, MetricLike, is_built_in, per_query, resolve_metric
from recsmith.evaluation.protocols import PROTOCOLS, ProtocolDefinition, ProtocolLike, resolve_protocol
from recsmith.evaluation.ranks import Ranks
from recsmith.evaluation.run_folder import METRIC_PREFIX, RunFolder, find_runs
from recsmith.evaluation.run_results import (
    Costs,
    ResultRow,
    RunResults,
    describe_rules,
    find_protocol,
    is_rule_of_thumb,
)
from recsmith.evaluation.statistics import holm, interval_over_seeds, paired_difference

_SLICES = ("item_popularity", "history_length")
_SIGNIFICANCE = 0.05

_Runs = dict[RunFolder, RunResults]
_IdentityKey = Literal["data", "split", "test_users", "negatives_seed"]


class ModelSummary(Costs):
    """One model with one set of settings. Its metric and its costs are means over its seeds."""

    model: str
    mean: float
    interval: tuple[float, float]
    by_seed: dict[str, float]
    seed_sd: float | None
    validation_score: float | None
    """Its score on the validation users that all the models share or, where the runs have none, on its own."""
    rule_of_thumb: bool
    beam_width: int | None


class PairedDifference(TypedDict):
    """The metric of `model` less that of `against`, with its 95% interval from `low` to `high`."""

    model: str
    against: str
    mean: float
    low: float
    high: float
    p_value: float
    p_holm: float
    """The p-value after Holm's correction for all the differences of this comparison."""
    significant: bool


Band = TypedDict("Band", {"from": int, "to": int, "queries": int, "values": dict[str, float]})
Band.__doc__ = "The queries whose history length or target popularity is in a range, and each model's mean on them."


class Comparison(TypedDict):
    """What `compare` returns, and `recsmith compare --json` prints."""

    data: AuditedSummary
    protocol: str
    candidates: str
    metric: str
    percent: bool
    """Whether tables show the metric as a percentage."""
    queries: int
    sampled: bool
    baseline: str | None
    """The model that the others are set against, or None if all pairs are compared."""
    best_on_validation: str | None
    chosen: str | None
    """The same as `best_on_validation`."""
    masked_share: float
    """The share of the test targets that repeat the history, and that this protocol therefore counts as misses."""
    models: list[ModelSummary]
    differences: list[PairedDifference]
    slices: dict[str, list[Band]]
    """Bands of `item_popularity` and of `history_length`."""


@dataclass
class _Repeats:
    """The rows of one model with one set of settings, and each query's value of the metric, for each seed."""

    label: str
    rows: list[ResultRow] = field(default_factory=list)
    values: list[Floats] = field(default_factory=list)
    validation_scores: list[float | None] = field(default_factory=list)

    @property
    def per_query(self) -> Floats:
        """Each query's value, averaged over seeds."""
        return np.mean(self.values, axis=0)

    @property
    def validation_score(self) -> float | None:
        return _average_known(self.validation_scores)


def compare(
    runs: Sequence[str | Path] | str | Path,
    protocol: ProtocolLike | None = None,
    metric: MetricLike | None = None,
    *,
    baseline: str | None = None,
    all_pairs: bool = False,
) -> Comparison:
    """Test which differences between the models of finished runs are real, user by user.

    Args:
        runs: One or more run folders, of the same data and split. Repeats with other seeds are averaged.
        protocol: The protocol to compare under. By default, the first that all the runs have.
        metric: `MRR`, `HR@K`, `Recall@K` or `NDCG@K` for any K; a `Metric`; or the name of your own metric that the
            runs computed. By default, the one that the protocol selects on.
        baseline: The model to set the others against. By default, the best on validation.
        all_pairs: Compare each model with every other instead.

    Returns:
        Each model's mean and costs, the paired differences with Holm's correction, and slices of the queries.

    Example:
        >>> _ = recsmith.run(data, models=["popularity", "item-knn"], out="runs/rules")
        >>> difference = recsmith.compare("runs/rules", "full", "HR@20")["differences"][0]
        >>> difference["model"], difference["against"], difference["significant"]
        ('popularity', 'item-knn', True)
    """
    paths = [runs] if isinstance(runs, str | Path) else runs
    folders = {folder.path.resolve(): folder for path in paths for folder in find_runs(Path(path))}
    stored = {folder: folder.read() for folder in folders.values()}
    definition = find_shared_protocol(stored, protocol)
    _check_comparable(stored, definition)
    measure = _resolve_measure(metric or definition["selects_on"])
    metric_name = measure if isinstance(measure, str) else measure.name
    models, ranks = _group_repeats(stored, definition["name"], measure)

    best = _find_best_on_validation(models, _share_validation(stored))
    chosen = best if any(model.validation_score for model in models.values()) else None
    baseline = baseline or best
    if baseline not in models:
        raise unknown_name("model in these runs called", baseline, models)
    targets = ranks.height
    median = pl.col(_SLICES).quantile(0.5, "lower").cast(pl.Int64)
    queries = ranks.group_by("query_id", maintain_order=True).agg(median)
    against_baseline = [(name, baseline) for name in models if name != baseline]
    first_row = models[baseline].rows[0]
    return {
        "data": next(iter(stored.values()))["data"],
        "protocol": definition["name"],
        "candidates": first_row["candidates"],
        "metric": metric_name,
        "percent": definition["percent"] and is_built_in(metric_name),
        "queries": first_row["queries"],
        "sampled": first_row["sampled"],
        "baseline": None if all_pairs else baseline,
        "best_on_validation": chosen,
        "chosen": chosen,
        "masked_share": first_row["counts"].get("masked_targets", 0) / targets,
        "models": [_summarise(model) for model in models.values()],
        "differences": _test_pairs(list(combinations(models, 2)) if all_pairs else against_baseline, models),
        "slices": {name: _slice_by(queries[name].to_numpy(), models) for name in _SLICES},
    }


def find_shared_protocol(runs: _Runs, wanted: ProtocolLike | None) -> ProtocolDefinition:
    """A protocol of the user's own can be named as well, since its rows store its definition."""
    by_run = {
        folder: {row["protocol"]: find_protocol(row) for row in results["results"]} for folder, results in runs.items()
    }
    first = next(iter(by_run.values()))
    name = None
    if isinstance(wanted, str) and not is_import_path(wanted):
        known = dict.fromkeys([*PROTOCOLS, *(each for protocols in by_run.values() for each in protocols)])
        if wanted not in known:
            raise unknown_name("protocol", wanted, known)
        name = wanted
    elif wanted is not None:
        name = resolve_protocol(wanted).name

    for choice in first if name is None else [name]:
        if all(choice in protocols for protocols in by_run.values()):
            return first[choice]
    found = "; ".join(f"{folder.path} has {', '.join(names) or 'no results'}" for folder, names in by_run.items())
    raise InputError(f"These runs do not all have results under {name or 'any one protocol'}: {found}.")


def _check_comparable(runs: _Runs, protocol: ProtocolDefinition) -> None:
    (first, reference), *others = runs.items()
    must_match: dict[_IdentityKey, str] = {"data": "data", "split": "splits", "test_users": "numbers of test users"}
    if protocol["negatives"] is not None:
        must_match["negatives_seed"] = "negatives"
    elif reference["identity"]["test_users"] < reference["data"]["test_users"]:
        must_match["negatives_seed"] = "samples of users"

    for folder, results in others:
        differences = [
            (what, _describe_identity(reference, key), _describe_identity(results, key))
            for key, what in must_match.items()
            if results["identity"][key] != reference["identity"][key]
        ]
        ours, theirs = (_find_row(each, protocol["name"]) for each in (reference, results))
        rules = [describe_rules(find_protocol(row)) for row in (ours, theirs)]
        if rules[0] != rules[1]:
            differences.append((f"protocols called {protocol['name']}", rules[0], rules[1]))
        if protocol["negatives"] is None and ours["candidates"] != theirs["candidates"]:
            differences.append(("candidates", ours["candidates"], theirs["candidates"]))
        if differences:
            what, one, other = differences[0]
            raise InputError(
                f"{first.path} and {folder.path} have different {what} ({one} against {other}), "
                "so their metrics do not compare. Run both with the same data and options."
            )


def _find_row(results: RunResults, protocol: str) -> ResultRow:
    return next(row for row in results["results"] if row["protocol"] == protocol)


def _describe_identity(results: RunResults, key: _IdentityKey) -> str:
    data = results["data"]
    if key == "data":
        return f"{data['source']} with {data['interactions']:,} interactions, fingerprint {data['fingerprint']}"
    return f"{key} {results['identity'][key]}"


def _resolve_measure(metric: MetricLike) -> Metric | str:
    """A name that is not built in stays a name: the runs may have stored that metric's values."""
    if isinstance(metric, str) and not is_built_in(metric) and not is_import_path(metric):
        return metric
    return resolve_metric(metric)


def _group_repeats(runs: _Runs, protocol: str, measure: Metric | str) -> tuple[dict[str, _Repeats], pl.DataFrame]:
    """Return the models by label, and one table of ranks, which says what the queries can be sliced by."""
    by_recipe: dict[tuple[str, str], _Repeats] = {}
    is_shared = _share_validation(runs)
    some_refit = len({results["identity"].get("refit", False) for results in runs.values()}) > 1
    for folder, results in runs.items():
        for row in results["results"]:
            if row["protocol"] != protocol:
                continue
            name = row["model"]
            label = f"{name} (refit)" if some_refit and row.get("refit") else name
            if any(other.label == label for other in by_recipe.values()):
                label = f"{label} ({folder.path})"
            repeats = by_recipe.setdefault((name, row["fingerprints"]["recipe"]), _Repeats(label))
            if any(other["seed"] == row["seed"] for other in repeats.rows):
                continue  # the same model twice would pass for agreement between seeds
            ranks = folder.read_ranks(row)
            repeats.rows.append(row)
            score = results["validation"]["scores"].get(name) if is_shared else row["validation_score"]
            repeats.validation_scores.append(score)
            repeats.values.append(_measure_queries(row, ranks, measure))
    return {repeats.label: repeats for repeats in by_recipe.values()}, ranks


def _measure_queries(row: ResultRow, ranks: pl.DataFrame, measure: Metric | str) -> Floats:
    if isinstance(measure, Metric):
        if row["beam_width"] and (measure.k or 0) > row["beam_width"]:
            raise InputError(
                f"{row['model']} was tested with a beam of {row['beam_width']}, too narrow for {measure.name}."
            )
        return per_query(Ranks.of_frame(ranks), measure)
    if METRIC_PREFIX + measure not in ranks.columns:
        stored = [name for name in row["metrics"] if not is_built_in(name)]
        choices = ["MRR", "HR@K", "Recall@K", "NDCG@K", *stored]
        raise InputError(f"There is no metric {measure!r} for {row['model']}. Choose from: {', '.join(choices)}.")
    return ranks.unique("query_id", keep="first", maintain_order=True)[METRIC_PREFIX + measure].to_numpy()


def _share_validation(runs: _Runs) -> bool:
    """Tell whether every run has scored its models on the same validation users, by the same measure."""
    measures = []
    for results in runs.values():
        validation = results.get("validation")
        if validation is None or not validation["scores"]:
            return False
        measures.append(({**validation, "scores": {}}, results["identity"]["negatives_seed"]))
    return all(measure == measures[0] for measure in measures)


def _find_best_on_validation(models: dict[str, _Repeats], is_shared: bool) -> str:
    """Without shared scores, choose among the models that were selected by the same measure as the last one."""
    if is_shared:
        return max(models.values(), key=lambda model: model.validation_score or 0.0).label
    measures = [model.rows[0]["selected_by"] for model in models.values()]
    measure = next(filter(None, reversed(measures)), None)
    alike = [model for model in models.values() if model.rows[0]["selected_by"] == measure]
    return max(alike, key=lambda model: model.validation_score or 0.0).label


def _average_known(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return float(np.mean(known)) if known else None


def _summarise(model: _Repeats) -> ModelSummary:
    rows = model.rows
    by_seed = {str(row["seed"]): float(values.mean()) for row, values in zip(rows, model.values, strict=True)}
    return {
        "model": model.label,
        "mean": float(model.per_query.mean()),
        "interval": interval_over_seeds(np.array(model.values)),
        "by_seed": by_seed,
        "seed_sd": float(np.std(list(by_seed.values()), ddof=1)) if len(by_seed) > 1 else None,
        "validation_score": model.validation_score,
        "rule_of_thumb": is_rule_of_thumb(rows[0]),
        "train_seconds": _average_known(row["train_seconds"] for row in rows),
        "base_train_seconds": _average_known(row["base_train_seconds"] for row in rows),
        "inference_seconds": _average_known(row["inference_seconds"] for row in rows),
        "latency_seconds": _average_known(row["latency_seconds"] for row in rows),
        "peak_memory_bytes": _average_known(row["peak_memory_bytes"] for row in rows),
        "base": rows[0]["base"],
        "parameters": rows[0]["parameters"],
        "trained_parameters": rows[0]["trained_parameters"],
        "beam_width": rows[0]["beam_width"],
    }


def _test_pairs(pairs: Sequence[tuple[str, str]], models: dict[str, _Repeats]) -> list[PairedDifference]:
    differences = [
        paired_difference(np.array(models[name].values), np.array(models[other].values)) for name, other in pairs
    ]
    corrected = holm([difference.p_value for difference in differences])
    return [
        {
            "model": name,
            "against": other,
            "mean": difference.mean,
            "low": difference.low,
            "high": difference.high,
            "p_value": difference.p_value,
            "p_holm": p_holm,
            "significant": p_holm < _SIGNIFICANCE,
        }
        for (name, other), difference, p_holm in zip(pairs, differences, corrected, strict=True)
    ]


def _slice_by(feature: Ints, models: dict[str, _Repeats]) -> list[Band]:
    """Cut the queries into up to four bands of about equal size. Equal values stay in one band."""
    edges = np.unique(np.quantile(feature, [0.25, 0.5, 0.75, 1.0], method="lower"))
    values = {label: model.per_query for label, model in models.items()}
    bands: list[Band] = []
    for low, high in pairwise([-1, *edges]):
        inside = (feature > low) & (feature <= high)
        means = {label: float(each[inside].mean()) for label, each in values.items()}
        bands.append(
            {"from": int(feature[inside].min()), "to": int(high), "queries": int(inside.sum()), "values": means}
        )
    return bands
