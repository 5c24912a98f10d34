"""A SID table in other tools' layouts, in either direction."""

import json
import string
from pathlib import Path
from typing import Literal, TypeAlias, get_args

import polars as pl

from recsmith.core.errors import InputError, listed, unknown_name
from recsmith.core.semantic_ids import SemanticIds
from recsmith.data.sid_tables import level_starts, write_semantic_ids
from recsmith.io.atomic import write_table, write_text

Layout: TypeAlias = Literal["recsmith", "forge", "letter"]
Direction: TypeAlias = Literal["item-to-sid", "sid-to-items"]


def write_export(table: SemanticIds, path: Path, layout: Layout, direction: Direction) -> int:
    """Returns the number of rows."""
    for kind, name, known in (("layout", layout, Layout), ("direction", direction, Direction)):
        if name not in get_args(known):
            raise unknown_name(kind, name, get_args(known))
    rows = table.to_frame().sort("item_id")
    codes = rows.columns[1:]
    if direction == "sid-to-items":
        rows = rows.group_by(codes).agg(item_ids="item_id").sort(codes)
    if layout == "letter":
        write_text(path, json.dumps(_letter(rows, codes, path), ensure_ascii=False) + "\n")
    elif path.suffix.lower() == ".json":
        raise InputError(f"{path}: this layout is a table. Name a .csv, .tsv, .jsonl or .parquet file.")
    elif layout == "forge":
        write_table(path, _forge(rows, codes, table))
    elif direction == "item-to-sid" and path.suffix.lower() == ".parquet":
        write_semantic_ids(path, table)
    elif direction == "item-to-sid" or path.suffix.lower() in (".parquet", ".jsonl"):
        write_table(path, rows)
    else:
        lists = [json.dumps(ids, ensure_ascii=False) for ids in rows["item_ids"].to_list()]
        write_table(path, rows.with_columns(item_ids=pl.Series(lists)))
    return rows.height


def _letter(rows: pl.DataFrame, codes: list[str], path: Path) -> dict[str, list[str]]:
    if path.suffix.lower() != ".json":
        raise InputError(f"{path}: LETTER's layout is one JSON object. Name a file such as items.index.json.")
    if len(codes) > len(string.ascii_lowercase):
        raise InputError(f"LETTER names each level by a letter, and these SIDs have {len(codes)} levels.")
    tokens = [pl.format(f"<{letter}_{{}}>", code) for letter, code in zip(string.ascii_lowercase, codes, strict=False)]
    if "item_id" in rows:
        return dict(rows.select("item_id", pl.concat_list(tokens).alias("sid")).iter_rows())
    return dict(rows.select(pl.concat_str(tokens).alias("sid"), "item_ids").iter_rows())


def _forge(rows: pl.DataFrame, codes: list[str], table: SemanticIds) -> pl.DataFrame:
    if "item_id" in rows:
        names = {code: f"codebook_lv{level}" for level, code in enumerate(codes, 1)}
        return rows.rename({"item_id": "base62_string"} | names)
    if (clashing := table.ids.str.contains(";", literal=True)).any():
        raise InputError(f"FORGE joins ids with ';', which some hold: {listed(table.ids.filter(clashing), 5)}.")
    starts = level_starts(table.levels)
    tokens = (pl.format("C{}", pl.col(code) + start) for code, start in zip(codes, starts, strict=True))
    return rows.select(sid=pl.concat_str(tokens), item_ids=pl.col("item_ids").list.join(";"))
