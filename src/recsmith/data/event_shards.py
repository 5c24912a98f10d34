"""Writing FORGE's files once as shards of item indices, with the held-out rows beside them, and opening those."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl
from safetensors.numpy import load
from typing_extensions import TypedDict

from recsmith.core.arrays import Ints, Ragged, offsets_of, sort_unique
from recsmith.core.errors import InputError
from recsmith.core.event_stream import EventStream
from recsmith.core.hashing import derive_seed, fingerprint, mix
from recsmith.core.progress import logger, progress
from recsmith.core.split import Holdout, Queries
from recsmith.data.indexed_rows import ForgeFile, RowReader
from recsmith.data.parts import TEST, TRAIN, VALIDATION
from recsmith.io.stored import EVENT_SHARDS, reading_stored, write_arrays
from recsmith.io.tables.reader import without_repeated_notes
from recsmith.parallel.sizing import require_room, size_of

SHARD_ROWS = 32_768
_VALIDATION_ROWS = 1_000
_BYTES_TO_PARSE_A_BATCH = 400e6
_FILE_BYTES_AN_EVENT = 6
"""The shortest likely id and its separator. An event then takes four bytes in a shard."""
_HELD_OUT = "held-out.safetensors"


class _ShardsManifest(TypedDict):
    rows: list[int]
    events: list[int]
    validation_part: int
    dropped: dict[str, int]
    fingerprint: str


@dataclass(frozen=True, eq=False)
class _HeldOut:
    """The rows of one part that can be asked: those with a history and a target."""

    row_numbers: Ints
    """Counted from 1."""
    histories: Ragged
    targets: Ragged

    def to_arrays(self, name: str) -> dict[str, Ints]:
        lists = _to_arrays(self.histories, f"{name} histories") | _to_arrays(self.targets, f"{name} targets")
        return {name: self.row_numbers, **lists}


@dataclass(frozen=True, eq=False)
class Shards:
    """All that a split needs."""

    stream: EventStream
    validation: Holdout
    test: Holdout
    dropped: dict[str, int]


def write_shards(
    folder: Path, reader: RowReader, log: ForgeFile, validation: ForgeFile | None, test: ForgeFile, shard_rows: int
) -> None:
    """Convert the files. With no validation file, some training rows give up their last event for one."""
    size = size_of(log.source)
    disk = {folder: 4 * size.bytes / _FILE_BYTES_AN_EVENT}
    require_room(f"Preparing about {size.rows:,} rows", _BYTES_TO_PARSE_A_BATCH, "Give it more memory.", disk)
    part = TRAIN if validation is None else VALIDATION
    manifest = _ShardsManifest(rows=[], events=[], validation_part=part, dropped={}, fingerprint="")
    with without_repeated_notes(), EVENT_SHARDS.writing(folder, manifest, overwrite=True) as draft:
        tested = _read_held_out(reader, test)  # first, so that a fault shows before the long part
        given = None if validation is None else _read_held_out(reader, validation)
        with progress(f"Reading {log.source}", size.rows) as advance:
            for number, histories in enumerate(_cut_into_shards(_read_training(reader, log), shard_rows)):
                write_arrays(_name_shard(draft, number), _to_arrays(histories, "histories"))
                manifest["rows"].append(len(histories))
                advance(len(histories))
        if not manifest["rows"]:
            raise InputError(f"{log.source}: no row has two events that the SID table knows. Is it the right table?")
        validated = given or _hold_out(draft, manifest["rows"], log)
        test_items = sort_unique(tested.targets.values)
        counts, training = _count_events(draft, manifest, test_items)
        arrays = validated.to_arrays("validation") | tested.to_arrays("test") | {"counts": counts}
        write_arrays(draft / _HELD_OUT, arrays)
        manifest["dropped"] = dict(+reader.dropped)
        manifest["fingerprint"] = training


def _read_held_out(reader: RowReader, file: ForgeFile) -> _HeldOut:
    histories, targets = map(Ragged.concatenate, zip(*reader.read(file), strict=True))
    rows = np.flatnonzero((histories.lengths > 0) & (targets.lengths > 0))
    if not len(rows):
        raise InputError(f"{file.source}: no row has a history and a target that the SID table knows.")
    reader.dropped["no_history_or_target"] += len(histories) - len(rows)
    targets = Ragged.from_pairs(targets.rows, targets.values, len(targets))
    return _HeldOut(rows + 1, histories.take(rows), targets.take(rows))


def _read_training(reader: RowReader, file: ForgeFile) -> Iterator[Ragged]:
    for histories, targets in reader.read(file):
        events = _join_rows(histories, targets)
        rows = np.flatnonzero(events.lengths > 1)
        reader.dropped["too_short_to_train"] += len(events) - len(rows)
        yield events.take(rows)


def _join_rows(first: Ragged, second: Ragged) -> Ragged:
    values = np.insert(first.values, first.offsets[1:][second.rows], second.values)
    return Ragged(values, first.offsets + second.offsets)


def _cut_into_shards(batches: Iterable[Ragged], shard_rows: int) -> Iterator[Ragged]:
    """Regroup the rows, so that the shards do not depend on the files' format or on how they were divided."""
    held = Ragged.from_lists([])
    for batch in batches:
        held = Ragged.concatenate([held, batch])
        whole = len(held) - len(held) % shard_rows
        yield from (held.take(slice(start, start + shard_rows)) for start in range(0, whole, shard_rows))
        held = held.take(slice(whole, None))
    if len(held):
        yield held


def _hold_out(folder: Path, shard_rows: list[int], log: ForgeFile) -> _HeldOut:
    """Take the last event from a seeded sample of the rows that have three, and write their shards again."""
    starts = offsets_of(np.array(shard_rows))
    total = int(starts[-1])
    share = min(_VALIDATION_ROWS / total, 0.1)
    numbers, taken = [], []
    for shard, start in enumerate(starts[:-1].tolist()):
        histories = _read_shard(folder, shard)
        draws = mix(np.arange(start, start + len(histories), dtype=np.uint64) + np.uint64(derive_seed("validation")))
        is_chosen = (draws < share * 2.0**64) & (histories.lengths > 2)
        numbers.append(start + 1 + np.flatnonzero(is_chosen))
        taken.append(histories.take(np.flatnonzero(is_chosen)))
        shortened = histories.head(histories.lengths - is_chosen)
        write_arrays(_name_shard(folder, shard), _to_arrays(shortened, "histories"))
    rows = Ragged.concatenate(taken)
    if not len(rows):
        raise InputError(f"{log.source} has too few rows of three events to validate on. Give `validation=`.")
    logger.info("With no validation part, the last training event of %s rows serves as one.", f"{len(rows):,}")
    return _HeldOut(np.concatenate(numbers), rows.head(rows.lengths - 1), rows.tail(1))


def _count_events(folder: Path, manifest: _ShardsManifest, items: Ints) -> tuple[Ints, str]:
    """Note each shard's size. Return the number of training events of each of some items, and a hash of them all."""
    counts = np.zeros(len(items), np.int64)
    hashes = []
    for shard in range(len(manifest["rows"])):
        histories = _read_shard(folder, shard)
        manifest["events"].append(len(histories.values))
        hashes.append(fingerprint(histories.values, histories.offsets))
        events = np.sort(histories.values)
        counts += np.searchsorted(events, items, side="right") - np.searchsorted(events, items)
    return counts, fingerprint(hashes)


def open_shards(folder: Path) -> Shards:
    """Open a folder whose files the caller has verified."""
    manifest = EVENT_SHARDS.read_manifest(folder, _ShardsManifest).content
    arrays = _read_arrays(folder / _HELD_OUT)
    test = _make_holdout(arrays, "test", TEST)
    stream = EventStream(
        read_shard=partial(_read_shard, folder),
        rows=tuple(manifest["rows"]),
        events=tuple(manifest["events"]),
        test_items=sort_unique(test.targets.values),
        test_item_events=arrays["counts"],
        fingerprint=manifest["fingerprint"],
    )
    return Shards(stream, _make_holdout(arrays, "validation", manifest["validation_part"]), test, manifest["dropped"])


def _make_holdout(arrays: dict[str, Ints], name: str, part: int) -> Holdout:
    histories = _from_arrays(arrays, f"{name} histories")
    targets = _from_arrays(arrays, f"{name} targets")
    users = pl.select(pl.format("row {} of part {}", pl.Series(arrays[name]), part)).to_series()
    return Holdout(users, Queries(histories), targets, touched=_join_rows(histories, targets))


def _name_shard(folder: Path, number: int) -> Path:
    return folder / f"shard-{number:06d}.safetensors"


def _read_shard(folder: Path, number: int) -> Ragged:
    return _from_arrays(_read_arrays(_name_shard(folder, number)), "histories")


def _read_arrays(path: Path) -> dict[str, Ints]:
    with reading_stored(path):
        return load(path.read_bytes())


def _to_arrays(rows: Ragged, name: str) -> dict[str, Ints]:
    return {name: rows.values.astype(np.uint32), f"{name} offsets": rows.offsets}


def _from_arrays(arrays: dict[str, Ints], name: str) -> Ragged:
    return Ragged(arrays[name], arrays[f"{name} offsets"])
