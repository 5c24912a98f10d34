"""The folder of a SID index: raw little-endian arrays, which are written a part at a time and opened by mapping."""

from collections.abc import Iterable
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import polars as pl
import pyarrow as pa
from typing_extensions import TypedDict

from recsmith.core.arrays import Ints
from recsmith.core.hashing import Hashes, fingerprint
from recsmith.core.sid_index import IndexedCatalogue, SidIndex
from recsmith.io.checksums import compute_checksum
from recsmith.io.stored import SID_INDEX, reading_stored

_LONGEST_INLINE_ID = 12
"""Arrow keeps a text of up to this many bytes in its view. A view is: length, first bytes, buffer, offset."""
_LENGTH = 0
_BUFFER = 2


class _IndexManifest(TypedDict):
    levels: list[int]
    node_counts: list[int]
    largest_group: int
    text_bytes: list[int]
    """The size of each of the buffers that lie end to end in `texts.bin`."""
    fingerprint: str


def write_index(
    folder: Path,
    levels: tuple[int, ...],
    by_sid: Iterable[tuple[pl.Series, Ints]],
    by_hash: Iterable[tuple[Hashes, Ints]],
) -> None:
    """Write an index from its parts, in order: ids with their packed SIDs, and hashes of ids with their items.

    The items of one first code must all be in one part.
    """
    manifest = _IndexManifest(
        levels=list(levels), node_counts=[0] * len(levels), largest_group=0, text_bytes=[], fingerprint=""
    )
    with SID_INDEX.writing(folder, manifest, overwrite=True) as draft:
        _write_items(draft, manifest, by_sid)
        with (draft / "hashes.bin").open("wb") as hash_file, (draft / "items.bin").open("wb") as item_file:
            for hashes, items in by_hash:
                hash_file.write(hashes.astype("<u8").data)
                item_file.write(items.astype("<u4").data)
        # The layout of the ids depends on the size of the parts, so their hashes stand for them.
        checksums = [compute_checksum(draft / f"{name}.bin") for name in ("sids", "hashes", "items")]
        manifest["fingerprint"] = fingerprint(levels, checksums)


def _write_items(draft: Path, manifest: _IndexManifest, by_sid: Iterable[tuple[pl.Series, Ints]]) -> None:
    levels = tuple(manifest["levels"])
    with ExitStack() as stack:
        names = ("views", "texts", "sids", *_name_prefix_files(len(levels)))
        views, texts, sid_file, *prefix_files = (stack.enter_context((draft / f"{x}.bin").open("wb")) for x in names)
        for ids, sids in by_sid:
            prefixes = SidIndex.from_sorted(sids, levels).prefixes
            for file, nodes in zip((*prefix_files, sid_file), (*prefixes, sids), strict=True):
                file.write(nodes.astype("<i8").data)
            group_sizes = np.diff(np.flatnonzero(np.diff(sids, prepend=-1, append=-1)))
            manifest["largest_group"] = max(manifest["largest_group"], int(group_sizes.max()))
            for depth, nodes in enumerate((*prefixes, group_sizes)):
                manifest["node_counts"][depth] += len(nodes)

            _, own_views, *buffers = ids.to_arrow().cast(pa.large_string()).cast(pa.string_view()).buffers()
            fields = np.frombuffer(own_views, "<i4", 4 * len(ids)).reshape(-1, 4).copy()
            fields[fields[:, _LENGTH] > _LONGEST_INLINE_ID, _BUFFER] += len(manifest["text_bytes"])
            views.write(fields.data)
            manifest["text_bytes"] += [texts.write(buffer) for buffer in buffers if buffer is not None]


def _name_prefix_files(depth: int) -> list[str]:
    return [f"prefixes-{level}" for level in range(depth - 1)]


def map_index(folder: Path) -> IndexedCatalogue:
    """Open an index whose files the caller has verified. Nothing is read until it is asked for."""
    manifest = SID_INDEX.read_manifest(folder, _IndexManifest).content

    def map_file(name: str) -> pa.Buffer:
        with pa.memory_map(str(folder / f"{name}.bin")) as file:
            return file.read_buffer()

    with reading_stored(folder):
        levels = tuple(manifest["levels"])
        sids = np.frombuffer(map_file("sids"), "<i8")
        prefixes = tuple(np.frombuffer(map_file(name), "<i8") for name in _name_prefix_files(len(levels)))
        texts = pa.BufferReader(map_file("texts"))
        buffers = [None, map_file("views"), *map(texts.read_buffer, manifest["text_bytes"])]
        return IndexedCatalogue(
            pl.Series("item_id", pa.Array.from_buffers(pa.string_view(), len(sids), buffers)),
            index=SidIndex(levels, sids, prefixes),
            hashes=np.frombuffer(map_file("hashes"), "<u8"),
            item_of_hash=np.frombuffer(map_file("items"), "<u4"),
            node_counts=tuple(manifest["node_counts"]),
            largest_group=manifest["largest_group"],
            stored_fingerprint=manifest["fingerprint"],
            folder=folder,
        )
