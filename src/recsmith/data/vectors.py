"""Reading and writing item vectors."""

import zipfile
from collections.abc import Sequence
from pathlib import Path
from typing import TypeGuard

import numpy as np
import polars as pl

from recsmith.core.arrays import NO_ITEM
from recsmith.core.catalogue import find_indices
from recsmith.core.errors import InputError, format_values
from recsmith.core.item_vectors import ItemVectors, refuse_items
from recsmith.core.lineage import Lineage
from recsmith.io.stored import TableMetadata, read_metadata, write_with_metadata
from recsmith.io.tables.columns import ITEM_KEY, Column, Request
from recsmith.io.tables.reader import read_table
from recsmith.io.tables.sources import File, Frame, list_files
from recsmith.io.tables.table import Table

EMBEDDING = Column("embedding", ("embedding", "embeddings|embeds?|emb|vectors?|features?"))
VECTORS = Request([ITEM_KEY, EMBEDDING], mapping=("item_id", "embedding"))
_BASE64 = r"^[A-Za-z0-9+/]{6,}={0,2}$"


def read_vectors(source: File | Frame) -> ItemVectors:
    """Read a table or a NumPy archive whole. Repeated ids, mixed widths and values that are not finite are refused."""
    if is_archive(source):
        return _read_archive(source)
    return parse_vectors(read_table(source, VECTORS), source, read_lineage(source))


def write_vectors(path: Path, vectors: ItemVectors) -> None:
    """Write vectors as Parquet, with their lineage in the metadata."""
    write_with_metadata(path, [vectors.to_frame()], TableMetadata(vectors.lineage))


def is_archive(source: File | Frame) -> TypeGuard[File]:
    """Tell whether a source is a NumPy archive, which can only be read whole."""
    return isinstance(source, File) and source.path.suffix.lower() == ".npz" and source.path.is_file()


def read_lineage(source: File | Frame) -> Lineage:
    """Read what a table's vectors learned from. Only our own Parquet files say."""
    return read_metadata(list_files(source.path)).lineage if isinstance(source, File) else Lineage()


def parse_vectors(table: Table, source: object, lineage: Lineage) -> ItemVectors:
    """Check and convert rows that were read with `VECTORS`. A refusal names the faulty items."""
    ids = table.ids("item", complete=True)
    lists = _parse_lists(table)
    widths = lists.list.len().fill_null(0)
    refuse_items(source, ids, widths == 0, "these items have no vector")
    width = widths.mode().max()
    refuse_items(source, ids, widths != width, f"most vectors have {width!r} values, but not those of")
    return ItemVectors.checked(ids, lists.explode().to_numpy().reshape(len(ids), -1), source, lineage)


def _parse_lists(table: Table) -> pl.Series:
    if table.frame["embedding"].dtype != pl.String:
        return table.lists("embedding", pl.Float32())
    cells = table.texts("embedding")
    if cells.str.contains(_BASE64).sum() > cells.count() / 2:  # as FORGE writes them
        raw = cells.str.decode("base64", strict=False)
        faulty = cells.is_not_null() & (raw.bin.size() % 4 != 0).fill_null(True)
        table.refuse(faulty, "embedding", "is not the base64 of 32-bit floats, as the other rows are.")
        return pl.Series([np.frombuffer(cell or b"", "<f4") for cell in raw]).cast(pl.List(pl.Float32))
    # JSON has no NaN or infinity. As gaps, they are refused with the item named.
    with_gaps = cells.str.replace_all(r"(?i)-?\b(nan|inf|infinity)\b", "null")
    return table.having("embedding", with_gaps).lists("embedding", pl.Float32())


def _read_archive(source: File) -> ItemVectors:
    path = source.path
    advice = "Write it with numpy.savez(path, ids=numpy.array(ids, dtype=str), embeds=matrix)."
    if not zipfile.is_zipfile(path):
        raise InputError(f"{path} is not a NumPy archive, or is cut short. {advice}")
    try:
        with np.load(path, allow_pickle=False) as archive:
            if not {"ids", "embeds"} <= set(archive.files):
                raise InputError(
                    f"{path} holds {format_values(archive.files)}, not 'ids' and 'embeds'. If that is a pickled dict, "
                    f"open it yourself only if you trust it: a pickle can run any code. {advice}"
                )
            ids = archive["ids"]
            values = archive["embeds"]
    except InputError:
        raise
    except (ValueError, EOFError, zipfile.BadZipFile) as error:
        raise InputError(f"{path} is damaged or holds a pickle, which is never opened ({error}). {advice}") from None
    if ids.ndim != 1 or ids.dtype.kind not in "iuUS":
        raise InputError(f"{path}: 'ids' must be one row of texts or whole numbers. {advice}")
    names = [raw.decode(errors="replace") for raw in ids.tolist()] if ids.dtype.kind == "S" else ids.tolist()
    return ItemVectors.checked(names, values, path)


def no_common_ids(source: object, vector_id: str, item_id: str) -> InputError:
    """Make the error for vectors that are of none of the items, with an id of each to show how they are spelled."""
    return InputError(f"{source}: none of its ids (such as {vector_id!r}) is among the items (such as {item_id!r}).")


def join_vectors(ids: pl.Series, sources: Sequence[File | Frame]) -> tuple[ItemVectors, dict[str, int]]:
    """Put the files' vectors side by side, each centred and of the same weight, and count what did not match.

    An item that a file lacks gets that file's mean.
    """
    blocks = []
    outside = 0
    lacking = np.zeros(len(ids), dtype=np.bool_)
    lineage = Lineage()
    for source in sources:
        given = read_vectors(source)
        rows = find_indices(given.ids, ids)
        found = rows != NO_ITEM
        if not found.any():
            raise no_common_ids(source, given.ids[0], ids[0])
        values = given.values[rows[found]]
        centred = values - values.mean(axis=0, dtype=np.float64)
        typical_length = np.sqrt(np.square(centred).sum(axis=1).mean())
        block = np.zeros((len(ids), given.width), dtype=np.float32)
        block[found] = centred / (typical_length or 1.0)
        blocks.append(block)
        outside += len(given) - len(values)
        lacking |= ~found
        lineage = lineage.including(*given.lineage.behaviour)
    counts = {"vector_rows_outside_catalogue": outside, "items_without_vector": int(lacking.sum())}
    return ItemVectors(ids, np.concatenate(blocks, axis=1), lineage), counts
