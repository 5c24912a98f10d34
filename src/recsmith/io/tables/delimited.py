"""CSV and its relatives: finding the separator and the header, then the cells."""

import csv
import io
import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import IO

import polars as pl

from recsmith.core.errors import InputError
from recsmith.core.limits import LONGEST_LINE
from recsmith.core.progress import logger
from recsmith.io.tables.columns import missing_column
from recsmith.io.tables.request import Layout, Request
from recsmith.io.tables.table import ROW, Table
from recsmith.io.tables.text_files import next_block, rest_of_line

_WHITESPACE = " "
_SEPARATORS = (",", "\t", ";", "|", "::", _WHITESPACE)
_UNQUOTED = ("::", _WHITESPACE)
_QUOTED = '"(?:[^"]|"")*"'
_ROWS_TO_INSPECT = 60
_CHARACTERS_TO_INSPECT = 1 << 20
_LINES_IN_A_VALUE = 1_000


@dataclass(frozen=True)
class _Shape:
    separator: str
    headings: list[str]
    header_row: int = 0
    """The header's row number, or 0 if there is none."""
    layout: Layout | None = None


class _OpenQuote(InputError):
    """The text ends inside a quoted value."""


def read_delimited(path: Path, start: str, rest: IO[str], request: Request) -> Iterator[Table]:
    """`start` holds the first characters of the file, and `rest` follows it."""
    csv.field_size_limit(max(csv.field_size_limit(), LONGEST_LINE))
    text = start + rest_of_line(path, rest) if start else next_block(path, rest)
    shape = _shape_of(path, text[:_CHARACTERS_TO_INSPECT], request)
    places = request.choose(path, shape.headings)
    earlier = 0
    if shape.separator != "," and shape.layout is None:
        logger.info("%s: fields are separated by %r.", path, shape.separator)
    if shape.header_row > 1:
        logger.info("%s: the header is in row %d.", path, shape.header_row)
    while text:
        text = _to_a_closing_quote(path, text, rest)
        following = next_block(path, rest)
        cells = _cells_quickly(text, shape)
        try:
            cells = _cells_carefully(path, text, shape, earlier) if cells is None else cells
        except _OpenQuote:
            if not following or len(text) > LONGEST_LINE:
                raise
            text += following
            continue
        yield _table(path, cells, shape, places, earlier, is_last=not following)
        text = following
        earlier = earlier + cells.height


def _to_a_closing_quote(path: Path, text: str, rest: IO[str]) -> str:
    """So that a block seldom ends inside a value of several lines."""
    lines = [text]
    quotes = text.count('"')
    while quotes % 2 and len(lines) < _LINES_IN_A_VALUE and (line := rest_of_line(path, rest)):
        lines.append(line)
        quotes += line.count('"')
    return "".join(lines)


def _table(
    path: Path, cells: pl.DataFrame, shape: _Shape, places: dict[str, int], earlier: int, is_last: bool
) -> Table:
    """`earlier` rows came before these."""
    fields = [pl.nth(place).str.strip_chars().fill_null("") for place in range(len(shape.headings))]
    numbers = pl.int_range(earlier + 1, earlier + pl.len() + 1, dtype=pl.UInt32)
    rows = cells.with_columns(numbers.alias(ROW)).slice(max(shape.header_row - earlier, 0))
    unwanted = pl.all_horizontal(field == "" for field in fields)
    if shape.header_row:  # files that were joined end to end repeat their header
        bare = (field.str.strip_chars_start("\ufeff") for field in fields)
        unwanted |= pl.all_horizontal(field == name.strip() for field, name in zip(bare, shape.headings, strict=True))
    # The first field clears most rows, so the others are looked at in few.
    suspects = rows.filter(fields[0].str.strip_chars_start("\ufeff").is_in(["", shape.headings[0].strip()]))
    if len(dropped := suspects.filter(unwanted)[ROW]):
        rows = rows.filter(~pl.col(ROW).is_in(dropped.implode()))
    if is_last and shape.header_row and _ends_in_a_total(rows.drop(ROW)):
        logger.info("%s: passing over row %d, which holds totals.", path, rows[ROW][-1])
        rows = rows.head(-1)
    frame = rows.select(ROW, *(pl.nth(place).alias(role) for role, place in places.items()))
    if shape.layout is not None and shape.layout.last_is_list:
        frame = frame.with_columns(pl.nth(-1).str.split(" "))
    return Table(frame, (path,), {role: shape.headings[place].strip() for role, place in places.items()})


def _ends_in_a_total(rows: pl.DataFrame) -> bool:
    """A label that no other row has, with nothing but numbers or gaps after it."""
    if rows.height < 2:
        return False
    label, *others = ((cell or "").strip() for cell in rows.row(-1))
    if not re.fullmatch(r"(?i)(grand )?totals?:?|sum:?", label) or any(re.search("[a-zA-Z]", cell) for cell in others):
        return False
    return bool((rows.to_series().str.strip_chars() == label).sum() == 1)


def _rows(text: str, separator: str, strict: bool = False) -> Iterator[list[str]]:
    if separator in _UNQUOTED:
        return (line.strip().split(None if separator == _WHITESPACE else separator) for line in io.StringIO(text))
    return csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True, strict=strict)


def _shape_of(path: Path, start: str, request: Request) -> _Shape:
    samples = {separator: list(islice(_rows(start, separator), _ROWS_TO_INSPECT)) for separator in _SEPARATORS}
    required = [column for column in request.columns if column.required]
    headers = [
        _Shape(separator, row, number)
        for separator, rows in samples.items()
        for number, row in enumerate(rows, 1)
        if len(row) >= len(required) and all(column.matches(row) for column in required)
    ]
    by_number = all(column.given is not None and column.given.isdecimal() for column in required)
    if headers and not by_number:
        # A title such as "Ratings by user and item" also names the columns, when cut at its spaces.
        return min(headers, key=lambda shape: (shape.separator == _WHITESPACE, shape.header_row, -len(shape.headings)))

    filled = {separator: [row for row in rows if any(row)] for separator, rows in samples.items()}
    for layout in request.layouts:
        for separator, rows in filled.items():
            if rows and layout.recognises(path, separator, rows):
                logger.info("%s has no header; reading it as %s: %s.", path, layout.name, ", ".join(layout.headings))
                return _Shape(separator, list(layout.headings), layout=layout)

    separator = max(filled, key=lambda separator: _regularity(separator, filled[separator]))
    widest = max(filled[separator], key=lambda row: sum(map(bool, row)), default=[])
    if by_number:
        return _Shape(separator, [str(place + 1) for place in range(len(widest))])
    absent = next((column for column in required if not column.matches(widest)), required[-1])
    raise missing_column(path, widest, absent, request.advice)


def _regularity(separator: str, rows: list[list[str]]) -> tuple[bool, bool, int]:
    split = sum(len(row) > 1 for row in rows)
    return 2 * split > len(rows), separator != _WHITESPACE, split


def _cells_quickly(text: str, shape: _Shape) -> pl.DataFrame | None:
    """Every row's cells by polars, or None for a file irregular enough that it might misread it."""
    if shape.separator in _UNQUOTED:
        return None
    if '"' in text and _has_stray_quote(text, shape.separator):
        return None
    try:
        cells = pl.read_csv(text.encode(), has_header=False, separator=shape.separator, infer_schema=False)
    except pl.exceptions.PolarsError:
        return None
    return cells if cells.width == len(shape.headings) and not text.startswith("\n") else None


def _has_stray_quote(text: str, separator: str) -> bool:
    """Whether a quote stands anywhere but around a field or doubled inside one."""
    edge = f"[\\n\\x{ord(separator):02x}]"
    rest = pl.Series(["\n" + text]).str.replace_all(f"({edge}){_QUOTED}", "${1}\0")
    return bool(rest.str.contains(f'"|\0[^\\n\\x{ord(separator):02x}]').item())


def _cells_carefully(path: Path, text: str, shape: _Shape, earlier: int = 0) -> pl.DataFrame:
    width = len(shape.headings)
    rows: list[list[str]] = []
    if shape.separator not in _UNQUOTED:  # spaces after a closing quote are padding, not damage
        padded = f"([\\n\\x{ord(shape.separator):02x}] *{_QUOTED}) *"
        text = pl.Series(["\n" + text]).str.replace_all(padded, "${1}").item()[1:]
    try:
        for row in _rows(text, shape.separator, strict=True):
            if shape.layout is not None and shape.layout.last_is_list:
                row = [*row[: width - 1], " ".join(row[width - 1 :])]
            if earlier + len(rows) >= shape.header_row and any(field.strip() for field in row[width:]):
                raise InputError(
                    f"{path}, row {earlier + len(rows) + 1}: it has {len(row)} fields, but there are {width} columns. "
                    f"Put double quotes around any value that holds a {shape.separator!r}."
                )
            rows.append(row[:width] + [""] * (width - len(row)))
    except csv.Error as error:
        raise (_OpenQuote if "end of data" in str(error) else InputError)(
            f"{path}, row {earlier + len(rows) + 1}: a double quote is not closed, or text follows it ({error}). "
            "Quote the whole value, and double any quote inside it."
        ) from None
    return pl.DataFrame(rows, schema={str(place): pl.String for place in range(width)}, orient="row")
