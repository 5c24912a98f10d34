"""JSON Lines, a JSON array of records, or one JSON object of lists. Nested values stay JSON text."""

import ast
import json
import re
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, Any, TypeAlias

import polars as pl

from recsmith.core.errors import InputError
from recsmith.core.limits import LONGEST_DOCUMENT
from recsmith.io.tables.columns import Request
from recsmith.io.tables.table import ROW, TOO_DEEP, Table, find_too_deep
from recsmith.io.tables.text_files import read_block, read_rest_of_line

_RECORDS_TO_INSPECT = 5_000
_START_OF_PYTHON_LITERAL = re.compile(r"\s*\{\s*u?'")

_Lines: TypeAlias = dict[int, str]
"""The text of each record, by its row number."""


def read_json(path: Path, start: str, rest: IO[str], request: Request) -> Iterator[Table]:
    """Yield a table for each block of a file. `start` holds its first characters, and `rest` follows it."""
    if "\n" in start:
        start += read_rest_of_line(path, rest)
    else:  # a whole document on one line may be far longer than a row
        start += _read_rest_of_document(path, rest.readline)
    _refuse_deep_nesting(path, [start.partition("\n")[0]], first_row=1)
    holds_literals = _START_OF_PYTHON_LITERAL.match(start) is not None

    headings = None
    first_row = 1
    for block in _read_as_json_lines(path, start, rest, request):
        texts = block.split("\n")
        _refuse_deep_nesting(path, texts, first_row)
        lines = {row: text for row, text in enumerate(texts, first_row) if text.strip()}
        first_row += len(texts) - 1
        if holds_literals:
            lines = {row: _convert_literal(path, row, text) for row, text in lines.items()}
        if headings is None:
            keys = _collect_keys(path, lines)
            headings = {role: keys[index] for role, index in request.choose(path, keys).items()}
        if lines:
            cells = _parse_lines(path, lines, list(headings.values()))
            columns = [cells[key].alias(role) for role, key in headings.items()]
            frame = pl.DataFrame([pl.Series(ROW, list(lines), dtype=pl.UInt32), *columns])
            yield Table(frame, (path,), headings)


def _read_as_json_lines(path: Path, start: str, rest: IO[str], request: Request) -> Iterator[str]:
    """Yield blocks of one record a line. A file that is one JSON value is rewritten so."""
    if _is_json_lines(start, request):
        block = start
        while block:
            yield block
            block = read_block(path, rest)
    else:
        document = start + _read_rest_of_document(path, rest.read)
        _refuse_deep_nesting(path, [document], first_row=1)
        yield "\n".join(map(json.dumps, _split_document(path, document, request)))


def _is_json_lines(start: str, request: Request) -> bool:
    first_line, _, other_lines = start.strip().partition("\n")
    if first_line.startswith("[") or not first_line.rstrip().endswith("}"):
        return False
    if other_lines or request.mapping is None:
        return True
    try:  # a lone object is either one record or a mapping
        return not _is_mapping_of_lists(json.loads(first_line))
    except (ValueError, RecursionError):
        return True


def _is_mapping_of_lists(document: dict[str, Any]) -> bool:
    return all(isinstance(value, list) for value in document.values())


def _read_rest_of_document(path: Path, read: Callable[[int], str]) -> str:
    text = read(LONGEST_DOCUMENT)
    if len(text) == LONGEST_DOCUMENT:
        raise InputError(f"{path} is one JSON value of over {LONGEST_DOCUMENT:,} characters. Write it as JSON Lines.")
    return text


def _split_document(path: Path, text: str, request: Request) -> list[object]:
    """Return the records of an array, of a mapping, or the one record that the document is."""
    document = _parse_json(path, text, first_row=1)
    if not document:
        raise InputError(f"{path} holds no records.")
    if isinstance(document, list):
        return document
    if request.mapping is not None and _is_mapping_of_lists(document):
        key_heading, value_heading = request.mapping
        return [{key_heading: key, value_heading: value} for key, value in document.items()]
    return [document]


def _refuse_deep_nesting(path: Path, texts: list[str], first_row: int) -> None:
    index = find_too_deep(pl.Series(texts, dtype=pl.String))
    if index is not None:
        raise InputError(f"{path}, row {first_row + index}: the JSON {TOO_DEEP}")


def _convert_literal(path: Path, row: int, text: str) -> str:
    """Turn a Python literal, as in Amazon's 2014 files, into JSON. It is parsed as data: nothing in it is run."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # about the escapes of old strings
            return json.dumps(ast.literal_eval(text.strip()))
    except (ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
        raise InputError(f"{path}, row {row}: this is not a plain Python literal. Repair or remove it.") from None


def _collect_keys(path: Path, lines: _Lines) -> list[str]:
    """List the keys of the first records, in the order in which they appear."""
    first_rows = list(lines)[:_RECORDS_TO_INSPECT]
    keys = (key for row in first_rows for key in _parse_record(path, row, lines[row]))
    return list(dict.fromkeys(keys))


def _parse_lines(path: Path, lines: _Lines, keys: list[str]) -> pl.DataFrame:
    """Return the values of some keys as text, with a row for each line."""
    schema = dict.fromkeys(keys, pl.String)
    try:
        cells = pl.read_ndjson("\n".join(lines.values()).encode(), schema=schema)
        if cells.height == len(lines):
            return cells
    except pl.exceptions.PolarsError:
        pass
    # Python's parser names the faulty row, and also takes the NaN and Infinity that Python writes.
    records = [_parse_record(path, row, text) for row, text in lines.items()]
    return pl.DataFrame({key: [_format_value(record.get(key)) for record in records] for key in keys}, schema=schema)


def _parse_record(path: Path, row: int, text: str) -> dict[str, Any]:
    record = _parse_json(path, text, row)
    if not isinstance(record, dict):
        raise InputError(f"{path}, row {row}: each record must be a JSON object with named fields.")
    return record


def _parse_json(path: Path, text: str, first_row: int) -> Any:
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        position = f"row {first_row + error.lineno - 1}, character {error.colno}"
        raise InputError(f"{path}, {position}: this is not valid JSON ({error.msg}). Repair or remove it.") from None
    except (ValueError, RecursionError):
        raise InputError(f"{path}, row {first_row}: the JSON has an endless number. Repair or remove it.") from None


def _format_value(value: object) -> str | None:
    """Write a JSON value as the text that polars' parser gives for it."""
    if value is None:
        return None
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    return text.encode(errors="replace").decode()  # JSON can spell half a surrogate pair, which UTF-8 cannot hold
