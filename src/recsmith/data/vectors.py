"""Reading ready-made item vectors."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import polars as pl

from recsmith.core.arrays import NO_ITEM, Floats
from recsmith.core.catalogue import Catalogue, indices_in
from recsmith.core.errors import InputError, listed
from recsmith.data.tables.columns import ITEM_KEY, Column
from recsmith.data.tables.reader import read_table
from recsmith.data.tables.request import Request

_EMBEDDING = Column("embedding", ("embedding", "embeddings|embeds?|emb|vectors?|features?"))


def read_vectors(source: str | Path) -> tuple[pl.Series, Floats]:
    """Ids and their vectors. Repeated ids, mixed widths and values that are not finite are refused."""
    table = read_table(source, Request([ITEM_KEY, _EMBEDDING]))
    ids, lists = table.ids("item", complete=True), table.lists("embedding", pl.Float32())

    def refuse(faulty: pl.Series, problem: str) -> None:
        if faulty.any():
            culprits = listed(ids.filter(faulty).unique(maintain_order=True), 5)
            raise InputError(f"{source}: {problem}: {culprits}. Repair or remove those rows.")

    widths = lists.list.len().fill_null(0)
    refuse(widths == 0, "these items have no vector")
    width = widths.mode().max()
    refuse(ids.is_duplicated(), "these items have more than one row")
    refuse(widths != width, f"most vectors have {width!r} values, but not those of")
    vectors = lists.explode().to_numpy().reshape(len(ids), -1)
    refuse(pl.Series(~np.isfinite(vectors).all(axis=1)), "these items' vectors hold NaN, infinity or a gap")
    return ids, vectors


def with_vectors(catalogue: Catalogue, sources: Sequence[str | Path]) -> tuple[Catalogue, dict[str, int]]:
    """The catalogue with the files' vectors side by side, each centred and given the same weight.

    An item that a file lacks gets that file's mean.
    """
    blocks, outside, lacking = [], 0, np.zeros(len(catalogue), dtype=np.bool_)
    for source in sources:
        ids, vectors = read_vectors(source)
        rows = indices_in(ids, catalogue.ids)
        found = rows != NO_ITEM
        if not found.any():
            raise InputError(
                f"{source}: none of its ids (such as {ids[0]!r}) is in the log (such as {catalogue.ids[0]!r})."
            )
        centred = vectors[rows[found]] - vectors[rows[found]].mean(axis=0, dtype=np.float64)
        block = np.zeros((len(catalogue), vectors.shape[1]), dtype=np.float32)
        block[found] = centred / (np.sqrt(np.square(centred).sum(axis=1).mean()) or 1.0)
        blocks.append(block)
        outside += len(ids) - int(found.sum())
        lacking |= ~found
    counts = {"vector_rows_outside_catalogue": outside, "items_without_vector": int(lacking.sum())}
    return catalogue.with_vectors(np.concatenate(blocks, axis=1)), counts
