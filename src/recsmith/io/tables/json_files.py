"""JSON Lines, a JSON array of records, or one JSON object of lists. Nested values stay JSON text."""

import ast
import json
import re
import warnings
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import IO, Any

import polars as pl

from recsmith.core.errors import InputError
from recsmith.core.limits import LONGEST_DOCUMENT
from recsmith.io.tables.nesting import TOO_DEEP, first_too_deep
from recsmith.io.tables.request import Request
from recsmith.io.tables.table import ROW, Table
from recsmith.io.tables.text_files import next_block, rest_of_line

_RECORDS_TO_INSPECT = 5_000


def read_json(path: Path, start: str, rest: IO[str], request: Request) -> Iterator[Table]:
    """`start` holds the first characters of the file, and `rest` follows it."""
    start += rest_of_line(path, rest) if "\n" in start else _rest_of_document(path, rest.readline)
    _refuse_nesting(path, start.split("\n", 1)[:1], 1)
    literals = re.match(r"\s*\{\s*u?'", start) is not None
    if _is_lines(start, request):
        blocks: Iterable[str] = _blocks(path, start, rest)
    else:
        document = start + _rest_of_document(path, rest.read)
        _refuse_nesting(path, [document], 1)
        blocks = ["\n".join(map(json.dumps, _records_of_document(path, document, request)))]

    headings = None
    first_row = 1
    for block in blocks:
        lines = block.split("\n")
        _refuse_nesting(path, lines, first_row)
        numbered = [(row, line) for row, line in enumerate(lines, first_row) if line.strip()]
        first_row += len(lines) - 1
        if literals:
            numbered = [(row, _from_literal(path, row, line)) for row, line in numbered]
        if headings is None:
            keys = list({key: None for each in numbered[:_RECORDS_TO_INSPECT] for key in _record(path, *each)})
            headings = {role: keys[place] for role, place in request.choose(path, keys).items()}
        if numbered:
            cells = _cells(path, numbered, list(headings.values()))
            rows = pl.Series(ROW, [row for row, _ in numbered], dtype=pl.UInt32)
            frame = pl.DataFrame([rows, *(cells[key].alias(role) for role, key in headings.items())])
            yield Table(frame, (path,), headings)


def _rest_of_document(path: Path, read: Callable[[int], str]) -> str:
    if len(text := read(LONGEST_DOCUMENT)) == LONGEST_DOCUMENT:
        raise InputError(f"{path} is one JSON value of over {LONGEST_DOCUMENT:,} characters. Write it as JSON Lines.")
    return text


def _refuse_nesting(path: Path, lines: list[str], first_row: int) -> None:
    if (index := first_too_deep(pl.Series(lines, dtype=pl.String))) is not None:
        raise InputError(f"{path}, row {first_row + index}: the JSON {TOO_DEEP}")


def _from_literal(path: Path, row: int, line: str) -> str:
    """Amazon's 2014 files hold Python literals. They are parsed as data, and nothing in them is run."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # about the escapes of old strings
            return json.dumps(ast.literal_eval(line.strip()))
    except (ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
        raise InputError(f"{path}, row {row}: this is not a plain Python literal. Repair or remove it.") from None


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


def _blocks(path: Path, start: str, rest: IO[str]) -> Iterator[str]:
    while start:
        yield start
        start = next_block(path, rest)


def _parsed(path: Path, text: str, first_row: int) -> Any:
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        place = f"row {first_row + error.lineno - 1}, character {error.colno}"
        raise InputError(f"{path}, {place}: this is not valid JSON ({error.msg}). Repair or remove it.") from None
    except (ValueError, RecursionError):
        raise InputError(f"{path}, row {first_row}: the JSON has an endless number. Repair or remove it.") from None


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
