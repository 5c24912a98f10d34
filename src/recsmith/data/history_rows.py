"""Files with a history and its target in each row: RecBole's, Amazon 2023's, and FORGE's sequences and prompts."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

import polars as pl

from recsmith.core.errors import InputError, format_values
from recsmith.core.hashing import hash_ids
from recsmith.core.progress import logger
from recsmith.core.semantic_ids import SemanticIds, format_levels, parse_levels
from recsmith.data.options import DataOptions
from recsmith.data.parts import CONTEXT, TRAIN
from recsmith.data.sid_tables import FORGE_LEVELS, find_level_starts
from recsmith.io.tables.columns import normalise_heading
from recsmith.io.tables.table import Table

_NEWEST_FIRST_HEADING = "userhistory"


def holds_histories(table: Table) -> bool:
    """Tell whether the history column is one. A column merely called `history` must name items of the log."""
    if normalise_heading(table.headings["history"]) != "history":
        return True
    mentioned = _read_id_lists(table, "history").explode()
    return bool(mentioned.is_in(table.ids("item").implode()).any())


def parse_history_rows(table: Table, options: DataOptions) -> pl.DataFrame:
    """Return the columns `user` (which may be null), `history` (oldest first), `targets`, `query` and `is_prompt`."""
    file = table.files[0]
    if options.min_rating is not None:
        raise InputError(f"{file}: its histories have no ratings, so `min_rating=` cannot apply. Drop it.")
    is_prompt = "prompt" in table
    if is_prompt:
        histories = _extract_sids(table, options.sid_levels or FORGE_LEVELS)
    else:
        histories = _read_id_lists(table, "history")
        if normalise_heading(table.headings["history"]) == _NEWEST_FIRST_HEADING:
            histories = histories.list.reverse()
            logger.info("%s: taking each user_history as newest first, as FORGE writes it.", file)
    logger.info("%s: each row is a history and its target, %r.", file, table.headings["item"])
    absent = pl.lit(None, pl.String)
    return pl.select(
        user=table.ids("user", complete=True) if "user" in table else absent,
        history=histories,
        targets=_read_id_lists(table.having("item", table.ids("item", complete=True)), "item", ";"),
        query=table.texts("query") if "query" in table else absent,
        is_prompt=is_prompt,
    )


def _read_id_lists(table: Table, role: str, separator: str | None = None) -> pl.Series:
    """Read cells that hold several ids: as a list, or between semicolons or spaces."""
    if table.frame[role].dtype.is_nested():
        return table.lists(role, pl.String()).fill_null([])
    cells = table.ids(role).fill_null("")
    if separator is None:
        if cells.str.contains(r"^(\[.*\])?$").all():
            return table.lists(role, pl.String()).fill_null([])
        separator = ";" if cells.str.contains(";").any() else " "
    return cells.str.split(separator).list.eval(pl.element().str.strip_chars().replace("", None).drop_nulls())


def _extract_sids(table: Table, levels: str) -> pl.Series:
    """List the SIDs that each of FORGE's prompts names."""
    depth = len(parse_levels(levels))
    prompts = table.texts("prompt").fill_null("")
    token_counts = prompts.str.count_matches(r"C\d+")
    if token_counts.sum() == 0:
        raise table.fault(0, "prompt", "holds no SIDs such as C12C8200C16390, and this is no log of users and items.")
    table.refuse(token_counts % depth != 0, "prompt", f"does not hold whole SIDs of {levels}. Give `sid_levels=`.")
    return prompts.str.extract_all(rf"(?:C\d+){{{depth}}}")


def convert_to_events(rows: pl.DataFrame) -> pl.DataFrame:
    """Turn history rows that have a `part` into events: `user`, `item`, `part` and, if any row has one, `query`."""
    events = _give_each_row_a_user(rows) if rows["user"].has_nulls() else _chain_rows_by_user(rows)
    return events if events["query"].count() else events.drop("query")


def _give_each_row_a_user(rows: pl.DataFrame) -> pl.DataFrame:
    row_number = pl.int_range(1, pl.len() + 1).over("part")
    rows = rows.with_columns(user=pl.format("row {} of part {}", row_number, "part"))
    history_part = pl.col("part").clip(upper_bound=CONTEXT)  # a held-out row's history is read, never trained on
    histories = rows.select("user", item="history", part=history_part, query=pl.lit(None, pl.String))
    targets = rows.select("user", item="targets", part="part", query="query")
    return pl.concat([histories, targets]).explode("item", empty_as_null=False, keep_nulls=False)


@dataclass(eq=False, slots=True)
class _Row:
    history: tuple[str, ...]
    targets: tuple[str, ...]
    part: int
    query: str | None


def _chain_rows_by_user(rows: pl.DataFrame) -> pl.DataFrame:
    rows_by_user: dict[str, list[_Row]] = defaultdict(list)
    for user, history, targets, part, query in rows.select("user", "history", "targets", "part", "query").iter_rows():
        rows_by_user[user].append(_Row(tuple(history), tuple(targets), part, query))

    events: list[tuple[str, str, int, str | None]] = []
    for user, own_rows in rows_by_user.items():
        for number, chain in enumerate(_find_chains(own_rows), 1):
            name = user if number == 1 else f"{user} #{number}"
            history_part = TRAIN if chain[0].part == TRAIN else CONTEXT
            events += [(name, item, history_part, None) for item in chain[0].history]
            events += [(name, item, row.part, row.query) for row in chain for item in row.targets]
    schema = {"user": pl.String, "item": pl.String, "part": pl.Int8, "query": pl.String}
    return pl.DataFrame(events, schema, orient="row")


def _find_chains(rows: list[_Row]) -> Iterator[list[_Row]]:
    """Group one user's rows into chains in which each row continues the one before, so that no event counts twice.

    Histories may have been cut to a window. A row that continues no other begins a chain of its own.
    """
    window = max(len(row.history) for row in rows)

    def continue_history(row: _Row) -> tuple[str, ...]:
        items = row.history + row.targets
        return items[max(len(items) - window, 0) :]

    # Within a part, the rows that continue no other come first, so that chains begin at their true start.
    continuations = {continue_history(row) for row in rows}
    rows = sorted(
        rows, key=lambda row: (row.part, row.history in continuations, len(row.history), row.history, row.targets)
    )
    unused: dict[tuple[str, ...], list[_Row]] = defaultdict(list)
    for row in rows:
        unused[row.history].append(row)

    for first in rows:
        if first not in unused[first.history]:
            continue
        chain = []
        candidates = unused[first.history]
        part = first.part
        while candidates and candidates[0].part >= part:
            row = candidates.pop(0)
            chain.append(row)
            part = row.part
            candidates = unused[continue_history(row)]
        yield chain


def replace_sids_by_items(
    events: pl.DataFrame, table: SemanticIds | None, levels: str, source: object
) -> tuple[pl.DataFrame, SemanticIds]:
    """Replace each SID that FORGE's prompts name by one of its items, always the same one.

    A SID that the table lacks becomes an item of that name. The table is returned with those items added.
    """
    sizes = parse_levels(levels)
    names = events["item"].unique().sort()
    is_sid = names.str.contains(rf"^(C\d{{1,9}}){{{len(sizes)}}}$")
    if table is None and not is_sid.all():
        items = format_values(names.filter(~is_sid), 3)
        raise InputError(f"{source}: answers such as {items} are items. Give the table of their SIDs with `sids=`.")
    if table is not None and len(table.levels) != len(sizes):
        raise InputError(f"{source}: the table's SIDs have {len(table.levels)} levels. Give them with `sid_levels=`.")

    sid_names = names.filter(is_sid)
    tokens = sid_names.str.extract_all(r"\d+").cast(pl.Array(pl.Int64, len(sizes))).to_numpy()
    try:
        prompted = SemanticIds(sid_names, tokens.reshape(-1, len(sizes)) - find_level_starts(sizes), sizes)
        known = prompted if table is None else SemanticIds(table.ids, table.codes, sizes, table.lineage)
    except InputError as error:
        advice = f"If the shape is not {format_levels(sizes)}, give `sid_levels=`."
        raise InputError(f"{source}: {error} {advice}") from None

    code_columns = [f"code_{level}" for level in range(len(sizes))]
    in_hash_order = known.to_frame().with_columns(hash=hash_ids(known.ids)).sort("hash")
    one_item_per_sid = in_hash_order.unique(code_columns, keep="first")
    joined = prompted.to_frame().join(one_item_per_sid, on=code_columns, how="left", maintain_order="left")
    matched_items = joined["item_id_right"]
    events = events.with_columns(item=events["item"].replace(sid_names, matched_items.fill_null(sid_names)))

    unmatched = prompted.take(matched_items.is_null().arg_true().to_numpy())
    extended = pl.concat([known.to_frame(), unmatched.to_frame()])
    return events, SemanticIds(extended["item_id"], extended[code_columns].to_numpy(), sizes, known.lineage)
