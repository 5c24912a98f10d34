"""Reading other people's tables of Semantic IDs."""

import re
from pathlib import Path

import polars as pl

from recsmith.core.errors import InputError, listed
from recsmith.data.tables.columns import ITEM_KEY, Column, plain
from recsmith.data.tables.reader import read_table
from recsmith.data.tables.request import Request
from recsmith.data.tables.table import Table

_WHOLE_SID = Column("sid", ("sid|semanticid|codes",), required=False)
_LEVEL_NAME = re.compile(r"(?:code|codebooklv)(\d+)")
_MOST_LEVELS = 64


def parse_levels(text: str) -> tuple[int, ...]:
    """`3x8192` or `1024,4096,32768` as the size of each level."""
    compact = text.lower().replace(" ", "")
    if repeated := re.fullmatch(r"([1-9][0-9]?)x([0-9]{1,9})", compact):
        compact = ",".join([repeated[2]] * int(repeated[1]))
    if not re.fullmatch(rf"[1-9][0-9]{{0,8}}(,[1-9][0-9]{{0,8}}){{0,{_MOST_LEVELS - 1}}}", compact):
        raise InputError(f"The levels {text!r} are not a shape like 3x8192 or 1024,4096,32768.")
    return tuple(map(int, compact.split(",")))


def read_sid_table(source: str | Path) -> tuple[pl.DataFrame, int]:
    """`item, codes` in table order, and the number of items that have no SID."""
    request = Request(
        [ITEM_KEY, _WHOLE_SID], lambda name: bool(_LEVEL_NAME.fullmatch(plain(name))), mapping=("item_id", "sid")
    )
    table = read_table(source, request)
    if not table.extras and "sid" not in table:
        raise InputError(f"{source}: found no codes. Call their columns code_0, code_1 and so on.")
    codes = _from_levels(table) if table.extras else _from_one_column(table)
    rows = pl.DataFrame({"item": table.ids("item", complete=True), "codes": codes})
    coded = rows.drop_nulls().unique(maintain_order=True)
    if (clashing := coded["item"].is_duplicated()).any():
        culprits = listed(coded["item"].filter(clashing).unique(maintain_order=True), 5)
        raise InputError(f"{source}: these items have more than one SID: {culprits}. Keep one row for each.")
    return coded, rows["item"].n_unique() - coded.height


def _from_levels(table: Table) -> pl.Series:
    levels = {}
    for name in sorted(table.extras, key=lambda name: int(re.sub(r"\D", "", name))):
        codes = table.numbers(name).fill_nan(None)
        faulty = (codes < 0) | (codes != codes.floor()) | (codes >= 2**53)
        table.refuse(faulty, name, "is not a code. Codes are whole numbers from 0.")
        levels[name] = codes.cast(pl.Int64)
    whole = pl.all_horizontal(pl.all().is_not_null())
    return pl.DataFrame(levels).select(pl.when(whole).then(pl.concat_list(pl.all()))).to_series()


def _from_one_column(table: Table) -> pl.Series:
    nested = table.frame["sid"].dtype.is_nested()
    text = table.lists("sid", pl.String()).list.join(",") if nested else table.texts("sid")
    codes = text.str.extract_all("[0-9]{1,18}").cast(pl.List(pl.Int64))
    table.refuse(codes.list.len() == 0, "sid", "holds no codes. Write them like 12,7,201.")
    return codes
