"""Code assignment: new items get SIDs, retired ones leave, and no published SID moves. A build starts from no rows.

The work has two steps. Items are encoded in partitions of their ids' hashes. Collisions are then resolved in
partitions of their prefixes' hashes, since only items with one prefix compete for room. So the table is the same
however the work is cut.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from enum import IntEnum
from pathlib import Path

import numpy as np
import polars as pl
from typing_extensions import TypedDict

from recsmith.core.arrays import NO_ITEM, Bools, Floats, Ints, chunks
from recsmith.core.catalogue import find_indices
from recsmith.core.errors import InputError
from recsmith.core.hashing import Hashes, hash_ids, hash_vectors, mix
from recsmith.core.item_vectors import ItemVectors
from recsmith.core.pairs import Relations
from recsmith.core.progress import logger
from recsmith.core.quantizer import Quantizer
from recsmith.core.semantic_ids import SemanticIds, format_levels
from recsmith.data.sid_tables import SidRows
from recsmith.data.vector_files import VectorTable
from recsmith.io.stored import TableMetadata
from recsmith.parallel.jobs import Job
from recsmith.parallel.rows import KeyRange, Rows, is_in_range
from recsmith.parallel.sizing import require_memory
from recsmith.parallel.store import PLACE, Shard, Store, StoredRows, rows_in
from recsmith.sid.bundle import PartitionedBundle, SidBundle
from recsmith.sid.collisions import Policy, Preferences, resolve_collisions
from recsmith.sid.partitions import SID_ROWS, SidTable, StoredVectors, find_first_keys, is_among, select_rows
from recsmith.sid.quantizers import checked
from recsmith.sid.results import ChangeCounts

_BYTES_TO_RESOLVE_A_ROW = 400
_VECTORS_AT_ONCE = 1 << 14
_ROUNDING = 0.02
"""A vector that moved by less than this share of its length was only rounded differently by its encoder."""


class _State(IntEnum):
    """What becomes of an item."""

    NEW = 0
    RETURNED = 1
    STAYING = 2
    RETIRED = 3


@dataclass(frozen=True, eq=False)
class Update:
    """What is to change in a table."""

    vectors: StoredVectors
    """Those of the new items. Published items may be among them."""
    quantizer: Quantizer
    relations: Relations | None
    retire: pl.Series = field(default_factory=lambda: pl.Series(dtype=pl.String))
    """Distinct ids. An item that is both given and retired is retired."""
    retire_missing: bool = False
    """Whether the published items without a vector are retired too."""
    known_codes: Rows | None = None
    """In a build, the `codes` that the fit gave the first items, under the hashes of their ids."""


@dataclass(frozen=True, eq=False)
class Assigned:
    """A bundle after an update, and what the update did."""

    bundle: PartitionedBundle
    counts: ChangeCounts
    mse_before_collisions: float
    """Of the new items, as is `mse`."""
    mse: float
    old_first_codes: Ints
    """How many of the items that were published before have each first code."""
    new_first_codes: Ints
    rows: StoredRows
    """The table, with the `state` of each item."""

    def read_new_ids(self, job: Job) -> Iterator[pl.Series]:
        """Yield the ids of the items that were added, a partition at a time."""
        for keys in job.key_ranges(self.bundle.table.rows, SID_ROWS):
            rows = self.rows.read(keys, "id", "state")
            yield rows.ids.filter(rows["state"] == _State.NEW)


@dataclass(frozen=True, eq=False)
class _Shared:
    """What every task needs to know."""

    update: Update
    before: SidBundle
    """The head of the bundle."""
    published: StoredRows
    retired: StoredRows
    retire_keys: Hashes
    checks_memory: bool


class _Encoded(TypedDict):
    counts: ChangeCounts
    rows: int
    error: float
    old_first_codes: list[int]
    new_first_codes: list[int]


class _Resolved(TypedDict):
    items: int
    retired: int
    moved: int
    error: float
    levels: list[int]


def check_policy(policy: Policy, relations: Relations | None) -> None:
    """Refuse a policy that lacks what it needs."""
    if policy.name == "i2i" and relations is None:
        raise InputError(f"The policy {policy} needs co-occurring items. Give them with `log=` or `pairs=`.")


def warn_of_small_space(levels: Sequence[int], policy: Policy, items: int) -> None:
    """Warn if there are more items than the levels have room for."""
    room = policy.count_room(levels)
    if room < items:
        logger.warning(
            "WARNING: %s under %s has room for %s items, and there are %s. Use more or larger `levels=`.",
            format_levels(levels),
            policy,
            f"{room:,}",
            f"{items:,}",
        )


def require_room(job: Job, out: Path, vectors: VectorTable, published: int, sample_size: int) -> None:
    """Refuse a build or an append on disk that cannot fit."""
    items = vectors.rows + published
    vector_bytes = 4 * vectors.width
    sample_bytes = vector_bytes * min(sample_size, items)
    shard_bytes = vector_bytes * min(vectors.rows, vectors.shard_rows)
    resolved_at_once = min(items, job.shard_rows(SID_ROWS) or items)
    job.require_room(
        f"Assigning SIDs to {items:,} items",
        memory=6 * sample_bytes + 8 * shard_bytes + _BYTES_TO_RESOLVE_A_ROW * resolved_at_once,  # with working copies
        work=vectors.rows * (vector_bytes + 30) + items * 170,
        outputs={out: items * 40 + sample_bytes},
        advice="Lower `sample=` or `scaling(shard_rows=)`.",
    )


def assign_codes(job: Job, bundle: PartitionedBundle, update: Update) -> Assigned:
    """Apply an update to a bundle. The result can be read for as long as the job is running."""
    before = bundle.head
    published = bundle.table.store(job, "Reading the table")
    retired = bundle.retired.store(job, "Reading retired items")
    shared = _Shared(update, before, published, retired, hash_ids(update.retire), checks_memory=job.on_disk)

    most_rows = update.vectors.count + bundle.table.rows + bundle.retired.rows
    # A partition must be small enough both for its vectors and for its SIDs.
    ranges = max(update.vectors.ranges, job.key_ranges(most_rows, SID_ROWS), key=len)
    encoded = job.step("Encoding", _encode_partition, ranges, shared)
    counts = _sum_counts([shard.summary["counts"] for shard in encoded])
    items = bundle.table.rows + counts["added"] + counts["returned"] - counts["retired"]
    if not items:
        raise InputError("That would retire every item of the table.")

    ranges = job.key_ranges(sum(shard.summary["rows"] for shard in encoded), SID_ROWS)
    resolved = job.step("Resolving collisions", _resolve_partition, ranges, _Coded(shared, rows_in(encoded, "coded")))
    added = max(counts["added"], 1)
    return Assigned(
        _assemble_bundle(job, shared, resolved, has_new_items=counts["added"] > 0),
        counts,
        mse_before_collisions=sum(shard.summary["error"] for shard in encoded) / added,
        mse=sum(shard.summary["error"] for shard in resolved) / added,
        old_first_codes=np.sum([shard.summary["old_first_codes"] for shard in encoded], axis=0),
        new_first_codes=np.sum([shard.summary["new_first_codes"] for shard in encoded], axis=0),
        rows=rows_in(resolved, "table"),
    )


def _sum_counts(parts: Sequence[ChangeCounts]) -> ChangeCounts:
    return ChangeCounts(
        added=sum(part["added"] for part in parts),
        returned=sum(part["returned"] for part in parts),
        retired=sum(part["retired"] for part in parts),
        already_there=sum(part["already_there"] for part in parts),
        unknown_retirements=sum(part["unknown_retirements"] for part in parts),
        changed_vectors=sum(part["changed_vectors"] for part in parts),
    )


def _encode_partition(store: Store, keys: KeyRange, shared: _Shared) -> _Encoded:
    """Decide what becomes of each item in a range of ids, and give the new ones their nearest codes."""
    update = shared.update
    before = shared.before
    published = _read_sids(shared.published, keys, before.table)
    retired = _read_sids(shared.retired, keys, before.table)
    retire = update.retire.filter(is_in_range(shared.retire_keys, keys))
    with_vector = update.vectors.read_rows(keys)
    given = select_rows(with_vector, ~is_among(with_vector.ids, retire))

    is_leaving = is_among(published.ids, retire)
    if update.retire_missing:
        is_leaving = is_leaving | ~is_among(published.ids, with_vector.ids)
    is_returning = is_among(retired.ids, given.ids)
    is_published = is_among(given.ids, published.ids)
    new = select_rows(given, ~is_published & ~is_among(given.ids, retired.ids))
    if len(new):
        check_policy(before.policy, update.relations)

    vectors = update.vectors.label(new)
    codes = _encode(update, vectors, keys)
    errors = checked.measure_errors(update.quantizer, vectors, codes)
    room_for_suffix = len(before.table.levels) - len(before.levels)
    new_columns: dict[str, np.ndarray] = {
        "codes": np.pad(codes.astype(np.int32), ((0, 0), (0, room_for_suffix))),
        "state": np.full(len(new), _State.NEW, np.int8),
        "error": errors,
        "vector place": new[PLACE],
    }
    rows = Rows.concatenate(
        [
            Rows(new.keys, new_columns, new.texts),
            _set_states(published, np.where(is_leaving, _State.RETIRED, _State.STAYING)),
            _set_states(retired, np.where(is_returning, _State.RETURNED, _State.RETIRED)),
        ]
    )
    store.put_rows("coded", Rows(_hash_rivals(before, rows["codes"]), {**rows.arrays, "hash": rows.keys}, rows.texts))

    is_known = is_among(retire, rows.ids) | is_among(retire, with_vector.ids)
    counts = ChangeCounts(
        added=len(new),
        returned=int(is_returning.sum()),
        retired=int(is_leaving.sum()),
        already_there=int(is_published.sum()),
        unknown_retirements=int((~is_known).sum()),
        changed_vectors=_count_changed_vectors(before.sample, given, is_published),
    )
    return _Encoded(
        counts=counts,
        rows=len(rows),
        error=float(errors.sum()),
        old_first_codes=np.bincount(published["codes"][:, 0], minlength=before.levels[0]).tolist(),
        new_first_codes=np.bincount(codes[:, 0], minlength=before.levels[0]).tolist(),
    )


def _read_sids(stored: StoredRows, keys: KeyRange, like: SemanticIds) -> Rows:
    if stored:
        return stored.read(keys, "id", "codes")
    return Rows(np.empty(0, np.uint64), {"codes": like.codes[:0].astype(np.int32)}, {"id": like.ids[:0]})


def _encode(update: Update, vectors: ItemVectors, keys: KeyRange) -> Ints:
    """Encode the new items of a range. Those that the fit has encoded already are the first."""
    if update.known_codes is None:
        return checked.encode(update.quantizer, vectors)
    known = update.known_codes["codes"][is_in_range(update.known_codes.keys, keys)]
    return np.vstack([known, checked.encode(update.quantizer, vectors.take(slice(len(known), None)))])


def _set_states(rows: Rows, states: Ints) -> Rows:
    """Give items that have a SID the same columns as the new ones."""
    columns = {
        "codes": rows["codes"],
        "state": states.astype(np.int8),
        "error": np.zeros(len(rows)),
        "vector place": np.zeros(len(rows), np.int64),
    }
    return Rows(rows.keys, columns, rows.texts)


def _hash_rivals(bundle: SidBundle, codes: Ints) -> Hashes:
    """Give one key to the items that compete for room. Under a cap they may move to any last code of their prefix."""
    depth = len(bundle.levels) if bundle.policy.cap is None else len(bundle.levels) - 1
    hashes = np.zeros(len(codes), np.uint64)
    for column in codes[:, :depth].T:
        hashes = mix(hashes ^ column.astype(np.uint64))
    return hashes


def _count_changed_vectors(sample: ItemVectors, given: Rows, is_published: Bools) -> int:
    """Count the sampled items that came with another vector than before."""
    candidates = np.flatnonzero(is_published)
    if not len(candidates):
        return 0
    sample_rows = find_indices(sample.ids, given.ids[candidates])
    is_sampled = sample_rows != NO_ITEM
    old = sample.values[sample_rows[is_sampled]]
    new = given["vector"][candidates[is_sampled]]
    differing = np.flatnonzero(hash_vectors(old) != hash_vectors(new))
    gaps = np.linalg.norm(old[differing] - new[differing], axis=1)
    return int((gaps > _ROUNDING * np.linalg.norm(old[differing], axis=1)).sum())


@dataclass(frozen=True, eq=False)
class _Coded:
    """What the second step reads: every item, under the hash of its prefix."""

    shared: _Shared
    rows: StoredRows


def _resolve_partition(store: Store, keys: KeyRange, coded: _Coded) -> _Resolved:
    """Apply the collision policy to the new items of some prefixes."""
    shared = coded.shared
    if shared.checks_memory:
        count = len(coded.rows.read(keys))
        require_memory(
            f"Resolving the collisions of {count:,} items at once",
            count * _BYTES_TO_RESOLVE_A_ROW,
            "The items of one prefix go together: use more or larger `levels=`.",
        )
    rows = coded.rows.read(keys, "id", "hash", "codes", "state", "error", "vector place")
    rows = replace(rows, keys=rows["hash"]).in_hash_order()
    is_new = rows["state"] == _State.NEW
    is_retired = rows["state"] == _State.RETIRED
    new = select_rows(rows, is_new)
    # A retired item frees its room under a cap, but keeps its suffix: to an older model, that SID is still the item.
    takes_room = ~is_new if shared.before.table.has_suffix else ~is_new & ~is_retired
    assigned = _apply_policy(shared, new, select_rows(rows, takes_room))

    depth = len(shared.before.levels)
    errors = new["error"].copy()
    moved = np.flatnonzero(assigned.codes[:, depth - 1] != new["codes"][:, depth - 1])
    for part in chunks(len(moved), _VECTORS_AT_ONCE):
        vectors = shared.update.vectors.fetch(new["vector place"][moved[part]])
        errors[moved[part]] = shared.update.quantizer.errors(vectors, assigned.codes[moved[part], :depth])

    codes = rows["codes"].copy()
    codes[is_new] = assigned.codes
    result = Rows(rows.keys, {"codes": codes, "state": rows["state"]}, rows.texts)
    store.put_rows("table", select_rows(result, ~is_retired))
    store.put_rows("retired", select_rows(result, is_retired))
    return _Resolved(
        items=int((~is_retired).sum()),
        retired=int(is_retired.sum()),
        moved=len(moved),
        error=float(errors.sum()),
        levels=list(assigned.levels),
    )


def _apply_policy(shared: _Shared, new: Rows, published: Rows) -> SemanticIds:
    update = shared.update
    before = shared.before

    def find_alternatives(rows: Ints, count: int) -> Ints:
        vectors = update.vectors.fetch(new["vector place"][rows])
        return checked.find_alternatives(update.quantizer, vectors, new["codes"][rows, : len(before.levels) - 1], count)

    pairs = None
    if before.policy.name == "i2i" and update.relations is not None:
        pairs = update.relations.among(pl.concat([new.ids, published.ids])).training
    nearest = SemanticIds(new.ids, new["codes"][:, : len(before.levels)], before.levels)
    preferences = Preferences(new["error"], find_alternatives, pairs)
    return resolve_collisions(before.policy, nearest, before.record.seed, preferences, published["codes"])


def _assemble_bundle(
    job: Job, shared: _Shared, resolved: Sequence[Shard[_Resolved]], has_new_items: bool
) -> PartitionedBundle:
    before = shared.before
    update = shared.update
    lineage = before.table.lineage
    if has_new_items:
        lineage = lineage.including(*update.vectors.empty.lineage.behaviour)
        if before.policy.name == "i2i" and update.relations is not None:
            lineage = lineage.including(update.relations.behaviour)
    # Only a suffix level can grow.
    levels = np.max([before.table.levels, *(shard.summary["levels"] for shard in resolved)], axis=0)
    metadata = TableMetadata(lineage, tuple(levels.tolist()), before.table.has_suffix)

    stored = rows_in(resolved, "table")
    table = SidTable.from_store(job, stored, sum(shard.summary["items"] for shard in resolved), metadata)
    retired_count = sum(shard.summary["retired"] for shard in resolved)
    retired = SidTable.from_store(job, rows_in(resolved, "retired"), retired_count, metadata)

    size = before.record.sample_size
    first_keys = find_first_keys(stored, table.rows, size)
    first = stored.read(first_keys, "id", "codes", "state").in_hash_order().take(slice(size))
    sample = _update_sample(before.sample, first, update.vectors.read_rows(first_keys))
    head = replace(
        before,
        table=table.label(SidRows(first.ids, first["codes"]).take(slice(len(sample)))),
        retired=retired.label(),
        sample=sample,
        record=replace(before.record, moved=before.record.moved + sum(shard.summary["moved"] for shard in resolved)),
    )
    return PartitionedBundle(head, table, retired)


def _update_sample(old: ItemVectors, first: Rows, given: Rows) -> ItemVectors:
    """Collect the vectors of a table's first items, up to the first whose vector is not known.

    An item that stays keeps the vector that it was encoded from, even if it came with another.
    """
    is_staying = first["state"] == _State.STAYING
    if not is_staying.any() and given.ids[: len(first)].equals(first.ids):  # as in a build, which needs no copy
        return replace(old, ids=first.ids, values=given["vector"][: len(first)])
    rows = np.where(is_staying, find_indices(old.ids, first.ids), find_indices(given.ids, first.ids))
    unknown = np.flatnonzero(rows == NO_ITEM)
    size = int(unknown[0]) if len(unknown) else len(rows)
    rows = rows[:size]
    is_staying = is_staying[:size]
    values: Floats = np.empty((size, old.width), np.float32)
    values[is_staying] = old.values[rows[is_staying]]
    values[~is_staying] = given["vector"][rows[~is_staying]]
    return replace(old, ids=first.ids[:size], values=values)
