"""The way in for every table: whole with `read_table`, or a batch at a time with `piece_batches`."""

import io
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import polars as pl

from recsmith.core.arrays import chunks
from recsmith.core.errors import InputError, listed
from recsmith.io.tables import text_files
from recsmith.io.tables.delimited import read_delimited
from recsmith.io.tables.json_files import read_json
from recsmith.io.tables.options import ReadOptions
from recsmith.io.tables.request import Request
from recsmith.io.tables.sources import File, Frame, Source, file_of, files_of
from recsmith.io.tables.table import ROW, SHARD, Table
from recsmith.io.tables.workbooks import sheet_text


@dataclass(frozen=True)
class Piece:
    """A part of a table that can be read by itself: a file, or some rows of a Parquet file."""

    path: Path
    options: ReadOptions
    rows: tuple[int, int] | None = None


def read_table(source: Source, request: Request) -> Table:
    """Read a frame, a file, or a folder of shards in the order of their names. The format is told from the content."""
    if isinstance(source, Frame):
        table = _selected(Path(source.name), source.rows.lazy(), request)
    else:
        table = _joined(source, [each for piece in pieces_of(source) for each in read_piece(piece, request)])
    if not len(table):
        raise no_rows(source)
    return table


def piece_batches(piece: Piece, request: Request, rows: int) -> Iterator[Table]:
    """In batches of at most so many rows, none of them empty."""
    for table in read_piece(piece, request):
        yield from (replace(table, frame=table.frame[part]) for part in chunks(len(table), rows))


def first_batch(source: str | Path | File, request: Request, rows: int = 1024) -> Table:
    file = file_of(source)
    for path in files_of(file.path):
        for table in piece_batches(Piece(path, file.options, (0, rows)), request, rows):
            return table
    raise no_rows(source)


def no_rows(source: Source) -> InputError:
    return InputError(f"{source} has a header but no rows.")


def pieces_of(source: str | Path | File, rows: int | None = None) -> list[Piece]:
    """With `rows`, Parquet files are cut into pieces of at most so many, named so that any process can find them."""
    pieces = []
    file = file_of(source)
    for path in files_of(file.path):
        path, total = (path, None) if rows is None else (path.absolute(), parquet_rows(path))
        cut = [Piece(path, file.options, (part.start, part.stop)) for part in chunks(total or 0, rows or 1)]
        pieces += cut or [Piece(path, file.options)]
    return pieces


def parquet_rows(path: Path) -> int | None:
    """None for a file of another format."""
    with _readable(path):
        return pl.scan_parquet(path, glob=False).select(pl.len()).collect().item() if _magic(path) == b"PAR1" else None


def read_piece(piece: Piece, request: Request) -> Iterator[Table]:
    """Text comes in blocks of bounded size."""
    path = piece.path
    with _readable(path):
        if (magic := _magic(path)) == b"PAR1":
            start, stop = piece.rows or (0, None)
            yield _selected(path, pl.scan_parquet(path, glob=False).slice(start, stop and stop - start), request, start)
        elif magic == b"PK\x03\x04":
            yield from read_delimited(path, "", io.StringIO(sheet_text(path, request, piece.options.sheet)), request)
        else:
            with text_files.opened_text(path, piece.options.encoding) as text:
                first = text.read(text_files.BLOCK_CHARACTERS)
                if not first.strip():
                    raise InputError(f"{path} is empty.")
                parse = read_json if re.match(r"\s*(\{|\[\s*[\[\]{])", first) else read_delimited
                yield from parse(path, first, text, request)


def _magic(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(4)


@contextmanager
def _readable(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror or error}.") from None
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException) as error:
        raise InputError(f"{path}: the Parquet file is damaged or cut short ({error}). Write it again.") from None


def _selected(path: Path, scan: pl.LazyFrame, request: Request, skipped: int = 0) -> Table:
    names = scan.collect_schema().names()
    places = request.choose(path, names)
    frame = scan.select(pl.nth(place).alias(role) for role, place in places.items()).collect()
    headings = {role: names[place] for role, place in places.items()}
    return Table(frame.with_row_index(ROW, skipped + 1), (path,), headings)


def _check_alike(first: Table, other: Table) -> None:
    if differing := set(other.headings) ^ set(first.headings):
        raise InputError(
            f"{other.files[0]} and {first.files[0]} differ in the columns {listed(sorted(differing))}; shards must not."
        )


def _as_json(frame: pl.DataFrame, names: set[str]) -> pl.DataFrame:
    """Parquet's lists as text, where other shards are text."""
    nested = (name for name, kind in frame.schema.items() if name in names and kind.is_nested())
    texts = {name: pl.struct(v=pl.col(name)).struct.json_encode().str.extract(r'(?s)^\{"v":(.*)\}$') for name in nested}
    return frame.with_columns(**{name: text.replace("null", None) for name, text in texts.items()})


def _joined(source: str | Path | File, tables: list[Table]) -> Table:
    files = {file: shard for shard, file in enumerate(dict.fromkeys(table.files[0] for table in tables))}
    for table in tables:
        _check_alike(tables[0], table)
    if len(files) == 1:
        return replace(tables[0], frame=pl.concat([table.frame for table in tables]))
    texts = {name for table in tables for name, kind in table.frame.schema.items() if kind == pl.String}
    frames = [_as_json(table.frame, texts).with_columns(pl.lit(files[table.files[0]]).alias(SHARD)) for table in tables]
    try:
        return Table(pl.concat(frames, how="diagonal_relaxed"), tuple(files), tables[0].headings)
    except pl.exceptions.PolarsError as error:
        raise InputError(f"{source}: the shards store a column in types that do not agree ({error}).") from None
