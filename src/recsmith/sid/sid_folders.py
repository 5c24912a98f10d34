"""`sid build` and `sid append`, from files to a bundle's folder: in memory, or shard by shard if they are large."""

from collections.abc import Iterable, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from recsmith.core.errors import InputError
from recsmith.core.hashing import fingerprint
from recsmith.core.quantizer import Quantizer
from recsmith.data.items import read_item_ids
from recsmith.data.related import Log, Related
from recsmith.data.sid_tables import BUNDLE_TABLE
from recsmith.data.vector_files import VectorFiles
from recsmith.evaluation.metrics import check_cutoffs
from recsmith.io.folders import SID_BUNDLE
from recsmith.io.tables.columns import ITEM_KEY
from recsmith.io.tables.reader import first_batch
from recsmith.io.tables.request import Request
from recsmith.parallel.job import Job
from recsmith.parallel.sizing import size_of, streams
from recsmith.sid import commands as sids
from recsmith.sid import large_tables
from recsmith.sid.building import check_policy
from recsmith.sid.bundle import BuildRecord, SidBundle
from recsmith.sid.large_inspection import inspect_in_shards
from recsmith.sid.policy import Policy
from recsmith.sid.quantizers.base import BuiltInQuantizer


def build_sids_into(
    vectors: str | Path,
    out: str | Path,
    *,
    levels: str | Sequence[int] | None = None,
    quantizer: str | Quantizer = "rq-kmeans",
    collisions: str = "suffix",
    log: Log | None = None,
    pairs: str | Path | None = None,
    seed: int = 0,
    sample: int | None = None,
    k: Sequence[int] = sids.DEFAULT_CUTOFFS,
    items: str | Path | None = None,
    overwrite: bool = False,
    **settings: Any,
) -> dict[str, Any]:
    """`build_sids` at any size: writes the bundle to `out`, and returns what `inspect_sids` says of it."""
    out = Path(out).expanduser()
    cutoffs = check_cutoffs(k)
    policy = Policy.parse(collisions)
    chosen, size = sids.chosen_quantizer(quantizer, levels, seed, sample, settings)
    if items is not None:  # now, so that a faulty file wastes no build
        first_batch(items, Request([ITEM_KEY]))
    if not streams(vectors):
        SID_BUNDLE.check_free(out, overwrite)
        related = Related.read(log, pairs)
        given = sids.as_vectors(vectors)
        bundle = sids.built(given, chosen, policy, seed, size, related)
        bundle.save(out, overwrite=overwrite)
        figures = sids.inspected(bundle, None, given, related, cutoffs)
        record = bundle.record
    else:
        related = Related.read(log, pairs)
        origin = VectorFiles.at(vectors)
        check_policy(policy, related.relations is not None)
        record = BuildRecord(str(policy), seed, size, items=0, mse=0, mse_before_collisions=0, moved=0)
        recipe = chosen.settings.model_dump(mode="json") if isinstance(chosen, BuiltInQuantizer) else None
        key = type(chosen).__name__, list(chosen.levels), recipe, asdict(record), related.fingerprint, cutoffs
        job = Job([vectors], key, out, resumes=recipe is not None)  # a user's own quantizer cannot be told from another
        SID_BUNDLE.check_free(out, overwrite or job.was_publishing)
        large_tables.check_room(job, out, origin, 0, size, origin.width)
        with job.running():
            record = large_tables.build(job, origin, chosen, record, related, out)
            figures = inspect_in_shards(job, out, None, vectors if related.relations else None, related, cutoffs)
        if figures["variance_explained"] is not None and figures["mse"]:  # from the sample's error to every item's
            figures["variance_explained"] = 1 - (1 - figures["variance_explained"]) * record.mse / figures["mse"]
        figures["mse"] = record.mse
        sids.warn_of_problems(figures)
    return sids.with_titles(figures, items) | {"mse_before_collisions": record.mse_before_collisions, "out": str(out)}


def append_sids_into(
    bundle: str | Path,
    vectors: str | Path | None = None,
    *,
    retire: str | Path | Iterable[str | int] = (),
    retire_missing: bool = False,
    log: Log | None = None,
    pairs: str | Path | None = None,
    refit: bool = True,
    out: str | Path | None = None,
    overwrite: bool = False,
) -> dict[str, Any]:
    """`append_sids` at any size: replaces the bundle's folder, or writes `out`. `retire` is a file, or the ids."""
    folder = Path(bundle).expanduser()
    target = Path(out or bundle).expanduser()
    SID_BUNDLE.read(folder)
    leaving = sids.ids_to_retire(read_item_ids(retire) if isinstance(retire, str | Path) else retire)
    if retire_missing and vectors is None:
        raise InputError(sids.NEEDS_ALL_VECTORS)
    with SID_BUNDLE.claimed(folder):
        if not streams(vectors, folder / BUNDLE_TABLE):
            SID_BUNDLE.check_free(target, overwrite or out is None)
            options: dict[str, Any] = {"retire_missing": retire_missing, "log": log, "pairs": pairs, "refit": refit}
            after, report = sids.append_sids(SidBundle.load(folder), vectors, retire=leaving, **options)
            if out is not None or report["added"] or report["returned"] or report["retired"]:
                after.save(target, overwrite=True)
            return report | {"out": str(target)}
        related = Related.read(log, pairs)
        origin = None if vectors is None else VectorFiles.at(vectors)
        job = Job([vectors, folder], ("append", fingerprint(leaving), retire_missing, related.fingerprint), target)
        SID_BUNDLE.check_free(target, overwrite or out is None or job.was_publishing)
        before = SidBundle.first_rows(folder)
        published = size_of(folder / BUNDLE_TABLE).rows
        large_tables.check_room(job, target, origin, published, before.record.sample_size, before.sample.width)
        with job.running():
            flags = {"retire_missing": retire_missing, "refit": refit}
            report = large_tables.append(job, folder, origin, leaving, related, target, **flags)
    return sids.with_verdict(report) | {"out": str(target)}
