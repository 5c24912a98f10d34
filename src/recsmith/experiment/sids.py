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
from recsmith.core.progress import log as notes
from recsmith.core.quantizer import Quantizer
from recsmith.core.semantic_ids import SemanticIds, parse_levels, spell_levels
from recsmith.data.items import with_item_text
from recsmith.data.sid_tables import read_semantic_ids
from recsmith.data.vectors import read_vectors
from recsmith.evaluation.metrics import check_cutoffs
from recsmith.experiment.relations import Log, Related
from recsmith.sid import drift
from recsmith.sid.appending import append
from recsmith.sid.building import bundled, check_policy, warn_of_small_space
from recsmith.sid.bundle import SidBundle
from recsmith.sid.encoded import Encoded, levels_of, sample_size
from recsmith.sid.export import Direction, Layout, write_export
from recsmith.sid.inspection import Evidence, inspect
from recsmith.sid.policy import Policy
from recsmith.sid.quantizers.registry import quantizer_type
from recsmith.sid.verdict import SMALL_SPACE, findings_on_drift, summarised
from recsmith.storage.atomic import refuse_to_overwrite
from recsmith.storage.folders import SID_BUNDLE

Vectors: TypeAlias = str | Path | tuple[Iterable[str | int], Floats] | ItemVectors
"""A file or a folder of shards, or ids with an array."""
Sids: TypeAlias = str | Path | SemanticIds | SidBundle

DEFAULT_LEVELS = "3x256"
DEFAULT_CUTOFFS = (20, 100)


def as_vectors(vectors: Vectors) -> ItemVectors:
    if isinstance(vectors, str | Path):
        return read_vectors(vectors)
    if isinstance(vectors, ItemVectors):
        return vectors
    if not isinstance(vectors, tuple) or len(vectors) != 2:
        raise InputError("Give vectors as a file, or as a pair: (ids, array).")
    return ItemVectors.checked(*vectors)


def build_sids(
    vectors: Vectors,
    *,
    levels: str | Sequence[int] | None = None,
    quantizer: str | Quantizer = "rq-kmeans",
    collisions: str = "suffix",
    log: Log | None = None,
    pairs: str | Path | None = None,
    seed: int = 0,
    sample: int | None = None,
    **settings: Any,
) -> SidBundle:
    """Give every item a Semantic ID, by default of the levels 3x256.

    `quantizer` is a name, with its `settings`, or your own instance. It is fitted on at most `sample` vectors.
    """
    policy = Policy.parse(collisions)
    if isinstance(quantizer, str):
        quantizer = quantizer_type(quantizer)(DEFAULT_LEVELS if levels is None else levels, seed, **settings)
    elif settings or (levels is not None and parse_levels(levels) != levels_of(quantizer)):
        raise InputError("Your own quantizer brings its own levels and settings. Set them on it.")
    if sample is not None and sample < 1:
        raise InputError(f"--sample must be 1 or more, not {sample}.")
    related, size = Related.read(log, pairs), sample or sample_size(levels_of(quantizer))
    check_policy(policy, related.relations is not None)
    given = as_vectors(vectors)
    relations = related.among(given.ids, given.lineage)
    warn_of_small_space(levels_of(quantizer), policy, len(given))
    bundle = bundled(Encoded.by_fitting(given, quantizer, size, relations), policy, seed, size, relations)
    _warn_of_problems(bundle)
    return bundle


def _warn_of_problems(bundle: SidBundle) -> None:
    """Those that show without related items. A small code space was warned of before the work began."""
    for finding in inspect(bundle, Evidence(bundle.sample, None, ()), own_vectors=True)["verdict"]["findings"]:
        if finding["severity"] == "problem" and finding["name"] != SMALL_SPACE:
            notes.warning("WARNING: %s %s", finding["what"], finding["advice"])


def inspect_sids(
    sids: Sids,
    *,
    levels: str | None = None,
    embeddings: Vectors | None = None,
    log: Log | None = None,
    pairs: str | Path | None = None,
    k: Sequence[int] = DEFAULT_CUTOFFS,
    items: str | Path | Catalogue | None = None,
) -> dict[str, Any]:
    """Usage, collisions, error, hitrate and prefix agreement, and a verdict. `items` gives the examples titles."""
    cutoffs, uncoded, guessed = check_cutoffs(k), 0, False
    if isinstance(sids, str | Path) and SID_BUNDLE.is_at(Path(sids)):
        sids = SidBundle.load(sids)
    elif isinstance(sids, str | Path):
        read = read_semantic_ids(sids, levels)
        sids, uncoded, guessed, levels = read.table, read.uncoded, read.levels_guessed, None
    table, sample = (sids.table, sids.sample) if isinstance(sids, SidBundle) else (sids, None)
    if levels is not None and parse_levels(levels) not in (table.levels, table.without_suffix().levels):
        raise InputError(f"This table has the levels {spell_levels(table.levels)}, not {levels}. Drop --levels.")

    vectors, named = sample, items if items is None or isinstance(items, Catalogue) else titled(table.ids, items)
    if embeddings is not None:
        given = as_vectors(embeddings)
        if not (vectors := given.among(table.ids)):
            raise InputError(
                f"None of the vectors' ids (such as {given.ids[0]!r}) has a SID (as {table.ids[0]!r} has)."
            )
    relations = Related.read(log, pairs).among(table.ids, table.lineage, *([vectors.lineage] if vectors else []))
    own = sample is not None and vectors is not None and _agree(sample, vectors)
    figures = inspect(sids, Evidence(vectors, relations, cutoffs), own_vectors=own, levels_guessed=guessed)
    if named is not None and named.titles is not None:
        for group in figures["largest_groups"]:
            rows = pl.Series(indices_in(named.ids, pl.Series(group["examples"]))).replace(NO_ITEM, None)
            group["titles"] = named.titles.gather(rows).to_list()
    return figures | {"items_without_sid": uncoded}


def titled(ids: pl.Series, items: str | Path) -> Catalogue:
    return with_item_text(Catalogue(ids), items)[0]


def _agree(sample: ItemVectors, vectors: ItemVectors) -> bool:
    """Whether these are the vectors that a bundle was built from, by a few items that both have."""
    rows = indices_in(vectors.ids, sample.ids[:1024])
    known = np.flatnonzero(rows != NO_ITEM)
    if sample.width != vectors.width or not len(known):
        return False
    gaps = np.linalg.norm(sample.values[known] - vectors.values[rows[known]], axis=1)
    return bool(np.median(gaps) <= 0.02 * np.median(np.linalg.norm(sample.values[known], axis=1)))


def append_sids(
    bundle: SidBundle,
    vectors: Vectors | None = None,
    *,
    retire: Iterable[str | int] = (),
    retire_missing: bool = False,
    log: Log | None = None,
    pairs: str | Path | None = None,
    refit: bool = True,
) -> tuple[SidBundle, dict[str, Any]]:
    """A new bundle in which no published SID has moved, and a report on drift and on what a refit would change.

    `vectors` may hold published items too. With `retire_missing`, they are the whole of today's catalogue.
    """
    if isinstance(retire, str):
        raise InputError(f"retire is a list of ids; for one item, pass [{retire!r}].")
    given = None if vectors is None else as_vectors(vectors)
    leaving = pl.Series([str(raw).strip() for raw in retire], dtype=pl.String)
    if retire_missing:
        if given is None:
            raise InputError("--retire-missing needs the vectors of every item that stays.")
        leaving = pl.concat([leaving, bundle.table.ids.filter(indices_in(given.ids, bundle.table.ids) == NO_ITEM)])
    related = Related.read(log, pairs)
    related.check(bundle.table.lineage, *([given.lineage] if given else []))
    appended = append(bundle, given, leaving.unique(), related.relations)
    added = bool(appended.counts["added"])
    if added:
        _warn_of_problems(appended.bundle)
    report = {
        "items": len(appended.bundle.table),
        **appended.counts,
        "appended_since_build": appended.bundle.record.appended,
        "drift": drift.drift(bundle, appended.new) if added else None,
        "refit": drift.refit(appended, related.relations) if added and refit else None,
    }
    all_clear = "No sign that the codebooks need a refit." if added else "No item was added."
    return appended.bundle, report | {"verdict": summarised(findings_on_drift(report), all_clear)}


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
    if isinstance(sids, str | Path):
        read = read_semantic_ids(sids, levels)
        if read.levels_guessed and (layout, direction) == ("forge", "sid-to-items"):
            raise InputError(f"FORGE's tokens depend on the size of each level, which {sids} lacks. Give --levels.")
        sids = read.table
    table = sids.table if isinstance(sids, SidBundle) else sids
    rows = write_export(table, Path(out), layout, direction)
    return {"out": str(out), "rows": rows, "items": len(table), "levels": list(table.levels)}
