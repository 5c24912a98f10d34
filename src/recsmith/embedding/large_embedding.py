"""`embed`, shard by shard: items are dealt into parts by the hashes of their ids, and each part is a small table."""

import logging
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from recsmith.core.errors import InputError
from recsmith.core.hashing import hash_ids
from recsmith.core.lineage import Lineage
from recsmith.core.progress import logger
from recsmith.data.item_fields import IMAGE, with_image_sources
from recsmith.data.items import item_key
from recsmith.data.related import Related
from recsmith.data.vector_files import VectorFiles
from recsmith.data.vectors import VECTORS, ids_and_values
from recsmith.embedding.fusion import Fusion
from recsmith.embedding.recipe import Recipe, as_fitted
from recsmith.embedding.settings import EmbedSettings
from recsmith.io.atomic import remove
from recsmith.io.parquet_metadata import TableMetadata, write_with_metadata
from recsmith.io.tables.reader import Piece, piece_batches, pieces_of
from recsmith.io.tables.request import Request
from recsmith.io.tables.sources import Source
from recsmith.parallel.job import Job, Shard, files_in
from recsmith.parallel.scale import scale
from recsmith.parallel.sizing import require_room, size_of
from recsmith.parallel.spill import KeyRange, even_ranges

_ITEMS_IN_A_SHARD = _SAMPLE = 1 << 17
_OTHER_VALUES = 1_000
"""About as many as text, an image and side fields give an item."""
_FIT = "fit"
"""The part that the fusion is fitted on: a random sample, and the items that have related ones."""
_ROWS_IN_A_PIECE = 1 << 18


@dataclass(frozen=True, eq=False)
class _Dealing:
    ranges: Sequence[KeyRange]
    sample: KeyRange
    related: pl.Series
    settings: EmbedSettings


def _dealt(job: Job, source: str | Path, number: int, dealing: _Dealing) -> list[Shard]:
    """Table 0 is the item table, and the others hold ready-made vectors."""
    return job.step(f"Dealing table {number + 1}", _deal, pieces_of(source, _ROWS_IN_A_PIECE), (dealing, number > 0))


def _deal(out: Path, piece: Piece, shared: tuple[_Dealing, bool]) -> None:
    (dealing, ready_made) = shared
    settings = shared[0].settings
    wanted = Request(
        [item_key(settings.item_column), IMAGE.named(settings.image_column, "--image-column")], lambda _: True
    )
    ends = np.array([high for _, high in dealing.ranges], np.uint64)
    for number, table in enumerate(piece_batches(piece, VECTORS if ready_made else wanted, _ROWS_IN_A_PIECE)):
        ids = table.ids("item", complete=True)
        if ready_made:
            rows = pl.DataFrame({"item_id": ids, "embedding": ids_and_values(table, piece.path)[1]})
        else:
            if "image" in table:  # paths are from the table's own folder, which the parts are not in
                found = with_image_sources(table).frame.select(pl.struct(path="image", bytes="image bytes"))
                table = table.having("image", found.to_series())
            rows = table.having("item", ids).named()
        hashes = hash_ids(ids)
        fitted = pl.Series(hashes <= dealing.sample[1]) | ids.is_in(dealing.related.implode())
        parts = rows.with_columns(pl.Series("#part", np.searchsorted(ends, hashes))).partition_by("#part", as_dict=True)
        for (name,), part in {**parts, (_FIT,): rows.filter(fitted)}.items():
            if part.height:
                part.drop("#part", strict=False).write_parquet(out / f"{name}.{number:06d}.parquet", compression="lz4")


def _gathered(shards: Sequence[Shard], part: int | str, folder: Path) -> Path | None:
    """One part's rows as a file, or None if it has none."""
    if not (files := files_in(shards, f"{part}.*.parquet")):
        return None
    path = folder / f"{shards[0].folder.parent.name}.parquet"
    pl.concat([pl.read_parquet(file, glob=False) for file in files], how="diagonal_relaxed").write_parquet(path)
    return path


@contextmanager
def _without_notes() -> Iterator[None]:
    """What was inferred was said of the first part. Warnings still show."""
    level = logger.level
    logger.setLevel(logging.WARNING)
    try:
        yield
    finally:
        logger.setLevel(level)


def check_room(job: Job, tables: Sequence[Source], recipe: Recipe, out: Path) -> None:
    sizes = [size_of(str(table)) for table in tables]
    relations = recipe.related.relations
    rows = sizes[0].rows
    width = _OTHER_VALUES + sum(VectorFiles.at(str(table)).width for table in tables[1:])
    held = min(rows, max(scale().shard_rows or _ITEMS_IN_A_SHARD, _SAMPLE + len(relations.ids if relations else ())))
    written = 4 * rows * recipe.settings.dim
    disks = {job.folder: 2 * sum(size.bytes for size in sizes) + written, out: 2 * written}
    require_room(f"Embedding {rows:,} items", 12 * width * held, "Lower --shard-rows, or give fewer pairs.", disks)


def in_shards(job: Job, tables: Sequence[Source], recipe: Recipe, out: Path) -> dict[str, Any]:
    rows = size_of(str(tables[0])).rows
    relations = recipe.related.relations
    lineages = [VectorFiles.at(str(table)).lineage for table in tables[1:]]
    recipe.related.check(*lineages)
    ranges = even_ranges(rows, scale().shard_rows or _ITEMS_IN_A_SHARD)
    related = relations.ids if relations else None
    dealing = _Dealing(ranges, even_ranges(rows, _SAMPLE)[0], pl.Series(related, dtype=pl.String), recipe.settings)
    dealt = [_dealt(job, str(table), number, dealing) for number, table in enumerate(tables)]

    def fit(folder: Path) -> dict[str, Any]:
        items, *ready_made = (_gathered(shards, _FIT, folder) for shards in dealt)
        if items is None:
            raise InputError(f"{tables[0]} has a header but no rows.")
        model, _, result = recipe.apply(items, ready_made)
        model.lineage = model.lineage.including(*(each for lineage in lineages for each in lineage.behaviour))
        model.save(folder / "fusion", overwrite=False)
        return result

    model = recipe.fusion
    training = None
    if model is None:
        fitted = job.once("Fitting", fit)
        model = Fusion.load(fitted.folder / "fusion", {"device": recipe.settings.device})
        training = fitted.summary["training"]
    applying = Recipe(as_fitted(model), model, Related(), None)  # finished parts are kept, so no cache is needed
    shards = job.step(
        "Embedding",
        _embed_part,
        range(len(ranges)),
        (applying, dealt),
        "cores" if applying.settings.device == "cpu" else "a GPU",
    )
    lineage: Lineage = model.lineage.including(*(each for lineage in lineages for each in lineage.behaviour))
    job.begin_publishing()
    parts = (pl.read_parquet(file, glob=False) for file in files_in(shards, "vectors"))
    write_with_metadata(out, parts, TableMetadata(replace(lineage, space=model.space)))
    if recipe.fusion is None:
        model.save(out.with_suffix(".fusion"), overwrite=True)
    return _added_up([shard.summary for shard in shards if shard.summary]) | {"training": training}


def _embed_part(out: Path, part: int, shared: tuple[Recipe, list[list[Shard]]]) -> dict[str, Any] | None:
    recipe, dealt = shared
    items, *ready_made = (_gathered(shards, part, out) for shards in dealt)
    result = None
    if items is not None:
        with _without_notes():
            _, vectors, result = recipe.apply(items, ready_made, is_part=True)
        vectors.to_frame().write_parquet(out / "vectors", compression="lz4")
    for file in out.glob("*.parquet"):
        remove(file)
    return result


def _added_up(results: list[dict[str, Any]]) -> dict[str, Any]:
    having = Counter[str]()
    widths = {}
    for name, block in (pair for result in results for pair in result["modalities"].items()):
        having[name] = having[name] + block["items"]
        widths[name] = block["width"]
    totals = {key: sum(result[key] for result in results) for key in ("items", "items_without_content")}
    return (
        results[0] | totals | {"modalities": {name: {"items": having[name], "width": widths[name]} for name in having}}
    )
