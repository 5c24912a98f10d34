"""Writes that either happen whole or not at all."""

import os
import re
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import chain, islice
from pathlib import Path
from typing import Any

import polars as pl
from filelock import FileLock, Timeout

from recsmith.core.errors import InputError
from recsmith.core.progress import logger
from recsmith.io.spreadsheets import looks_like_formulas, write_workbook


def remove(path: Path) -> None:
    """Delete a file or a folder, if it is there."""
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def refuse_to_overwrite(path: Path, overwrite: bool) -> None:
    if path.is_symlink() or (path.exists() and not path.is_file()):  # a rename would replace the thing itself
        raise InputError(f"{path} is a folder, a link or a device. Name a plain file.")
    if path.exists() and not overwrite:
        raise InputError(f"{path} already exists. Choose another name, or pass --overwrite to replace it.")


@contextmanager
def locked(lock_file: Path, busy_message: str) -> Iterator[None]:
    """Hold a lock while the block runs. If someone else holds it, raise `busy_message` at once instead of waiting."""
    try:
        held = FileLock(lock_file, timeout=0).acquire()
    except Timeout:
        raise InputError(busy_message) from None
    with held:
        yield


def _flush(path: Path) -> None:
    for file in path.rglob("*") if path.is_dir() else [path]:
        if file.is_file():
            with file.open("rb+") as handle:
                os.fsync(handle.fileno())


def _scratch_names(path: Path) -> tuple[Path, Path]:
    return path.parent / f".{path.name}.draft", path.parent / f".{path.name}.old"


def finish_replacing(path: Path) -> None:
    """Replacing a folder takes two renames. If a process was killed between them, put the old one back."""
    old = _scratch_names(path)[1]
    if old.is_dir() and not path.exists():
        old.rename(path)


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a scratch name to write a file or folder under; it becomes `path` only if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft, old = _scratch_names(path)
    finish_replacing(path)
    remove(draft)  # left by a process that was killed
    try:
        yield draft
        _flush(draft)
        if draft.is_dir() and path.is_dir():  # a rename cannot replace a folder that holds files
            remove(old)
            path.rename(old)
        draft.replace(path)
        remove(old)
    finally:
        remove(draft)


def write_text(path: Path, text: str) -> None:
    with replacing(path) as draft:
        draft.write_text(text, encoding="utf-8")


def write_table(path: Path, table: pl.DataFrame) -> None:
    """As Parquet, JSON Lines, xlsx or TSV if the name says so, and otherwise as CSV."""
    write_batches(path, [table])


def write_batches(path: Path, batches: Iterable[pl.DataFrame]) -> None:
    """As `write_table`, holding one batch at a time. There must be at least one."""
    suffix = path.suffix.lower()
    if suffix == ".parquet":
        write_parquet(path, batches)
        return
    if suffix == ".xlsx":
        with replacing(path) as draft:
            write_workbook(draft, batches)
        return
    risky = False
    separator = "\t" if suffix == ".tsv" else ","
    with replacing(path) as draft, draft.open("w", encoding="utf-8", newline="") as file:
        for number, batch in enumerate(batches):
            if suffix == ".jsonl":
                file.write(batch.write_ndjson())
            else:
                risky |= looks_like_formulas(batch)
                file.write(batch.write_csv(include_header=not number, separator=separator))
    if risky:
        logger.warning("A spreadsheet would take some ids in %s for formulas. To open it in one, write .xlsx.", path)


def write_parquet(path: Path, batches: Iterable[pl.DataFrame], **options: Any) -> None:
    """polars cannot append to a Parquet file, but it can stream many into one."""
    batches = iter(batches)
    folder = path.parent / f".{path.name}.parts"
    first = list(islice(batches, 2))
    with replacing(path) as draft:
        remove(folder)
        try:
            if len(first) == 1:
                first[0].write_parquet(draft, **options)
                return
            folder.mkdir()
            parts: list[Path] = []
            for batch in chain(first, batches):
                parts.append(folder / str(len(parts)))
                batch.write_parquet(parts[-1], compression="lz4")
            pl.scan_parquet(parts, glob=False, hive_partitioning=False).sink_parquet(draft, **options)
        except (pl.exceptions.PolarsError, OSError) as error:  # polars gives a failed write as an error of its own
            if code := re.search(r"os error (\d+)", str(error)):
                raise OSError(int(code[1]), os.strerror(int(code[1])), str(path)) from None
            raise
        finally:
            remove(folder)
