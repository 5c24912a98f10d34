"""Reading the exposure log of an A/B test: a row for each time that an item was shown."""

from collections.abc import Mapping

import polars as pl

from recsmith.core.progress import logger
from recsmith.io.tables.columns import USER, Column, Request
from recsmith.io.tables.reader import read_table
from recsmith.io.tables.sources import Source
from recsmith.io.tables.table import Table

_COLUMNS = (
    USER,
    Column("arm", ("arm", "(ab|test|experiment)?(arm|group|variant|variation|bucket)(id|name)?")),
    Column("channel", ("channel", "(retrieval|recall)(channel|source)s?|channels|source"), required=False),
    Column("click", ("clicked", "(is|has|was)?click(s|ed)?"), required=False),
    Column(
        "order",
        ("orders", "(is|has|was)?(order(ed)?|purchase[ds]?|transactions?|bought|conver(ted|sions?))"),
        required=False,
    ),
)
_COUNT_BY_WORD = {"true": "1", "t": "1", "yes": "1", "y": "1", "false": "0", "f": "0", "no": "0", "n": "0"}


def read_exposures(source: Source, names: Mapping[str, str | None]) -> pl.DataFrame:
    """Read the columns `user`, `arm` and, where the file has them, `channel` (a list), `click` and `order`.

    `names` holds the heading that the user gave for any of those.
    """
    columns = [column.named(names.get(column.role), f"{column.role}_column") for column in _COLUMNS]
    table = read_table(source, Request(columns))
    rows = {role: table.ids(role, complete=True) for role in ("user", "arm")}
    if "channel" in table:
        rows["channel"] = _read_channels(table)
    rows |= {role: _read_counts(table, role) for role in ("click", "order") if role in table}
    logger.info("%s: %s.", source, ", ".join(f"{role} = {table.headings[role]!r}" for role in rows))
    return pl.DataFrame(rows)


def _read_channels(table: Table) -> pl.Series:
    """Read the channels that retrieved each item. Several are written as a list, or between `|`."""
    cells = table.frame["channel"]
    if cells.dtype.is_nested() or (cells.count() > 0 and table.texts("channel").str.starts_with("[").all()):
        lists = table.lists("channel", pl.String())
    else:
        lists = table.ids("channel").str.split("|")
    return lists.list.eval(pl.element().str.strip_chars().replace("", None).drop_nulls().unique())


def _read_counts(table: Table, role: str) -> pl.Series:
    """Read clicks or orders. An empty cell, as a left join leaves it, is 0."""
    cells = table.values(role).str.to_lowercase().replace(_COUNT_BY_WORD)
    counts = table.having(role, cells).numbers(role).fill_nan(None)
    faulty = (counts < 0) | (counts != counts.floor()) | counts.is_infinite()
    table.refuse(faulty, role, "is not a count. Write a whole number from 0, or true or false.")
    return counts.fill_null(0)
