"""Times as 64-bit integers, from numbers or from dates in their many spellings."""

import re
from datetime import date
from typing import Literal, TypeAlias

import polars as pl

from recsmith.core.progress import logger
from recsmith.io.tables.table import Table

DateOrder: TypeAlias = Literal["day-first", "month-first"]

_BILLION = 10**9
_EPOCH = date(1970, 1, 1).toordinal()
_MONTHS = "january february march april may june july august september october november december".split()  # noqa: SIM905
_MOMENT = (
    r"(?i)^(?P<day>.*?)"
    r"(?:(?:T|,?\s+(?:at\s+)?|^)(?P<hour>\d{1,2}):(?P<minute>\d\d)(?::(?P<second>\d\d)(?:[.,](?P<fraction>\d+))?)?"
    r"\s*(?P<half>[ap])?(?:\.?m\.?)?"
    r"\s*(?:Z|UTC|GMT)?\s*(?:(?P<sign>[+-])(?P<zone_hour>\d\d?):?(?P<zone_minute>\d\d)?)?)?$"
)
_UNREADABLE = "is not a time. Use a number, or a date like 2024-03-31 or 2024-03-31T14:05:00+01:00."


def read_times(table: Table, role: str, order: DateOrder | None) -> pl.Series:
    """Whole numbers stay as they are; decimals become billionths; dates become nanoseconds since 1970, in UTC."""
    cells = table.frame[role]
    if cells.dtype in (pl.Date, pl.Datetime):
        years = cells.dt.year()
        table.refuse((years < 1678) | (years > 2261), role, "lies outside the years 1678 to 2261.")
        return cells.dt.epoch("ns")
    if cells.dtype.is_float():
        table = table.having(role, cells.cast(pl.Float64).fill_nan(None))
    cells = table.texts(role)
    whole = cells.cast(pl.Int64, strict=False)
    if whole.null_count() == cells.null_count():
        return whole
    cells = table.values(role)
    grouped = r"^\d{1,3}(?:(?:,\d{3}){2,}|(?:\.\d{3}){2,}|(?:[\s'\u2019]\d{3})+)$"
    if cells.str.contains(grouped).all():
        cells = cells.str.replace_all(r"\D", "")
    if cells.drop_nulls().head(1).str.contains(r"^[+-]?\d+([.,]\d*)?([eE][+-]?\d+)?$").all():
        return _from_numbers(table, role, cells)
    return _from_dates(table, role, cells, order)


def _from_numbers(table: Table, role: str, cells: pl.Series) -> pl.Series:
    if not table.frame[role].dtype.is_float():
        rounded = cells.str.contains(r"^\d([.,]\d{0,5})?E\+\d\d$")
        table.refuse(
            rounded, role, "was rounded by a spreadsheet, which loses the order. Export it with all its digits."
        )
    exact = cells.str.replace(",", ".", literal=True).cast(pl.Decimal(38, 9), strict=False)
    table.refuse(exact.is_null() & cells.is_not_null(), role, _UNREADABLE)
    billionths = pl.lit(exact.to_physical())
    for scale in (1, 10**3, 10**6, _BILLION) if (exact != exact.floor()).any() else (_BILLION,):
        times = pl.select(billionths // scale).to_series().cast(pl.Int64, strict=False)
        if times.null_count() == cells.null_count():
            break
    table.refuse(times.is_null() & cells.is_not_null(), role, "is too large for a 64-bit time.")
    return times


def _from_dates(table: Table, role: str, cells: pl.Series, order: DateOrder | None) -> pl.Series:
    parts = cells.str.replace_all(r"\s+", " ").str.extract_groups(_MOMENT).struct.unnest()
    clock = _time_of_day(parts)
    spellings = parts["day"].drop_nulls().unique().to_list()

    def read_as(order: DateOrder) -> pl.Series:
        days = {spelling: _days_since_epoch(spelling, order == "day-first") for spelling in spellings}
        return parts["day"].replace_strict(days, default=None, return_dtype=pl.Int64) * (86_400 * _BILLION) + clock

    orders: list[DateOrder] = [order] if order else ["day-first", "month-first"]
    readings = sorted(((read_as(each), each) for each in orders), key=lambda reading: reading[0].null_count())
    (times, chosen) = readings[0]
    (other, _) = readings[-1]
    table.refuse(times.is_null() & cells.is_not_null(), role, _UNREADABLE)
    if other.null_count() > times.null_count():
        logger.info("%s: dates are %s.", table.files[0], chosen)
    elif not times.rank("dense").equals(other.rank("dense")):
        table.refuse(
            times != other,
            role,
            "could have the day or the month first, and the order of events depends on which. "
            "Pass --date-order day-first or --date-order month-first.",
        )
    return times


def _time_of_day(parts: pl.DataFrame) -> pl.Series:
    """Nanoseconds after midnight UTC, or null for a time that no clock shows."""
    hour, minute, second, zone_hour, zone_minute = (
        pl.col(name).cast(pl.Int64, strict=False).fill_null(0)
        for name in ("hour", "minute", "second", "zone_hour", "zone_minute")
    )
    half = pl.col("half").str.to_lowercase()
    valid = (hour <= pl.when(half.is_null()).then(24).otherwise(12)) & (minute < 60) & (second <= 60)
    hour = pl.when(half.is_null()).then(hour).otherwise(hour % 12 + (half == "p").cast(pl.Int64) * 12)
    zone = (zone_hour * 60 + zone_minute) * pl.when(pl.col("sign") == "-").then(-1).otherwise(1)
    fraction = pl.col("fraction").fill_null("").str.pad_end(9, "0").str.head(9).cast(pl.Int64, strict=False)
    return parts.select(
        pl.when(valid).then(((hour * 60 + minute - zone) * 60 + second) * _BILLION + fraction)
    ).to_series()


def _days_since_epoch(spelling: str, day_first: bool) -> int | None:
    text = re.sub(r"^(mon|tue|wed|thu|fri|sat|sun)[a-z]*|(?<=\d)(st|nd|rd|th)\b|\bof\b", "", spelling.lower())
    numbers = re.findall(r"[0-9]+", text)
    words = re.findall(r"[a-z]+", text)
    if len(words) == 1 and len(words[0]) >= 3 and len(numbers) == 2:
        month = next((str(number) for number, name in enumerate(_MONTHS, 1) if name.startswith(words[0])), "0")
        year, day = numbers if len(numbers[0]) == 4 else reversed(numbers)
    elif words or len(numbers) != 3:
        return None
    elif len(numbers[0]) == 4:
        year, month, day = numbers
    else:
        day, month, year = numbers if day_first else (numbers[1], numbers[0], numbers[2])
    try:
        century = 0 if len(year) != 2 else 2000 if int(year) < 69 else 1900
        found = date(century + int(year), int(month), int(day))
    except (ValueError, OverflowError):
        return None
    return found.toordinal() - _EPOCH if 1678 <= found.year <= 2261 else None
