"""`embed`: an item table in, one vector for each item out."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from recsmith.core.errors import InputError, listed
from recsmith.core.item_vectors import ItemVectors
from recsmith.core.lineage import Lineage
from recsmith.core.progress import log as notes
from recsmith.data.download import cache_folder
from recsmith.data.item_fields import ItemFields, read_item_fields
from recsmith.data.loading import as_sources
from recsmith.data.tables.sources import Source, TableLike, source_of
from recsmith.data.vectors import write_vectors
from recsmith.embedding.contrast import train_fusion
from recsmith.embedding.fusion import Fusion, fused
from recsmith.embedding.modalities import Block, gather_blocks, require
from recsmith.embedding.settings import EmbedSettings
from recsmith.embedding.side import describe_fields
from recsmith.experiment.large_embedding import FIT, Dealing, deal, gathered, without_notes
from recsmith.experiment.relations import Log, Related
from recsmith.jobs.job import Job, Shard, files_in
from recsmith.jobs.scale import scale
from recsmith.jobs.sizing import require_room, size_of, streams
from recsmith.jobs.spill import even_ranges
from recsmith.sid.spilled import VectorFiles
from recsmith.storage.atomic import refuse_to_overwrite, remove, replacing
from recsmith.storage.folders import FUSION
from recsmith.storage.stamps import Stamp, write_stamped

_FREE_WITH_A_FUSION = {"device", "item_column", "text_columns", "image_column"}
_ITEMS_IN_MEMORY = 1_000_000
_ITEMS_IN_A_SHARD = _SAMPLE = 1 << 17
_OTHER_VALUES = 1_000
"""About as many as text, an image and side fields give an item."""


def embed(
    items: TableLike,
    out: str | Path,
    *,
    embeddings: TableLike | Sequence[TableLike] = (),
    log: Log | None = None,
    pairs: TableLike | None = None,
    fusion: str | Path | None = None,
    cache: str | Path | None = None,
    overwrite: bool = False,
    **settings: Any,
) -> dict[str, Any]:
    """Write `item_id, embedding` to a Parquet file, and the fusion that made them to a folder beside it.

    With `log` or `pairs`, the fusion learns from co-occurrence. With `fusion`, that earlier one is applied instead,
    so that new items get vectors in the same space as the old.
    """
    path, folder = Path(out), Path(out).with_suffix(".fusion")
    if path.suffix.lower() != ".parquet":
        raise InputError(f"{path}: vectors are written as Parquet. Give --out a name that ends in .parquet.")
    if fusion is not None and (log is not None or pairs is not None or settings.keys() - _FREE_WITH_A_FUSION):
        raise InputError("--fusion applies a finished fusion: it takes no --log, --pairs or other settings.")
    given = None if fusion is None else Fusion.load(Path(fusion), settings)
    options = EmbedSettings.checked(settings, "embed") if given is None else _as_fitted(given)
    tables = [source_of(items, "items"), *as_sources(embeddings, "embeddings")]
    recipe = _Recipe(
        options, given, Related.read(log, pairs), cache_folder() / "embed" if cache is None else Path(cache)
    )
    job = None
    if streams(*tables, most_rows=_ITEMS_IN_MEMORY):
        key = options.model_dump(mode="json"), given and given.space, recipe.related.fingerprint
        job = Job(list(map(str, tables)), key, path)
        overwrite |= job.was_publishing
    refuse_to_overwrite(path, overwrite)
    if given is None:
        FUSION.check_free(folder, overwrite)

    if job is not None:
        _check_room(job, tables, recipe, path)
        with job.running():
            result = _in_shards(job, tables, recipe, path)
    else:
        model, vectors, result = recipe.apply(tables[0], tables[1:])
        with replacing(path) as draft:  # the slow part first, so that the two appear together
            write_vectors(draft, vectors)
            if given is None:
                model.save(folder, overwrite)
    return {"out": str(path), "fusion": str(fusion or folder), **result}


def _as_fitted(fusion: Fusion) -> EmbedSettings:
    return fusion.settings.model_copy(update={"modalities": tuple(sorted({name.split()[0] for name in fusion.widths}))})


@dataclass(frozen=True, eq=False)
class _Recipe:
    settings: EmbedSettings
    fusion: Fusion | None
    related: Related
    cache: Path | None

    def read(self, items: Source) -> ItemFields:
        return read_item_fields(
            items, self.settings.item_column, self.settings.image_column, self.settings.side_columns
        )

    def apply(
        self, items: Source, ready_made: Sequence[Source | None], is_part: bool = False
    ) -> tuple[Fusion, ItemVectors, dict[str, Any]]:
        """To a table that fits in memory. With no fusion yet, one is fitted on it first."""
        fields, given, settings = self.read(items), self.fusion, self.settings
        relations = self.related.among(fields.ids)
        wants_side = not settings.modalities or "side" in settings.modalities
        side = given.side if given else describe_fields(fields.side) if wants_side else {}
        blocks: list[Block] = gather_blocks(fields, ready_made, side, settings, self.cache)
        if not is_part:
            require(blocks, () if given else settings.modalities, items)
        self.related.check(*(block.lineage for block in blocks))
        bare = ~np.any([np.zeros(len(fields.ids), np.bool_), *(block.present for block in blocks)], axis=0)
        if bare.any():
            notes.warning(
                "With nothing to embed, these items share one vector: %s.", listed(fields.ids.filter(bare), 5)
            )

        model = given or Fusion.untrained(blocks, side, settings)
        inputs = model.inputs(blocks, len(fields.ids))
        training = relations and train_fusion(model, inputs, relations, self.cache)
        lineage = model.lineage.including(*(each for block in blocks for each in block.lineage.behaviour))
        vectors = ItemVectors(fields.ids, fused(model.network, inputs), replace(lineage, space=model.space))
        return (
            model,
            vectors,
            {
                "items": len(vectors),
                "dim": vectors.width,
                "modalities": {
                    each.name: {"items": len(each.values), "width": each.values.shape[1]} for each in blocks
                },
                "side_fields": {name: "labels" if quantiles is None else "amount" for name, quantiles in side.items()},
                "items_without_content": int(bare.sum()),
                "training": training,
            },
        )


def _check_room(job: Job, tables: Sequence[Source], recipe: _Recipe, out: Path) -> None:
    sizes, relations = [size_of(str(table)) for table in tables], recipe.related.relations
    rows, width = sizes[0].rows, _OTHER_VALUES + sum(VectorFiles.at(str(table)).width for table in tables[1:])
    held = min(rows, max(scale().shard_rows or _ITEMS_IN_A_SHARD, _SAMPLE + len(relations.ids if relations else ())))
    written = 4 * rows * recipe.settings.dim
    disks = {job.folder: 2 * sum(size.bytes for size in sizes) + written, out: 2 * written}
    require_room(f"Embedding {rows:,} items", 12 * width * held, "Lower --shard-rows, or give fewer pairs.", disks)


def _in_shards(job: Job, tables: Sequence[Source], recipe: _Recipe, out: Path) -> dict[str, Any]:
    rows, relations = size_of(str(tables[0])).rows, recipe.related.relations
    lineages = [VectorFiles.at(str(table)).lineage for table in tables[1:]]
    recipe.related.check(*lineages)
    ranges, related = even_ranges(rows, scale().shard_rows or _ITEMS_IN_A_SHARD), relations.ids if relations else None
    dealing = Dealing(ranges, even_ranges(rows, _SAMPLE)[0], pl.Series(related, dtype=pl.String), recipe.settings)
    dealt = [deal(job, str(table), number, dealing) for number, table in enumerate(tables)]

    def fit(folder: Path) -> dict[str, Any]:
        items, *ready_made = (gathered(shards, FIT, folder) for shards in dealt)
        if items is None:
            raise InputError(f"{tables[0]} has a header but no rows.")
        model, _, result = recipe.apply(items, ready_made)
        model.lineage = model.lineage.including(*(each for lineage in lineages for each in lineage.behaviour))
        model.save(folder / "fusion", overwrite=False)
        return result

    model, training = recipe.fusion, None
    if model is None:
        fitted = job.once("Fitting", fit)
        model = Fusion.load(fitted.folder / "fusion", {"device": recipe.settings.device})
        training = fitted.summary["training"]
    applying = _Recipe(_as_fitted(model), model, Related(), None)  # finished parts are kept, so no cache is needed
    shards = job.step("Embedding", _embed_part, range(len(ranges)), (applying, dealt))
    lineage: Lineage = model.lineage.including(*(each for lineage in lineages for each in lineage.behaviour))
    job.begin_publishing()
    parts = (pl.read_parquet(file, glob=False) for file in files_in(shards, "vectors"))
    write_stamped(out, parts, Stamp(replace(lineage, space=model.space)))
    if recipe.fusion is None:
        model.save(out.with_suffix(".fusion"), overwrite=True)
    return _added_up([shard.summary for shard in shards if shard.summary]) | {"training": training}


def _embed_part(out: Path, part: int, shared: tuple[_Recipe, list[list[Shard]]]) -> dict[str, Any] | None:
    recipe, dealt = shared
    items, *ready_made = (gathered(shards, part, out) for shards in dealt)
    result = None
    if items is not None:
        with without_notes():
            _, vectors, result = recipe.apply(items, ready_made, is_part=True)
        vectors.to_frame().write_parquet(out / "vectors", compression="lz4")
    for file in out.glob("*.parquet"):
        remove(file)
    return result


def _added_up(results: list[dict[str, Any]]) -> dict[str, Any]:
    having, widths = Counter[str](), {}
    for name, block in (pair for result in results for pair in result["modalities"].items()):
        having[name], widths[name] = having[name] + block["items"], block["width"]
    totals = {key: sum(result[key] for result in results) for key in ("items", "items_without_content")}
    return (
        results[0] | totals | {"modalities": {name: {"items": having[name], "width": widths[name]} for name in having}}
    )
