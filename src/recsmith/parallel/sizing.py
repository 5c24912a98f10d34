"""How large a table is before it is read, and refusing at once what cannot fit."""

import shutil
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TypeAlias

import psutil

from recsmith.core.errors import InputError
from recsmith.core.item_vectors import ItemVectors
from recsmith.core.progress import logger
from recsmith.core.semantic_ids import SemanticIds
from recsmith.io.tables.reader import parquet_rows
from recsmith.io.tables.sources import File, Frame, Source, file_of, files_of, path_of
from recsmith.io.tables.text_files import unpacked_start
from recsmith.parallel.scale import scale

Input: TypeAlias = File | Frame | ItemVectors | SemanticIds
"""What a job can read."""

_BYTES_IN_MEMORY = 1 << 28
_CONTAINER_LIMITS = "/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"
_PROGRAM_BYTES = 300e6


class NoRoom(InputError):
    """The input is sound, so what was done with it is worth keeping."""


@dataclass(frozen=True)
class Size:
    rows: int
    """Exact for Parquet; for text, from the length of its first lines."""
    bytes: int
    """Of Parquet files as they are, and of text unpacked."""


def size_of(source: Source) -> Size:
    """Measure a table without reading its rows."""
    if isinstance(source, Frame):
        return Size(source.rows.height, round(source.rows.estimated_size()))
    rows = 0.0
    total = 0.0
    for file in files_of(file_of(source).path):
        stored = file.stat().st_size
        exact_rows = parquet_rows(file)
        if exact_rows is not None:
            rows += exact_rows
            total += stored
        else:
            start, growth = unpacked_start(file)
            rows += stored * growth * (start.count(b"\n") + 1) / (len(start) + 1)
            total += stored * growth
    return Size(round(rows), round(total))


def is_large(*inputs: Input | None, most_rows: int = 4_000_000) -> bool:
    """Tell whether any input is a file too large to read whole. A NumPy archive can be read in no other way."""
    files = [each for each in inputs if isinstance(each, File) and each.path.suffix.lower() != ".npz"]
    return any(size.rows > most_rows or size.bytes > _BYTES_IN_MEMORY for size in map(size_of, files))


# TRANSITIONAL
def streams(*sources: Source | None, most_rows: int = 4_000_000) -> bool:
    """Whether to go shard by shard. Frames and NumPy archives are in memory by their nature."""
    paths = [path_of(source) for source in sources if source is not None]
    files = [path for path in paths if path is not None and path.suffix.lower() != ".npz"]
    if len(files) < len(paths) and scale().asked_for:
        raise InputError("--ray and --shard-rows read CSV, JSON Lines or Parquet files. Write the table to one first.")
    if len(files) < len(paths) or scale().asked_for:
        return scale().asked_for
    return any(size.rows > most_rows or size.bytes > _BYTES_IN_MEMORY for size in map(size_of, files))


def free_memory() -> int:
    free = int(psutil.virtual_memory().available)
    for limit in _CONTAINER_LIMITS:
        with suppress(OSError, ValueError):
            free = min(free, int(Path(limit).read_text(encoding="ascii")))
    return free


def gigabytes(size: float) -> str:
    return f"{size / 1e9:,.1f} GB" if size >= 1e8 else f"{size / 1e6:,.1f} MB"


def require_memory(what: str, size: float, advice: str) -> None:
    if (needed := size + _PROGRAM_BYTES) > (free := free_memory()):
        raise NoRoom(f"{what} needs about {gigabytes(needed)} of memory, and {gigabytes(free)} is free. {advice}")


def require_room(what: str, memory: float, advice: str, disks: Mapping[Path, float]) -> None:
    """`disks` says how much will be written to each folder. What a folder holds already counts as done."""
    require_memory(what, memory, advice)
    by_device: dict[int, tuple[Path, float]] = {}
    for folder, size in disks.items():
        there = next(each for each in (folder.absolute(), *folder.absolute().parents) if each.exists())
        done = sum(file.stat().st_size for file in folder.rglob("*")) if folder.name.endswith(".work") else 0
        by_device[there.stat().st_dev] = there, by_device.get(there.stat().st_dev, (there, 0))[1] + max(size - done, 0)
    for there, size in by_device.values():
        if size > (free := shutil.disk_usage(there).free):
            raise NoRoom(
                f"{what} needs about {gigabytes(size)} of disk at {there}, and {gigabytes(free)} is free. "
                "Make room, or choose another disk with --scratch or --out."
            )
    disk = sum(size for _, size in by_device.values())
    logger.info("%s: about %s of memory and %s of disk.", what, gigabytes(memory + _PROGRAM_BYTES), gigabytes(disk))
