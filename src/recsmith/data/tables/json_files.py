"""JSON Lines, a JSON array of records, or one JSON object of lists. Nested values stay JSON text."""

import json
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO, Any

import polars as pl

from recsmith.core.errors import InputError
from recsmith.data.tables.request import Request
from recsmith.data.tables.table import ROW, Table

BLOCK_CHARACTERS = 1 << 24
_RECORDS_TO_INSPECT = 5_000


def read_json(path: Path, start: str, rest: IO[str], request: Request) -> Table:
    """`start` holds the first whole lines of the file, and `rest` follows it."""
    if _is_lines(start, request):
        blocks: Iterable[str] = _blocks(start, rest)
    else:
        start = "\n".join(map(json.dumps, _records_of_document(path, start + rest.read(), request)))
        blocks = [start]
    sample = enumerate(start.split("\n", _RECORDS_TO_INSPECT)[:_RECORDS_TO_INSPECT], 1)
    keys = list({key: None for row, line in sample if line.strip() for key in _record(path, row, line)})
    headings = {role: keys[place] for role, place in request.choose(path, keys).items()}

    frames, first_row = [], 1
    for block in blocks:
        numbered = [(row, line) for row, line in enumerate(block.split("\n"), first_row) if line.strip()]
        first_row += block.count("\n")
        if numbered:
            cells = _cells(path, numbered, list(headings.values()))
            rows = pl.Series(ROW, [row for row, _ in numbered], dtype=pl.UInt32)
            frames.append(pl.DataFrame([rows, *(cells[key].alias(role) for role, key in headings.items())]))
    return Table(pl.concat(frames), (path,), headings)


def _is_lines(start: str, request: Request) -> bool:
    first, _, others = start.strip().partition("\n")
    if first.startswith("[") or not first.rstrip().endswith("}"):
        return False
    if others or request.mapping is None:
        return True
    try:
        return not all(isinstance(value, list) for value in json.loads(first).values())
    except (ValueError, RecursionError):
        return True


def _blocks(start: str, rest: IO[str]) -> Iterator[str]:
    while start:
        yield start
        start = rest.read(BLOCK_CHARACTERS) + rest.readline()


def _parsed(path: Path, text: str, first_row: int) -> Any:
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        place = f"row {first_row + error.lineno - 1}, character {error.colno}"
        raise InputError(f"{path}, {place}: this is not valid JSON ({error.msg}). Repair or remove it.") from None
    except (ValueError, RecursionError):
        raise InputError(f"{path}, row {first_row}: the JSON is nested too deeply or has an endless number.") from None


def _record(path: Path, row: int, line: str) -> dict[str, Any]:
    record = _parsed(path, line, row)
    if not isinstance(record, dict):
        raise InputError(f"{path}, row {row}: each record must be a JSON object with named fields.")
    return record


def _records_of_document(path: Path, text: str, request: Request) -> list[Any]:
    document = _parsed(path, text, 1)
    if not document:
        raise InputError(f"{path} holds no records.")
    if isinstance(document, list):
        return document
    if request.mapping is not None and all(isinstance(value, list) for value in document.values()):
        return [dict(zip(request.mapping, pair, strict=True)) for pair in document.items()]
    return [document]


def _cells(path: Path, numbered: list[tuple[int, str]], keys: list[str]) -> pl.DataFrame:
    schema = dict.fromkeys(keys, pl.String)
    try:
        cells = pl.read_ndjson("\n".join(line for _, line in numbered).encode(), schema=schema)
        if cells.height == len(numbered):
            return cells
    except pl.exceptions.PolarsError:
        pass
    # Python's parser names the faulty row, and also takes the NaN and Infinity that Python writes.
    records = [_record(path, row, line) for row, line in numbered]
    return pl.DataFrame({key: [_as_text(record.get(key)) for record in records] for key in keys}, schema=schema)


def _as_text(value: Any) -> str | None:
    if value is None:
        return None
    if isinstance(value, float) and value.is_integer():  # as polars spells it
        value = int(value)
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    return text.encode(errors="replace").decode()
