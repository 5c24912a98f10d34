"""Files with a history and its target in each row: RecBole's, Amazon 2023's, and FORGE's sequences and prompts."""

from collections import defaultdict
from collections.abc import Iterator

import polars as pl

from recsmith.core.errors import InputError
from recsmith.core.progress import logger
from recsmith.core.semantic_ids import parse_levels
from recsmith.data.options import DataOptions
from recsmith.data.parts import CONTEXT, TRAIN
from recsmith.data.sid_tables import FORGE_LEVELS
from recsmith.io.tables.columns import USER, Column, MissingColumn, plain
from recsmith.io.tables.reader import read_table
from recsmith.io.tables.request import Request
from recsmith.io.tables.sources import Source
from recsmith.io.tables.table import Table

HISTORY = Column("history", ("userhistory", "itemidlist|history"))
_TARGET = Column("item", ("targetitem",))
_PROMPT = Column("prompt", ("input", "user"))
_ANSWER = Column("item", ("answer", "output"))
_QUERY = Column("query", ("query", "search(query|text|terms?)|querytext"), required=False)
_NEWEST_FIRST = "userhistory"

Example = tuple[list[str], list[str], int, str | None]
"""A history, its targets, their part and their query."""


def query_column(options: DataOptions) -> list[Column]:
    return [] if options.query_column == "none" else [_QUERY.named(options.query_column, "--query-column")]


def forge_table(source: Source, options: DataOptions, missing: MissingColumn) -> Table:
    """Raises `missing` if the file is not FORGE's either."""
    for columns in ([HISTORY, _TARGET, USER.optional()], [_PROMPT, _ANSWER]):
        try:
            return read_table(source, Request([*columns, *query_column(options)]))
        except MissingColumn:
            continue
    raise missing


def holds_histories(table: Table) -> bool:
    """A column that is merely called `history` may be anything, unless it names items of the log."""
    if plain(table.headings["history"]) != "history":
        return True
    return bool(_listed(table, "history").explode().is_in(table.ids("item").implode()).any())


def examples_of(table: Table, options: DataOptions) -> pl.DataFrame:
    """`user, history, targets, query, prompted`, with histories oldest first. `user` may be null."""
    if options.min_rating is not None:
        raise InputError(f"{table.files[0]}: its histories have no ratings, so --min-rating cannot apply. Drop it.")
    if prompted := "prompt" in table:
        histories = _prompted_sids(table, options.sid_levels or FORGE_LEVELS)
    else:
        histories = _listed(table, "history")
        if plain(table.headings["history"]) == _NEWEST_FIRST:
            histories = histories.list.reverse()
            logger.info("%s: taking each user_history as newest first, as FORGE writes it.", table.files[0])
    logger.info("%s: each row is a history and its target, %r.", table.files[0], table.headings["item"])
    return pl.select(
        user=table.ids("user", complete=True) if "user" in table else pl.lit(None, pl.String),
        history=histories,
        targets=_listed(table.having("item", table.ids("item", complete=True)), "item", ";"),
        query=table.texts("query") if "query" in table else pl.lit(None, pl.String),
        prompted=prompted,
    )


def _listed(table: Table, role: str, separator: str | None = None) -> pl.Series:
    """Ids as a list, or between semicolons or spaces."""
    if table.frame[role].dtype.is_nested():
        return table.lists(role, pl.String()).fill_null([])
    cells = table.ids(role).fill_null("")
    if separator is None and cells.str.contains(r"^(\[.*\])?$").all():
        return table.lists(role, pl.String()).fill_null([])
    pieces = cells.str.split(separator or (";" if cells.str.contains(";").any() else " "))
    return pieces.list.eval(pl.element().str.strip_chars().replace("", None).drop_nulls())


def _prompted_sids(table: Table, levels: str) -> pl.Series:
    depth = len(parse_levels(levels))
    prompts = table.texts("prompt").fill_null("")
    tokens = prompts.str.count_matches(r"C\d+")
    if not tokens.sum():
        raise table.fault(0, "prompt", "holds no SIDs such as C12C8200C16390, and this is no log of users and items.")
    table.refuse(tokens % depth != 0, "prompt", f"does not hold whole SIDs of {levels}. Give --sid-levels.")
    return prompts.str.extract_all(rf"(?:C\d+){{{depth}}}")


def events_of(examples: pl.DataFrame) -> pl.DataFrame:
    """`user, item, part, query` from examples that have a `part`. A row with no user stands for one."""
    if examples["user"].has_nulls():
        names = pl.format("row {} of part {}", pl.int_range(1, pl.len() + 1).over("part"), "part")
        rows = examples.with_columns(user=names)
        before = pl.col("part").clip(upper_bound=CONTEXT)
        halves = [
            rows.select("user", item="history", part=before, query=pl.lit(None, pl.String)),
            rows.select("user", item="targets", part="part", query="query"),
        ]
        events = pl.concat(halves).explode("item", empty_as_null=False, keep_nulls=False)
    else:
        by_user: dict[str, list[Example]] = defaultdict(list)
        for user, *example in examples.select("user", "history", "targets", "part", "query").iter_rows():
            by_user[user].append((example[0], example[1], example[2], example[3]))
        chained = [event for user, own in by_user.items() for event in _chained(user, own)]
        schema = {"user": pl.String, "item": pl.String, "part": pl.Int8, "query": pl.String}
        events = pl.DataFrame(chained, schema, orient="row")
    return events if events["query"].count() else events.drop("query")


def _chained(user: str, examples: list[Example]) -> Iterator[tuple[str, str, int, str | None]]:
    """Join rows of which each continues the one before, so that no event is learned twice.

    Histories may have been cut to a window. Rows that continue none begin a sequence of their own.
    """
    window = max(len(example[0]) for example in examples)
    waiting: dict[tuple[str, ...], list[Example]] = defaultdict(list)

    def recent(items: list[str]) -> tuple[str, ...]:
        return tuple(items[max(len(items) - window, 0) :])

    continued = {recent(history + targets) for history, targets, _, _ in examples}
    ordered = sorted(examples, key=lambda each: (each[2], tuple(each[0]) in continued, len(each[0]), each[:2]))
    for example in ordered:
        waiting[tuple(example[0])].append(example)
    sequences = 0
    for first in ordered:
        if not any(each is first for each in waiting[tuple(first[0])]):
            continue
        sequences += 1
        name, items, part = user if sequences == 1 else f"{user} #{sequences}", list(first[0]), first[2]
        yield from ((name, item, TRAIN if part == TRAIN else CONTEXT, None) for item in items)
        while (following := waiting[recent(items)]) and following[0][2] >= part:
            _, targets, part, query = following.pop(0)
            items += targets
            yield from ((name, item, part, query) for item in targets)
