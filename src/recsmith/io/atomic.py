"""Writing files, folders and tables whole or not at all, and locking them against other writers."""

import os
import shutil
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from itertools import chain
from pathlib import Path

import polars as pl
from filelock import FileLock, Timeout

from recsmith.core.errors import InputError
from recsmith.core.progress import logger
from recsmith.io.tables.workbooks import write_workbook

_ROW_GROUP_BYTES = 1 << 23
_ROW_GROUP_ROWS = 1 << 18
_DICTIONARY_BYTES = 1 << 18
_START_OF_FORMULA = r"^([=@]|[+-][^\d])"


@contextmanager
def locked(lock_file: Path, busy_message: str) -> Iterator[None]:
    """Hold a lock while the block runs. If someone else holds it, raise `busy_message` at once instead of waiting."""
    try:
        held = FileLock(lock_file, timeout=0).acquire()
    except Timeout:
        raise InputError(busy_message) from None
    with held:
        yield


def remove(path: Path) -> None:
    """Delete a file or a folder, if it is there."""
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def refuse_to_overwrite(path: Path, overwrite: bool) -> None:
    """Raise unless `path` is free, or is a plain file that may be replaced."""
    if path.is_symlink() or (path.exists() and not path.is_file()):  # a rename would replace the thing itself
        raise InputError(f"{path} is a folder, a link or a device. Name a plain file.")
    if path.exists() and not overwrite:
        raise InputError(f"{path} already exists. Choose another name, or pass `overwrite=True` to replace it.")


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a scratch name to write a file or a folder under. It becomes `path` only if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = _name_hidden_sibling(path, "draft")
    old = _name_hidden_sibling(path, "old")
    restore_interrupted(path)
    remove(draft)  # left by a process that was killed
    try:
        yield draft
        _sync_to_disk(draft)
        if draft.is_dir() and path.is_dir():  # a rename cannot replace a folder that holds files
            remove(old)
            path.rename(old)
        draft.replace(path)
        remove(old)
    finally:
        remove(draft)


def restore_interrupted(path: Path) -> None:
    """Put the old folder back if a process was killed between the two renames that replace it."""
    old = _name_hidden_sibling(path, "old")
    if old.is_dir() and not path.exists():
        old.rename(path)


def _name_hidden_sibling(path: Path, ending: str) -> Path:
    return path.parent / f".{path.name}.{ending}"


def _sync_to_disk(path: Path) -> None:
    files = path.rglob("*") if path.is_dir() else [path]
    for file in files:
        if file.is_file():
            with file.open("rb+") as handle:
                os.fsync(handle.fileno())


def write_text(path: Path, text: str) -> None:
    """Write a file in UTF-8."""
    with replacing(path) as draft:
        draft.write_text(text, encoding="utf-8")


def write_table(path: Path, table: pl.DataFrame) -> None:
    """Write a table as Parquet, JSON Lines, xlsx or TSV if its name says so, and otherwise as CSV."""
    write_batches(path, [table])


def write_batches(path: Path, batches: Iterable[pl.DataFrame]) -> None:
    """Write a table as `write_table` does, without holding all of it. There must be at least one batch."""
    suffix = path.suffix.lower()
    if suffix == ".parquet":
        write_parquet(path, batches)
    elif suffix == ".xlsx":
        with replacing(path) as draft:
            write_workbook(draft, batches)
    elif suffix == ".jsonl":
        with replacing(path) as draft, draft.open("w", encoding="utf-8", newline="") as file:
            for batch in batches:
                file.write(batch.write_ndjson())
    else:
        _write_delimited(path, batches, "\t" if suffix == ".tsv" else ",")


def _write_delimited(path: Path, batches: Iterable[pl.DataFrame], separator: str) -> None:
    has_formulas = False
    with replacing(path) as draft, draft.open("w", encoding="utf-8", newline="") as file:
        for number, batch in enumerate(batches):
            if any(column.str.contains(_START_OF_FORMULA).any() for column in batch.select(pl.col(pl.String))):
                has_formulas = True
            file.write(batch.write_csv(include_header=number == 0, separator=separator))
    if has_formulas:
        logger.warning("A spreadsheet would take some ids in %s for formulas. To open it in one, write .xlsx.", path)


def write_parquet(
    path: Path, batches: Iterable[pl.DataFrame], compression: str = "zstd", metadata: Mapping[str, str] | None = None
) -> None:
    """Write batches as one Parquet file, with `metadata` in its footer. There must be at least one batch."""
    # Imported here because that is slow, and most commands write no Parquet.
    from pyarrow.parquet import ParquetWriter  # type: ignore[import-untyped]

    groups = _merge_small_batches(batches)
    first = next(groups)
    # A dictionary shrinks ids and codes, which repeat. For scores and vectors it only costs time and space.
    repeating = [name for name, dtype in first.schema.items() if dtype == pl.String or dtype.is_integer()]
    with (
        replacing(path) as draft,
        draft.open("wb") as file,  # Python's own file, whose OSError says when the disk is full
        ParquetWriter(
            file,
            first.clear().to_arrow().schema,
            compression=compression,
            use_dictionary=repeating,
            dictionary_pagesize_limit=_DICTIONARY_BYTES,
        ) as writer,
    ):
        for group in chain([first], groups):
            for rows in group.iter_slices(_ROW_GROUP_ROWS):
                writer.write_table(rows.to_arrow())
        writer.add_key_value_metadata(metadata or {})


def _merge_small_batches(batches: Iterable[pl.DataFrame]) -> Iterator[pl.DataFrame]:
    """Join batches until each is worth a row group: thousands of tiny ones make a file large and slow to open."""
    waiting: list[pl.DataFrame] = []
    size = 0.0
    for batch in batches:
        waiting.append(batch)
        size += batch.estimated_size()
        if size >= _ROW_GROUP_BYTES:
            yield pl.concat(waiting)
            waiting = []
            size = 0.0
    if waiting:
        yield pl.concat(waiting)
