"""The long steps of `embed`: the sample is encoded, the fusion is fitted on it, and every item is fused."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import polars as pl
from typing_extensions import TypedDict

from recsmith.core.errors import InputError
from recsmith.core.hashing import hash_ids, hash_order
from recsmith.core.item_vectors import ItemVectors
from recsmith.core.pairs import Relations
from recsmith.core.progress import logger
from recsmith.core.spectral import embed_pairs
from recsmith.data.item_fields import ItemFields
from recsmith.data.items import choose_text_columns
from recsmith.data.relations import Related
from recsmith.embedding.contrast import split_pairs, train_fusion
from recsmith.embedding.counts import Counts, add_counts, warn_of_missing, warn_of_unread
from recsmith.embedding.fusion import Fusion, FusionManifest
from recsmith.embedding.inputs import Inputs
from recsmith.embedding.modalities import EncodedItems, ItemEncoder, find_lack
from recsmith.embedding.partitions import Part
from recsmith.embedding.result import FusionTraining
from recsmith.embedding.settings import EmbedSettings
from recsmith.embedding.side import describe_fields, find_decimal_marks
from recsmith.nn.encoders import releasing_encoders
from recsmith.nn.hardware import resolve_device
from recsmith.parallel.jobs import Job
from recsmith.parallel.process_group import ProcessGroup
from recsmith.parallel.rows import KeyRange
from recsmith.parallel.store import Shard, Store, frames_in
from recsmith.parallel.workers import Need


@dataclass(frozen=True, eq=False)
class Recipe:
    """What the caller of `embed` asked for."""

    settings: EmbedSettings
    fusion: Fusion | None
    """A finished fusion to apply, or None to fit one."""
    related: Related
    cache: Path
    group: ProcessGroup


@dataclass(frozen=True, eq=False)
class Embedded:
    """The vectors of all the items, still in the job's store, with what went into them."""

    shards: Sequence[Shard[Counts | None]]
    fusion: Fusion
    counts: Counts
    training: FusionTraining | None

    def read_vectors(self) -> Iterator[pl.DataFrame]:
        """Yield `item_id, embedding` in hash order, a partition at a time."""
        return frames_in(self.shards, "vectors")


@releasing_encoders()
def embed_items(job: Job, inputs: Inputs, recipe: Recipe) -> Embedded:
    """Give every item a vector, and warn once of whatever the items lack."""
    recipe.related.check(inputs.lineage)
    encoder, relations = _study_sample(job, inputs, recipe)
    if recipe.fusion is not None:
        encoder = replace(encoder, document_prompt=recipe.fusion.document_prompt)
    need: Need = "cores" if recipe.settings.device == "cpu" else "a GPU"

    sample = job.step("Encoding", _encode_part, inputs.partitioning.sample, encoder, need)
    sample_counts = add_counts(_collect_counts(sample), encoder.modalities)
    required = recipe.settings.modalities if recipe.fusion is None else ()
    lack = find_lack(sample_counts["modalities"], required, inputs.source)
    if lack is not None:
        warn_of_unread(sample_counts, inputs.source)  # which may be the cause
        raise lack

    fusion = recipe.fusion
    training = None
    if fusion is None:
        fusion, training = _fit(job, _Sample(sample, list(sample_counts["modalities"]), encoder, relations), recipe)

    tasks = [_Partition(keys, shard) for keys, shard in zip(inputs.partitioning.ranges, sample, strict=True)]
    was_trained = training is not None and training["used"]
    fusing = _Fusing(replace(encoder, settings=fusion.fitted_settings), fusion, was_trained)
    shards = job.step("Embedding", _fuse_partition, tasks, fusing, need)

    counts = add_counts([sample_counts, *_collect_counts(shards)], encoder.modalities)
    warn_of_unread(counts, inputs.source)
    warn_of_missing(counts, list(fusion.widths))
    if training is not None and not was_trained:
        logger.warning("Training on co-occurrence did not raise the validation hitrate, so it is not used.")
    return Embedded(shards, fusion, counts, training)


def _study_sample(job: Job, inputs: Inputs, recipe: Recipe) -> tuple[ItemEncoder, Relations | None]:
    """Decide from the sample how each column is read, and find the relations among its items."""
    settings = recipe.settings
    rows = inputs.fields.read(inputs.partitioning.sample)
    if rows is None:
        raise InputError(f"{inputs.source} has many rows but too few distinct items to sample. Drop its repeated rows.")
    fields = ItemFields.from_rows(rows)
    relations = recipe.related.among(fields.ids)

    if recipe.fusion is not None:
        side_fields = recipe.fusion.side_fields
    else:
        side_fields = describe_fields(fields.table) if settings.uses("side") else {}
    decimal_marks = find_decimal_marks(fields.table, side_fields)

    text_rows = None if inputs.texts is None else inputs.texts.read(inputs.partitioning.sample)
    text_roles = [] if text_rows is None else choose_text_columns(text_rows, settings.text_columns, inputs.source)

    # On disk the finished shards are what a stopped job carries on from, and its own progress bar covers them all.
    cache = None if job.on_disk else recipe.cache
    encoder = ItemEncoder(inputs, settings, side_fields, decimal_marks, text_roles, cache, quiet=job.on_disk)
    if relations is not None and settings.uses("i2i"):
        encoder = replace(encoder, i2i=_embed_co_occurrence(relations, settings))
    return encoder, relations


def _embed_co_occurrence(relations: Relations, settings: EmbedSettings) -> ItemVectors:
    """Embed the items that are in a pair to learn from. The pairs that judge the fusion have no part in it."""
    pairs = split_pairs(relations)[0]
    paired = np.unique(pairs.first)
    among_paired = pairs.renumbered(np.searchsorted(paired, np.arange(len(relations.ids))))
    return ItemVectors(relations.ids[paired], embed_pairs(among_paired, len(paired), settings.dim, settings.seed))


def _encode_part(store: Store, part: Part, encoder: ItemEncoder) -> Counts | None:
    encoded = encoder.encode(part, store)
    if encoded is None:
        return None
    items, counts = encoded
    items.put(store)
    return counts


def _collect_counts(shards: Sequence[Shard[Counts | None]]) -> list[Counts]:
    return [shard.summary for shard in shards if shard.summary is not None]


@dataclass(frozen=True, eq=False)
class _Sample:
    """The encoded items that the fusion is fitted on."""

    shards: Sequence[Shard[Counts | None]]
    modalities: Sequence[str]
    encoder: ItemEncoder
    relations: Relations | None

    def read(self) -> EncodedItems:
        stores = [shard.store for shard in self.shards if shard.summary is not None]
        return EncodedItems.concatenate([EncodedItems.get(store) for store in stores], self.modalities)


class _FitSummary(TypedDict):
    manifest: FusionManifest
    training: FusionTraining | None


def _fit(job: Job, sample: _Sample, recipe: Recipe) -> tuple[Fusion, FusionTraining | None]:
    """Fit the fusion in this process, as a step that a resumed job does not repeat."""
    inputs = sample.encoder.inputs
    for table in inputs.ready_made:
        if table.name not in sample.modalities:
            raise InputError(f"{table.source} has too few of the items for a sample of them to hold any. Leave it out.")

    def fit(store: Store) -> _FitSummary:
        items = sample.read()
        lineage = inputs.lineage
        if sample.relations is not None and "i2i" in items.blocks:
            lineage = lineage.including(sample.relations.behaviour)
        fusion = Fusion.fit_pca(items, sample.encoder.side_fields, recipe.settings, lineage)
        training = None
        if sample.relations is not None:
            prepared = fusion.prepare_inputs(items)
            fusion, training = train_fusion(fusion, prepared, sample.relations, recipe.cache, recipe.group)
        store.put_arrays("weights", fusion.weights)
        return {"manifest": fusion.manifest, "training": training}

    fitted = job.once("Fitting", fit)
    fusion = Fusion.rebuild(fitted.summary["manifest"], fitted.store.get_arrays("weights"), recipe.settings)
    return fusion, fitted.summary["training"]


@dataclass(frozen=True)
class _Partition:
    keys: KeyRange
    sample: Shard[Counts | None]
    """Its items of the sample, which are encoded already."""


@dataclass(frozen=True, eq=False)
class _Fusing:
    encoder: ItemEncoder
    fusion: Fusion
    on_device: bool
    """Whether the fusion runs on the device that it was trained on, and not on the CPU."""


def _fuse_partition(store: Store, partition: _Partition, fusing: _Fusing) -> Counts | None:
    """Store a partition's vectors, and return the counts of its items outside the sample."""
    parts = []
    if partition.sample.summary is not None:
        parts.append(EncodedItems.get(partition.sample.store))
    counts = None
    rest = fusing.encoder.encode(Part(partition.keys, in_sample=False), store)
    if rest is not None:
        items, counts = rest
        parts.append(items)
    if not parts:
        return None

    if fusing.on_device:
        fusing.fusion.network.to(resolve_device(fusing.encoder.settings.device))
    vectors = pl.concat([ItemVectors(items.ids, fusing.fusion.fuse(items)).to_frame() for items in parts])
    if len(parts) > 1:
        vectors = vectors[hash_order(vectors["item_id"], hash_ids(vectors["item_id"]))]
    store.put_frame("vectors", vectors)
    return counts
