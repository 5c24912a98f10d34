"""Tables that people will open in a spreadsheet."""

from collections.abc import Iterable
from pathlib import Path

import polars as pl

from recsmith.core.errors import InputError

_MOST_ROWS = 1_048_576


def looks_like_formulas(batch: pl.DataFrame) -> bool:
    return any(batch[name].str.contains(r"^([=@]|[+-][^\d])").any() for name in batch.select(pl.col(pl.String)).columns)


def write_workbook(path: Path, batches: Iterable[pl.DataFrame]) -> None:
    """Text is stored as text, so no id loses its zeros and none is run as a formula."""
    from openpyxl import Workbook
    from openpyxl.cell import WriteOnlyCell
    from openpyxl.cell.cell import ILLEGAL_CHARACTERS_RE

    book = Workbook(write_only=True)
    rows = 1
    sheet = book.create_sheet("table")

    def cell(value: object) -> object:
        if not isinstance(value, str | list):
            return value
        text = value if isinstance(value, str) else ";".join(map(str, value))
        if ILLEGAL_CHARACTERS_RE.search(text):
            raise InputError(f"A workbook cannot hold the control characters of {text!r}. Write CSV or Parquet.")
        stored = WriteOnlyCell(sheet, text)
        stored.data_type = "s"
        stored.number_format = "@"
        return stored

    try:
        for number, batch in enumerate(batches):
            if (rows := rows + batch.height) > _MOST_ROWS:
                raise InputError(f"A sheet holds at most {_MOST_ROWS:,} rows. Write CSV or Parquet.")
            for row in [batch.columns] * (not number) + batch.rows():
                sheet.append(list(map(cell, row)))
    finally:
        book.save(path)  # which also removes the library's own scratch file
