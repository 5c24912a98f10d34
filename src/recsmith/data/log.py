"""Reading an interaction log into events: user, item and, where the file has them, time and rating."""

import re
from dataclasses import replace
from pathlib import Path

import polars as pl

from recsmith.core.errors import InputError
from recsmith.core.progress import logger
from recsmith.data.examples import HISTORY, examples_of, forge_table, holds_histories, query_column
from recsmith.data.options import DataOptions
from recsmith.data.parts import PART_NAMES
from recsmith.data.times import read_times
from recsmith.io.tables.columns import ITEM, USER, Column, MissingColumn, plain
from recsmith.io.tables.reader import read_table
from recsmith.io.tables.request import Layout, Request
from recsmith.io.tables.sources import Source
from recsmith.io.tables.table import EXTRA, Table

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
_PART = Column("part", ("split",), required=False)
_NONE = "none"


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


def read_events(source: Source, options: DataOptions) -> pl.DataFrame:
    """Events in row order. An empty cell is null; the filters count those.

    A file with a history in each row gives those examples instead.
    """
    shape = [USER.named(options.user_column, "--user-column"), ITEM.named(options.item_column, "--item-column")]
    columns = [*shape, HISTORY.optional(), *query_column(options), _PART]
    if options.time_column != _NONE:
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
    try:
        table = read_table(source, request)
    except MissingColumn as missing:
        return examples_of(forge_table(source, options, missing), options)
    if "history" in table and holds_histories(table):
        return examples_of(table, options)
    if _holds_lists(table):
        table = table.exploded("item")

    events = {"user": table.ids("user"), "item": table.ids("item")}
    if "time" in table:
        events["time"] = read_times(_with_clock(table), "time", options.date_order)
    elif table.extras:
        name = table.extras[0].removeprefix(EXTRA)
        raise InputError(
            f"{source}: the column {name!r} may or may not say when each event happened. "
            f"Pass --time-column {name!r} if it does, or --time-column {_NONE} to keep the order of the rows."
        )
    if "rating" in table:
        events["rating"] = table.numbers("rating").fill_nan(None)
    if "query" in table and (texts := table.texts("query")).count():
        events["query"] = texts
    if "part" in table and (parts := _parts(table, options)) is not None:
        events["part"] = parts
    found = ", ".join(f"{role} = {table.headings[role]!r}" for role in events)
    logger.info("%s: %s%s.", source, found, "" if "time" in events else "; no time column, so rows are in time order")
    return pl.DataFrame(events)


def read_negatives(source: Source) -> pl.DataFrame:
    """`user, item`, from such rows or from S3-Rec's lines of a user and their items."""
    table = read_table(source, Request([USER, ITEM], layouts=[_as_told(_LAYOUTS[-1])], mapping=("user_id", "item_id")))
    table = table.exploded("item") if _holds_lists(table) else table
    return pl.DataFrame({role: table.ids(role, complete=True) for role in ("user", "item")})


def _parts(table: Table, options: DataOptions) -> pl.Series | None:
    """None where another split was asked for, or the column means something else."""
    if "split" in options.model_fields_set and options.split != "given":
        return None
    parts = table.texts("part").str.to_lowercase().replace_strict(PART_NAMES, default=None, return_dtype=pl.Int8)
    if options.split != "given" and not parts.count():
        return None
    table.refuse(parts.is_null(), "part", "is not train, validation or test. Repair it, or choose another --split.")
    return parts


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
