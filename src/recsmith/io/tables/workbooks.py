"""An xlsx workbook's sheet, as the CSV text that it would be saved as."""

import csv
import io
import re
import warnings
import zipfile
import zlib
from collections.abc import Iterator
from datetime import date, time
from itertools import islice
from pathlib import Path
from typing import Any

from recsmith.core.errors import InputError, listed
from recsmith.core.limits import LONGEST_DOCUMENT
from recsmith.core.progress import logger
from recsmith.io.tables.request import Request

_ROWS_TO_INSPECT = 60
_EXACT_DIGITS = 15
_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, KeyError, IndexError, SyntaxError, TypeError, ValueError)


def sheet_text(path: Path, request: Request, title: str | None) -> str:
    from openpyxl import load_workbook

    try:
        with zipfile.ZipFile(path) as archive:
            if "xl/workbook.xml" not in archive.namelist():
                raise InputError(
                    f"{path} is a zip archive, and no xlsx workbook. Unpack it, or save it as xlsx or CSV."
                )
            if max(part.file_size for part in archive.infolist()) > 2 * LONGEST_DOCUMENT:
                raise InputError(f"{path} unpacks to more than any sheet holds. Save the table as CSV or Parquet.")
        with path.open("rb") as file, warnings.catch_warnings():
            warnings.simplefilter("ignore")  # about styles and extensions, which hold no data
            sheets = load_workbook(file, read_only=True, data_only=True).worksheets
            text = io.StringIO()
            csv.writer(text, lineterminator="\n").writerows(_rows(_sheet(path, sheets, request, title)))
    except InputError:
        raise
    except _DAMAGE as error:
        raise InputError(f"{path}: the workbook is damaged or cut short ({error}). Save it again.") from None
    return text.getvalue()


def _sheet(path: Path, sheets: list[Any], request: Request, title: str | None) -> Any:
    def fits(sheet: Any) -> bool:
        required = [column for column in request.columns if column.required]
        return any(all(each.matches(row) for each in required) for row in islice(_rows(sheet), _ROWS_TO_INSPECT))

    named = [sheet for sheet in sheets if sheet.title.casefold() == (title or "").casefold()]
    found = named or [sheet for sheet in sheets if sheet.sheet_state == "visible" and fits(sheet)] or sheets[:1]
    if len(found) > 1:
        titles = listed(sheet.title for sheet in found)
        raise InputError(f"{path}: the sheets {titles} could each hold the table. Choose one with --sheet.")
    if len(sheets) > 1:
        logger.info("%s: reading the sheet %r.", path, found[0].title)
    return found[0]


def _rows(sheet: Any) -> Iterator[list[str]]:
    sheet.reset_dimensions()  # some programs state them wrongly, and the rest would be lost
    return (list(map(_spelled, row)) for row in sheet.iter_rows())


def _spelled(cell: Any) -> str:
    value = cell.value
    if isinstance(value, date | time):
        return value.isoformat()
    if isinstance(value, int | float) and not isinstance(value, bool) and float(value).is_integer():
        if abs(value) >= 10**_EXACT_DIGITS:  # spelled as rounded, which it is: ids and times then refuse it
            return f"{value:.5E}"
        return f"{int(value):0{len(cell.number_format) if re.fullmatch('0+', cell.number_format or '') else 1}d}"
    return "" if value is None else str(value)
