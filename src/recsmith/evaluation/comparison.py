"""`compare`: paired differences between the models of finished runs."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from itertools import combinations, pairwise
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from recsmith.core.arrays import Floats, Ints
from recsmith.core.errors import InputError, unknown_name
from recsmith.evaluation.metrics import per_query
from recsmith.evaluation.protocols import protocol_named
from recsmith.evaluation.ranks import Ranks
from recsmith.evaluation.run_folder import RunFolder, runs_under
from recsmith.evaluation.statistics import holm, interval, paired_difference

_SLICES = ("item_popularity", "history_length")
_COSTS = ("train_seconds", "base_train_seconds", "inference_seconds", "latency_seconds", "peak_memory_bytes")
_SIGNIFICANCE = 0.05
_SAME = {"data": "data", "split": "splits", "test_users": "numbers of test users"}


@dataclass
class _Entrant:
    """One model with one set of settings, over its seeds."""

    label: str
    rows: list[dict[str, Any]] = field(default_factory=list)
    values: list[Floats] = field(default_factory=list)

    @property
    def mean(self) -> Floats:
        """Each query's value, averaged over seeds."""
        return np.mean(self.values, axis=0)

    def average(self, key: str) -> float | None:
        known = [row[key] for row in self.rows if row[key] is not None]
        return float(np.mean(known)) if known else None


def compare(
    runs: Sequence[str | Path] | str | Path,
    protocol: str | None = None,
    metric: str | None = None,
    *,
    baseline: str | None = None,
    all_pairs: bool = False,
) -> dict[str, Any]:
    """Compare each model with `baseline` (by default the best on validation), or with every other, user by user."""
    paths = [runs] if isinstance(runs, str | Path) else runs
    folders = {folder.path.resolve(): folder for path in paths for folder in runs_under(Path(path))}
    documents = {folder: folder.read() for folder in folders.values()}
    protocol = _shared_protocol(documents, protocol)
    metric = metric or protocol_named(protocol).selects_on
    _check_comparable(documents, protocol)
    entrants, table = _entrants(documents, protocol, metric)

    baseline = baseline or _best_on_validation(entrants)
    if baseline not in entrants:
        raise unknown_name("model in these runs called", baseline, entrants)
    pairs = (
        list(combinations(entrants, 2)) if all_pairs else [(name, baseline) for name in entrants if name != baseline]
    )
    differences = [paired_difference(entrants[name].mean, entrants[other].mean) for name, other in pairs]
    corrected = holm([difference.p_value for difference in differences])
    first = entrants[baseline].rows[0]
    return {
        "data": next(iter(documents.values()))["data"],
        "protocol": protocol,
        "candidates": first["candidates"],
        "metric": metric,
        "queries": first["queries"],
        "sampled": first["sampled"],
        "baseline": None if all_pairs else baseline,
        "best_on_validation": _best_on_validation(entrants)
        if any(each.average("validation_score") for each in entrants.values())
        else None,
        "models": [_summary(entrant) for entrant in entrants.values()],
        "differences": [
            {"model": name, "against": other, **asdict(difference), "p_holm": p, "significant": p < _SIGNIFICANCE}
            for (name, other), difference, p in zip(pairs, differences, corrected, strict=True)
        ],
        "slices": {name: _slices(table[name].to_numpy(), entrants) for name in _SLICES},
    }


def against_the_best(runs: Sequence[str | Path], protocol: str | None, metric: str | None = None) -> dict[str, Any]:
    """Each model against the one with the highest test figure, which is what a report's finding is about."""
    best = max(compare(runs, protocol, metric)["models"], key=lambda model: model["mean"])
    return compare(runs, protocol, metric, baseline=best["model"])


def _shared_protocol(documents: dict[RunFolder, dict[str, Any]], wanted: str | None) -> str:
    had = {folder: [row["protocol"] for row in document["results"]] for folder, document in documents.items()}
    choices = [protocol_named(wanted).name] if wanted else next(iter(had.values()))
    for name in choices:
        if all(name in protocols for protocols in had.values()):
            return name
    found = "; ".join(
        f"{folder.path} has {', '.join(dict.fromkeys(names)) or 'no results'}" for folder, names in had.items()
    )
    raise InputError(f"These runs do not all have results under {wanted or 'any one protocol'}: {found}.")


def _check_comparable(documents: dict[RunFolder, dict[str, Any]], protocol: str) -> None:
    (first, reference), *others = documents.items()
    same = dict(_SAME)
    if protocol_named(protocol).negatives:
        same["negatives_seed"] = "negatives"
    elif reference["identity"]["test_users"] < reference["data"]["test_users"]:
        same["negatives_seed"] = "samples of users"
    if protocol == "full":
        same["keep_seen"] = "candidates"
    for folder, document in others:
        for key, what in same.items():
            if document["identity"][key] != reference["identity"][key]:
                sides = (_described(each, key) for each in (reference, document))
                raise InputError(
                    f"{first.path} and {folder.path} have different {what} ({' against '.join(sides)}), "
                    "so their figures do not compare. Run both with the same data and flags."
                )


def _described(document: dict[str, Any], key: str) -> str:
    data = document["data"]
    if key == "data":
        return f"{data['source']} with {data['interactions']:,} interactions, fingerprint {data['fingerprint']}"
    return f"{key} {document['identity'][key]}"


def _entrants(
    documents: dict[RunFolder, dict[str, Any]], protocol: str, metric: str
) -> tuple[dict[str, _Entrant], pl.DataFrame]:
    """The models by label, and one row for each query."""
    by_recipe: dict[tuple[str, str], _Entrant] = {}
    for folder, document in documents.items():
        for row in (row for row in document["results"] if row["protocol"] == protocol):
            name = row["model"]
            label = f"{name} ({folder.path})" if any(other == name for other, _ in by_recipe) else name
            entrant = by_recipe.setdefault((name, row["fingerprints"]["recipe"]), _Entrant(label))
            if any(other["seed"] == row["seed"] for other in entrant.rows):
                continue  # the same model twice would pass for agreement between seeds
            if row["beam_width"] and int(metric.partition("@")[2] or 0) > row["beam_width"]:
                raise InputError(f"{name} was tested with a beam of {row['beam_width']}, too narrow for {metric}.")
            table = folder.read_ranks(name, protocol)
            entrant.rows.append(row)
            entrant.values.append(per_query(Ranks.of_frame(table), metric))
    queries = table.group_by("query_id", maintain_order=True).agg(pl.col(_SLICES).quantile(0.5, "lower").cast(pl.Int64))
    return {entrant.label: entrant for entrant in by_recipe.values()}, queries


def _best_on_validation(entrants: dict[str, _Entrant]) -> str:
    """Among the models that were selected by the same measure as the last one."""
    measures = [entrant.rows[0]["selected_by"] for entrant in entrants.values()]
    measure = next(filter(None, reversed(measures)), None)
    alike = [entrant for entrant in entrants.values() if entrant.rows[0]["selected_by"] == measure]
    return max(alike, key=lambda entrant: entrant.average("validation_score") or 0.0).label


def _summary(entrant: _Entrant) -> dict[str, Any]:
    by_seed = [float(values.mean()) for values in entrant.values]
    row = entrant.rows[0]
    return {
        "model": entrant.label,
        "mean": float(entrant.mean.mean()),
        "interval": interval(entrant.mean),
        "by_seed": {str(row["seed"]): value for row, value in zip(entrant.rows, by_seed, strict=True)},
        "seed_sd": float(np.std(by_seed, ddof=1)) if len(by_seed) > 1 else None,
        **{key: entrant.average(key) for key in ("validation_score", *_COSTS)},
        **{key: row[key] for key in ("base", "parameters", "trained_parameters", "beam_width")},
    }


def _slices(feature: Ints, entrants: dict[str, _Entrant]) -> list[dict[str, Any]]:
    """Up to four bands of about equal size. Equal values stay in one band."""
    edges = np.unique(np.quantile(feature, [0.25, 0.5, 0.75, 1.0], method="lower"))
    means = {label: entrant.mean for label, entrant in entrants.items()}
    bands = []
    for low, high in pairwise([-1, *edges]):
        inside = (feature > low) & (feature <= high)
        values = {label: float(mean[inside].mean()) for label, mean in means.items()}
        bands.append(
            {"from": int(feature[inside].min()), "to": int(high), "queries": int(inside.sum()), "values": values}
        )
    return bands
