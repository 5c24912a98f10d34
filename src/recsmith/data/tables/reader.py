"""`read_table`: the way in for every table."""

import re
from pathlib import Path
from typing import IO

import polars as pl

from recsmith.core.errors import InputError, listed
from recsmith.data.tables.delimited import read_delimited
from recsmith.data.tables.json_files import BLOCK_CHARACTERS, read_json
from recsmith.data.tables.request import Request
from recsmith.data.tables.table import ROW, SHARD, Table
from recsmith.data.tables.text_files import parse_text

_SHARD_NAME = re.compile(r"[^._].*\.(csv|tsv|jsonl?|ndjson|parquet|pq)(\.(gz|bz2|xz|zst))?", re.IGNORECASE)


def read_table(source: str | Path, request: Request) -> Table:
    """Read a file, or a folder of shards in the order of their names. The format is told from the content."""
    path = Path(source).expanduser()
    if not path.exists():
        raise InputError(f"{path} does not exist. Check the path.")
    table = _read_shards(path, request) if path.is_dir() else _read_file(path, request)
    if not len(table):
        raise InputError(f"{path} has a header but no rows.")
    return table


def _read_file(path: Path, request: Request) -> Table:
    def parse(text: IO[str]) -> Table:
        start = text.read(BLOCK_CHARACTERS) + text.readline()
        if not start.strip():
            raise InputError(f"{path} is empty.")
        if re.match(r"\s*(\{|\[\s*[\[\]{])", start):
            return read_json(path, start, text, request)
        return read_delimited(path, start + text.read(), request)

    if not path.is_file():
        raise InputError(f"{path} is a pipe or a device, which can be read only once. Save it to a file first.")
    try:
        with path.open("rb") as file:
            is_parquet = file.read(4) == b"PAR1"
        return _read_parquet(path, request) if is_parquet else parse_text(path, parse)
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror or error}.") from None


def _read_parquet(path: Path, request: Request) -> Table:
    try:
        scan = pl.scan_parquet(path, glob=False)
        names = scan.collect_schema().names()
        places = request.choose(path, names)
        frame = scan.select(pl.nth(place).alias(role) for role, place in places.items()).collect()
    except pl.exceptions.PolarsError as error:
        raise InputError(f"{path}: the Parquet file is damaged or cut short ({error}). Write it again.") from None
    return Table(frame.with_row_index(ROW, 1), (path,), {role: names[place] for role, place in places.items()})


def _read_shards(folder: Path, request: Request) -> Table:
    def by_number(path: Path) -> list[str]:  # part-2 comes before part-10
        return [piece.zfill(20) if piece.isdecimal() else piece for piece in re.split(r"(\d+)", str(path))]

    def is_shard(path: Path) -> bool:
        hidden = any(part.startswith((".", "_")) for part in path.relative_to(folder).parts)
        return path.is_file() and not hidden and _SHARD_NAME.fullmatch(path.name) is not None

    files = sorted(filter(is_shard, folder.rglob("*")), key=by_number)
    if not files:
        raise InputError(f"{folder} holds no CSV, TSV, JSON Lines or Parquet file.")
    tables = [_read_file(file, request) for file in files]
    for file, table in zip(files, tables, strict=True):
        if differing := set(table.headings) ^ set(tables[0].headings):
            raise InputError(
                f"{file} and {files[0]} differ in the columns {listed(sorted(differing))}; shards must not."
            )
    frames = [table.frame.with_columns(pl.lit(shard).alias(SHARD)) for shard, table in enumerate(tables)]
    try:
        return Table(pl.concat(frames, how="diagonal_relaxed"), tuple(files), tables[0].headings)
    except pl.exceptions.PolarsError as error:
        raise InputError(f"{folder}: the shards store a column in types that do not agree ({error}).") from None
