"""Times as 64-bit integers, from numbers or from dates in their many spellings."""

import re
from datetime import date
from typing import Literal, TypeAlias

import polars as pl

from recsmith.core.progress import logger
from recsmith.io.tables.table import Table

DateOrder: TypeAlias = Literal["day-first", "month-first"]

_BILLION = 10**9
_NANOSECONDS_IN_A_DAY = 86_400 * _BILLION
_EPOCH = date(1970, 1, 1)
# The whole years that 64 bits of nanoseconds since 1970 can hold.
_FIRST_YEAR = 1678
_LAST_YEAR = 2261
_MONTHS = "january february march april may june july august september october november december".split()  # noqa: SIM905
_NUMBER = r"^[+-]?\d+([.,]\d*)?([eE][+-]?\d+)?$"
_NUMBER_WITH_THOUSANDS = r"^\d{1,3}(?:(?:,\d{3}){2,}|(?:\.\d{3}){2,}|(?:[\s'\u2019]\d{3})+)$"
_DATE_AND_TIME = (
    r"(?i)^(?P<day>.*?)"
    r"(?:(?:T|,?\s+(?:at\s+)?|^)(?P<hour>\d{1,2}):(?P<minute>\d\d)(?::(?P<second>\d\d)(?:[.,](?P<fraction>\d+))?)?"
    r"\s*(?P<half>[ap])?(?:\.?m\.?)?"
    r"\s*(?:Z|UTC|GMT)?\s*(?:(?P<sign>[+-])(?P<zone_hour>\d\d?):?(?P<zone_minute>\d\d)?)?)?$"
)
_FILLER_IN_A_DATE = re.compile(r"^(mon|tue|wed|thu|fri|sat|sun)[a-z]*|(?<=\d)(st|nd|rd|th)\b|\bof\b")
_UNREADABLE = "is not a time. Use a number, or a date like 2024-03-31 or 2024-03-31T14:05:00+01:00."


def read_times(table: Table, role: str, order: DateOrder | None) -> pl.Series:
    """Read a column as integers that order the events.

    Whole numbers stay as they are, decimals become billionths, and dates become nanoseconds since 1970 in UTC.
    """
    cells = table.frame[role]
    if cells.dtype in (pl.Date, pl.Datetime):
        is_outside = ~cells.dt.year().is_between(_FIRST_YEAR, _LAST_YEAR)
        table.refuse(is_outside, role, f"lies outside the years {_FIRST_YEAR} to {_LAST_YEAR}.")
        return cells.dt.epoch("ns")
    if cells.dtype.is_float():
        table = table.having(role, cells.cast(pl.Float64).fill_nan(None))

    cells = table.texts(role)
    integers = cells.cast(pl.Int64, strict=False)
    if integers.null_count() == cells.null_count():
        return integers
    cells = table.values(role)
    if cells.str.contains(_NUMBER_WITH_THOUSANDS).all():
        cells = cells.str.replace_all(r"\D", "")
    if cells.drop_nulls().head(1).str.contains(_NUMBER).all():  # the first value says what the column holds
        return _parse_numbers(table, role, cells)
    return _parse_dates(table, role, cells, order)


def _parse_numbers(table: Table, role: str, cells: pl.Series) -> pl.Series:
    if not table.frame[role].dtype.is_float():
        is_rounded = cells.str.contains(r"^\d([.,]\d{0,5})?E\+\d\d$")
        problem = "was rounded by a spreadsheet, which loses the order. Export it with all its digits."
        table.refuse(is_rounded, role, problem)
    exact = cells.str.replace(",", ".", literal=True).cast(pl.Decimal(38, 9), strict=False)
    table.refuse(exact.is_null() & cells.is_not_null(), role, _UNREADABLE)

    # Keep as many decimal places as fit into 64 bits: nine, six, three or none.
    has_fractions = (exact != exact.floor()).any()
    divisors = (1, 10**3, 10**6, _BILLION) if has_fractions else (_BILLION,)
    billionths = pl.lit(exact.to_physical())
    for divisor in divisors:
        times = pl.select(billionths // divisor).to_series().cast(pl.Int64, strict=False)
        if times.null_count() == cells.null_count():
            break
    table.refuse(times.is_null() & cells.is_not_null(), role, "is too large for a 64-bit time.")
    return times


def _parse_dates(table: Table, role: str, cells: pl.Series, order: DateOrder | None) -> pl.Series:
    """Parse dates with the day or the month first. Unless `order` says which, the cells must, or it must not matter."""
    fields = cells.str.replace_all(r"\s+", " ").str.extract_groups(_DATE_AND_TIME).struct.unnest()
    time_of_day = _parse_time_of_day(fields)
    spellings = fields["day"].drop_nulls().unique().to_list()  # few, so Python can parse them one by one

    def parse(assumed: DateOrder) -> pl.Series:
        day_by_spelling = {spelling: _count_days_since_epoch(spelling, assumed) for spelling in spellings}
        days = fields["day"].replace_strict(day_by_spelling, default=None, return_dtype=pl.Int64)
        return days * _NANOSECONDS_IN_A_DAY + time_of_day

    orders: list[DateOrder] = [order] if order else ["day-first", "month-first"]
    times_by_order = {each: parse(each) for each in orders}
    orders.sort(key=lambda each: times_by_order[each].null_count())
    times = times_by_order[orders[0]]
    alternative = times_by_order[orders[-1]]
    table.refuse(times.is_null() & cells.is_not_null(), role, _UNREADABLE)
    if alternative.null_count() > times.null_count():
        logger.info("%s: dates are %s.", table.files[0], orders[0])
    elif not times.rank("dense").equals(alternative.rank("dense")):
        table.refuse(
            times != alternative,
            role,
            "could have the day or the month first, and the order of events depends on which. "
            "Pass `date_order='day-first'` or `date_order='month-first'`.",
        )
    return times


def _parse_time_of_day(fields: pl.DataFrame) -> pl.Series:
    """Return nanoseconds after midnight UTC, or null for a time that no clock shows."""

    def read(name: str) -> pl.Expr:
        return pl.col(name).cast(pl.Int64, strict=False).fill_null(0)

    hour = read("hour")
    minute = read("minute")
    second = read("second")
    half = pl.col("half").str.to_lowercase()  # the a or p of a 12-hour clock
    last_hour = pl.when(half.is_null()).then(24).otherwise(12)
    is_valid = (hour <= last_hour) & (minute < 60) & (second <= 60)
    hour = pl.when(half.is_null()).then(hour).when(half == "p").then(hour % 12 + 12).otherwise(hour % 12)

    zone_minutes = read("zone_hour") * 60 + read("zone_minute")
    zone_minutes = pl.when(pl.col("sign") == "-").then(-zone_minutes).otherwise(zone_minutes)
    seconds = (hour * 60 + minute - zone_minutes) * 60 + second
    nanoseconds = pl.col("fraction").fill_null("").str.pad_end(9, "0").str.head(9).cast(pl.Int64, strict=False)
    return fields.select(pl.when(is_valid).then(seconds * _BILLION + nanoseconds)).to_series()


def _count_days_since_epoch(spelling: str, order: DateOrder) -> int | None:
    """Parse a date such as 2024-03-31, 31/03/24 or "March 31st, 2024". What is no date gives None."""
    text = _FILLER_IN_A_DATE.sub("", spelling.lower())
    numbers = re.findall(r"[0-9]+", text)
    words = re.findall(r"[a-z]+", text)
    if len(words) == 1 and len(words[0]) >= 3 and len(numbers) == 2:
        months = [number for number, name in enumerate(_MONTHS, 1) if name.startswith(words[0])]
        if not months:
            return None
        month = str(months[0])
        if len(numbers[0]) == 4:
            year, day = numbers
        else:
            day, year = numbers
    elif words or len(numbers) != 3:
        return None
    elif len(numbers[0]) == 4:
        year, month, day = numbers
    elif order == "day-first":
        day, month, year = numbers
    else:
        month, day, year = numbers
    try:
        found = date(_parse_year(year), int(month), int(day))
    except (ValueError, OverflowError):
        return None
    return (found - _EPOCH).days if _FIRST_YEAR <= found.year <= _LAST_YEAR else None


def _parse_year(digits: str) -> int:
    """Parse a year. Two digits mean 1969 to 2068, as they do in POSIX."""
    year = int(digits)
    if len(digits) != 2:
        return year
    return year + 2000 if year < 69 else year + 1900
