"""Reading an item table into a title and a text for each item of the catalogue."""

import html
import json
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import polars as pl

from recsmith.core.arrays import NO_ITEM
from recsmith.core.catalogue import Catalogue, indices_in
from recsmith.core.errors import InputError
from recsmith.core.progress import logger
from recsmith.io.tables.columns import ITEM_KEY, Column, plain
from recsmith.io.tables.reader import pieces_of, read_piece, read_table
from recsmith.io.tables.request import Request
from recsmith.io.tables.sources import Frame, Source
from recsmith.io.tables.table import EXTRA, Table

# In the order that they are joined: an encoder reads only the start of a long text.
_TEXT_NAMES = tuple(
    f"(item|product|movie)?({names})"
    for names in ("title|name", "text", "category|categories|genres?|tags?", "brand|store|artist|author", "description")
)
_ROWS_AT_ONCE = 1 << 18
_MOST_LISTS = 200
_CODE = re.compile(r"<(script|style)\b[^<>]*>.*?</\1\s*>|<!--.*?-->", re.IGNORECASE | re.DOTALL)
_TAG = re.compile(r"</?[a-zA-Z][a-zA-Z0-9]*(\s+[\w-]+\s*=[^<>]*(>|$)|\s*/?>)")


def with_item_text(
    catalogue: Catalogue, source: Source, item_column: str | None = None, text_columns: Sequence[str] = ()
) -> tuple[Catalogue, dict[str, int]]:
    """The catalogue with its items' text, and counts of what did not match."""
    table = _read(source, item_column, text_columns)
    ids = table.ids("item")
    known = pl.Series(indices_in(catalogue.ids, ids) != NO_ITEM)
    if not known.any():
        raise InputError(
            f"{source}: none of its ids (such as {ids[0]!r}) is in the log (such as {catalogue.ids[0]!r}). "
            "Check that both files are of the same shop and spell ids alike."
        )
    counts = {"item_rows_outside_catalogue": int((~known).sum())}
    table = table.where(known)
    ids = ids.filter(known)
    roles = [f"text {name}" for name in text_columns] or _text_columns(table)
    if not roles:
        logger.warning("%s has no text column; name one with --text-columns.", source)
        return catalogue, counts
    logger.info("%s: text = %s.", source, ", ".join(repr(table.headings[role]) for role in roles))

    fields = [[_clean(cell) for cell in table.frame[role].to_list()] for role in roles]
    texts = [". ".join(filter(None, row)) for row in zip(*fields, strict=True)]
    rows = pl.DataFrame({"item": ids, "title": fields[0], "text": texts})
    # Of an item's several rows the fullest wins, so that their order does not matter.
    fullest = rows.sort(pl.col("text").str.len_chars(), "text", "title").unique("item", keep="last")
    found = catalogue.ids.to_frame("item").join(fullest, on="item", how="left", maintain_order="left")
    text = found["text"].fill_null("")
    counts |= {"item_rows_repeated": rows.height - fullest.height, "items_without_text": int((text == "").sum())}
    written = text.filter(text != "")
    counts["items_with_repeated_text"] = int(written.is_duplicated().sum())
    if counts["items_without_text"] == len(catalogue):
        return catalogue, counts
    return replace(catalogue, titles=found["title"].replace("", None), texts=text), counts


def titled(ids: pl.Series, source: Source) -> Catalogue:
    """A few items with their titles, out of a table of any size."""
    if not isinstance(source, Frame):
        pieces = pieces_of(source, _ROWS_AT_ONCE)
        wanted = ids.implode()
        tables = (each for piece in pieces for each in read_piece(piece, Request([ITEM_KEY], lambda _: True)))
        found = [table.having("item", table.ids("item")).named().filter(pl.first().is_in(wanted)) for table in tables]
        source = Frame(str(source), pl.concat(found, how="diagonal_relaxed"))
    return with_item_text(Catalogue(ids), source)[0] if source.rows.height else Catalogue(ids)


def item_key(item_column: str | None) -> Column:
    """The item table may call its ids what the log does, or by a usual name."""
    own_name = () if item_column is None else (re.escape(plain(item_column)),)
    return replace(ITEM_KEY, patterns=(ITEM_KEY.patterns[0], *own_name, *ITEM_KEY.patterns[1:]), flag="--item-column")


def read_item_ids(source: Source, item_column: str | None = None) -> pl.Series:
    """The distinct ids of any table of items."""
    return read_table(source, Request([item_key(item_column)])).ids("item", complete=True).unique(maintain_order=True)


def _read(source: Source, item_column: str | None, text_columns: Sequence[str]) -> Table:
    key = item_key(item_column)
    named = [Column(f"text {name}", ("text",)).named(name, "--text-columns") for name in text_columns]
    usual = re.compile("|".join(_TEXT_NAMES))
    table = read_table(source, Request([key, *named], lambda name: not named and bool(usual.fullmatch(plain(name)))))
    return table if named or table.extras else read_table(source, Request([key], lambda _: True))


def _text_columns(table: Table) -> list[str]:
    """The columns with the usual names for text or, failing those, every column of words."""
    usual = [name for pattern in _TEXT_NAMES for name in table.extras if re.fullmatch(pattern, plain(name))]
    return usual or [name for name in sorted(table.extras, key=plain) if _holds_words(table, name)]


def _holds_words(table: Table, name: str) -> bool:
    if table.frame[name].dtype != pl.String or re.search(
        "image|img|photo|picture|url|path|embed|vector", plain(name.removeprefix(EXTRA))
    ):
        return False
    cells = table.texts(name)
    return bool(cells.str.contains(r"\p{L}{2}").sum() > cells.count() / 2)


def _clean(cell: Any) -> str:
    """A cell as plain text: lists joined, markup gone, spaces folded."""
    if isinstance(cell, str) and cell.startswith("[") and cell.count("[") <= _MOST_LISTS:
        with suppress(ValueError, RecursionError):  # a title may begin with a bracket
            cell = json.loads(cell)
    if isinstance(cell, list):
        return ", ".join(filter(None, map(_clean, cell)))
    return "" if cell is None else " ".join(html.unescape(_TAG.sub(" ", _CODE.sub(" ", str(cell)))).split())
