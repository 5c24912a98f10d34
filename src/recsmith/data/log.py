"""Reading an interaction log into events: user, item and, where the file has them, time, rating, query and part."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

import polars as pl

from recsmith.core.errors import InputError, format_values
from recsmith.core.progress import logger
from recsmith.data.history_rows import convert_to_events, holds_histories, parse_history_rows
from recsmith.data.options import DataOptions
from recsmith.data.parts import TRAIN, read_part_column
from recsmith.data.times import read_times
from recsmith.io.tables.columns import ITEM, USER, Column, Layout, MissingColumn, Request, normalise_heading
from recsmith.io.tables.reader import read_table
from recsmith.io.tables.sources import Source
from recsmith.io.tables.table import EXTRA, Table

_NO_COLUMN = "none"
_EVENT_WORD = "(order|purchase|event|invoice|review|transaction|click|view|visit|interaction|rating|action)?"
_TIME = Column(
    "time",
    (
        "timestamp",
        f"unix(review)?time|{_EVENT_WORD}(timestamp|datetime|ts)(ms|s|utc)?",
        f"{_EVENT_WORD}date",
        f"{_EVENT_WORD}time|when",
        ".+ed(at|on)",
    ),
    required=False,
)
_RATING = Column("rating", ("rating", "overall|stars?|starrating", "score"))
_PART = Column("part", ("split",), required=False)
_QUERY = Column("query", ("query", "search(query|text|terms?)|querytext"), required=False)
_HISTORY = Column("history", ("userhistory", "itemidlist|history"))
_FORGE_SEQUENCES = (_HISTORY, Column("item", ("targetitem",)), USER.optional())
_FORGE_PROMPTS = (Column("prompt", ("input", "user")), Column("item", ("answer", "output")))
_USER_AND_ITEM = ("user_id", "item_id")


def _is_amazon_ratings(path: Path, separator: str, rows: list[list[str]]) -> bool:
    """Tell whether each row has four fields, and begins with an ASIN or an ISBN and a reviewer's id."""
    return all(len(row) == 4 and re.fullmatch(r"(B\w{9}|\d{9}[\dX]) A\w{8,}", " ".join(row[:2])) for row in rows)


def _is_movielens(path: Path, separator: str, rows: list[list[str]]) -> bool:
    return (separator == "::" or path.name == "u.data") and all(len(row) == 4 for row in rows)


def _is_spaced_numbers(path: Path, separator: str, rows: list[list[str]]) -> bool:
    return separator == " " and ".txt" in path.suffixes and all(field.isdecimal() for row in rows for field in row)


def _is_pairs(path: Path, separator: str, rows: list[list[str]]) -> bool:
    return _is_spaced_numbers(path, separator, rows) and all(len(row) == 2 for row in rows)


def _is_sequences(path: Path, separator: str, rows: list[list[str]]) -> bool:
    return _is_spaced_numbers(path, separator, rows) and len({len(row) for row in rows}) > 1


_SEQUENCES = Layout("sequences", _USER_AND_ITEM, _is_sequences, last_is_list=True)
_LAYOUTS = (
    Layout("amazon-ratings", ("item_id", "user_id", "rating", "timestamp"), _is_amazon_ratings),
    Layout("movielens", ("user_id", "item_id", "rating", "timestamp"), _is_movielens),
    Layout("pairs", _USER_AND_ITEM, _is_pairs),
    _SEQUENCES,
)


@dataclass(frozen=True, eq=False)
class Log:
    """The events of a log in row order, before any filter. An empty cell is null."""

    events: pl.DataFrame
    names_sids: bool = False
    """Whether it came from FORGE's prompts, which name SIDs where a log names items."""


def read_log(sources: Mapping[int, Source], options: DataOptions) -> Log:
    """Read a log from the table of each of its parts. Most logs have one table, which is given as the training part."""
    frames = {part: _read_part(source, options) for part, source in sources.items()}
    for part, frame in frames.items():
        differing = (set(frame.columns) ^ set(frames[TRAIN].columns)) - {"query"}
        if differing:
            raise InputError(
                f"{sources[part]} and {sources[TRAIN]} differ in layout, in {format_values(sorted(differing))}."
            )
    has_history_rows = "targets" in frames[TRAIN].columns
    if len(frames) == 1 and not has_history_rows:
        return Log(frames[TRAIN])

    labelled = [frame.with_columns(part=pl.lit(part, pl.Int8)) for part, frame in frames.items()]
    rows = pl.concat(labelled, how="diagonal")
    events = convert_to_events(rows) if has_history_rows else rows
    if len(frames) == 1 or options.overrides_given_split:
        events = events.drop("part")
    return Log(events, names_sids=has_history_rows and rows["is_prompt"].any())


def read_negatives(source: Source) -> pl.DataFrame:
    """Read given negatives as `user` and `item`, from such rows or from S3-Rec's lines of a user and their items."""
    table = read_table(source, Request([USER, ITEM], layouts=[_assume(_SEQUENCES)], mapping=_USER_AND_ITEM))
    if _holds_item_lists(table):
        table = table.exploded("item")
    return pl.DataFrame({role: table.ids(role, complete=True) for role in ("user", "item")})


def _read_part(source: Source, options: DataOptions) -> pl.DataFrame:
    """Read one table as events or, if each of its rows holds a history, as history rows."""
    try:
        table = read_table(source, _build_request(options))
    except MissingColumn:
        forge_table = _read_forge_table(source, options)
        if forge_table is None:
            raise
        return parse_history_rows(forge_table, options)
    if "history" in table and holds_histories(table):
        return parse_history_rows(table, options)
    if _holds_item_lists(table):
        table = table.exploded("item")
    return _parse_events(table, source, options)


def _build_request(options: DataOptions) -> Request:
    columns = [
        USER.named(options.user_column, "user_column"),
        ITEM.named(options.item_column, "item_column"),
        _HISTORY.optional(),
        *_list_query_column(options),
        _PART,
    ]
    if options.time_column != _NO_COLUMN:
        columns.append(_TIME.named(options.time_column, "time_column"))
    if options.min_rating is not None:
        columns.append(_RATING.named(options.rating_column, "rating_column"))

    def may_hold_times(heading: str) -> bool:
        return options.time_column is None and re.search("time|date", normalise_heading(heading)) is not None

    named_layouts = [_assume(layout) for layout in _LAYOUTS if layout.name == options.format]
    return Request(
        columns,
        keep_extra=may_hold_times,
        layouts=named_layouts or _LAYOUTS,
        mapping=_USER_AND_ITEM,
        advice=" If the file has no header, pass `format=`, or give `user_column=` and `item_column=` as numbers "
        "from 1.",
    )


def _list_query_column(options: DataOptions) -> list[Column]:
    return [] if options.query_column == _NO_COLUMN else [_QUERY.named(options.query_column, "query_column")]


def _assume(layout: Layout) -> Layout:
    """Make a layout fit any file whose first row has its number of fields, for when the layout is known."""

    def fits(path: Path, separator: str, rows: list[list[str]]) -> bool:
        width = len(layout.headings)
        return len(rows[0]) >= width if layout.last_is_list else len(rows[0]) == width

    return replace(layout, recognises=fits)


def _read_forge_table(source: Source, options: DataOptions) -> Table | None:
    for columns in (_FORGE_SEQUENCES, _FORGE_PROMPTS):
        try:
            return read_table(source, Request([*columns, *_list_query_column(options)]))
        except MissingColumn:
            continue
    return None


def _holds_item_lists(table: Table) -> bool:
    items = table.frame["item"]
    if items.dtype != pl.String:
        return items.dtype.is_nested()
    # An id may have brackets around it, so at least one cell must hold several.
    return items.str.contains(r'^\[(["\d].*["\d])?\]$').all() and items.str.contains(",").any()


def _parse_events(table: Table, source: Source, options: DataOptions) -> pl.DataFrame:
    events = {"user": table.ids("user"), "item": table.ids("item")}
    if "time" in table:
        events["time"] = read_times(_join_time_of_day(table), "time", options.date_order)
    elif table.extras:
        name = table.extras[0].removeprefix(EXTRA)
        raise InputError(
            f"{source}: the column {name!r} may or may not say when each event happened. "
            f"Pass `time_column={name!r}` if it does, or `time_column={_NO_COLUMN!r}` to keep the order of the rows."
        )
    if "rating" in table:
        events["rating"] = table.numbers("rating").fill_nan(None)
    if "query" in table:
        queries = table.texts("query")
        if queries.count() > 0:
            events["query"] = queries
    parts = read_part_column(table, options)
    if parts is not None:
        events["part"] = parts

    found = ", ".join(f"{role} = {table.headings[role]!r}" for role in events)
    if "time" not in events:
        found += "; no time column, so rows are in time order"
    logger.info("%s: %s.", source, found)
    return pl.DataFrame(events)


def _join_time_of_day(table: Table) -> Table:
    """Join a date column to the time of day, where that has a column of its own."""
    if not normalise_heading(table.headings["time"]).endswith("date"):
        return table
    for role in table.extras:
        if normalise_heading(role).endswith("time"):
            clock = table.texts(role)
            if clock.count() > 0 and clock.str.contains(r"^\d{1,2}:\d\d").all():
                joined = table.texts("time") + " " + clock.fill_null("")
                return table.having("time", joined.str.strip_chars())
    return table
