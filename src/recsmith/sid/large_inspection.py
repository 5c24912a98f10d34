"""`sid inspect`, shard by shard. Usage is exact; the vectors are sampled, and so are the queries of hitrate."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from recsmith.core.catalogue import indices_in
from recsmith.core.errors import InputError
from recsmith.core.hashing import hash_ids, in_hash_order, mix
from recsmith.core.item_vectors import ItemVectors
from recsmith.core.pairs import Relations
from recsmith.core.semantic_ids import SemanticIds
from recsmith.data.related import Related
from recsmith.data.sid_tables import SIDS, bundle_at, code_matrix, find_shape, table_in
from recsmith.data.vector_files import VectorFiles
from recsmith.evaluation.neighbours import Probe
from recsmith.io.parquet_metadata import read_metadata
from recsmith.io.tables.reader import Piece, first_batch
from recsmith.io.tables.sources import files_of
from recsmith.parallel.job import Job, files_in
from recsmith.parallel.sizing import require_room, size_of
from recsmith.parallel.spill import EVERY_KEY, Rows, read_rows
from recsmith.sid.bundle import SidBundle
from recsmith.sid.inspection import Decoder, Evidence, Whole, are_own_vectors, hitrate_figures, inspect
from recsmith.sid.neighbourhoods import QuantizedFiles, hitrate_among
from recsmith.sid.spilled import coded_rows
from recsmith.sid.surveying import Survey, TableFiles, survey

_SAMPLE = 1 << 18


def check_room(job: Job, table: str | Path, levels: str | None, embeddings: str | Path | None) -> None:
    source = str(table_in(table))
    rows = size_of(source).rows
    depth = code_matrix(first_batch(source, SIDS), levels)[1].shape[1]
    vectors = 0 if embeddings is None else 16 * VectorFiles.at(embeddings).width * min(rows, _SAMPLE)
    memory = vectors + 2 * min(rows, 4 * coded_rows()) * 40 * depth
    require_room(f"Inspecting {rows:,} SIDs", memory, "Lower --shard-rows.", {job.folder: rows * (10 + 2 * depth)})


def inspect_in_shards(
    job: Job,
    table: str | Path,
    levels: str | None,
    embeddings: str | Path | None,
    related: Related,
    cutoffs: tuple[int, ...],
) -> dict[str, Any]:
    folder = bundle_at(table)
    source = str(table_in(table))
    bundle = folder and SidBundle.first_rows(folder)
    relations = related.relations
    origin = None if embeddings is None else VectorFiles.at(embeddings)
    sample, asked = (bundle.sample if bundle else None, None) if origin is None else _sample(job, origin, relations)
    wanted = [each.ids for each in (sample, relations) if each is not None]
    files = TableFiles(source, levels, coded_rows())
    cap = bundle.policy.cap if bundle else None
    found = survey(job, files, cap, pl.concat([pl.Series(dtype=pl.String), *wanted]).unique())
    at_hand, guessed = _rows_at_hand(found, levels)
    if sample is not None and not (sample := sample.among(at_hand.ids)):
        raise InputError(f"None of a sample of the vectors in {embeddings} is of an item in {table}.")
    among = related.among(at_hand.ids, at_hand.lineage, *([sample.lineage] if sample else []))

    def measured(decode: Decoder) -> dict[str, Any]:
        known = None if asked is None else asked.among(at_hand.ids)
        if origin is None or not known or among is None or not (pairs := among.among(known.ids).judged):
            return {}
        semantic = at_hand.without_suffix()
        rebuilt = decode(semantic.codes[indices_in(semantic.ids, known.ids)])
        quantized = QuantizedFiles(files, decode, len(semantic.levels), origin.shard_rows)
        given = hitrate_among(job, origin, known.ids, known.values, pairs, cutoffs)
        given = replace(given, sampled=given.queries < len(np.unique(among.judged.first)))
        return hitrate_figures(
            given, hitrate_among(job, quantized, known.ids, rebuilt, pairs, cutoffs), found.usage.items
        )

    figures = inspect(
        replace(bundle, table=at_hand) if bundle else at_hand,
        Evidence(sample, among, cutoffs),
        own_vectors=are_own_vectors(bundle.sample if bundle else None, sample),
        levels_guessed=guessed,
        whole=Whole(found.usage, found.examples, measured),
    )
    return figures | {"items_without_sid": found.uncoded}


def _rows_at_hand(found: Survey, levels: str | None) -> tuple[SemanticIds, bool]:
    """And whether the levels are a guess."""
    source = found.origin.source
    largest = found.usage.largest_codes
    stamp = read_metadata(files_of(Path(source).expanduser()))
    shape = find_shape(source, levels, stamp, largest, found.usage.last_level_counts)
    sizes = shape.levels
    has_suffix = shape.has_suffix
    if any(code >= size for code, size in zip(largest, sizes, strict=True)):
        raise InputError(f"{source}: its codes reach {list(largest)}, which does not fit {list(sizes)}. Give --levels.")
    ids = in_hash_order(found.wanted["item_id"])
    codes = found.wanted["codes"].to_numpy().reshape(-1, len(sizes))[indices_in(found.wanted["item_id"], ids)]
    return SemanticIds(ids, codes, sizes, stamp.lineage, has_suffix), levels is None and stamp.levels is None


def _sample(job: Job, origin: VectorFiles, relations: Relations | None) -> tuple[ItemVectors, ItemVectors]:
    """A random sample of the vectors; and those of enough items to ask, with their related ones."""
    ids = pl.Series(dtype=pl.String)
    if relations is not None:
        queries = np.unique(relations.judged.first)
        chosen = queries[np.argsort(mix(queries.astype(np.uint64)))[: 2 * Probe.FEWEST_QUERIES]]
        ids = relations.ids.gather(np.union1d(chosen, relations.judged.second[np.isin(relations.judged.first, chosen)]))
    highest = min(EVERY_KEY[1], 2**64 * _SAMPLE // max(size_of(origin.source).rows, 1))
    files = files_in(job.step("Sampling vectors", _collect, origin.pieces, (origin, highest, ids)), "*.rows")
    rows = read_rows(files, EVERY_KEY, "id", "vector")
    vectors = ItemVectors.checked(rows.ids, rows["vector"], origin.source, origin.lineage)
    return vectors.take(slice(int((rows.keys <= highest).sum()))), vectors.among(ids)


def _collect(out: Path, piece: Piece, shared: tuple[VectorFiles, int, pl.Series]) -> None:
    origin, highest, ids = shared
    for number, vectors in enumerate(origin.batches(piece)):
        rows = Rows(hash_ids(vectors.ids), {"vector": vectors.values}, {"id": vectors.ids})
        kept = (rows.keys <= highest) | vectors.ids.is_in(ids.implode()).to_numpy()
        rows.take(np.flatnonzero(kept)).write(out / f"{number:06d}.rows")
