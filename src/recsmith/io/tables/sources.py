"""Where a table comes from: a file, a folder of shards, or a data frame."""

import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import polars as pl

from recsmith.core.errors import InputError
from recsmith.io.tables.options import ReadOptions, current_read_options

_SHARD_NAME = re.compile(r"[^._].*\.(csv|tsv|jsonl?|ndjson|parquet|pq|xlsx)(\.(gz|bz2|xz|zst))?", re.IGNORECASE)


@dataclass(frozen=True, eq=False)
class Frame:
    name: str
    rows: pl.DataFrame

    def __str__(self) -> str:
        return self.name


@dataclass(frozen=True)
class File:
    """A file or a folder of shards, with the options to read it by."""

    name: str | Path
    """The path as the user wrote it."""
    options: ReadOptions = field(default_factory=ReadOptions)

    def __str__(self) -> str:
        return str(self.name)

    @property
    def path(self) -> Path:
        return Path(self.name).expanduser()


Source: TypeAlias = str | Path | File | Frame
TableLike: TypeAlias = Any
"""What the Python API takes: a path, or a polars or pandas frame."""


def is_frame(given: object) -> bool:
    is_pandas = any(kind.__module__.startswith("pandas") and kind.__name__ == "DataFrame" for kind in type(given).mro())
    return is_pandas or isinstance(given, pl.DataFrame | pl.LazyFrame | Frame)


def file_of(given: str | Path | File) -> File:
    """Turn an entry point's path into a source that holds the options of `reading`."""
    return given if isinstance(given, File) else File(given, current_read_options())


def source_of(given: TableLike, what: str) -> File | Frame:
    """Turn an entry point's path or frame into a source. `what` names a frame in messages."""
    if isinstance(given, Frame):
        return given
    if isinstance(given, str | Path | File):
        return file_of(given)
    if not is_frame(given):
        raise InputError(f"Give the {what} as a path, or as a polars or pandas frame, not as a {type(given).__name__}.")
    rows = given.lazy().collect() if isinstance(given, pl.DataFrame | pl.LazyFrame) else _from_pandas(given)
    return Frame(f"the {what} frame", rows)


def _from_pandas(frame: Any) -> pl.DataFrame:
    """Column by column, which needs no pyarrow. A named index counts as columns."""
    if named := [name for name in frame.index.names if name is not None and name not in frame.columns]:
        frame = frame.reset_index(named)
    if frame.columns.has_duplicates:
        raise InputError("Two columns of the frame have the same name. Rename or drop one.")
    columns = []
    for name, cells in frame.items():
        if getattr(cells.dtype, "tz", None) is not None:
            cells = cells.dt.tz_convert(None)
        if isinstance(cells.dtype, np.dtype) and cells.dtype.kind in "biufM":
            values = cells.to_numpy("datetime64[ns]" if cells.dtype.kind == "M" else None)
        else:
            listed = (each.tolist() if isinstance(each, np.ndarray) else each for each in cells.tolist())
            values = [None if gap else each for each, gap in zip(listed, cells.isna(), strict=True)]
        columns.append(pl.Series(str(name), values, strict=False))
    return pl.DataFrame(columns)


def path_of(source: Source) -> Path | None:
    return None if isinstance(source, Frame) else file_of(source).path


def files_of(path: Path) -> list[Path]:
    """The file, or a folder's shards in the order of their names."""

    def by_number(file: Path) -> list[str]:  # part-2 comes before part-10
        return [piece.zfill(20) if piece.isdecimal() else piece for piece in re.split(r"(\d+)", str(file))]

    def is_shard(file: Path) -> bool:
        hidden = any(part.startswith((".", "_", "~$")) for part in file.relative_to(path).parts)
        return file.is_file() and not hidden and _SHARD_NAME.fullmatch(file.name) is not None

    if not path.exists():
        raise InputError(f"{path} does not exist. Check the path.")
    if path.is_file():
        return [path]
    if not path.is_dir():
        raise InputError(f"{path} is a pipe or a device, which can be read only once. Save it to a file first.")
    if not (files := sorted(filter(is_shard, path.rglob("*")), key=by_number)):
        raise InputError(f"{path} holds no CSV, TSV, JSON Lines, Parquet or xlsx file.")
    return files
