"""Going over a SID table of any size, for its exact usage statistics and for the SIDs of some items.

The codes are partitioned by their first level, and counted there. Of the ids only hashes are stored, to find those
that repeat. A table with a repeated id, or with SIDs of two lengths, is first cleaned and then read again.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import polars as pl
from typing_extensions import TypedDict

from recsmith.core.arrays import NO_ITEM, Ints
from recsmith.core.catalogue import find_indices
from recsmith.core.hashing import hash_ids, in_hash_order
from recsmith.core.semantic_ids import SemanticIds
from recsmith.data.sid_tables import Padding, Shape, SidRows, find_padding, find_shape, make_table, note_uncoded
from recsmith.parallel.jobs import Job
from recsmith.parallel.rows import EVERY_KEY, KeyRange, Rows, even_ranges
from recsmith.parallel.sizing import require_memory
from recsmith.parallel.store import Shard, Store, StoredRows, rows_in
from recsmith.sid.partitions import SID_ROWS, SidPiece, SidTable, has_repeated_keys
from recsmith.sid.results import Group
from recsmith.sid.usage import Usage, UsageCounts, count_usage

BYTES_TO_COUNT_A_CODE = 40
SHARDS_COUNTED_AT_ONCE = 4
"""Codes take less room than the rows that they were read from, so a partition of them holds several shards."""
_EXAMPLES = 4
_MOST_ROWS_TO_DRAW_EXAMPLES = 4_000_000
"""Drawing examples at random takes a second reading. From a larger table, the first that come are taken."""


@dataclass(frozen=True, eq=False)
class Scan:
    """What was found in a table."""

    table: SidTable
    """The table itself, cleaned if it had to be."""
    shape: Shape
    usage: Usage
    largest_groups: list[Group]
    known: SemanticIds
    """The rows of the items that were asked for, as far as the table has them."""
    first_id: str
    """To show in messages how the table spells its ids."""
    uncoded: int
    """How many items have no SID."""


class _Extremes(TypedDict):
    ids: list[str]
    codes: list[list[int]]


class _PieceSummary(TypedDict):
    first_id: str | None
    rows: int
    first_codes: list[tuple[int, int]]
    """Each first code, with its number of rows."""
    extremes: list[_Extremes]


@dataclass(frozen=True, eq=False)
class _Reading:
    wanted: pl.Series
    checks_ids: bool


@dataclass(frozen=True, eq=False)
class _Counting:
    codes: StoredRows
    cap: int | None
    looks_for_suffix: bool


def scan_table(
    job: Job, table: SidTable, cap: int | None, wanted: pl.Series | None = None, levels: str | None = None
) -> Scan:
    """Count a table's usage under the cap of its policy, and look up the distinct `wanted` ids in it."""
    wanted = pl.Series(dtype=pl.String) if wanted is None else wanted
    draws_examples = not table.is_clean
    shards = job.step("Reading SIDs", _read_piece, table.pieces, _Reading(wanted, not table.is_clean), "one core")
    padding = find_padding(table.name, _join_extremes(shards))
    ids_seen = sum(shard.summary["rows"] for shard in shards)
    if not table.is_clean and (padding.filler is not None or _has_repeated_ids(job, shards, ids_seen)):
        table, ids_seen = _clean(job, table, padding, ids_seen)
        shards = job.step("Reading clean SIDs", _read_piece, table.pieces, _Reading(wanted, False), "one core")

    looks_for_suffix = table.metadata.levels is None and padding.filler is None
    counting = _Counting(rows_in(shards, "codes"), cap, looks_for_suffix)
    counted = job.step("Counting SIDs", _count_codes, _cut_by_first_code(job, shards, padding), counting, "one core")
    usage = Usage([shard.summary for shard in counted])
    note_uncoded(table.name, ids_seen - usage.items)
    suffix_seen = padding.filler is not None or usage.looks_like_suffix
    shape = find_shape(table.name, levels, table.metadata, usage.largest_codes, suffix_seen)
    if any(code >= size for code, size in zip(usage.largest_codes, shape.levels, strict=True)):
        _refuse_misfit(table, shape)

    groups = usage.find_largest_groups(len(shape.levels) - 1 if shape.has_suffix else len(shape.levels))
    _add_examples(groups, table, shards, at_random=draws_examples and usage.items <= _MOST_ROWS_TO_DRAW_EXAMPLES)
    known = make_table(table.name, _collect_wanted(shards, wanted, padding), shape, table.metadata)
    first_id = next(shard.summary["first_id"] for shard in shards if shard.summary["first_id"] is not None)
    return Scan(table, shape, usage, groups, known, first_id, ids_seen - usage.items)


def _read_piece(store: Store, piece: SidPiece, reading: _Reading) -> _PieceSummary:
    summary = _PieceSummary(first_id=None, rows=0, first_codes=[], extremes=[])
    first_codes = Counter[int]()
    for batch in piece.read():
        summary["rows"] += len(batch)
        if reading.checks_ids:
            store.put_rows("ids", Rows(batch.ids.hash().to_numpy()))  # many times faster than our stable hash
        coded = batch.drop_uncoded()
        if not len(coded):
            continue
        summary["first_id"] = summary["first_id"] or coded.ids[0]
        extremes = coded.select_extremes()
        summary["extremes"].append(_Extremes(ids=extremes.ids.to_list(), codes=extremes.codes.tolist()))
        if not coded.is_rectangular:
            continue  # the table will be cleaned and read again
        codes = _narrow(coded.codes)
        store.put_rows("codes", Rows(np.ascontiguousarray(codes[:, 0]), {"codes": codes}))
        first_codes.update(dict(pl.Series("code", codes[:, 0]).value_counts().iter_rows()))
        if len(reading.wanted):
            places = find_indices(reading.wanted, coded.ids)
            is_wanted = places != NO_ITEM
            store.put_rows("wanted", Rows(places[is_wanted], {"codes": codes[is_wanted]}))
    summary["first_codes"] = list(first_codes.items())
    return summary


def _narrow(codes: Ints) -> Ints:
    """Convert codes to the smallest type that holds them."""
    largest = int(codes.max())
    return codes.astype(np.min_scalar_type(largest) if largest < 2**32 else np.int64, order="C")


def _join_extremes(shards: Sequence[Shard[_PieceSummary]]) -> SidRows:
    batches = [SidRows(pl.Series(dtype=pl.String), np.empty((0, 1), np.int64))]
    for shard in shards:
        batches += [SidRows(pl.Series(each["ids"]), np.array(each["codes"])) for each in shard.summary["extremes"]]
    return SidRows.concatenate(batches)


def _has_repeated_ids(job: Job, shards: Sequence[Shard[_PieceSummary]], rows: int) -> bool:
    """Tell whether two rows have ids of one hash. If that is by chance, the table is cleaned for nothing."""
    size = job.shard_rows(SID_ROWS)
    ranges = [EVERY_KEY] if size is None else even_ranges(rows, SHARDS_COUNTED_AT_ONCE * size)
    checked = job.step("Checking ids", _check_ids, ranges, rows_in(shards, "ids"), "one core")
    return any(shard.summary for shard in checked)


def _check_ids(_: Store, keys: KeyRange, stored: StoredRows) -> bool:
    return has_repeated_keys(stored, keys)


@dataclass(frozen=True, eq=False)
class _Cleaning:
    name: str
    rows: StoredRows
    padding: Padding


class _Cleaned(TypedDict):
    ids: int
    with_sid: int


def _clean(job: Job, table: SidTable, padding: Padding, rows: int) -> tuple[SidTable, int]:
    """Return the table with one whole row for each item that has a SID, and the number of distinct ids in it."""
    by_id = job.step("Grouping rows by id", _store_by_id, table.pieces, padding.depth)
    cleaning = _Cleaning(table.name, rows_in(by_id, "rows"), padding)
    shards = job.step("Dropping repeated rows", _clean_partition, job.key_ranges(rows, SID_ROWS), cleaning)
    count = sum(shard.summary["with_sid"] for shard in shards)
    clean = SidTable.from_store(job, rows_in(shards, "rows"), count, table.metadata)
    return replace(clean, name=table.name), sum(shard.summary["ids"] for shard in shards)


def _store_by_id(store: Store, piece: SidPiece, depth: int) -> None:
    for batch in piece.read():
        store.put_rows("rows", Rows(hash_ids(batch.ids), {"codes": batch.widen(depth).codes}, {"id": batch.ids}))


def _clean_partition(store: Store, keys: KeyRange, cleaning: _Cleaning) -> _Cleaned:
    written = cleaning.rows.read(keys, "id", "codes").in_hash_order()
    rows = cleaning.padding.apply(SidRows(written.ids, written["codes"]).drop_repeats(cleaning.name))
    store.put_rows("rows", Rows(hash_ids(rows.ids), {"codes": rows.codes}, {"id": rows.ids}))
    return _Cleaned(ids=written.ids.n_unique(), with_sid=len(rows))


def _cut_by_first_code(job: Job, shards: Sequence[Shard[_PieceSummary]], padding: Padding) -> list[KeyRange]:
    """Cut the first codes into ranges of bounded size. The rows of one code are never parted."""
    shard_rows = job.shard_rows(SID_ROWS)
    if shard_rows is None:
        return [EVERY_KEY]
    size = SHARDS_COUNTED_AT_ONCE * shard_rows
    counts = Counter[int]()
    for shard in shards:
        counts.update(dict(shard.summary["first_codes"]))
    fullest, most = counts.most_common(1)[0]
    require_memory(
        f"Counting the {most:,} items of the first code {fullest} at once",
        2 * max(most, min(size, counts.total())) * padding.depth * BYTES_TO_COUNT_A_CODE,
        "The first level has collapsed, or `scaling(shard_rows=)` is too high.",
    )
    ranges = []
    lowest = 0
    held = 0
    for code in sorted(counts):
        if held and held + counts[code] > size:
            ranges.append((lowest, code - 1))
            lowest = code
            held = 0
        held += counts[code]
    return [*ranges, (lowest, max(counts))]


def _count_codes(_: Store, keys: KeyRange, counting: _Counting) -> UsageCounts:
    return count_usage(counting.codes.read(keys, "codes")["codes"], counting.cap, counting.looks_for_suffix)


def _refuse_misfit(table: SidTable, shape: Shape) -> None:
    """Raise for the first row whose codes do not fit the shape."""
    for batch in table.read():
        coded = batch.drop_uncoded()
        if len(coded):
            make_table(table.name, coded, shape, table.metadata)


def _collect_wanted(shards: Sequence[Shard[_PieceSummary]], wanted: pl.Series, padding: Padding) -> SidRows:
    stored = rows_in(shards, "wanted")
    if not stored:
        return SidRows(wanted[:0], np.empty((0, padding.depth), np.int64))
    rows = stored.read(EVERY_KEY, "codes")
    order = np.argsort(rows.keys)
    return SidRows(wanted[rows.keys[order]], rows["codes"][order])


def _add_examples(
    groups: Sequence[Group], table: SidTable, shards: Sequence[Shard[_PieceSummary]], at_random: bool
) -> None:
    """Name a few items of each group: the first in the table or, `at_random`, the first in hash order."""
    for piece, shard in zip(table.pieces, shards, strict=True):
        unfinished = [group for group in groups if at_random or len(group["examples"]) < min(group["items"], _EXAMPLES)]
        present = [group for group in unfinished if _holds_prefix(shard, group["sid"])]
        if not present:
            continue
        for batch in piece.read():
            coded = batch.drop_uncoded()
            for group in present:
                members = coded.ids.filter(_starts_with(coded.codes, group["sid"]))
                candidates = pl.concat([pl.Series(group["examples"], dtype=pl.String), members])
                if at_random:
                    candidates = in_hash_order(candidates)
                group["examples"] = candidates[:_EXAMPLES].to_list()


def _holds_prefix(shard: Shard[_PieceSummary], prefix: Sequence[int]) -> bool:
    stored = rows_in([shard], "codes")
    return bool(stored) and bool(_starts_with(stored.read((prefix[0], prefix[0]), "codes")["codes"], prefix).any())


def _starts_with(codes: Ints, prefix: Sequence[int]) -> np.ndarray:
    matches = np.ones(len(codes), np.bool_)
    for column, code in zip(codes.T, prefix, strict=False):
        matches &= column == code
    return matches
