"""`sid build`, `inspect`, `append` and `export`, for the command line and for Python alike."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import polars as pl

from recsmith.core.arrays import NO_ITEM, Floats
from recsmith.core.catalogue import Catalogue, indices_in
from recsmith.core.errors import InputError
from recsmith.core.item_vectors import ItemVectors
from recsmith.core.progress import logger
from recsmith.core.quantizer import Quantizer
from recsmith.core.semantic_ids import SemanticIds, format_levels, parse_levels
from recsmith.data.items import titled
from recsmith.data.related import Log, Related
from recsmith.data.sid_tables import bundle_at, read_semantic_ids, table_in
from recsmith.data.vectors import read_vectors
from recsmith.evaluation.metrics import check_cutoffs
from recsmith.io.atomic import refuse_to_overwrite
from recsmith.io.tables.sources import TableLike, is_frame, source_of
from recsmith.parallel.job import Job
from recsmith.parallel.sizing import streams
from recsmith.sid import drift
from recsmith.sid.appending import append
from recsmith.sid.building import bundled, check_policy, warn_of_small_space
from recsmith.sid.bundle import SidBundle
from recsmith.sid.encoded import Encoded, levels_of, sample_size
from recsmith.sid.export import Direction, Layout, write_export
from recsmith.sid.inspection import Evidence, are_own_vectors, inspect
from recsmith.sid.large_inspection import check_room, inspect_in_shards
from recsmith.sid.policy import Policy
from recsmith.sid.quantizers.registry import quantizer_type
from recsmith.sid.verdict import SMALL_SPACE, findings_on_drift, summarised

Vectors: TypeAlias = TableLike | tuple[Iterable[str | int], Floats] | ItemVectors
"""A file, a folder of shards or a frame, or ids with an array."""
Sids: TypeAlias = TableLike | SemanticIds | SidBundle

DEFAULT_LEVELS = "3x256"
DEFAULT_CUTOFFS = (20, 100)
NEEDS_ALL_VECTORS = "--retire-missing needs the vectors of every item that stays."


def as_vectors(vectors: Vectors) -> ItemVectors:
    if isinstance(vectors, str | Path) or is_frame(vectors):
        return read_vectors(source_of(vectors, "vectors"))
    if isinstance(vectors, ItemVectors):
        return vectors
    if not isinstance(vectors, tuple) or len(vectors) != 2:
        raise InputError("Give vectors as a file, a frame, or a pair: (ids, array).")
    return ItemVectors.checked(*vectors)


def build_sids(
    vectors: Vectors,
    *,
    levels: str | Sequence[int] | None = None,
    quantizer: str | Quantizer = "rq-kmeans",
    collisions: str = "suffix",
    log: Log | None = None,
    pairs: TableLike | None = None,
    seed: int = 0,
    sample: int | None = None,
    **settings: Any,
) -> SidBundle:
    """Give every item a Semantic ID, by default of the levels 3x256.

    `quantizer` is a name, with its `settings`, or your own instance. It is fitted on at most `sample` vectors.
    """
    policy = Policy.parse(collisions)
    chosen, size = chosen_quantizer(quantizer, levels, seed, sample, settings)
    related = Related.read(log, pairs)
    return built(as_vectors(vectors), chosen, policy, seed, size, related)


def chosen_quantizer(
    quantizer: str | Quantizer,
    levels: str | Sequence[int] | None,
    seed: int,
    sample: int | None,
    settings: dict[str, Any],
) -> tuple[Quantizer, int]:
    """And the size of its sample."""
    if isinstance(quantizer, str):
        quantizer = quantizer_type(quantizer)(DEFAULT_LEVELS if levels is None else levels, seed, **settings)
    elif settings or (levels is not None and parse_levels(levels) != levels_of(quantizer)):
        raise InputError("Your own quantizer brings its own levels and settings. Set them on it.")
    if sample is not None and sample < 1:
        raise InputError(f"--sample must be 1 or more, not {sample}.")
    return quantizer, sample or sample_size(levels_of(quantizer))


def built(
    vectors: ItemVectors, quantizer: Quantizer, policy: Policy, seed: int, size: int, related: Related
) -> SidBundle:
    check_policy(policy, related.relations is not None)
    relations = related.among(vectors.ids, vectors.lineage)
    warn_of_small_space(levels_of(quantizer), policy, len(vectors))
    bundle = bundled(Encoded.by_fitting(vectors, quantizer, size, relations), policy, seed, size, relations)
    warn_of_problems(inspect(bundle, Evidence(bundle.sample, None, ()), own_vectors=True))
    return bundle


def warn_of_problems(figures: dict[str, Any]) -> None:
    """A small code space was warned of before the work began."""
    for finding in figures["verdict"]["findings"]:
        if finding["severity"] == "problem" and finding["name"] != SMALL_SPACE:
            logger.warning("WARNING: %s %s", finding["what"], finding["advice"])


def inspect_sids(
    sids: Sids,
    *,
    levels: str | None = None,
    embeddings: Vectors | None = None,
    log: Log | None = None,
    pairs: TableLike | None = None,
    k: Sequence[int] = DEFAULT_CUTOFFS,
    items: TableLike | Catalogue | None = None,
) -> dict[str, Any]:
    """Usage, collisions, error, hitrate and prefix agreement, and a verdict. `items` gives the examples titles."""
    cutoffs = check_cutoffs(k)
    related = Related.read(log, pairs)
    if (
        isinstance(sids, str | Path)
        and isinstance(embeddings, str | Path | None)
        and streams(table_in(sids), embeddings)
    ):
        job = Job([str(table_in(sids)), embeddings], ("inspect", levels, related.fingerprint, cutoffs))
        check_room(job, sids, levels, embeddings)
        with job.running():
            return with_titles(inspect_in_shards(job, sids, levels, embeddings, related, cutoffs), items)
    return with_titles(inspected(sids, levels, embeddings, related, cutoffs), items)


def inspected(
    sids: Sids, levels: str | None, embeddings: Vectors | None, related: Related, cutoffs: Sequence[int]
) -> dict[str, Any]:
    """In memory."""
    uncoded = 0
    guessed = False
    if isinstance(sids, str | Path) and bundle_at(sids):
        sids = SidBundle.load(sids)
    elif not isinstance(sids, SemanticIds | SidBundle):
        read = read_semantic_ids(source_of(sids, "SID"), levels)
        sids = read.table
        uncoded = read.uncoded
        guessed = read.levels_guessed
        levels = None
    table, sample = (sids.table, sids.sample) if isinstance(sids, SidBundle) else (sids, None)
    if levels is not None and parse_levels(levels) not in (table.levels, table.without_suffix().levels):
        raise InputError(f"This table has the levels {format_levels(table.levels)}, not {levels}. Drop --levels.")

    vectors = sample
    if embeddings is not None:
        given = as_vectors(embeddings)
        if not (vectors := given.among(table.ids)):
            raise InputError(
                f"None of the vectors' ids (such as {given.ids[0]!r}) has a SID (as {table.ids[0]!r} has)."
            )
    relations = related.among(table.ids, table.lineage, *([vectors.lineage] if vectors else []))
    evidence = Evidence(vectors, relations, cutoffs)
    own = are_own_vectors(sample, vectors)
    return inspect(sids, evidence, own_vectors=own, levels_guessed=guessed) | {"items_without_sid": uncoded}


def with_titles(figures: dict[str, Any], items: TableLike | Catalogue | None) -> dict[str, Any]:
    groups = figures["largest_groups"]
    if items is None or not groups:
        return figures
    ids = pl.Series([item for group in groups for item in group["examples"]])
    named = items if isinstance(items, Catalogue) else titled(ids, source_of(items, "items"))
    for group in groups if named.titles is not None else ():
        rows = pl.Series(indices_in(named.ids, pl.Series(group["examples"]))).replace(NO_ITEM, None)
        group["titles"] = pl.Series(named.titles).gather(rows).to_list()
    return figures


def ids_to_retire(retire: Iterable[str | int]) -> pl.Series:
    if isinstance(retire, str):
        raise InputError(f"retire is a list of ids; for one item, pass [{retire!r}].")
    return pl.Series([str(raw).strip() for raw in retire], dtype=pl.String).unique().sort()


def append_sids(
    bundle: SidBundle,
    vectors: Vectors | None = None,
    *,
    retire: Iterable[str | int] = (),
    retire_missing: bool = False,
    log: Log | None = None,
    pairs: TableLike | None = None,
    refit: bool = True,
) -> tuple[SidBundle, dict[str, Any]]:
    """A new bundle in which no published SID has moved, and a report on drift and on what a refit would change.

    `vectors` may hold published items too. With `retire_missing`, they are the whole of today's catalogue.
    """
    leaving = ids_to_retire(retire)
    given = None if vectors is None else as_vectors(vectors)
    if retire_missing and given is None:
        raise InputError(NEEDS_ALL_VECTORS)
    related = Related.read(log, pairs)
    related.check(bundle.table.lineage, *([given.lineage] if given else []))
    appended = append(bundle, given, leaving, retire_missing, related.relations)
    after = appended.bundle
    new = appended.new
    report = {"items": len(after.table), **appended.counts, "appended_since_build": after.record.appended}
    if not len(new.table):
        return after, with_verdict(report | {"drift": None, "refit": None})
    warn_of_problems(inspect(after, Evidence(after.sample, None, ()), own_vectors=True))
    old_codes, new_codes = (np.bincount(each.table.codes[:, 0], minlength=bundle.levels[0]) for each in (bundle, new))
    shift = drift.drift(bundle.record, old_codes, new_codes, float(new.errors.mean()))
    trial = drift.refit(appended, related.relations) if refit else None
    return after, with_verdict(report | {"drift": shift, "refit": trial})


def with_verdict(report: dict[str, Any]) -> dict[str, Any]:
    all_clear = "No sign that the codebooks need a refit." if report["added"] else "No item was added."
    return report | {"verdict": summarised(findings_on_drift(report), all_clear)}


def export_sids(
    sids: Sids,
    out: str | Path,
    *,
    layout: Layout = "recsmith",
    direction: Direction = "item-to-sid",
    levels: str | None = None,
    overwrite: bool = False,
) -> dict[str, Any]:
    """Write the map from items to SIDs, or from SIDs to items, in our layout, FORGE's or LETTER's."""
    refuse_to_overwrite(Path(out), overwrite)
    if not isinstance(sids, SemanticIds | SidBundle):
        sids = source_of(sids, "SID")
        read = read_semantic_ids(sids, levels)
        if read.levels_guessed and (layout, direction) == ("forge", "sid-to-items"):
            raise InputError(f"FORGE's tokens depend on the size of each level, which {sids} lacks. Give --levels.")
        sids = read.table
    table = sids.table if isinstance(sids, SidBundle) else sids
    rows = write_export(table, Path(out), layout, direction)
    return {"out": str(out), "rows": rows, "items": len(table), "levels": list(table.levels)}
