"""A table that has been read, and its columns as checked values."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import polars as pl

from recsmith.core.arrays import chunks
from recsmith.core.errors import InputError
from recsmith.io.tables.nesting import TOO_DEEP, first_too_deep

ROW = "#row"
"""The row's number in its file, as an editor or a spreadsheet shows it."""
SHARD = "#shard"
EXTRA = "+"
"""Begins the name of each column that was kept without having been asked for."""

_EXACT_FLOAT_LIMIT = 2**53
_MISSING = ["na", "n/a", "#n/a", "nat", "null", "none", "\\n"]


@dataclass(frozen=True, eq=False)
class Table:
    """Columns go by their roles. Cells of text files are strings until a method here converts them."""

    frame: pl.DataFrame
    files: tuple[Path, ...]
    headings: Mapping[str, str]
    """What each role's column is called in the file."""

    def __contains__(self, role: str) -> bool:
        return role in self.frame.columns

    def __len__(self) -> int:
        return self.frame.height

    @property
    def extras(self) -> list[str]:
        return [name for name in self.frame.columns if name.startswith(EXTRA)]

    def named(self) -> pl.DataFrame:
        """The columns under their names in the file, those that were asked for first."""
        return self.frame.select(pl.col(role).alias(name) for role, name in self.headings.items())

    def where(self, keep: pl.Series) -> "Table":
        return replace(self, frame=self.frame.filter(keep))

    def having(self, role: str, values: pl.Series) -> "Table":
        return replace(self, frame=self.frame.with_columns(values.alias(role)))

    def exploded(self, role: str) -> "Table":
        """One row for each element of a column of lists."""
        lists = self.having(role, self.lists(role, pl.String()))
        return replace(self, frame=lists.frame.explode(role, empty_as_null=False, keep_nulls=False))

    def fault(self, index: int, role: str, problem: str) -> InputError:
        """An error that points at one cell."""
        cell = self.frame[role][index]
        shown = "an empty cell" if cell is None else repr(str(cell)[:60])
        file = self.files[self.frame[SHARD][index] if SHARD in self else 0]
        heading = self.headings.get(role, role.removeprefix(EXTRA))
        return InputError(f"{file}, row {self.frame[ROW][index]}, column {heading!r}: {shown} {problem}")

    def refuse(self, faulty: pl.Series, role: str, problem: str) -> None:
        """Raise for the first faulty row, if there is one."""
        if faulty.any():
            raise self.fault(faulty.arg_true()[0], role, problem)

    def texts(self, role: str) -> pl.Series:
        """Cells as trimmed text, null where they are empty."""
        cells = self.frame[role]
        if cells.dtype.is_nested() or cells.dtype == pl.Object:
            raise self.fault(0, role, "is a list or a record, where a single value belongs.")
        if cells.dtype.is_integer():
            return cells.cast(pl.String)
        return cells.cast(pl.String).str.strip_chars().replace("", None)

    def values(self, role: str) -> pl.Series:
        """As `texts`, and null too where other programs write that a value is missing. Ids have no such words."""
        cells = self.texts(role)
        return cells.set(cells.str.to_lowercase().is_in(_MISSING).fill_null(False), None)

    def ids(self, role: str, *, complete: bool = False) -> pl.Series:
        """Cells as opaque ids. With `complete`, an empty one is an error."""
        cells = self.frame[role]
        if cells.dtype.is_float():  # a data frame with one missing id stores the whole column as floats
            cells = cells.fill_nan(None)
            limit = _EXACT_FLOAT_LIMIT if cells.dtype == pl.Float64 else 2**24
            inexact = (cells != cells.floor()) | (cells.abs() >= limit)
            self.refuse(
                inexact, role, "is a floating-point number, which cannot hold an id exactly. Store ids as text."
            )
            ids = cells.cast(pl.Int64).cast(pl.String)
        elif cells.dtype == pl.String and not _may_need_care(cells):
            ids = cells
        else:
            ids = self.texts(role)
            if cells.dtype == pl.String:
                rounded = ids.str.contains(r"^\d([.,]\d+)?E\+\d\d$")
                self.refuse(rounded, role, "was rounded by a spreadsheet, which merges ids. Export it as text.")
        if complete:
            self.refuse(ids.is_null(), role, "stands where an id belongs. Fill it in or remove the row.")
        return ids

    def numbers(self, role: str) -> pl.Series:
        """Cells as float64, with a decimal point or, throughout, a decimal comma. Thousands may be separated."""
        if self.frame[role].dtype.is_numeric():
            return self.frame[role].cast(pl.Float64)
        cells = self.texts(role)
        numbers = cells.cast(pl.Float64, strict=False)
        if numbers.null_count() == cells.null_count():
            return numbers
        cells = self.values(role).str.replace("\u2212", "-").str.replace_all(r"(\d)[\s'\u2019](\d{3})", "${1}${2}")
        readings = [_as_numbers(cells, decimal, thousands) for decimal, thousands in ((".", ","), (",", "."))]
        numbers, other = sorted(readings, key=pl.Series.null_count)
        self.refuse(numbers.is_null() & cells.is_not_null(), role, "is not a plain number. Write it like 1234.5.")
        if other.null_count() == numbers.null_count():
            self.refuse(
                cells.str.contains(","),
                role,
                "may have a decimal comma or a thousands separator. Write it with neither.",
            )
        return numbers

    def lists(self, role: str, element: pl.DataType) -> pl.Series:
        """Cells as lists: Parquet's own, or JSON arrays in text."""
        cells = self.frame[role]
        wanted = pl.List(element)
        if cells.dtype.is_nested():
            return self._converted(role, cells, lambda part: part.cast(wanted))
        cells = self.texts(role)
        problem = "is not a list. Write it as a JSON array, like [1, 2, 3]."
        self.refuse(~cells.str.starts_with("["), role, problem)
        if (index := first_too_deep(cells)) is not None:
            raise self.fault(index, role, TOO_DEEP)
        return self._converted(role, cells, lambda part: part.str.json_decode(wanted))

    def _converted(self, role: str, cells: pl.Series, convert: Callable[[pl.Series], pl.Series]) -> pl.Series:
        try:
            return convert(cells)
        except pl.exceptions.PolarsError:
            start = 0
            size = len(cells)
        while size > 1:  # polars does not say which cell failed, so halve the column until one is left
            half = size // 2
            try:
                convert(cells.slice(start, half))
                start = start + half
                size = size - half
            except pl.exceptions.PolarsError:
                size = half
        raise self.fault(start, role, "is not a JSON list of the kind that this column holds.")


def _may_need_care(cells: pl.Series) -> bool:
    """Whether any is empty, or has a byte that could belong to a space or to a number's exponent."""
    if (cells.str.len_bytes() == 0).any():
        return True
    parts = (
        np.frombuffer(cells[rows].str.join("").cast(pl.Binary).item(), np.int8) for rows in chunks(len(cells), 1 << 18)
    )
    return any(((part <= ord(" ")) | (part == ord("+"))).any() for part in parts)


def _as_numbers(cells: pl.Series, decimal: str, thousands: str) -> pl.Series:
    """Null where a cell does not follow the convention."""
    grouped = cells.str.contains(rf"^[+-]?[1-9]\d{{0,2}}([{thousands}]\d{{3}})+([{decimal}]\d*)?$")
    fits = grouped | ~cells.str.contains(thousands, literal=True)
    plain = cells.str.replace_all(thousands, "", literal=True).str.replace(decimal, ".", literal=True)
    return pl.select(pl.when(fits).then(plain.cast(pl.Float64, strict=False))).to_series()
