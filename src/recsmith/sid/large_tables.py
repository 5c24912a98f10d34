"""`sid build` and `sid append`, shard by shard."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from safetensors.numpy import load

from recsmith.core.hashing import InParts, fingerprint, fingerprint_of_texts, hash_ids
from recsmith.core.lineage import Lineage
from recsmith.core.pairs import Relations
from recsmith.core.quantizer import Quantizer
from recsmith.core.semantic_ids import SemanticIds
from recsmith.data.related import Related
from recsmith.data.relations import relations_among
from recsmith.data.sid_tables import BUNDLE_RETIRED, BUNDLE_TABLE
from recsmith.data.vector_files import VectorFiles
from recsmith.io.folders import write_arrays
from recsmith.parallel.job import Job
from recsmith.parallel.sizing import require_room, size_of
from recsmith.parallel.spill import Rows
from recsmith.sid import drift
from recsmith.sid.appending import Appended, changed_vectors, check_some_stay, checked_quantizer, sample_after
from recsmith.sid.assignment import Placed, Placing, place
from recsmith.sid.building import check_policy, warn_of_small_space
from recsmith.sid.bundle import BuildRecord, SidBundle
from recsmith.sid.encoded import Encoded
from recsmith.sid.policy import Policy
from recsmith.sid.quantizers.base import BuiltInQuantizer
from recsmith.sid.spilled import SpilledVectors, coded_rows, first_keys, spill_table

_COUNTS = "added", "returned", "retired", "already_there", "unknown_retirements"


def check_room(job: Job, out: Path, vectors: VectorFiles | None, published: int, sample: int, width: int) -> None:
    """Memory goes to the sample, a shard of vectors and a shard of codes, with their working copies."""
    rows = 0 if vectors is None else size_of(vectors.source).rows
    shard = min(rows, vectors.shard_rows if vectors else 0)
    sampled = 4 * width * min(sample, rows + published)
    memory = 6 * sampled + 8 * 4 * width * shard + 400 * min(rows + published, coded_rows())
    disks = {job.folder: rows * (4 * width + 30) + (rows + published) * 150, out: (rows + published) * 40 + sampled}
    require_room(f"Placing {rows + published:,} items", memory, "Lower --sample or --shard-rows.", disks)


def build(
    job: Job, origin: VectorFiles, quantizer: Quantizer, record: BuildRecord, related: Related, out: Path
) -> BuildRecord:
    """`record` holds the policy, the seed and the size of the sample. Returns it complete."""
    related.check(origin.lineage)
    vectors = SpilledVectors.of(job, origin)
    policy = Policy.parse(record.collisions)
    relations = related.relations
    warn_of_small_space(quantizer.levels, policy, vectors.count)
    sample = vectors.first(record.sample_size)
    lineage = origin.lineage
    if isinstance(quantizer, BuiltInQuantizer):
        learned = relations_among(relations, sample.ids) if relations and quantizer.learns_from_pairs else None

        def fit(folder: Path) -> None:
            Encoded.by_fitting(sample, quantizer, len(sample), learned)
            write_arrays(folder / "weights", quantizer.arrays)

        quantizer.keep(load((job.once("Fitting", fit).folder / "weights").read_bytes()))
        lineage = lineage.including(learned.behaviour) if learned else lineage
    else:
        Encoded.by_fitting(sample, quantizer, len(sample))
    placing = Placing(quantizer, policy, record.seed, vectors, sample.take(slice(0)), relations)
    placed = place(job, placing, vectors.count)
    totals = placed.totals
    after, before = (totals[name] / vectors.count for name in ("error", "error before"))
    record = replace(record, items=vectors.count, moved=totals["moved"], mse=after, mse_before_collisions=before)
    head = _first_rows(placed, len(sample), _with_policy(lineage, policy, relations))
    _publish(job, SidBundle(head, head.take(slice(0)), sample, quantizer, record), placed, out)
    return record


def append(
    job: Job,
    folder: Path,
    origin: VectorFiles | None,
    leaving: pl.Series,
    related: Related,
    out: Path,
    *,
    retire_missing: bool,
    refit: bool,
) -> dict[str, Any]:
    before = SidBundle.first_rows(folder)
    relations = related.relations
    related.check(before.table.lineage, *([origin.lineage] if origin else []))
    none = before.sample.take(slice(0))
    like = none if origin is None else replace(none, values=np.empty((0, origin.width)), lineage=origin.lineage)
    quantizer = checked_quantizer(before, like)
    vectors = SpilledVectors.of(job, origin) if origin else None
    (published, kept), (retired, gone) = (spill_table(job, folder / name) for name in (BUNDLE_TABLE, BUNDLE_RETIRED))
    ids = Rows(hash_ids(leaving), texts={"id": leaving})
    listed = list(job.once("Listing retirements", lambda shard: ids.write(shard / "ids.rows")).folder.glob("*.rows"))
    placing = Placing(
        quantizer,
        before.policy,
        before.record.seed,
        vectors,
        none,
        relations,
        published,
        retired,
        listed,
        retire_missing,
    )
    placed = place(job, placing, kept + gone + (vectors.count if vectors else 0))
    totals = placed.totals
    lineage = before.table.lineage
    check_some_stay(totals["items"])
    if added := totals["added"]:
        check_policy(before.policy, relations is not None)
        warn_of_small_space(before.levels, before.policy, totals["items"])
        lineage = _with_policy(lineage.including(*like.lineage.behaviour), before.policy, relations)
    placed = replace(placed, levels=tuple(map(max, placed.levels, before.table.levels)))
    head = _first_rows(placed, before.record.sample_size, lineage)
    changes = placing.changes((0, int(hash_ids(head.ids[-1:])[0])))[0]
    record = replace(
        before.record, moved=before.record.moved + totals["moved"], appended=before.record.appended + added
    )
    after = SidBundle(head, head.take(slice(0)), sample_after(before.sample, changes, head.ids), quantizer, record)
    refits = added and refit and len(changes.new)
    report = {
        "items": totals["items"],
        **{name: totals[name] for name in _COUNTS},
        "changed_vectors": changed_vectors(before.sample, changes.given),
        "appended_since_build": record.appended,
        "drift": drift.drift(record, *placed.first_codes, totals["error before"] / added) if added else None,
        "refit": drift.refit(Appended(after, Encoded.by(changes.new, quantizer), {}), relations) if refits else None,
    }
    if out != folder or added or report["returned"] or report["retired"]:
        _publish(job, after, placed, out)
    return report


def _with_policy(lineage: Lineage, policy: Policy, relations: Relations | None) -> Lineage:
    return lineage.including(relations.behaviour) if policy.name == "i2i" and relations else lineage


def _first_rows(placed: Placed, size: int, lineage: Lineage) -> SemanticIds:
    head = placed.placing.read_table(placed.files, first_keys(placed.files, placed.totals["items"], size))
    return replace(head.take(slice(size)), levels=placed.levels, lineage=lineage)


def _publish(job: Job, bundle: SidBundle, placed: Placed, out: Path) -> None:
    def ids() -> Iterator[pl.Series]:
        return (part.ids for part in placed.parts())

    items = placed.totals["items"]
    codes = InParts(np.int64, (items, len(placed.levels)), (part.codes for part in placed.parts()))
    mark = fingerprint(fingerprint_of_texts(ids, items, placed.totals["id bytes"]), codes)
    job.begin_publishing()
    bundle.save_in_parts(out, True, mark, placed.parts(), placed.parts(retired=True))
