"""`sid sweep`: many SID tables of the same items, ranked without training a generator."""

import math
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from itertools import product
from pathlib import Path
from typing import Any

from recsmith.core.errors import InputError, unknown_name
from recsmith.core.item_vectors import ItemVectors
from recsmith.core.progress import logger
from recsmith.core.semantic_ids import format_levels, parse_levels
from recsmith.data.loading import as_sources
from recsmith.data.related import Log, Related
from recsmith.data.vectors import read_vectors
from recsmith.evaluation.metrics import check_cutoffs
from recsmith.io.folders import SID_BUNDLE
from recsmith.io.tables.sources import TableLike
from recsmith.sid.building import bundled, check_policy
from recsmith.sid.bundle import SidBundle
from recsmith.sid.commands import DEFAULT_CUTOFFS, DEFAULT_LEVELS
from recsmith.sid.encoded import Encoded, sample_size
from recsmith.sid.inspection import Evidence, inspect
from recsmith.sid.policy import Policy
from recsmith.sid.quantizers.random_codes import RandomCodes
from recsmith.sid.quantizers.registry import QUANTIZERS, quantizer_type

_TRAINED = ("sasrec", "generator")


@dataclass(frozen=True)
class _Fit:
    """What the policies share."""

    input: str
    quantizer: str
    levels: tuple[int, ...]


def sweep_sids(
    inputs: TableLike | Sequence[TableLike],
    *,
    quantizers: Sequence[str] = ("rq-kmeans", "opq"),
    levels: Sequence[str] = (DEFAULT_LEVELS,),
    collisions: Sequence[str] = ("suffix",),
    log: Log | None = None,
    pairs: TableLike | None = None,
    k: Sequence[int] = DEFAULT_CUTOFFS,
    seed: int = 0,
    rank_by: str | None = None,
    train: bool = False,
    settings: Mapping[str, Mapping[str, Any]] | None = None,
    out: str | Path | None = None,
    overwrite: bool = False,
) -> dict[str, Any]:
    """Every combination, and random codes as the control, best first. `out` is for the bundle of the best.

    `settings` go by the name of a quantizer or, with `train`, of `sasrec` or `generator`.
    """
    settings = settings or {}
    cutoffs = check_cutoffs(k)
    related = Related.read(log, pairs)
    policies = list(dict.fromkeys(map(Policy.parse, _listed(collisions))))
    sources = {str(source): source for source in as_sources(inputs, "vectors")}
    fits = _plan(list(sources), _listed(quantizers), _listed(levels), settings)
    measure = _measure(rank_by, cutoffs, related, train)
    for policy in policies:
        check_policy(policy, related.relations is not None)
    if out is not None:
        SID_BUNDLE.check_free(Path(out), overwrite)
    vectors = _same_items({name: read_vectors(sources[name]) for name in dict.fromkeys(fit.input for fit in fits)})
    relations = related.among(vectors[fits[0].input].ids, *(each.lineage for each in vectors.values()))
    evidence = {name: Evidence(each, relations, cutoffs) for name, each in vectors.items()}
    trial = None
    if train:
        from recsmith.experiment.trial import Trial

        trial = Trial(related.dataset, seed, settings)

    rows: list[dict[str, Any]] = []
    best: tuple[float, SidBundle] | None = None
    for fit in fits:
        control = fit.quantizer == RandomCodes.kind
        started = time.perf_counter()
        size = sample_size(fit.levels)
        quantizer = quantizer_type(fit.quantizer)(fit.levels, seed, **settings.get(fit.quantizer, {}))
        encoded = Encoded.by_fitting(vectors[fit.input], quantizer, size, relations)
        seconds = time.perf_counter() - started
        for policy in policies[:1] if control and RandomCodes.kind not in quantizers else policies:
            bundle = bundled(encoded, policy, seed, size, relations)
            row = {"input": fit.input, "shape": format_levels(fit.levels), "control": control, "fit_seconds": seconds}
            row |= inspect(bundle, evidence[fit.input], own_vectors=True)
            row["trained"] = trial and trial(bundle.table)
            row["score"] = score = measure.of(row)
            row["score_interval"] = measure.interval_of(row)
            logger.info("%s, %s, %s, %s: %s %.4f", fit.input, fit.quantizer, row["shape"], policy, measure, score)
            rows.append(row)
            if not control and (best is None or score > best[0]):
                best = score, bundle
    if out is not None and best is not None:
        best[1].save(out, overwrite=overwrite)
    rows.sort(key=lambda row: -row["score"])
    return {"ranked_by": str(measure), "seed": seed, "results": rows, "out": out and best and str(out)}


def _listed(values: Sequence[str]) -> list[str]:
    return [values] if isinstance(values, str) else list(values)


def _plan(
    inputs: list[str], quantizers: list[str], shapes: list[str], settings: Mapping[str, Mapping[str, Any]]
) -> list[_Fit]:
    """Every name and setting is checked before any work. The control gets the largest shape, which flatters it."""
    sizes = list(map(parse_levels, shapes))
    fits = [_Fit(*choice) for choice in product(inputs, quantizers, sizes)]
    if not fits:
        raise InputError("A sweep needs at least one file of vectors, one quantizer and one shape.")
    for name in settings.keys() - {*QUANTIZERS, *_TRAINED}:
        raise unknown_name("quantizer or model", name, [*QUANTIZERS, *_TRAINED])
    fits.append(replace(fits[0], quantizer=RandomCodes.kind, levels=max(sizes, key=math.prod)))
    for fit in fits:
        quantizer_type(fit.quantizer)(fit.levels, **settings.get(fit.quantizer, {}))
    return list(dict.fromkeys(fits))


def _same_items(inputs: dict[str, ItemVectors]) -> dict[str, ItemVectors]:
    """Hitrates among different items would not compare."""
    common = reduce(lambda kept, other: kept.among(other.ids), inputs.values()).ids
    if common.is_empty():
        raise InputError(f"{' and '.join(inputs)} have no item in common. Check that they spell ids alike.")
    if any(len(vectors) > len(common) for vectors in inputs.values()):
        logger.warning("Comparing on the %s items that every input has.", f"{len(common):,}")
    return {name: vectors.among(common) for name, vectors in inputs.items()}


@dataclass(frozen=True)
class _Measure:
    label: str
    path: tuple[str | int, ...]
    interval: tuple[str, ...] = ()

    def __str__(self) -> str:
        return self.label

    def of(self, row: Any) -> float:
        return float(reduce(lambda value, key: value[key], self.path, row) or 0)

    def interval_of(self, row: Any) -> Any:
        return reduce(lambda value, key: value[key], self.interval, row) if self.interval else None


def _measure(name: str | None, cutoffs: Sequence[int], related: Related, train: bool) -> _Measure:
    k = str(cutoffs[0])
    measures = {
        "hitrate": _Measure(f"quantized hitrate@{k}", ("quantized_hitrate", k), ("hitrate", "quantized_intervals", k)),
        "prefix-agreement": _Measure("prefix agreement", ("prefix_agreement", 0, "lift")),
        "variance-explained": _Measure("variance explained", ("variance_explained",)),
        "trained": _Measure(
            "trained validation HR@100", ("trained", "metrics", "HR@100"), ("trained", "intervals", "HR@100")
        ),
    }
    name = name or ("hitrate" if related.relations else "variance-explained")
    if name not in measures:
        raise unknown_name("measure", name, measures)
    if name != "variance-explained" and related.relations is None:
        raise InputError(f"--rank-by {name} needs related items. Give them with --log or --pairs.")
    if name == "trained" and not train:
        raise InputError("--rank-by trained needs --train.")
    return measures[name]
