"""The usage of a SID table that does not fit in memory. It is exact: rows are spilled by their first code."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from recsmith.core.arrays import Ints
from recsmith.core.errors import InputError
from recsmith.core.item_vectors import refuse_items
from recsmith.data.sid_tables import SIDS, code_matrix
from recsmith.io.tables.reader import Piece, piece_batches, pieces_of
from recsmith.parallel.job import Job, Shard, files_in
from recsmith.parallel.sizing import require_memory
from recsmith.parallel.spill import KeyRange, Rows, even_ranges, read_rows
from recsmith.sid.inspection import EXAMPLES
from recsmith.sid.spilled import coded_rows
from recsmith.sid.usage import Tally, Usage, tally

_SHARDS_IN_A_PART = 4
_BYTES_TO_TALLY_A_CODE = 40
_MOST_SUSPECTS = 1_000


@dataclass(frozen=True)
class TableFiles:
    source: str | Path
    levels: str | None
    shard_rows: int

    @property
    def pieces(self) -> list[Piece]:
        return pieces_of(self.source, self.shard_rows)

    def batches(self, piece: Piece) -> Iterator[tuple[pl.Series, Ints, int]]:
        """The ids that have a SID, their codes, and how many rows have none."""
        for table in piece_batches(piece, SIDS, self.shard_rows):
            ids, codes = code_matrix(table, self.levels)
            yield ids, codes, len(table) - len(ids)


@dataclass(frozen=True, eq=False)
class Survey:
    origin: TableFiles
    usage: Usage
    uncoded: int
    wanted: pl.DataFrame
    """`item_id, codes` of the items that were asked for."""
    shards: Sequence[Shard]

    def examples(self, sid: list[int]) -> list[str]:
        """A few items that have this SID, or prefix. Only the pieces that hold any are read again."""
        found: list[str] = []
        for piece, shard in zip(self.origin.pieces, self.shards, strict=True):
            files = files_in([shard], "*.codes")
            if files and (read_rows(files, (sid[0], sid[0]), "codes")["codes"][:, : len(sid)] == sid).all(axis=1).any():
                for ids, codes, _ in self.origin.batches(piece):
                    found += ids.filter((codes[:, : len(sid)] == sid).all(axis=1))[:EXAMPLES].to_list()
            if len(found) >= EXAMPLES:
                break
        return found[:EXAMPLES]


def survey(job: Job, origin: TableFiles, cap: int | None, wanted: pl.Series) -> Survey:
    shards = job.step("Reading SIDs", _spill, origin.pieces, (origin, wanted), "one core")
    depths = {depth for shard in shards for depth in shard.summary["depths"]}
    first_codes = Counter[int]()
    if len(depths) != 1:
        problem = (
            "its SIDs differ in length, which a table read in shards may not" if depths else "no row has a whole SID"
        )
        raise InputError(f"{origin.source}: {problem}.")
    for shard in shards:
        first_codes.update(dict(shard.summary["first codes"]))
    size = _SHARDS_IN_A_PART * coded_rows()
    (code, most) = first_codes.most_common(1)[0]
    require_memory(
        f"Counting the {most:,} items of the first code {code} at once",
        2 * max(most, size) * max(depths) * _BYTES_TO_TALLY_A_CODE,
        "The first level has collapsed, or --shard-rows is too high.",
    )
    ranges = even_ranges(first_codes.total(), size)
    repeats = job.step("Checking ids", _repeated_hashes, ranges, files_in(shards, "*.ids"), "one core")
    if suspects := [key for shard in repeats for key in shard.summary][:_MOST_SUSPECTS]:
        _refuse_repeats(origin, suspects)
    shared = files_in(shards, "*.codes"), cap
    tallies = job.step("Counting SIDs", _tally, list(_code_ranges(first_codes, size)), shared, "one core")
    found = pl.concat([pl.read_parquet(file, glob=False) for file in files_in(shards, "*.wanted")])
    uncoded = sum(shard.summary["uncoded"] for shard in shards)
    return Survey(origin, Usage([shard.summary for shard in tallies]), uncoded, found, shards)


def _spill(out: Path, piece: Piece, shared: tuple[TableFiles, pl.Series]) -> dict[str, Any]:
    (origin, wanted) = shared
    first_codes = Counter[int]()
    depths = set()
    uncoded = 0
    for number, (ids, codes, lacking) in enumerate(origin.batches(piece)):
        uncoded += lacking
        if not len(ids):
            continue
        small = codes.astype(np.min_scalar_type(int(codes.max())) if codes.max() < 2**32 else np.int64, order="C")
        Rows(np.ascontiguousarray(small[:, 0]), {"codes": small}).write(out / f"{number:06d}.codes")
        Rows(ids.hash().to_numpy()).write(out / f"{number:06d}.ids")
        rows = ids.is_in(wanted.implode()).arg_true().to_numpy() if len(wanted) else slice(0)
        pl.DataFrame({"item_id": ids[rows], "codes": codes[rows]}).write_parquet(out / f"{number:06d}.wanted")
        first_codes.update(dict(pl.Series("code", small[:, 0]).value_counts().iter_rows()))
        depths.add(codes.shape[1])
    return {"first codes": list(first_codes.items()), "depths": list(depths), "uncoded": uncoded}


def _code_ranges(counts: Counter[int], size: int) -> Iterator[KeyRange]:
    low = 0
    held = 0
    codes = sorted(counts)
    for code, following in zip(codes, [*codes[1:], None], strict=True):
        held += counts[code]
        if following is None or held + counts[following] > size:
            yield low, code
            low = code + 1
            held = 0


def _tally(_: Path, keys: KeyRange, shared: tuple[Sequence[Path], int | None]) -> Tally:
    return tally(read_rows(shared[0], keys, "codes")["codes"], shared[1])


def _repeated_hashes(_: Path, keys: KeyRange, files: Sequence[Path]) -> list[int]:
    hashes = np.sort(read_rows(files, keys).keys)
    return hashes[1:][hashes[1:] == hashes[:-1]][:_MOST_SUSPECTS].tolist()


def _refuse_repeats(origin: TableFiles, hashes: list[int]) -> None:
    """Among hundreds of millions of ids, two may share a hash by chance: so the ids themselves decide."""
    suspects = pl.Series(hashes, dtype=pl.UInt64).implode()
    batches = (ids for piece in origin.pieces for ids, _, _ in origin.batches(piece))
    ids = pl.concat([each.filter(each.hash().is_in(suspects)) for each in batches])
    refuse_items(origin.source, ids, ids.is_duplicated(), "these items have more than one row")
