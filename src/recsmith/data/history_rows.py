"""Files with a history and its target in each row: RecBole's, Amazon 2023's, MiniOneRec's, FORGE's and others."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

import polars as pl

from recsmith.core.errors import InputError, format_values
from recsmith.core.hashing import hash_ids
from recsmith.core.progress import logger
from recsmith.core.semantic_ids import SemanticIds, format_levels, parse_levels
from recsmith.data.item_lists import find_padding, holds_nested_items, holds_separated_ids, read_id_lists
from recsmith.data.log_columns import OTHER_HISTORY
from recsmith.data.options import DataOptions
from recsmith.data.parts import CONTEXT, TRAIN, read_part_column
from recsmith.data.sid_tables import FORGE_LEVELS, find_level_starts
from recsmith.io.tables import cells
from recsmith.io.tables.columns import normalise_heading
from recsmith.io.tables.table import Table

_NEWEST_FIRST_HEADING = "userhistory"
_IDS_TO_COMPARE = 1_000


def find_history(table: Table, options: DataOptions) -> str | None:
    """Return the role of the column that holds what came before each row's item, if one does."""
    if "history" in table and normalise_heading(table.headings["history"]) != "history":
        return "history"
    if "history" in table and _holds_ids(table, "history") and _names_items(table, "history"):
        return "history"
    others = [role for role in ("history", *table.extras) if role in table]
    for index in OTHER_HISTORY.find([table.headings[role] for role in others]):
        role = others[index]
        if not _holds_ids(table, role) or not (holds_nested_items(table, role) or holds_separated_ids(table, role)):
            continue
        if options.min_rating is None and _adds_events(table, role):
            return role
    return None


def _holds_ids(table: Table, role: str) -> bool:
    return not cells.is_nested(table, role) or cells.find_nesting(table, role) == "list"


def _names_items(table: Table, role: str) -> bool:
    mentioned = read_id_lists(table, role).explode()
    return bool(mentioned.is_in(_read_targets(table).explode().implode()).any())


def _adds_events(table: Table, role: str) -> bool:
    """Tell whether the lists hold ids like the items, and some that their user has no row for."""
    lists = read_id_lists(table, role)
    mentioned = lists.explode().drop_nulls()
    targets = _read_targets(table)
    are_alike = _outline(mentioned).is_in(_outline(targets.explode()).implode()).any()
    if not are_alike and not _names_items(table, role):
        return False
    if "user" not in table:
        return True
    rows = pl.DataFrame({"user": table.ids("user"), "item": targets}).explode("item")
    earlier = pl.DataFrame({"user": table.ids("user"), "item": lists}).explode("item").drop_nulls()
    return not earlier.join(rows, on=["user", "item"], how="anti").is_empty()


def _outline(ids: pl.Series) -> pl.Series:
    """Reduce some ids to their make: `B00X4` and `B17` are alike, and `17` and `Red pen` are not."""
    return ids.head(_IDS_TO_COMPARE).str.replace_all(r"[^\W_]*[^\W\d_][^\W_]*", "a").str.replace_all(r"\d+", "0")


def _read_targets(table: Table) -> pl.Series:
    return read_id_lists(table, "item", ";")


def remove_padding(rows: pl.DataFrame, source: object) -> tuple[pl.DataFrame, int]:
    """Remove the id that fills histories up to one length, and count how often it stood there."""
    padding = find_padding(rows["history"], source, rows["targets"].explode())
    if padding is None:
        return rows, 0
    histories = rows["history"].list.filter(pl.element() != padding)
    return rows.with_columns(history=histories), int((rows["history"].list.len() - histories.list.len()).sum())


def parse_history_rows(table: Table, options: DataOptions, is_start: bool = True) -> pl.DataFrame:
    """Return `user` (which may be null), `history` (oldest first), `targets`, `query`, `is_prompt` and any `part`.

    A batch that is not the start of its table may have no history at all, and its layout is not noted again.
    """
    file = table.files[0]
    if options.min_rating is not None:
        raise InputError(f"{file}: its histories have no ratings, so `min_rating=` cannot apply. Drop it.")
    is_prompt = "prompt" in table
    if is_prompt:
        histories = _extract_sids(table, options.sid_levels or FORGE_LEVELS, is_start)
    else:
        histories = read_id_lists(table, "history", _find_separator(table))
        if normalise_heading(table.headings["history"]) == _NEWEST_FIRST_HEADING:
            histories = histories.list.reverse()
    if is_start:
        _note_layout(table)
    targets = _read_targets(table)
    table.refuse(targets.list.len() == 0, "item", "stands where an id belongs. Fill it in or remove the row.")
    absent = pl.lit(None, pl.String)
    rows = pl.select(
        user=table.ids("user", complete=True) if "user" in table else absent,
        history=histories,
        targets=targets,
        query=table.texts("query") if "query" in table else absent,
        is_prompt=is_prompt,
    )
    parts = read_part_column(table, options)
    return rows if parts is None else rows.with_columns(part=parts)


def _note_layout(table: Table) -> None:
    file = table.files[0]
    is_prompt = "prompt" in table
    if not is_prompt and normalise_heading(table.headings["history"]) == _NEWEST_FIRST_HEADING:
        logger.info("%s: taking each user_history as newest first, as FORGE writes it.", file)
    names = [table.headings[role] for role in ("prompt" if is_prompt else "history", "item")]
    logger.info("%s: each row is a history, %r, and its target, %r.", file, *names)
    unused = [table.headings[role] for role in ("time", *table.extras) if role in table] + list(table.unused)
    if unused:
        logger.info("%s: not used: %s.", file, format_values(unused, 8))


def _find_separator(table: Table) -> str | None:
    """Return what stands between the ids of a history. A bar or a comma that a target holds is part of an id."""
    histories = table.frame["history"]
    if histories.dtype != pl.String:
        return None
    if histories.str.contains(";").any():
        return ";"
    separator = cells.find_separator(histories)
    return " " if _read_targets(table).explode().str.contains(separator, literal=True).any() else separator


def _extract_sids(table: Table, levels: str, is_start: bool) -> pl.Series:
    """List the SIDs that each of FORGE's prompts names."""
    depth = len(parse_levels(levels))
    prompts = table.texts("prompt").fill_null("")
    token_counts = prompts.str.count_matches(r"C\d+")
    if is_start and token_counts.sum() == 0:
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
    further_users = []
    for user, own_rows in rows_by_user.items():
        for number, chain in enumerate(_find_chains(own_rows), 1):
            name = user if number == 1 else f"{user} #{number}"
            if number > 1:
                further_users.append(name)
            history_part = TRAIN if chain[0].part == TRAIN else CONTEXT
            events += [(name, item, history_part, None) for item in chain[0].history]
            events += [(name, item, row.part, row.query) for row in chain for item in row.targets]
    if further_users:
        logger.warning(
            "%s rows continue no other row of their user, so each begins a history of its own, such as %r.",
            f"{len(further_users):,}",
            further_users[0],
        )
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
