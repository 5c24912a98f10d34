"""Writing files, folders and tables whole or not at all, and locking them against other writers."""

import os
import shutil
import stat
from collections.abc import Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, suppress
from itertools import chain
from pathlib import Path

import polars as pl
from filelock import FileLock, Timeout

from recsmith.core.errors import InputError, UnavailableError
from recsmith.core.progress import logger
from recsmith.io.permissions import copy_permissions
from recsmith.io.workbook_writer import collect_sheet, write_workbook

_ROW_GROUP_BYTES = 1 << 23
_ROW_GROUP_ROWS = 1 << 18
_DICTIONARY_BYTES = 1 << 18
_START_OF_FORMULA = r"^([=@]|[+-][^\d])"


def expand(path: str | Path) -> Path:
    """Replace a leading `~`. A name such as `~old.csv`, which is nobody's home, stays as it is."""
    return Path(os.path.expanduser(path))  # noqa: PTH111 - pathlib would raise


def resolve(path: str | Path) -> Path:
    """Return the one spelling of a path: absolute, and without `~`, `..` or links. It need not exist."""
    return Path(os.path.realpath(expand(path)))


@contextmanager
def locked(lock_file: Path, busy_message: str | None) -> Iterator[None]:
    """Hold a lock while the block runs. If someone else holds it, raise `busy_message` at once or, with None, wait."""
    try:
        held = FileLock(lock_file).acquire(blocking=busy_message is None)
    except Timeout:
        raise UnavailableError(busy_message) from None
    with held:
        try:
            yield
        finally:
            # Deleted while it is held: filelock does not count a lock that it gets on a deleted file.
            with suppress(OSError):
                if not lock_file.stat().st_size:
                    lock_file.unlink()


def remove(path: Path) -> None:
    """Delete a file or a folder, if it is there."""
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a scratch name to write a file or a folder under. It becomes `path` only if the block succeeds.

    What is replaced keeps its permissions. Until then, only its writer can read the draft. Writers to one path, as in
    a cache that several commands share, take turns.
    """
    path = resolve(path.parent) / path.name
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = _name_scratch(path)
    draft = scratch / "new"
    with _taking_turns(path):
        _put_back(path)
        _remove_scratch(scratch)  # left by a process that was killed
        scratch.mkdir(mode=stat.S_IRWXU)
        try:
            yield draft
            _sync_to_disk(draft)
            copy_permissions(path, draft)
            if draft.is_dir() and path.is_dir():  # a rename cannot replace a folder that holds files
                path.rename(scratch / "old")
            draft.replace(path)
        finally:
            _put_back(path)
            _remove_scratch(scratch)


def restore_interrupted(path: Path) -> None:
    """Put the old folder back if a process was killed between the two renames that replace it."""
    path = resolve(path)
    if _find_displaced(path) is not None:
        with _taking_turns(path):  # the process may be alive, and about to finish
            _put_back(path)


def _put_back(path: Path) -> None:
    old = _find_displaced(path)
    if old is not None:
        old.rename(path)


def _find_displaced(path: Path) -> Path | None:
    """Find the folder that was renamed to make room for a draft, if the draft has not taken its place."""
    if path.exists():
        return None
    places = (_name_scratch(path) / "old", path.parent / f".{path.name}.old")  # the second is where 0.1 keeps it
    return next((old for old in places if old.is_dir()), None)


def _taking_turns(path: Path) -> AbstractContextManager[None]:
    return locked(path.parent / f".{path.name}.recsmith-lock", busy_message=None)


def _name_scratch(path: Path) -> Path:
    """Name the hidden folder in which a file or a folder is written, beside its place."""
    return path.parent / f".{path.name}.recsmith-draft"


def _remove_scratch(scratch: Path) -> None:
    if not scratch.is_symlink():
        for folder, _, _ in os.walk(scratch):
            with suppress(OSError):
                Path(folder).chmod(stat.S_IRWXU)  # a folder that is read-only cannot be emptied
    remove(scratch)


def _sync_to_disk(path: Path) -> None:
    files = path.rglob("*") if path.is_dir() else [path]
    for file in files:
        if file.is_file() and not file.is_symlink() and os.access(file, os.W_OK):  # others are not newly written
            with file.open("rb+") as handle:
                os.fsync(handle.fileno())


def write_text(path: Path, text: str) -> None:
    """Write a file in UTF-8. The stray bytes of a file name in another encoding are written as escapes."""
    with replacing(path) as draft:
        draft.write_text(text, encoding="utf-8", errors="backslashreplace")


def write_table(path: Path, table: pl.DataFrame) -> None:
    """Write a table as Parquet, JSON Lines, xlsx or TSV if its name says so, and otherwise as CSV."""
    write_batches(path, [table])


def write_batches(path: Path, batches: Iterable[pl.DataFrame]) -> None:
    """Write a table as `write_table` does, without holding all of it. There must be at least one batch."""
    suffix = path.suffix.lower()
    if suffix == ".parquet":
        write_parquet(path, batches)
    elif suffix == ".xlsx":
        sheet = collect_sheet(path, batches)
        with replacing(path) as draft:
            write_workbook(draft, sheet)
    elif suffix == ".jsonl":
        _write_json_lines(path, batches)
    else:
        _write_delimited(path, batches, "\t" if suffix == ".tsv" else ",")


def _write_json_lines(path: Path, batches: Iterable[pl.DataFrame]) -> None:
    with replacing(path) as draft, draft.open("w", encoding="utf-8", newline="") as file:
        for batch in batches:
            for column in batch.select(pl.selectors.float()):
                if not column.is_finite().all():  # polars would write null
                    raise InputError(
                        f"Cannot write {path}: the column {column.name!r} has a number that is not finite, which JSON "
                        "cannot hold. Write CSV or Parquet."
                    )
            file.write(batch.write_ndjson())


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
    from pyarrow.parquet import ParquetWriter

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
