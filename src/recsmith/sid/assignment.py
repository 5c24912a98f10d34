"""Giving SIDs to more items than fit in memory. A build is an append to an empty table.

Items are encoded by ranges of their ids' hashes, and collisions are resolved by ranges of their prefixes' hashes, with
the functions that do both in memory. So the table is the same, however the work is cut.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from recsmith.core.arrays import Floats, Ints, chunks
from recsmith.core.hashing import Hashes, hash_ids, mix
from recsmith.core.item_vectors import ItemVectors
from recsmith.core.pairs import Relations
from recsmith.core.quantizer import Quantizer
from recsmith.core.semantic_ids import SemanticIds
from recsmith.parallel.job import Job, files_in
from recsmith.parallel.sizing import require_memory
from recsmith.parallel.spill import PLACE, KeyRange, Rows, even_ranges, fetch, read_rows
from recsmith.sid.appending import Changes, changes_to
from recsmith.sid.collisions import Preferences, resolve
from recsmith.sid.encoded import Encoded, checked_alternatives
from recsmith.sid.policy import Policy
from recsmith.sid.spilled import SpilledVectors, coded_rows

_NEW, _STAYING, _RETIRED = range(3)
_VECTORS_AT_ONCE = 1 << 14
_BYTES_TO_RESOLVE_A_ROW = 400


@dataclass(frozen=True, eq=False)
class Placing:
    quantizer: Quantizer
    policy: Policy
    seed: int
    vectors: SpilledVectors | None
    no_vectors: ItemVectors
    """An empty table of their width."""
    relations: Relations | None = None
    published: Sequence[Path] = ()
    retired: Sequence[Path] = ()
    leaving: Sequence[Path] = ()
    """The spilled ids of the items to retire."""
    retire_missing: bool = False

    def table(self, ids: pl.Series, codes: Ints) -> SemanticIds:
        """A suffix level is as large as its codes need."""
        levels = tuple(self.quantizer.levels)
        has_suffix = self.policy.name == "suffix"
        suffix = (int(codes[:, -1].max(initial=0)) + 1,) if has_suffix else ()
        return SemanticIds(ids, codes, (*levels, *suffix), has_suffix=has_suffix)

    def read_table(self, files: Sequence[Path], keys: KeyRange) -> SemanticIds:
        if not files:
            depth = len(self.quantizer.levels) + (self.policy.name == "suffix")
            return self.table(self.no_vectors.ids, np.empty((0, depth), np.int64))
        rows = read_rows(files, keys, "id", "codes").in_hash_order()
        return self.table(rows.ids, rows["codes"])

    def changes(self, keys: KeyRange) -> tuple[Changes, Ints]:
        """What happens to the items of a range, and where the new ones' vectors are stored."""
        given, stored = self.vectors.read(keys) if self.vectors else (self.no_vectors, None)
        leaving = read_rows(self.leaving, keys, "id").ids.unique() if self.leaving else self.no_vectors.ids
        tables = (self.read_table(files, keys) for files in (self.published, self.retired))
        changes = changes_to(*tables, vectors=given, retire=leaving, retire_missing=self.retire_missing)
        return changes, np.empty(0, np.int64) if stored is None else stored[PLACE][changes.new_rows]


@dataclass(frozen=True, eq=False)
class Placed:
    placing: Placing
    files: Sequence[Path]
    retired_files: Sequence[Path]
    totals: Counter[str]
    """Counts, and sums of squared errors."""
    first_codes: tuple[Ints, Ints]
    """How many published items, and how many new ones, have each."""
    levels: tuple[int, ...]

    def parts(self, retired: bool = False) -> Iterator[SemanticIds]:
        """The table, in hash order."""
        files, count = (self.retired_files, self.totals["gone"]) if retired else (self.files, self.totals["items"])
        return (self.placing.read_table(files, keys) for keys in even_ranges(count, coded_rows()))


def place(job: Job, placing: Placing, rows: int) -> Placed:
    """`rows` is how many vectors and SIDs there are at most."""
    size = placing.vectors.origin.shard_rows if placing.vectors else coded_rows()
    count = max(placing.vectors.count if placing.vectors else 0, rows * size // coded_rows())
    encoded = job.step("Encoding", _encode, even_ranges(count, size), placing)
    shared = placing, files_in(encoded, "*.rows")
    resolved = job.step("Resolving collisions", _resolve, even_ranges(rows, coded_rows()), shared)
    totals: Counter[str] = Counter()
    for shard in (*encoded, *resolved):
        totals.update(shard.summary["totals"])
    old, new = (np.sum([shard.summary[name] for shard in encoded], axis=0) for name in ("old codes", "new codes"))
    levels = tuple(np.max([shard.summary["levels"] for shard in resolved], axis=0).tolist())
    return Placed(
        placing, files_in(resolved, "table.rows"), files_in(resolved, "retired.rows"), totals, (old, new), levels
    )


def _hashes_of(codes: Ints) -> Hashes:
    hashes = np.zeros(len(codes), np.uint64)
    for column in codes.T:
        hashes = mix(hashes ^ column.astype(np.uint64))
    return hashes


def _encode(out: Path, keys: KeyRange, placing: Placing) -> dict[str, Any]:
    changes, places = placing.changes(keys)
    new = Encoded.by(changes.new, placing.quantizer)
    levels = placing.quantizer.levels
    tables = new.table, changes.staying, changes.retired
    depth = changes.staying.codes.shape[1]
    others = len(changes.staying) + len(changes.retired)
    codes = np.vstack([np.pad(table.codes, ((0, 0), (0, depth - table.codes.shape[1]))) for table in tables])
    columns: dict[str, Any] = {
        "codes": codes.astype(np.int32),
        "state": np.repeat(np.array([_NEW, _STAYING, _RETIRED], np.int8), list(map(len, tables))),
        "error": np.pad(new.errors, (0, others)),
        "vector": np.pad(places, (0, others)),
    }
    # A cap lets an item move to any last code of its prefix, so a prefix stays in one part.
    together = codes[:, : len(levels) - (placing.policy.cap is not None)]
    Rows(_hashes_of(together), columns, {"id": pl.concat([table.ids for table in tables])}).write(out / "coded.rows")
    old_codes, new_codes = (np.bincount(each.codes[:, 0], minlength=levels[0]) for each in (changes.before, new.table))
    totals = changes.counts | {"error before": float(new.errors.sum())}
    return {"totals": totals, "old codes": old_codes.tolist(), "new codes": new_codes.tolist()}


def _resolve(out: Path, keys: KeyRange, shared: tuple[Placing, Sequence[Path]]) -> dict[str, Any]:
    placing, files = shared
    quantizer = placing.quantizer
    count = len(read_rows(files, keys))
    require_memory(
        f"Resolving the collisions of {count:,} items at once",
        count * _BYTES_TO_RESOLVE_A_ROW,
        "The items of one prefix go together: use more or larger --levels.",
    )
    rows = read_rows(files, keys, "id", "codes", "state", "error", "vector")
    rows = replace(rows, keys=hash_ids(rows.ids)).in_hash_order()
    new, staying, retired = (rows.take(np.flatnonzero(rows["state"] == each)) for each in (_NEW, _STAYING, _RETIRED))
    nearest = SemanticIds(new.ids, new["codes"][:, : len(quantizer.levels)], tuple(quantizer.levels))

    def vectors(chosen: Ints) -> Floats:
        return fetch(placing.vectors.files if placing.vectors else (), new["vector"][chosen], "vector")

    pairs = None
    if placing.policy.name == "i2i" and placing.relations is not None:
        pairs = placing.relations.among(pl.concat([new.ids, staying.ids])).training
    preferences = Preferences(new["error"], lambda each, k: checked_alternatives(quantizer, vectors(each), k), pairs)
    published = np.vstack([staying["codes"], *[retired["codes"]] * (placing.policy.name == "suffix")])
    placed = resolve(placing.policy, nearest, placing.seed, preferences, published)
    codes = placed.without_suffix().codes
    errors = new["error"].copy()
    moved = np.flatnonzero(codes[:, -1] != nearest.codes[:, -1])
    for part in chunks(len(moved), _VECTORS_AT_ONCE):
        errors[moved[part]] = quantizer.errors(vectors(moved[part]), codes[moved[part]])

    table = np.vstack([placed.codes, staying["codes"]]).astype(np.int32)
    ids = pl.concat([new.ids, staying.ids])
    Rows(np.concatenate([new.keys, staying.keys]), {"codes": table}, {"id": ids}).write(out / "table.rows")
    Rows(retired.keys, {"codes": retired["codes"]}, retired.texts).write(out / "retired.rows")
    totals = {"items": len(ids), "gone": len(retired), "moved": len(moved), "error": float(errors.sum())}
    return {
        "totals": totals | {"id bytes": int(ids.str.len_bytes().to_numpy().sum(dtype=np.int64))},
        "levels": placed.levels,
    }
