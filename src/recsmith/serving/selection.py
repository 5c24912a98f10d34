"""Which items may be recommended: those of a list, or those with some values in the item table."""

from codecs import BOM_UTF8
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import polars as pl

from recsmith.core.errors import InputError, format_values
from recsmith.core.progress import logger
from recsmith.core.segments import SEPARATOR
from recsmith.core.wording import count_of
from recsmith.data.items import item_key, make_item_request
from recsmith.data.segments import read_labels
from recsmith.io.tables.columns import Column, Layout
from recsmith.io.tables.reader import Piece, read_piece, read_table
from recsmith.io.tables.sources import File, Source, TableLike, source_of

_LARGEST_BLANK_FILE = 4_096
_DECIMAL = r"^-?[0-9]+([.,][0-9]{1,2}|[.,][0-9]+e[+-][0-9]+)$"
"""With three places, the mark may be one between thousands."""


def select_items(items: TableLike, where: Mapping[str, object], *, item_column: str | None = None) -> list[str]:
    """List the items of a table that have some values, for the `only=` of `suggest`.

    Case and surrounding spaces do not count, and numbers are compared as numbers. A cell may hold several labels, in
    a list or between bars, and matches if any of them does.

    Args:
        items: A file or a frame with a row for each item.
        where: For each of some columns, the value that an item must have, or a list of which it must have one.
        item_column: The column of item ids, if its name is not a usual one.

    Returns:
        The raw ids of the items that meet every condition.

    Raises:
        InputError: If a column is missing, or none of its cells has any of the values, which is most often a typo.

    Example:
        >>> import polars as pl
        >>> stock = pl.DataFrame({"item_id": ["a", "b", "c"], "in_stock": [True, False, True]})
        >>> recsmith.select_items(stock, {"in_stock": True})
        ['a', 'c']
    """
    source = source_of(items, "items")
    columns = {name: Column(f"where {name}", ("",)).named(name, "where") for name in where}
    table = read_table(source, make_item_request([item_key(item_column), *columns.values()]))
    is_selected = table.ids("item").is_not_null()
    for name, values in where.items():
        cells = read_labels(table, columns[name].role)
        wanted = pl.Series([str(value) for value in (values if isinstance(values, list | tuple | set) else [values])])
        keys = _normalise(pl.col("value"))
        accepted = wanted.to_frame("value").select(keys).to_series().to_list()
        is_whole = keys.is_in(accepted)
        is_among = pl.col("value").str.split(SEPARATOR).list.eval(_normalise(pl.element()).is_in(accepted)).list.any()
        matches = cells.to_frame("value").select((is_whole | is_among).fill_null(False)).to_series()
        if not matches.any():
            present = format_values(cells.drop_nulls().unique(maintain_order=True), 8)
            raise InputError(f"{source}: no item has {format_values(wanted)} as its {name}. There are {present}.")
        is_selected &= matches
    return table.ids("item").filter(is_selected).unique(maintain_order=True).to_list()


def _normalise(values: pl.Expr) -> pl.Expr:
    """Fold case, spaces and forms of digits, and spell a decimal number in one way. A code such as 007 stays."""
    text = values.str.normalize("NFKC").str.strip_chars().str.to_lowercase()
    number = text.str.replace(",", ".", literal=True).cast(pl.Float64, strict=False)
    return pl.when(text.str.contains(_DECIMAL)).then(number.cast(pl.String).str.strip_suffix(".0")).otherwise(text)


def read_id_list(file: TableLike, known: pl.Series, name: str) -> list[str]:
    """Read the ids of a table of items, or of a text file with one id on each line. Say how many the model lacks."""
    source = source_of(file, name)
    ids = _read_ids(source, known)
    unknown = ids.filter(~ids.is_in(known.implode()))
    if len(unknown):
        counted = count_of(len(unknown), "id")
        logger.warning("%s: the model does not know %s, such as %s.", source, counted, format_values(unknown, 3))
    return ids.to_list()


def _is_blank(path: Path) -> bool:
    return path.stat().st_size < _LARGEST_BLANK_FILE and not path.read_bytes().removeprefix(BOM_UTF8).strip()


def _is_plain_list(path: Path, separator: str, rows: list[list[str]]) -> bool:
    """Tell a file of ids alone from one whose header comes after a title."""
    return all(len(row) == 1 and not item_key(None).find(row) for row in rows)


def _read_ids(source: Source, known: pl.Series) -> pl.Series:
    """A list may be empty, as on a day when nothing is out of stock."""
    if isinstance(source, File) and source.path.is_file() and _is_blank(source.path):
        return known.clear()
    plain_list = Layout("a list of ids", ("item_id",), _is_plain_list)
    request = make_item_request([item_key(None)])
    tables = read_piece(Piece(source), replace(request, layouts=[*request.layouts, plain_list]))
    return pl.concat([known.clear(), *(table.ids("item").drop_nulls() for table in tables)])
