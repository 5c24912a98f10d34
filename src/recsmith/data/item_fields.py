"""Reading all that an item table offers to `embed`: text, images, side fields and vectors."""

import json
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import polars as pl

from recsmith.core.arrays import Floats
from recsmith.core.catalogue import Catalogue
from recsmith.core.errors import InputError
from recsmith.core.hashing import in_hash_order
from recsmith.core.progress import logger
from recsmith.data.items import item_key, with_item_text
from recsmith.data.vectors import EMBEDDING
from recsmith.io.tables.columns import Column, plain
from recsmith.io.tables.reader import read_table
from recsmith.io.tables.request import Request
from recsmith.io.tables.sources import Source
from recsmith.io.tables.table import EXTRA, SHARD, Table

IMAGE = Column("image", ("image", "(item|product|main)?(image|img|photo|picture)s?(path|file|filename|url)?"), False)
_LABELS = "(item|product|main|sub)?(category|categories|genres?|brand|store|seller|shop|manufacturer)(id|name)?"
_SIDE = re.compile(f"{_LABELS}|(item|product|unit)?price")


@dataclass(frozen=True, eq=False)
class ItemFields:
    """One row for each distinct id, in hash order."""

    source: Source
    ids: pl.Series
    has_vectors: bool
    has_other_columns: bool
    images: list[Path | bytes | None] | None
    image_column: str | None
    side: Table
    """Its extra columns are the side fields."""

    def texts(self, item_column: str | None, columns: Sequence[str]) -> pl.Series | None:
        if not self.has_other_columns:
            return None
        return with_item_text(Catalogue(self.ids), self.source, item_column, columns)[0].texts


def read_item_fields(
    source: Source, item_column: str | None, image_column: str | None, side_columns: Sequence[str]
) -> ItemFields:
    named = [Column(EXTRA + name, ("side",)).named(name, "--side-columns") for name in side_columns]
    columns = [item_key(item_column), IMAGE.named(image_column, "--image-column"), EMBEDDING.optional(), *named]
    table = read_table(source, Request(columns, lambda _: True))
    table = table.having("item", table.ids("item", complete=True))
    side = [each.role for each in named] or [name for name in table.extras if _SIDE.fullmatch(plain(name))]
    if "image" in table:
        table = with_image_sources(table)
    cells = [name for name in ("image", "image bytes") if name in table] + sorted(side, key=plain)
    table = replace(table, frame=table.frame.with_columns(_as_text(table, name).alias(name) for name in side))
    # Of an item's several rows the fullest wins, so that their order does not matter.
    filled = pl.sum_horizontal(pl.lit(0), *(pl.col(name).is_not_null() for name in cells))
    fullest = table.frame.with_columns(filled.alias("#filled")).sort("#filled", *cells).unique("item", keep="last")
    ids = in_hash_order(table.frame["item"])
    rows = ids.to_frame("item").join(fullest, on="item", maintain_order="left")
    images = None
    if "image" in table:
        images = [data or (Path(path) if path else None) for path, data in rows["image", "image bytes"].iter_rows()]
    others = [name for name in table.extras if name not in side]
    kept = replace(table, frame=rows.drop(others))
    return ItemFields(source, ids, "embedding" in table, bool(table.extras), images, table.headings.get("image"), kept)


def _as_text(table: Table, name: str) -> pl.Series:
    if table.frame[name].dtype.is_nested():
        return pl.Series([json.dumps(cell, default=str) if cell else None for cell in table.frame[name].to_list()])
    return table.values(name)


def with_image_sources(table: Table) -> Table:
    """`image` becomes a path, from the table's own folder, and `image bytes` holds the pictures stored in it."""
    cells = table.frame["image"]
    stored = pl.Series([None] * len(table), dtype=pl.Binary)
    if isinstance(cells.dtype, pl.List):
        cells = cells.list.first()
    if isinstance(cells.dtype, pl.Struct) and {"bytes", "path"} <= set(cells.struct.fields):  # as Hugging Face has it
        cells, stored = cells.struct.field("path"), cells.struct.field("bytes")
    elif cells.dtype == pl.Binary:
        cells, stored = stored.cast(pl.String), cells
    names = [next(iter(_elements(cell)), None) for cell in table.having("image", cells).values("image")]
    remote = [bool(re.match(r"[a-z][a-z0-9+.-]+://", name or "", re.IGNORECASE)) for name in names]
    if any(remote):
        logger.warning("%s: %s images are addresses, which are never fetched. Give paths.", table.files[0], sum(remote))
    shards = table.frame[SHARD] if SHARD in table else [0] * len(table)
    paths = [
        None if far or not name else str(table.files[shard].parent / Path(name.replace("\\", "/")).expanduser())
        for name, far, shard in zip(names, remote, shards, strict=True)
    ]
    return table.having("image", pl.Series(paths, dtype=pl.String)).having("image bytes", stored)


def _elements(cell: object) -> list[str]:
    if isinstance(cell, str) and cell.startswith("["):
        with suppress(ValueError, RecursionError):
            cell = json.loads(cell)
    if isinstance(cell, list):
        return [element for part in cell for element in _elements(part)]
    return [] if cell is None else [str(cell)]


def side_labels(table: Table, name: str) -> list[list[str]]:
    """Each item's labels, without case or spacing. A cell may hold several, as a list or between `|` or `>`."""
    cells = table.frame[name].str.normalize("NFKC")
    parts = ([part for each in _elements(cell) for part in re.split(r"[|>]", each)] for cell in cells)
    return [
        sorted({re.sub(r"^(\d+)\.0$", r"\1", " ".join(part.casefold().split())) for part in each} - {""})
        for each in parts
    ]


def side_numbers(table: Table, name: str) -> Floats:
    """Each item's amount, without its currency. NaN where it has none, or the cell is not one number."""
    cells = table.texts(name).str.normalize("NFKC").str.replace_all(r"\p{Sc}|\b[A-Z]{3}\b", "").str.strip_chars()
    single = cells.str.contains(r"^[+\u2212-]?[\d.,\s'\u2019]*\d([eE][+-]?\d+)?$").fill_null(False)
    return table.having(name, cells.set(~single, None)).numbers(name).fill_null(np.nan).to_numpy()


def holds_numbers(table: Table, name: str) -> bool:
    """A seller's number is a label, however it is written."""
    if re.fullmatch(f"{_LABELS}|.*(id|code)", plain(name)):
        return False
    try:
        return bool(np.isfinite(side_numbers(table, name)).sum() > table.frame[name].count() / 2)
    except InputError:
        if plain(name).endswith("price"):
            raise
        return False
