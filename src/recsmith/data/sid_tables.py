"""Reading tables of Semantic IDs: ours, FORGE's, LETTER's and MiniOneRec's."""

import re
from dataclasses import dataclass, replace
from itertools import accumulate
from pathlib import Path

import numpy as np
import polars as pl

from recsmith.core.arrays import Ints, ranks_in_groups, row_groups, sorted_set
from recsmith.core.catalogue import indices_in
from recsmith.core.errors import InputError
from recsmith.core.hashing import in_hash_order
from recsmith.core.item_vectors import refuse_items
from recsmith.core.limits import MOST_LEVELS
from recsmith.core.progress import logger
from recsmith.core.semantic_ids import SemanticIds, format_levels, parse_levels
from recsmith.io.folders import SID_BUNDLE
from recsmith.io.manifest import reading_stored
from recsmith.io.parquet_metadata import TableMetadata, read_metadata, write_with_metadata
from recsmith.io.tables.columns import ITEM_KEY, Column, plain
from recsmith.io.tables.reader import read_table
from recsmith.io.tables.request import Request
from recsmith.io.tables.sources import Source, path_of
from recsmith.io.tables.table import Table

BUNDLE_TABLE = "sids.parquet"
BUNDLE_RETIRED = "retired.parquet"
FORGE_LEVELS = "3x8192"
_WHOLE_SID = Column("sid", ("sid|semanticid|codes",), required=False)
_LEVEL_NAME = re.compile(r"(?:code|codebooklv)(\d+)")
SIDS = Request(
    [ITEM_KEY, _WHOLE_SID], lambda name: bool(_LEVEL_NAME.fullmatch(plain(name))), mapping=("item_id", "sid")
)


@dataclass(frozen=True, eq=False)
class SidRows:
    """A table as it was written."""

    rows: pl.DataFrame
    """`item, codes`, in table order."""
    uncoded: int
    """Items that have no SID."""
    stamp: TableMetadata


@dataclass(frozen=True, eq=False)
class ReadIds:
    table: SemanticIds
    uncoded: int = 0
    levels_guessed: bool = False


def level_starts(levels: tuple[int, ...]) -> list[int]:
    """FORGE numbers its tokens on from level to level: `C<n>` is code n less the start of its level."""
    return list(accumulate(levels[:-1], initial=0))


def bundle_at(source: Source) -> Path | None:
    path = path_of(source)
    return path if path is not None and SID_BUNDLE.is_at(path) else None


def table_in(source: Source) -> Source:
    """A bundle's table, or else the source itself."""
    if (bundle := bundle_at(source)) is None:
        return source
    SID_BUNDLE.read(bundle)
    return bundle / BUNDLE_TABLE


def codes_of(table: Table, levels: str | None) -> pl.Series:
    """A list for each row, or null where it has no whole SID."""
    if not table.extras and "sid" not in table:
        raise InputError(f"{table.files[0]}: found no codes. Call their columns code_0, code_1 and so on.")
    codes = _from_levels(table) if table.extras else _from_one_column(table, levels)
    if (depth := codes.list.len().max()) and int(str(depth)) > MOST_LEVELS:
        raise InputError(f"{table.files[0]}: a SID may have {MOST_LEVELS} levels, not {depth!s}.")
    return codes


def code_matrix(table: Table, levels: str | None) -> tuple[pl.Series, Ints]:
    """The ids that have a SID, and their codes, which must be of one length."""
    ids = table.ids("item", complete=True)
    columns = table.frame.select(_level_columns(table))
    plain_codes = 0 < columns.width <= MOST_LEVELS and all(kind.is_integer() for kind in columns.dtypes)
    if plain_codes and not any(columns.null_count().row(0)) and min(columns.min().row(0)) >= 0:
        return ids, columns.cast(pl.Int64).to_numpy()
    lists = codes_of(table, levels)
    ids = ids.filter(lists.is_not_null())
    lists = lists.drop_nulls()
    if lists.list.len().n_unique() > 1:
        raise InputError(f"{table.files[0]}: its SIDs differ in length, which a table read in shards may not.")
    return ids, lists.explode().to_numpy().reshape(len(ids), -1) if len(ids) else np.empty((0, 1), np.int64)


def read_sid_rows(source: Source, levels: str | None = None) -> SidRows:
    """From a bundle, a file or a folder of shards."""
    table = read_table(table_in(source), SIDS)
    rows = pl.DataFrame({"item": table.ids("item", complete=True), "codes": codes_of(table, levels)})
    coded = distinct_rows(source, rows.drop_nulls())
    if coded.is_empty():
        raise InputError(f"{source}: no row has a whole SID.")
    if uncoded := rows["item"].n_unique() - coded.height:
        logger.info("%s: %s items have no SID.", source, f"{uncoded:,}")
    return SidRows(coded, uncoded, read_metadata(table.files if path_of(source) else ()))


def distinct_rows(source: Source, rows: pl.DataFrame) -> pl.DataFrame:
    """An `item` may be listed again only with the same SID."""
    if rows["item"].is_duplicated().any():
        rows = rows.unique(maintain_order=True)
        refuse_items(source, rows["item"], rows["item"].is_duplicated(), "these items have more than one SID")
    return rows


def read_semantic_ids(source: Source, levels: str | None = None) -> ReadIds:
    """In hash order. Without `levels`, and in other tools' files, a level ends at its largest code."""
    read = read_sid_rows(source, levels)
    ids = in_hash_order(read.rows["item"])
    codes = _rectangle(source, read.rows)[indices_in(read.rows["item"], ids)]
    ragged = read.rows["codes"].list.len().n_unique() > 1
    counts = not read.stamp.levels and (ragged or last_level_counts(codes))
    sizes, has_suffix = shape_of(source, read.stamp, tuple(codes.max(axis=0).tolist()), counts, levels)
    try:
        table = SemanticIds(ids, codes, sizes, read.stamp.lineage, has_suffix)
    except InputError as error:
        raise InputError(f"{source}: {error} Codes count from 0; give the right shape with --levels.") from None
    return ReadIds(table, read.uncoded, levels is None and read.stamp.levels is None)


def shape_of(
    source: Source, stamp: TableMetadata, largest: tuple[int, ...], counts: bool, levels: str | None
) -> tuple[tuple[int, ...], bool]:
    """A table's levels, and whether the last is a suffix: from `levels`, its stamp, or else its `largest` codes."""
    seen = tuple(code + 1 for code in largest)
    sizes = stamp.levels or seen
    has_suffix = stamp.has_suffix if stamp.levels else counts
    if levels is None:
        return sizes, has_suffix
    given = parse_levels(levels)
    if len(given) == len(sizes) - 1 and has_suffix:
        given = (*given, sizes[-1])
    if len(given) != len(sizes):
        raise InputError(
            f"{source}: its SIDs have {len(sizes)} levels, and --levels {levels} has {len(given)}. "
            f"Give the right shape; its largest codes suggest {format_levels(seen)}."
        )
    return given, has_suffix


def read_for_history(source: Source) -> SemanticIds:
    """With a bundle's retired items too, since a log still holds them."""
    table = read_semantic_ids(source).table
    path = bundle_at(source)
    if path is None:
        return table
    with reading_stored(path):
        retired = pl.read_parquet(path / BUNDLE_RETIRED, glob=False)
        codes = np.vstack([table.codes, retired.drop("item_id").to_numpy()])
        return replace(table, ids=pl.concat([table.ids, retired["item_id"]]), codes=codes)


def write_semantic_ids(path: Path, table: SemanticIds) -> None:
    write_with_metadata(path, [table.to_frame()], TableMetadata(table.lineage, table.levels, table.has_suffix))


def last_level_counts(codes: Ints) -> bool:
    """Whether a third or later last level numbers the items of each prefix, from 0 or from 1."""
    if codes.shape[1] < 3:
        return False
    prefixes = row_groups(codes[:, :-1])
    last = codes[:, -1].astype(np.int64)
    start = last - ranks_in_groups(prefixes, last)
    return bool(np.isin(start, (0, 1)).all() and len(sorted_set(2 * prefixes + start)) == prefixes.max() + 1)


def _rectangle(source: Source, rows: pl.DataFrame) -> Ints:
    """Some tools add a last code only to the items that collide. The others then get one that is not in use."""
    lists = rows["codes"]
    lengths = rows["codes"].list.len().to_numpy()
    depth = int(lengths.max())
    if lengths.min() < depth - 1:
        short, long = (rows["item"][int(place)] for place in (lengths.argmin(), lengths.argmax()))
        raise InputError(
            f"{source}: item {short!r} has {lengths.min()} codes and item {long!r} has {depth}. "
            "SIDs must be of one length, apart from a last code that tells colliding items apart."
        )
    columns = [lists.list.get(level, null_on_oob=True) for level in range(depth)]
    if missing := columns[-1].null_count():
        filler = 0 if 0 not in columns[-1] else int(columns[-1].drop_nulls().to_numpy().max()) + 1
        logger.info("%s: %s SIDs lack the last level; reading it as code %d.", source, f"{missing:,}", filler)
        columns[-1] = columns[-1].fill_null(filler)
    return np.column_stack([column.to_numpy() for column in columns])


def _level_columns(table: Table) -> list[str]:
    return sorted(table.extras, key=lambda name: int(re.sub(r"\D", "", name)))


def _from_levels(table: Table) -> pl.Series:
    levels = {}
    for name in _level_columns(table):
        codes = table.numbers(name).fill_nan(None)
        faulty = (codes < 0) | (codes != codes.floor()) | (codes >= 2**53)
        table.refuse(faulty, name, "is not a code. Codes are whole numbers from 0.")
        levels[name] = codes.cast(pl.Int64)
    whole = pl.all_horizontal(pl.all().is_not_null())
    return pl.DataFrame(levels).select(pl.when(whole).then(pl.concat_list(pl.all()))).to_series()


def _from_one_column(table: Table, levels: str | None) -> pl.Series:
    nested = table.frame["sid"].dtype.is_nested()
    text = table.lists("sid", pl.String()).list.join(",", ignore_nulls=False) if nested else table.values("sid")
    text = text.str.replace_all(r"(\d)\.0+\b", "${1}")
    table.refuse(
        text.str.contains(r"(^|[\s,;\[(_])-\d|\d\.\d|\d{16}"), "sid", "is not a SID. Codes are whole numbers from 0."
    )
    codes = text.str.extract_all("[0-9]+").cast(pl.List(pl.Int64))
    table.refuse(codes.list.len() == 0, "sid", "holds no codes. Write them like 12,7,201.")
    if not text.drop_nulls().str.contains(r"^(C\d+)+$").all() or not text.count():
        return codes
    sizes = parse_levels(levels or FORGE_LEVELS)
    own = [codes.list.get(level, null_on_oob=True) - start for level, start in enumerate(level_starts(sizes))]
    outside = ((code < 0) | (code >= size) for code, size in zip(own, sizes, strict=True))
    misfit = pl.select(pl.any_horizontal(codes.list.len() != len(sizes), *outside)).to_series()
    table.refuse(misfit, "sid", f"does not fit the levels {format_levels(sizes)}. Give the right shape with --levels.")
    return pl.select(pl.when(codes.is_not_null()).then(pl.concat_list(own))).to_series()
