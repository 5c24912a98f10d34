"""Reading an interaction log into events: user, item and, where the file has them, time and rating."""

import re
from dataclasses import replace
from pathlib import Path

import polars as pl

from recsmith.core.errors import InputError
from recsmith.core.progress import log
from recsmith.data.options import DataOptions
from recsmith.data.tables.columns import ITEM, USER, Column, plain
from recsmith.data.tables.reader import read_table
from recsmith.data.tables.request import Layout, Request
from recsmith.data.tables.table import EXTRA, Table
from recsmith.data.times import read_times

_EVENT = "(order|purchase|event|invoice|review|transaction|click|view|visit|interaction|rating|action)?"
_TIME = Column(
    "time",
    (
        "timestamp",
        f"unix(review)?time|{_EVENT}(timestamp|datetime|ts)(ms|s|utc)?",
        f"{_EVENT}date",
        f"{_EVENT}time|when",
        ".+ed(at|on)",
    ),
    required=False,
)
_RATING = Column("rating", ("rating", "overall|stars?|starrating", "score"))
_NO_TIME = "none"


def _is_amazon_ratings(_: Path, __: str, rows: list[list[str]]) -> bool:
    return all(len(row) == 4 and re.fullmatch(r"(B\w{9}|\d{9}[\dX]) A\w{8,}", " ".join(row[:2])) for row in rows)


def _is_movielens(path: Path, separator: str, rows: list[list[str]]) -> bool:
    return (separator == "::" or path.name == "u.data") and all(len(row) == 4 for row in rows)


def _is_spaced_numbers(path: Path, separator: str, rows: list[list[str]]) -> bool:
    return (
        separator == " "
        and ".txt" in path.suffixes
        and all(map(str.isdecimal, (field for row in rows for field in row)))
    )


_LAYOUTS = (
    Layout("amazon-ratings", ("item_id", "user_id", "rating", "timestamp"), _is_amazon_ratings),
    Layout("movielens", ("user_id", "item_id", "rating", "timestamp"), _is_movielens),
    Layout(
        "pairs",
        ("user_id", "item_id"),
        lambda path, separator, rows: _is_spaced_numbers(path, separator, rows) and set(map(len, rows)) == {2},
    ),
    Layout(
        "sequences",
        ("user_id", "item_id"),
        lambda path, separator, rows: _is_spaced_numbers(path, separator, rows) and len(set(map(len, rows))) > 1,
        last_is_list=True,
    ),
)


def _as_told(layout: Layout) -> Layout:
    """The layout that the user named: it needs only a separator that gives its number of fields."""

    def fits(_: Path, __: str, rows: list[list[str]]) -> bool:
        width = len(layout.headings)
        return len(rows[0]) >= width if layout.last_is_list else len(rows[0]) == width

    return replace(layout, recognises=fits)


def _may_be_a_time(name: str) -> bool:
    return re.search("time|date", plain(name)) is not None


def read_events(source: str | Path, options: DataOptions) -> pl.DataFrame:
    """Events in row order. An empty cell is null; the filters count those."""
    columns = [USER.named(options.user_column, "--user-column"), ITEM.named(options.item_column, "--item-column")]
    if options.time_column != _NO_TIME:
        columns.append(_TIME.named(options.time_column, "--time-column"))
    if options.min_rating is not None:
        columns.append(_RATING.named(options.rating_column, "--rating-column"))
    request = Request(
        columns,
        keep_extra=lambda name: options.time_column is None and _may_be_a_time(name),
        layouts=[_as_told(layout) for layout in _LAYOUTS if layout.name == options.format] or _LAYOUTS,
        mapping=("user_id", "item_id"),
        advice=" If the file has no header, pass --format, or give --user-column and --item-column as numbers from 1.",
    )
    table = read_table(source, request)
    if _holds_lists(table):
        table = table.exploded("item")

    events = {"user": table.ids("user"), "item": table.ids("item")}
    if "time" in table:
        events["time"] = read_times(_with_clock(table), "time", options.date_order)
    elif table.extras:
        name = table.extras[0].removeprefix(EXTRA)
        raise InputError(
            f"{source}: the column {name!r} may or may not say when each event happened. "
            f"Pass --time-column {name!r} if it does, or --time-column {_NO_TIME} to keep the order of the rows."
        )
    if "rating" in table:
        events["rating"] = table.numbers("rating").fill_nan(None)
    found = ", ".join(f"{role} = {table.headings[role]!r}" for role in events)
    log.info("%s: %s%s.", source, found, "" if "time" in events else "; no time column, so rows are in time order")
    return pl.DataFrame(events)


def _holds_lists(table: Table) -> bool:
    items = table.frame["item"]
    return items.dtype.is_nested() or (
        items.dtype == pl.String
        and items.str.contains(r'^\[(["\d].*["\d])?\]$').all()
        and items.str.contains(",").any()
    )


def _with_clock(table: Table) -> Table:
    """Join a date column to the time of day, where that has a column of its own."""
    for name in table.extras:
        if plain(name).endswith("time") and plain(table.headings["time"]).endswith("date"):
            clock = table.texts(name)
            if clock.null_count() < len(clock) and clock.str.contains(r"^\d{1,2}:\d\d").all():
                return table.having("time", (table.texts("time") + " " + clock.fill_null("")).str.strip_chars())
    return table
