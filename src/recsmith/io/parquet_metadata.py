"""What a Parquet file of vectors or SIDs says about itself in its metadata, so that it travels with the rows."""

import json
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path

import polars as pl

from recsmith.core.lineage import Lineage
from recsmith.io.atomic import write_parquet
from recsmith.io.manifest import check_format, reading_stored, stamped

_KEY = "recsmith"


@dataclass(frozen=True)
class Stamp:
    lineage: Lineage = field(default_factory=Lineage)
    levels: tuple[int, ...] | None = None
    has_suffix: bool = False


def write_stamped(path: Path, batches: Iterable[pl.DataFrame], stamp: Stamp) -> None:
    write_parquet(path, batches, compression="lz4", metadata={_KEY: json.dumps(stamped("table", asdict(stamp)))})


def read_stamp(files: Sequence[Path]) -> Stamp:
    """Of the shards of one table. Other people's files say nothing."""
    found = Stamp()
    for path in files:
        with reading_stored(path), path.open("rb") as file:
            if file.read(4) != b"PAR1":
                continue
            file.seek(0)
            if text := pl.read_parquet_metadata(file).get(_KEY):
                stamp = check_format(json.loads(text), path, "table")
                lineage = Lineage.from_json(stamp["lineage"]).including(*found.lineage.behaviour)
                found = Stamp(lineage, stamp["levels"] and tuple(stamp["levels"]), stamp["has_suffix"])
    return found
