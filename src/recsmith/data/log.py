"""Reading an interaction log into events: user, item and, where the file has them, time, type, query and so on."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import polars as pl

from recsmith.core.errors import InputError, format_values
from recsmith.core.progress import logger
from recsmith.data import event_types, item_lists, record_fields, segments, sessions, time_columns
from recsmith.data.history_rows import convert_to_events, find_history, parse_history_rows, remove_padding
from recsmith.data.log_checks import QUANTITY, warn_of_doubts, warn_of_unused_columns
from recsmith.data.log_columns import (
    HISTORY,
    OTHER_HISTORY,
    USER,
    USER_AND_ITEM,
    list_columns,
    list_layouts,
    list_query_column,
)
from recsmith.data.options import DataOptions
from recsmith.data.parts import TRAIN, mark_given_targets, read_part_column
from recsmith.data.times import unify_units
from recsmith.io.tables.columns import Column, MissingColumn, Request
from recsmith.io.tables.reader import first_batch, read_table
from recsmith.io.tables.sources import Source
from recsmith.io.tables.table import Table

_FORGE_SEQUENCES = (HISTORY, Column("item", ("targetitem",)), USER.optional())
_FORGE_PROMPTS = (Column("prompt", ("input", "user")), Column("item", ("answer", "output")))
FORGE_LAYOUTS = (_FORGE_SEQUENCES, _FORGE_PROMPTS)
_SAMPLE_ROWS = 200
_COLUMNS_THAT_A_PART_MAY_LACK = {"query", "order", "part", "event", "owner", "is_target", "segment"}


@dataclass(frozen=True, eq=False)
class Log:
    """The events of a log in row order, before any filter. An empty cell is null."""

    events: pl.DataFrame
    names_sids: bool = False
    """Whether it came from FORGE's prompts, which name SIDs where a log names items."""
    dropped: Mapping[str, int] = field(default_factory=dict)
    """How many entries of its lists were no events, by reason."""


@dataclass(frozen=True, eq=False)
class _Part:
    """One table of a log, as events or as history rows."""

    rows: pl.DataFrame
    dropped: Mapping[str, int] = field(default_factory=dict)
    guesses: Mapping[str, str] = field(default_factory=dict)
    """The options under which the other parts are read as this one was."""


def read_log(sources: Mapping[int, Source], options: DataOptions) -> Log:
    """Read a log from the table of each of its parts. Most logs have one table, which is given as the training part."""
    if options.rating_column is not None and options.min_rating is None:
        logger.warning("The ratings are not used. To keep only the higher ones, pass `min_rating=`.")
    training = _read_part(sources[TRAIN], TRAIN, options)
    alike = options.model_copy(update=training.guesses)
    parts = {part: training if part == TRAIN else _read_part(source, part, alike) for part, source in sources.items()}
    for part, found in parts.items():
        differing = (set(found.rows.columns) ^ set(training.rows.columns)) - _COLUMNS_THAT_A_PART_MAY_LACK
        if differing:
            raise InputError(
                f"{sources[part]} and {sources[TRAIN]} differ in layout, in {format_values(sorted(differing))}."
            )
    dropped = sum((Counter(found.dropped) for found in parts.values()), Counter[str]())

    events = training.rows
    keeps_parts = (len(parts) > 1 or "part" in events.columns) and not options.overrides_given_split
    if len(parts) > 1 or not keeps_parts:
        labelled = [found.rows.with_columns(part=pl.lit(part, pl.Int8)) for part, found in parts.items()]
        events = pl.concat(labelled, how="diagonal")
    names_sids = False
    if "targets" in events.columns:
        names_sids = events["is_prompt"].any()
        rows, dropped["padding"] = remove_padding(events, sources[TRAIN])
        events = convert_to_events(rows)
    if not keeps_parts:
        events = events.drop("part")
    if options.reads_event_types and "event" not in events.columns:
        raise InputError(
            f"{sources[TRAIN]}: each row is a history and its target, whose events have no types. "
            "Give a log with one event a row, or leave out `event_column=`, `events=` or `target_events=`."
        )
    if "owner" in events.columns:
        events = sessions.separate_sessions(events, sources[TRAIN])
    if "time" in events.columns:
        events = events.with_columns(time=unify_units(events["time"], sources[TRAIN]))
    return Log(events, names_sids, +dropped)


def _read_part(source: Source, part_number: int, options: DataOptions) -> _Part:
    """Read one table as events or, if each of its rows holds a history, as history rows."""
    try:
        table = _read_columns(source, options)
    except MissingColumn:
        forge_table = _read_forge_table(source, options)
        if forge_table is not None:
            return _Part(parse_history_rows(forge_table, options))
        unusual = _read_unusual_table(source, options)
        if unusual is None:
            raise
        table = unusual

    if "user" in table:
        item_lists.refuse_lists_of_users(table)
    else:
        logger.warning(
            "%s: no user column is found, so each row is a user. If it has one, pass `user_column=`.", source
        )
    history = find_history(table, options)
    if history is not None:
        table = table.renamed(history, "history")
        warn_of_unused_columns(table, table.unused, source, options)
        return _Part(parse_history_rows(table, options))
    if not _holds_item_lists(table, options):
        part = _parse_events(table, source, options)
        if options.format is None and item_lists.has_separators(table.frame["item"]):
            return replace(part, guesses={**part.guesses, "format": "pairs"})
        return part
    return _parse_item_lists(table, source, part_number, options)


def _parse_item_lists(table: Table, source: Source, part_number: int, options: DataOptions) -> _Part:
    if "user" not in table:
        users = pl.select(pl.format("row {} of part {}", pl.int_range(1, len(table) + 1), part_number))
        table = replace(table.having("user", users.to_series()), headings={**table.headings, "user": "the row"})
    spread = item_lists.spread_items(table, finds_times=options.time_column is None)
    part = _parse_events(spread.table, source, options)
    rows = part.rows
    if spread.is_ordered and "order" not in rows.columns:
        rows = rows.with_row_index("order")
    guesses = dict(part.guesses)
    if table.files[0].suffix == ".txt" and options.format is None:  # whose other parts may have lines of one length
        guesses["format"] = "sequences"
    return _Part(rows, spread.dropped, guesses)


def _read_columns(source: Source, options: DataOptions) -> Table:
    """Read the columns of usual names. If a sample shows that the log needs others, read it again with those."""
    try:
        request = _build_request(options)
        table = read_table(source, request)
    except MissingColumn:
        if "," not in (options.time_column or ""):
            raise
        request = _build_request(options, has_several_time_columns=True)
        table = read_table(source, request)

    histories = [role for role, name in table.headings.items() if OTHER_HISTORY.find([name])]
    has_records = any(record_fields.holds_records(table, role) for role in ("user", "item", *histories))
    if has_records or _holds_item_lists(table, options):
        if table.unused:
            table = read_table(source, replace(request, keep_extra=_keep_all))
        return record_fields.find_columns(table, request.columns) if has_records else table
    unread = time_columns.list_unread_times(table, options.date_order) if options.time_column is None else []
    if not unread:
        return table
    return read_table(source, replace(request, keep_extra=lambda name: name in unread or request.keep_extra(name)))


def _build_request(options: DataOptions, *, has_several_time_columns: bool = False) -> Request:
    columns = list_columns(options)
    if has_several_time_columns:
        names = [name.strip() for name in (options.time_column or "").split(",")]
        columns = list_columns(options.model_copy(update={"time_column": names[0]}))
        columns += [Column(f"time {index}", ()).named(name, "time_column") for index, name in enumerate(names[1:], 2)]

    def may_be_needed(heading: str) -> bool:
        if segments.is_segment_heading(heading, options):
            return True
        is_history = bool(OTHER_HISTORY.find([heading]))
        is_checked = bool(QUANTITY.find([heading])) or event_types.may_name_event_types(heading)
        return is_history or is_checked or (options.time_column is None and time_columns.hints_at_time(heading))

    return Request(
        columns,
        keep_extra=may_be_needed,
        layouts=list_layouts(options.format),
        mapping=USER_AND_ITEM,
        advice=" If the file has no header, pass `format=`, or give `user_column=` and `item_column=` as numbers "
        "from 1.",
        needs_extras=False,
        sample_rows=_SAMPLE_ROWS,
    )


def build_event_request(options: DataOptions) -> Request:
    """Ask for every column of a log that has a user and an item in each row."""
    return replace(
        _build_request(options, has_several_time_columns="," in (options.time_column or "")), keep_extra=_keep_all
    )


def _keep_all(heading: str) -> bool:
    return True


def _read_forge_table(source: Source, options: DataOptions) -> Table | None:
    for columns in FORGE_LAYOUTS:
        try:
            return read_table(source, Request([*columns, *list_query_column(options)]))
        except MissingColumn:
            continue
    return None


def _read_unusual_table(source: Source, options: DataOptions) -> Table | None:
    """Read a table whose columns are in records, or whose items are in lists or are the targets of histories."""
    usual = _build_request(options)
    for required in ([column for column in usual.columns if column.role == "user"], []):
        request = replace(usual, columns=required, keep_extra=_keep_all, layouts=())
        try:
            batch = first_batch(source, request)
        except InputError:  # with so little required, any row passes for the header
            continue
        try:
            start = record_fields.find_columns(batch, usual.columns)
        except MissingColumn:
            continue
        has_fields = any(start.headings[role] not in batch.headings.values() for role in start.headings)
        has_lists = find_history(start, options) is not None or _holds_item_lists(start, options)
        if has_lists or ("user" in start and has_fields):
            return record_fields.find_columns(read_table(source, request), usual.columns)
    return None


def _holds_item_lists(table: Table, options: DataOptions) -> bool:
    if item_lists.holds_nested_items(table, "item"):
        return True
    if options.format in ("pairs", "sequences"):
        return options.format == "sequences"
    return item_lists.holds_separated_ids(table, "item")


def _parse_events(table: Table, source: Source, options: DataOptions) -> _Part:
    events = {"user": table.ids("user"), "item": table.ids("item")}
    used = {"user": ["user"], "item": ["item"]}
    guesses = {}
    time_roles = [role for role in table.headings if role.startswith("time")]
    if options.time_column is None:
        time_roles = time_columns.choose_time_columns(table, source, options.date_order)
        if time_roles not in ([], ["time"]):
            guesses["time_column"] = ",".join(table.headings[role] for role in time_roles)
    if time_roles:
        events |= time_columns.combine_times(table, time_roles, options.date_order)
        used["time"] = time_roles
    if "rating" in table:
        events["rating"] = _read_ratings(table)
    if "query" in table:
        queries = table.texts("query")
        if queries.count() > 0:
            events["query"] = queries
    parts = read_part_column(table, options)
    if parts is not None:
        events["part"] = parts
        events |= mark_given_targets(table)
    if "owner" in table:
        events["owner"] = table.ids("owner")
    if options.reads_sessions:
        used = {"session": used.pop("user"), **used} | ({"user": ["owner"]} if "owner" in table else {})
        sessions.warn_of_users_as_sessions(table, options, source)
    event_role = event_types.find_event_role(table, options, source)
    if event_role is not None:
        events["event"] = event_types.read_event_types(table, event_role)
    if options.reads_event_types:
        used["event"] = ["event"]
    used |= {role: [role] for role in ("rating", "query", "part") if role in events}
    segment_role = segments.find_segment_role(table, options)
    if segment_role is not None:
        events["segment"] = segments.read_labels(table, segment_role)
        used["segment"] = [segment_role]

    roles = {role for each in used.values() for role in each}
    unused = [name for role, name in table.headings.items() if role not in roles] + list(table.unused)
    found = ", ".join(f"{name} = {' and '.join(repr(table.headings[role]) for role in used[name])}" for name in used)
    if not time_roles:
        found += "; no time column, so rows are in time order"
    if unused:
        found += f"; not used: {format_values(unused, 8)}"
    logger.info("%s: %s.", source, found)
    rows = pl.DataFrame(events)
    warn_of_doubts(table, rows, unused, source, options)
    return _Part(rows, guesses=guesses)


def _read_ratings(table: Table) -> pl.Series:
    """Read the ratings as numbers. A column of true and false holds 1 and 0."""
    cells = table.frame["rating"]
    if cells.dtype in (pl.Boolean, pl.String) and str(cells.first(ignore_nulls=True)).lower() in ("true", "false"):
        table = table.having("rating", table.texts("rating").str.to_lowercase().replace({"true": "1", "false": "0"}))
    return table.numbers("rating").fill_nan(None)
