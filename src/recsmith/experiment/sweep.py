"""`sid sweep`: many SID tables of the same items, ranked without training a generator."""

import copy
import math
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar, cast

from recsmith.core.errors import InputError, unknown_name
from recsmith.core.item_vectors import ItemVectors
from recsmith.core.progress import logger
from recsmith.core.quantizer import Quantizer
from recsmith.core.semantic_ids import format_levels, parse_levels
from recsmith.data.relations import Log, Related
from recsmith.data.vector_files import VectorTable
from recsmith.data.vectors import read_vectors
from recsmith.evaluation.metrics import check_cutoffs
from recsmith.io.inputs import list_module_files
from recsmith.io.outputs import OutputFolder, guarding, protect
from recsmith.io.stored import SID_BUNDLE
from recsmith.io.tables.sources import TableLike, sources_of
from recsmith.parallel.process_group import ProcessGroup, current_group
from recsmith.sid.assignment import check_policy
from recsmith.sid.build import choose_sample_size, fill_empty_table, fit_quantizer, start_record
from recsmith.sid.bundle import SidBundle
from recsmith.sid.collisions import Policy
from recsmith.sid.evidence import Evidence
from recsmith.sid.inspect import DEFAULT_CUTOFFS, judge_table
from recsmith.sid.partitions import StoredVectors, make_memory_job
from recsmith.sid.quantizers.checked import get_levels
from recsmith.sid.quantizers.random_codes import RandomCodes
from recsmith.sid.quantizers.registry import (
    CUSTOM,
    DEFAULT_LEVELS,
    QUANTIZERS,
    QuantizerFactory,
    QuantizerLike,
    find_quantizer,
    make_quantizer,
)
from recsmith.sid.results import Interval, JudgedTable, SweepResult, SweepRow, TrialResult
from recsmith.sid.scan import scan_table

if TYPE_CHECKING:
    from recsmith.experiment.trial import Trial

Value = TypeVar("Value")
SettingsByName: TypeAlias = Mapping[str, Mapping[str, Any]]

_GENERATORS = ("generator", "generator-codes", "generator-lm", "tiger")
_TRAINED_MODELS = ("sasrec", *_GENERATORS)
_TRAINED_METRIC = "HR@100"


def sweep_sids(
    inputs: TableLike | Sequence[TableLike],
    *,
    quantizers: Sequence[QuantizerLike] = ("rq-kmeans", "opq"),
    levels: Sequence[str] = (DEFAULT_LEVELS,),
    collisions: Sequence[str] = ("suffix",),
    log: Log | None = None,
    pairs: TableLike | None = None,
    k: Sequence[int] = DEFAULT_CUTOFFS,
    seed: int = 0,
    rank_by: str | None = None,
    train: bool = False,
    model: str = "generator",
    one_at_a_time: bool = False,
    settings: SettingsByName | None = None,
    out: str | Path | None = None,
    overwrite: bool = False,
) -> SweepResult:
    """Build a SID table for every combination of inputs, quantizers, shapes and policies, and rank them.

    Random codes are added as the control. Everything is held in memory, and no test target is looked at.

    Args:
        inputs: One table of vectors or several. They are compared on the items that all of them have.
        quantizers: Built-in names, or your own as for `build_sids`. An instance, or a class that takes no `levels`,
            is tried at its own levels alone. In the results, your own goes by the name of its class.
        levels: The shapes to try, such as `["3x256", "2x1024"]`.
        collisions: The collision policies to try, as for `build_sids`.
        log: A log or a `Dataset`, which tells which items are related.
        pairs: A table of `item_id, related_id`, in place of a log.
        k: The numbers of neighbours for the embedding hitrate.
        seed: The seed of every fit, policy and training.
        rank_by: `"hitrate"` (the default with related items), `"prefix-agreement"`, `"variance-explained"` (the
            default without) or `"trained"`.
        train: Whether to train a generator on each table too. It needs a `log`.
        model: The generator to train: `"generator"` without its item features, `"generator-codes"`,
            `"generator-lm"` or `"tiger"`.
        one_at_a_time: Whether to build only the table of the first input, quantizer, shape and policy, and those
            that differ from it in one of the four, as FORGE's tables do.
        settings: Settings by the name of a quantizer or, with `train`, of the `model` or its base, `sasrec`.
        out: A folder for the bundle of the best table.
        overwrite: Whether to replace a bundle that is in `out`.

    Returns:
        A row for each table, best first, with its `score` and all that `inspect_sids` measures.

    Example:
        >>> result = recsmith.sweep_sids("vectors.parquet", quantizers=["rq-kmeans"], levels=["2x4", "2x16"])
        >>> [(row["quantizer"], row["shape"]) for row in result["results"]]
        [('rq-kmeans', '2x16'), ('rq-kmeans', '2x4'), ('random', '2x16')]
    """
    settings = settings or {}
    cutoffs = check_cutoffs(k)
    policies = list(dict.fromkeys(map(Policy.parse, _to_list(collisions))))
    sources = {str(source): source for source in sources_of(inputs, "vectors")}
    choices = _Choices(list(sources), _to_list(quantizers), _to_list(levels), policies, one_at_a_time)
    planned = _plan_fits(choices, seed, settings)
    if model not in _GENERATORS:
        raise unknown_name("generator", model, _GENERATORS)
    target = None if out is None else OutputFolder("out", out, SID_BUNDLE, overwrite)
    with guarding([target], [*sources.values(), log, pairs, *list_module_files(*_to_list(quantizers))]):
        related = Related.read(log, pairs)
        protect(related.dataset)
        measure = _choose_measure(rank_by, str(cutoffs[0]), related, train)
        for policy in policies:
            check_policy(policy, related.relations)
        vectors = _keep_common_items({name: read_vectors(source) for name, source in sources.items()})
        related.check(*(each.lineage for each in vectors.values()))
        relations = related.among(vectors[planned[0].input].ids)
        evidence = {name: Evidence(each, relations, cutoffs) for name, each in vectors.items()}
        trial = None
        if train:
            from recsmith.experiment.trial import Trial  # imports torch

            trial = Trial(related.dataset, seed, settings, model)
        rows, best_bundle = _rank_tables(planned, vectors, evidence, measure, trial, seed, current_group())
        saved_in = None
        if target is not None and best_bundle is not None:
            best_bundle.save(target.path, overwrite=overwrite)
            saved_in = str(out)
    return SweepResult(ranked_by=measure.label, seed=seed, results=rows, out=saved_in)


@dataclass(frozen=True, eq=False)
class _Choices:
    """What a sweep varies."""

    inputs: Sequence[str]
    quantizers: Sequence[QuantizerLike]
    shapes: Sequence[str]
    policies: Sequence[Policy]
    one_at_a_time: bool


@dataclass(frozen=True, eq=False)
class _PlannedFit:
    """One quantizer on one input. Its tables, one for each policy, share the fit."""

    input: str
    name: str
    quantizer: Quantizer
    policies: Sequence[Policy]


@dataclass(frozen=True, eq=False)
class _Candidate:
    bundle: SidBundle
    judged: JudgedTable
    fit_seconds: float


@dataclass(frozen=True)
class _Score:
    value: float | None
    interval: Interval | None = None


@dataclass(frozen=True)
class _Measure:
    """What the tables are ranked by."""

    label: str
    score: Callable[[JudgedTable, TrialResult | None], _Score]


def _to_list(values: Sequence[Value]) -> list[Value]:
    """Take a single value as a list of one."""
    if isinstance(values, str | Quantizer | type):
        return [cast(Value, values)]
    return list(values)


def _name_quantizer(quantizer: Quantizer | QuantizerFactory) -> str:
    kind = type(quantizer) if isinstance(quantizer, Quantizer) else quantizer
    for name, built_in in QUANTIZERS.items():
        if kind is built_in:
            return name
    return getattr(kind, "__name__", CUSTOM)


def _plan_fits(choices: _Choices, seed: int, settings: SettingsByName) -> list[_PlannedFit]:
    """List the fits of a sweep, which checks every name and setting before any work."""
    inputs = choices.inputs
    policies = choices.policies
    sizes = list(dict.fromkeys(map(parse_levels, choices.shapes)))
    if not (inputs and choices.quantizers and sizes):
        raise InputError("A sweep needs at least one file of vectors, one quantizer and one shape.")
    found = [find_quantizer(quantizer) for quantizer in choices.quantizers]
    known_names = list(dict.fromkeys([*QUANTIZERS, *map(_name_quantizer, found), *_TRAINED_MODELS]))
    for name in settings:
        if name not in known_names:
            raise unknown_name("quantizer or model", name, known_names)

    planned: dict[object, _PlannedFit] = {}
    for input_name, kind, size in product(inputs, found, sizes):
        changes = [input_name == inputs[0], kind is found[0], size == sizes[0]].count(False)
        if choices.one_at_a_time and changes > 1:
            continue
        own_policies = policies[:1] if choices.one_at_a_time and changes else policies
        name = _name_quantizer(kind)
        quantizer = make_quantizer(kind, size, seed, **settings.get(name, {}))
        if quantizer is kind:
            quantizer = copy.deepcopy(quantizer)  # each input needs a fit of its own
        # A quantizer with levels of its own comes out the same for every shape.
        key = (input_name, id(kind), get_levels(quantizer))
        planned.setdefault(key, _PlannedFit(input_name, name, quantizer, own_policies))

    # The control gets the largest shape, which flatters it, unless it too must differ in one thing only.
    shapes = [get_levels(plan.quantizer) for plan in planned.values()]
    shape = shapes[0] if choices.one_at_a_time else max(shapes, key=math.prod)
    random_codes = make_quantizer(RandomCodes, shape, seed, **settings.get(RandomCodes.kind, {}))
    control = _PlannedFit(inputs[0], RandomCodes.kind, random_codes, policies[:1])
    planned.setdefault((inputs[0], id(RandomCodes), shape), control)
    return list(planned.values())


def _keep_common_items(inputs: Mapping[str, ItemVectors]) -> dict[str, ItemVectors]:
    """Keep the items that every input has, since hitrates among different items would not compare."""
    first, *others = inputs.values()
    for other in others:
        first = first.among(other.ids)
    if not first:
        raise InputError(f"{' and '.join(inputs)} have no item in common. Check that they spell ids alike.")
    if any(len(vectors) > len(first) for vectors in inputs.values()):
        logger.warning("Comparing on the %s items that every input has.", f"{len(first):,}")
    return {name: vectors.among(first.ids) for name, vectors in inputs.items()}


def _rank_tables(
    planned: Sequence[_PlannedFit],
    vectors: Mapping[str, ItemVectors],
    evidence: Mapping[str, Evidence],
    measure: _Measure,
    trial: "Trial | None",
    seed: int,
    group: ProcessGroup,
) -> tuple[list[SweepRow], SidBundle | None]:
    """Build and judge every table. Return their rows, best first, and the best bundle that is not the control."""
    rows = []
    best_score = -math.inf
    best_bundle = None
    for plan in planned:
        for candidate in _build_candidates(plan, vectors[plan.input], evidence[plan.input], seed, group):
            trained = None if trial is None else trial.train_on(candidate.bundle.table)
            row = _make_row(plan, candidate, trained, measure)
            rows.append(row)
            recipe = f"{row['input']}, {row['quantizer']}, {row['shape']}, {row['collisions']}"
            logger.info("%s: %s %.4f", recipe, measure.label, row["score"])
            if not row["control"] and row["score"] > best_score:
                best_score = row["score"]
                best_bundle = candidate.bundle
    rows.sort(key=lambda row: -row["score"])
    return rows, best_bundle


def _build_candidates(
    plan: _PlannedFit, vectors: ItemVectors, evidence: Evidence, seed: int, group: ProcessGroup
) -> Iterator[_Candidate]:
    """Take the steps of a build, with one fit and one encoding for all the policies."""
    job = make_memory_job()
    stored = StoredVectors.store(job, VectorTable.open(vectors, job))
    started = time.perf_counter()
    fit = fit_quantizer(job, stored, plan.quantizer, choose_sample_size(plan.quantizer), evidence.relations, group)
    fit = fit.encode_ahead(vectors)
    seconds = time.perf_counter() - started
    for policy in plan.policies:
        record = start_record(plan.quantizer, policy, seed, sample=None)
        bundle = fill_empty_table(job, stored, fit, record, evidence.relations)
        scan = scan_table(job, bundle.table, policy.cap, wanted=vectors.ids)
        yield _Candidate(bundle.collect(), judge_table(job, scan, bundle.head, evidence), seconds)


def _make_row(plan: _PlannedFit, candidate: _Candidate, trained: TrialResult | None, measure: _Measure) -> SweepRow:
    score = measure.score(candidate.judged, trained)
    return {
        "input": plan.input,
        "shape": format_levels(candidate.bundle.levels),
        "control": plan.name == RandomCodes.kind,
        "fit_seconds": candidate.fit_seconds,
        **candidate.judged,
        "quantizer": plan.name,
        "trained": trained,
        "score": float(score.value or 0),
        "score_interval": score.interval,
    }


def _choose_measure(name: str | None, k: str, related: Related, train: bool) -> _Measure:
    def score_hitrate(table: JudgedTable, _: TrialResult | None) -> _Score:
        if table["quantized_hitrate"] is None or table["hitrate"] is None:
            return _Score(None)
        return _Score(table["quantized_hitrate"][k], table["hitrate"]["quantized_intervals"][k])

    def score_agreement(table: JudgedTable, _: TrialResult | None) -> _Score:
        return _Score(table["prefix_agreement"][0]["lift"] if table["prefix_agreement"] else None)

    def score_variance(table: JudgedTable, _: TrialResult | None) -> _Score:
        return _Score(table["variance_explained"])

    def score_training(_: JudgedTable, trained: TrialResult | None) -> _Score:
        if trained is None:
            return _Score(None)
        return _Score(trained["metrics"][_TRAINED_METRIC], trained["intervals"][_TRAINED_METRIC])

    measures = {
        "hitrate": _Measure(f"quantized hitrate@{k}", score_hitrate),
        "prefix-agreement": _Measure("prefix agreement", score_agreement),
        "variance-explained": _Measure("variance explained", score_variance),
        "trained": _Measure(f"trained validation {_TRAINED_METRIC}", score_training),
    }
    name = name or ("variance-explained" if related.relations is None else "hitrate")
    if name not in measures:
        raise unknown_name("measure", name, measures)
    if name != "variance-explained" and related.relations is None:
        raise InputError(f"`rank_by='{name}'` needs related items. Give them with `log=` or `pairs=`.")
    if name == "trained" and not train:
        raise InputError("`rank_by='trained'` needs `train=True`.")
    return measures[name]
