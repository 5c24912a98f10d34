"""Reading an item table into a title and a text for each item of the catalogue."""

import html
import json
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

import polars as pl

from recsmith.core.arrays import NO_ITEM
from recsmith.core.catalogue import Catalogue, find_indices
from recsmith.core.errors import InputError
from recsmith.core.id_spellings import describe_mismatch, describe_respelling
from recsmith.core.progress import logger
from recsmith.data.log_columns import OTHER_ITEM_NAMES
from recsmith.io.tables.columns import ITEM_KEY, Column, Layout, MissingColumn, Request, keep_none, normalise_heading
from recsmith.io.tables.reader import first_batch, pieces_of, read_table
from recsmith.io.tables.sources import Frame, Source
from recsmith.io.tables.table import EXTRA, Table, holds_single_values

# In the order that they are joined: an encoder reads only the start of a long text.
_TEXT_HEADINGS = tuple(
    f"(item|product|movie)?({names})"
    for names in ("title|name", "text", "category|categories|genres?|tags?", "brand|store|artist|author", "description")
)
_NOT_TEXT_HEADING = re.compile("image|img|photo|picture|url|path|embed|vector")
_ROWS_AT_ONCE = 1 << 18
_MOST_LISTS_IN_A_CELL = 200
# Stored fingerprints and cached vectors rest on the cleaned text, so these must strip the same markup for ever.
_SCRIPT_OR_COMMENT = re.compile(r"<(script|style)\b[^<>]*>.*?</\1\s*>|<!--.*?-->", re.IGNORECASE | re.DOTALL)
_TAG = re.compile(r"</?[a-zA-Z][a-zA-Z0-9]*(\s+[\w-]+\s*=[^<>]*(>|$)|\s*/?>)")


def _is_movies_dat(path: Path, separator: str, rows: list[list[str]]) -> bool:
    return separator == "::" and all(len(row) == 3 for row in rows)


def _is_u_item(path: Path, separator: str, rows: list[list[str]]) -> bool:
    return separator == "|" and path.name == "u.item" and all(len(row) == len(_U_ITEM) for row in rows)


_U_ITEM = ("item_id", "title", "release_date", "video_release_date", "url", *(f"genre_{n}" for n in range(19)))
_LAYOUTS = (
    Layout("MovieLens's movies", ("item_id", "title", "genres"), _is_movies_dat),
    Layout("MovieLens's movies", _U_ITEM, _is_u_item),
)


def with_item_text(
    catalogue: Catalogue, source: Source, item_column: str | None = None, text_columns: Sequence[str] = ()
) -> tuple[Catalogue, dict[str, int]]:
    """Give a catalogue its items' titles and texts. Return it with counts of what did not match."""
    table = _read_matching_rows(source, item_column, catalogue.ids, partial(_read_text_columns, source, text_columns))
    ids = table.ids("item")
    is_known = pl.Series(find_indices(catalogue.ids, ids) != NO_ITEM)
    lacking = catalogue.ids.filter(~catalogue.ids.is_in(ids.implode()))
    if respelling := describe_respelling(lacking, ids.filter(~is_known)):
        logger.warning("%s lacks %s items of the log. %s", source, f"{len(lacking):,}", respelling)
    counts = {"item_rows_outside_catalogue": int((~is_known).sum())}
    table = table.where(is_known)
    roles = choose_text_columns(table, text_columns, source)
    if not roles:
        return catalogue, counts

    found = _join_titles_and_texts(table, roles, catalogue.ids)
    texts = found["text"].fill_null("")
    written = texts.filter(texts != "")
    counts["item_rows_repeated"] = len(table) - found["text"].count()
    counts["items_without_text"] = len(texts) - len(written)
    counts["items_with_repeated_text"] = int(written.is_duplicated().sum())
    if written.is_empty():
        return catalogue, counts
    return replace(catalogue, titles=found["title"].replace("", None), texts=texts), counts


def _read_matching_rows(
    source: Source, item_column: str | None, known: pl.Series, read: Callable[[Column], Table]
) -> Table:
    """Read an item table by the id column of a usual name or, if that matches nothing, by the one that does."""
    key = replace(item_key(item_column), argument=None)  # which would rename the log's column too
    try:
        table = read(key)
        if table.ids("item").is_in(known.implode()).any():
            return table
        error = InputError(f"{source}: {describe_mismatch(table.ids('item'), known, 'ids')}")
    except MissingColumn as missing:
        error = missing
    heading = _find_matching_column(source, known)
    if heading is None or heading in known:  # then the table has no header
        raise error
    logger.warning("%s: the column %r holds the ids of the log, and is taken for the item's id.", source, heading)
    return read(replace(key, patterns=(re.escape(normalise_heading(heading)),)))


def read_with_column(source: Source, item_column: str | None, known: pl.Series, keep: Callable[[str], bool]) -> Table:
    """Read the ids of a log's item table, as `with_item_text` finds them, and the columns whose headings are kept."""
    return _read_matching_rows(
        source, item_column, known, lambda key: read_table(source, make_item_request([key], keep))
    )


def _read_text_columns(source: Source, text_columns: Sequence[str], key: Column) -> Table:
    table = read_table(source, _request_usual_text(key, text_columns))
    if text_columns or table.extras:
        return table
    return read_table(source, _request_every_column(key))


def _find_matching_column(source: Source, known: pl.Series) -> str | None:
    """Return the heading of the one column that has a different value in each row, and most of the known ids."""
    table = read_table(source, replace(_request_every_column(ITEM_KEY), columns=[]))
    headings = []
    for role in table.extras:
        if holds_single_values(table.frame[role].dtype):
            values = table.texts(role).drop_nulls()
            if values.n_unique() > 0.9 * len(values) and known.is_in(values.implode()).sum() > len(known) / 2:
                headings.append(table.headings[role])
    return headings[0] if len(headings) == 1 else None


def read_titles(ids: pl.Series, source: Source) -> Catalogue:
    """Make a catalogue of a few items with their titles, out of an item table of any size."""
    if not isinstance(source, Frame):
        wanted = ids.implode()
        found = []
        for piece in pieces_of(source, _ROWS_AT_ONCE):
            for table in piece.read(_request_every_column(item_key(None))):
                table_ids = table.ids("item")
                found.append(table.having("item", table_ids).where(table_ids.is_in(wanted)).named())
        source = Frame(str(source), pl.concat(found, how="diagonal_relaxed") if found else pl.DataFrame())
    if source.rows.is_empty():
        return Catalogue(ids)
    catalogue, _ = with_item_text(Catalogue(ids), source)
    return catalogue


def has_text_column(source: Source) -> bool:
    """Tell whether an item table has a column with one of the usual names of text."""
    return bool(first_batch(source, _request_usual_text(item_key(None), ())).extras)


def read_item_ids(source: Source, item_column: str | None = None) -> pl.Series:
    """Read the distinct ids of any table of items."""
    table = read_table(source, make_item_request([item_key(item_column)]))
    return table.ids("item", complete=True).unique(maintain_order=True)


def read_catalogue_ids(source: Source, item_column: str | None, known: pl.Series) -> pl.Series:
    """Read the distinct ids of a log's item table, from the column that `with_item_text` takes."""
    table = _read_matching_rows(source, item_column, known, partial(_read_text_columns, source, ()))
    return table.ids("item", complete=True).unique(maintain_order=True)


def item_key(item_column: str | None) -> Column:
    """Describe an item table's id column, which may have the name that it has in the log, or a usual one."""
    patterns = [*ITEM_KEY.patterns, *OTHER_ITEM_NAMES]
    if item_column is not None:
        patterns.insert(1, re.escape(normalise_heading(item_column)))  # after `item_id`, and before every other name
    return replace(ITEM_KEY, patterns=tuple(patterns), argument="item_column")


def build_text_request(item_column: str | None, text_columns: Sequence[str], headings: Sequence[str]) -> Request:
    """Ask for the columns that may hold an item's text, in a table whose headings are known."""
    key_indices = item_key(item_column).find(headings)
    others = [heading for index, heading in enumerate(headings) if index not in key_indices]
    if text_columns or any(map(_is_text_heading, others)):
        return _request_usual_text(item_key(item_column), text_columns)
    return _request_every_column(item_key(item_column))


def make_item_request(columns: Sequence[Column], keep_extra: Callable[[str], bool] = keep_none) -> Request:
    """Ask for some columns of an item table, which may also be a JSON object by id, or one of MovieLens's files."""
    return Request(columns, keep_extra, _LAYOUTS, mapping=("item_id", "title"), record_key="item_id")


def _request_usual_text(key: Column, text_columns: Sequence[str]) -> Request:
    """Ask for the columns that the user named, or else for those with the usual names of text."""
    if not text_columns:
        return make_item_request([key], _is_text_heading)
    named = [Column(_name_text_role(name), ("text",)).named(name, "text_columns") for name in text_columns]
    return make_item_request([key, *named])


def _request_every_column(key: Column) -> Request:
    return make_item_request([key], lambda _: True)


def _is_text_heading(heading: str) -> bool:
    return any(re.fullmatch(pattern, normalise_heading(heading)) for pattern in _TEXT_HEADINGS)


def _name_text_role(heading: str) -> str:
    return f"text {heading}"


def choose_text_columns(table: Table, text_columns: Sequence[str], source: object) -> list[str]:
    """Choose and log the roles of the text: the named columns, those with usual names, or else all that hold words."""
    roles = [_name_text_role(name) for name in text_columns]
    if not roles:
        roles = [
            role
            for pattern in _TEXT_HEADINGS
            for role in table.extras
            if re.fullmatch(pattern, normalise_heading(role))
        ]
    if not roles:
        roles = [role for role in sorted(table.extras, key=normalise_heading) if _holds_words(table, role)]
    if roles:
        logger.info("%s: text = %s.", source, ", ".join(repr(table.headings[role]) for role in roles))
    else:
        logger.warning("%s has no text column; name one with `text_columns=`.", source)
    return roles


def _holds_words(table: Table, role: str) -> bool:
    if table.frame[role].dtype != pl.String or _NOT_TEXT_HEADING.search(normalise_heading(role.removeprefix(EXTRA))):
        return False
    cells = table.texts(role)
    return bool(cells.str.contains(r"\p{L}{2}").sum() > cells.count() / 2)


def join_texts(table: Table, roles: Sequence[str], ids: pl.Series) -> pl.Series:
    """Return the cleaned text of each id, which is empty for one that the table lacks."""
    return _join_titles_and_texts(table, roles, ids)["text"].fill_null("")


def _join_titles_and_texts(table: Table, roles: Sequence[str], ids: pl.Series) -> pl.DataFrame:
    """Return a `title` and a `text` for each id, both null for one that the table lacks."""
    fields = [[_clean(cell) for cell in table.frame[role].to_list()] for role in roles]
    texts = [". ".join(field for field in row if field) for row in zip(*fields, strict=True)]
    columns = {"item": table.ids("item"), "title": fields[0], "text": texts}
    rows = pl.DataFrame(columns, schema=dict.fromkeys(columns, pl.String))
    # Of an item's several rows the fullest wins, so that their order does not matter.
    fullest = rows.sort(pl.col("text").str.len_chars(), "text", "title").unique("item", keep="last")
    return ids.to_frame("item").join(fullest, on="item", how="left", maintain_order="left")


def _clean(cell: object) -> str:
    """Turn a cell into plain text: join lists, strip markup and fold spaces."""
    if isinstance(cell, str) and cell.startswith("[") and cell.count("[") <= _MOST_LISTS_IN_A_CELL:
        with suppress(ValueError, RecursionError):  # a title may begin with a bracket
            cell = json.loads(cell)
    if cell is None:
        return ""
    if isinstance(cell, list):
        return ", ".join(text for text in map(_clean, cell) if text)
    without_markup = _TAG.sub(" ", _SCRIPT_OR_COMMENT.sub(" ", str(cell)))
    return " ".join(html.unescape(without_markup).split())
