"""New items join a bundle and retired ones leave. No published SID ever moves."""

from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from recsmith.core.arrays import NO_ITEM, Ints
from recsmith.core.catalogue import indices_in
from recsmith.core.errors import InputError
from recsmith.core.hashing import hash_vectors, in_hash_order
from recsmith.core.item_vectors import ItemVectors
from recsmith.core.pairs import Relations
from recsmith.core.quantizer import Quantizer
from recsmith.core.semantic_ids import SemanticIds
from recsmith.sid.building import check_policy, warn_of_small_space
from recsmith.sid.bundle import SidBundle
from recsmith.sid.collisions import resolve
from recsmith.sid.encoded import Encoded

_ROWS_TO_CHECK = 256


@dataclass(frozen=True, eq=False)
class Appended:
    bundle: SidBundle
    new: Encoded
    counts: dict[str, int]


@dataclass(frozen=True, eq=False)
class Changes:
    """What becomes of some items, before the new ones are encoded."""

    before: SemanticIds
    staying: SemanticIds
    retired: SemanticIds
    given: ItemVectors
    """Less those of the items to retire."""
    new: ItemVectors
    new_rows: Ints
    """Among all the vectors that came."""
    counts: dict[str, int]


def changes_to(
    old: SemanticIds, gone: SemanticIds, *, vectors: ItemVectors, retire: pl.Series, retire_missing: bool
) -> Changes:
    """An item that is both given and retired is retired."""
    kept = ~_within(vectors.ids, retire)
    given = _rows(vectors, kept)
    leaving = _within(old.ids, retire)
    returning = _within(gone.ids, given.ids)
    if retire_missing:
        leaving |= ~_within(old.ids, vectors.ids)
    staying = _joined(old.take(np.flatnonzero(~leaving)), gone.take(np.flatnonzero(returning)))
    retired = _joined(old.take(np.flatnonzero(leaving)), gone.take(np.flatnonzero(~returning)))
    new = kept & ~_within(vectors.ids, staying.ids)
    counts = {
        "added": int(new.sum()),
        "returned": int(returning.sum()),
        "retired": int(leaving.sum()),
        "already_there": int(_within(given.ids, old.ids).sum()),
        "unknown_retirements": int((~_within(retire, pl.concat([old.ids, gone.ids, vectors.ids]))).sum()),
    }
    return Changes(old, staying, retired, given, _rows(vectors, new), np.flatnonzero(new), counts)


def _rows(vectors: ItemVectors, kept: np.ndarray) -> ItemVectors:
    return vectors if kept.all() else vectors.take(np.flatnonzero(kept))


def check_some_stay(items: int) -> None:
    if not items:
        raise InputError("That would retire every item of the table.")


def append(
    bundle: SidBundle, vectors: ItemVectors | None, retire: pl.Series, retire_missing: bool, relations: Relations | None
) -> Appended:
    old = bundle.table
    policy = bundle.policy
    vectors = bundle.sample.take(slice(0)) if vectors is None else vectors
    quantizer = checked_quantizer(bundle, vectors)
    changes = changes_to(old, bundle.retired, vectors=vectors, retire=retire, retire_missing=retire_missing)
    staying = changes.staying
    retired = changes.retired
    new = Encoded.by(changes.new, quantizer)
    check_some_stay(len(staying) + len(new.table))

    pairs = None
    behaviour = new.table.lineage.behaviour
    if len(new.table):
        check_policy(policy, relations is not None)
        warn_of_small_space(bundle.levels, policy, len(staying) + len(new.table))
        if policy.name == "i2i" and relations is not None:
            pairs = relations.among(pl.concat([new.table.ids, staying.ids])).training
            behaviour = (*behaviour, relations.behaviour)
    # A retired item frees its room under a cap, but keeps its suffix: to an older model, that SID is still the item.
    published = np.vstack([staying.codes, retired.codes]) if old.has_suffix else staying.codes
    placed = resolve(policy, new.table, bundle.record.seed, new.preferences(pairs), published)
    table = _joined(staying, placed)
    if len(placed):
        table = replace(table, lineage=old.lineage.including(*behaviour))

    moved = int((placed.without_suffix().codes[:, -1] != new.table.codes[:, -1]).sum())
    record = replace(bundle.record, moved=bundle.record.moved + moved, appended=bundle.record.appended + len(placed))
    counts = changes.counts | {"changed_vectors": changed_vectors(bundle.sample, changes.given)}
    retired = replace(retired, levels=table.levels, lineage=table.lineage)
    sample = sample_after(bundle.sample, changes, table.ids[: record.sample_size])
    return Appended(SidBundle(table, retired, sample, quantizer, record), new, counts)


def _within(ids: pl.Series, others: pl.Series) -> np.ndarray:
    return indices_in(others.unique(), ids) != NO_ITEM


def _joined(first: SemanticIds, second: SemanticIds) -> SemanticIds:
    ids = pl.concat([first.ids, second.ids])
    levels = tuple(map(max, first.levels, second.levels))
    table = replace(first, ids=ids, codes=np.vstack([first.codes, second.codes]), levels=levels)
    return table.take(indices_in(ids, in_hash_order(ids)))


def checked_quantizer(bundle: SidBundle, vectors: ItemVectors) -> Quantizer:
    quantizer = bundle.quantizer
    sample = bundle.sample
    if quantizer is None:
        raise InputError(
            "This bundle was built with your own quantizer, which it cannot hold. Append in Python, to "
            "recsmith.SidBundle.load(folder, quantizer)."
        )
    if vectors.width != sample.width:
        raise InputError(f"The new vectors have {vectors.width} values, and the bundle's have {sample.width}.")
    if vectors.lineage.space and sample.lineage.space and vectors.lineage.space != sample.lineage.space:
        raise InputError(
            "The new vectors come from another fusion than the bundle's, so its codes would mean nothing for them. "
            "Embed the new items with --fusion and the folder that was written beside the first vectors."
        )
    if bundle.kind == "custom" and len(sample):
        stored = bundle.table.without_suffix().codes[:_ROWS_TO_CHECK][: len(sample)]
        found = Encoded.by(sample.take(slice(len(stored))), quantizer).table.codes
        kept = len(bundle.levels) - (bundle.policy.cap is not None)
        if (found[:, :kept] == stored[:, :kept]).all(axis=1).mean() < 0.9:
            raise InputError("This quantizer gives the bundle's own items other codes. Pass it as it was fitted.")
    return quantizer


def changed_vectors(sample: ItemVectors, given: ItemVectors) -> int:
    """How many of the sampled items came with another vector than before."""
    rows = indices_in(sample.ids, given.ids)
    before = sample.values[rows[rows != NO_ITEM]]
    now = given.values[rows != NO_ITEM]
    differing = np.flatnonzero(hash_vectors(before) != hash_vectors(now))
    gaps = np.linalg.norm(before[differing] - now[differing], axis=1)
    return int((gaps > 0.02 * np.linalg.norm(before[differing], axis=1)).sum())  # less is an encoder's rounding


def sample_after(old: ItemVectors, changes: Changes, ids: pl.Series) -> ItemVectors:
    """The vectors of a table's first `ids`, for as long as they are known. Those that were encoded are kept."""
    given = changes.given
    fresh = _rows(given, _within(given.ids, ids) & ~_within(given.ids, pl.concat([changes.before.ids, old.ids])))
    rows: Ints = indices_in(pl.concat([old.ids, fresh.ids]), ids)
    rows = rows[: np.argmax(np.append(rows, NO_ITEM) == NO_ITEM)]
    return replace(old, ids=ids[: len(rows)], values=np.vstack([old.values, fresh.values])[rows])
