"""xlsx workbooks: reading a sheet as the CSV text that it would be saved as, and writing a table as one."""

import csv
import io
import re
import warnings
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from datetime import date, time
from itertools import islice
from pathlib import Path
from typing import Any

import polars as pl

from recsmith.core.errors import InputError, format_values
from recsmith.core.limits import LONGEST_DOCUMENT
from recsmith.core.progress import logger
from recsmith.io.tables.columns import Request
from recsmith.io.tables.delimited import ROWS_TO_INSPECT

_EXACT_DIGITS = 15
_MOST_ROWS = 1_048_576
_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, KeyError, IndexError, SyntaxError, TypeError, ValueError)


def read_sheet_as_csv(path: Path, request: Request, title: str | None) -> str:
    """Read the sheet of that title, or else the one that has the requested columns, as CSV text."""
    from openpyxl import load_workbook  # slow to import, and most files never need it

    text = io.StringIO()
    try:
        _check_archive(path)
        with path.open("rb") as file, warnings.catch_warnings():
            warnings.simplefilter("ignore")  # about styles and extensions, which hold no data
            sheets = load_workbook(file, read_only=True, data_only=True).worksheets
            sheet = _choose_sheet(path, sheets, request, title)
            csv.writer(text, lineterminator="\n").writerows(_read_rows(sheet))
    except InputError:
        raise
    except _DAMAGE as error:
        raise InputError(f"{path}: the workbook is damaged or cut short ({error}). Save it again.") from None
    return text.getvalue()


def _check_archive(path: Path) -> None:
    with zipfile.ZipFile(path) as archive:
        if "xl/workbook.xml" not in archive.namelist():
            raise InputError(f"{path} is a zip archive, and no xlsx workbook. Unpack it, or save it as xlsx or CSV.")
        if max(member.file_size for member in archive.infolist()) > 2 * LONGEST_DOCUMENT:
            raise InputError(f"{path} unpacks to more than any sheet holds. Save the table as CSV or Parquet.")


def _choose_sheet(path: Path, sheets: list[Any], request: Request, title: str | None) -> Any:
    candidates = [sheet for sheet in sheets if title and sheet.title.casefold() == title.casefold()]
    if not candidates:
        candidates = [sheet for sheet in sheets if sheet.sheet_state == "visible" and _has_header(sheet, request)]
    if len(candidates) > 1:
        titles = format_values(sheet.title for sheet in candidates)
        raise InputError(f"{path}: the sheets {titles} could each hold the table. Choose one with `reading(sheet=)`.")
    chosen = candidates[0] if candidates else sheets[0]
    if len(sheets) > 1:
        logger.info("%s: reading the sheet %r.", path, chosen.title)
    return chosen


def _has_header(sheet: Any, request: Request) -> bool:
    return any(request.is_header(row) for row in islice(_read_rows(sheet), ROWS_TO_INSPECT))


def _read_rows(sheet: Any) -> Iterator[list[str]]:
    sheet.reset_dimensions()  # some programs state them wrongly, and the rest would be lost
    for row in sheet.iter_rows():
        yield [_format_cell(cell) for cell in row]


def _format_cell(cell: Any) -> str:
    value = cell.value
    if value is None:
        return ""
    if isinstance(value, date | time):
        return value.isoformat()
    if isinstance(value, bool) or not isinstance(value, int | float) or not float(value).is_integer():
        return str(value)
    if abs(value) >= 10**_EXACT_DIGITS:  # the workbook has rounded it; written so, ids and times refuse it
        return f"{value:.5E}"
    if re.fullmatch("0+", cell.number_format or ""):  # shown with leading zeros, which belong to the id
        return str(int(value)).zfill(len(cell.number_format))
    return str(int(value))


def write_workbook(path: Path, batches: Iterable[pl.DataFrame]) -> None:
    """Write a table as one sheet. Text is stored as text, so no id loses its zeros and none is run as a formula."""
    from openpyxl import Workbook
    from openpyxl.cell import WriteOnlyCell
    from openpyxl.cell.cell import ILLEGAL_CHARACTERS_RE

    book = Workbook(write_only=True)
    sheet = book.create_sheet("table")

    def make_cell(value: object) -> object:
        if not isinstance(value, str | list):
            return value
        text = value if isinstance(value, str) else ";".join(map(str, value))
        if ILLEGAL_CHARACTERS_RE.search(text):
            raise InputError(f"A workbook cannot hold the control characters of {text!r}. Write CSV or Parquet.")
        cell = WriteOnlyCell(sheet, text)
        cell.data_type = "s"
        cell.number_format = "@"
        return cell

    row_count = 1  # the header
    try:
        for number, batch in enumerate(batches):
            row_count += batch.height
            if row_count > _MOST_ROWS:
                raise InputError(f"A sheet holds at most {_MOST_ROWS:,} rows. Write CSV or Parquet.")
            if number == 0:
                sheet.append([make_cell(name) for name in batch.columns])
            for row in batch.iter_rows():
                sheet.append([make_cell(value) for value in row])
    finally:
        book.save(path)  # which also removes the library's own scratch file
