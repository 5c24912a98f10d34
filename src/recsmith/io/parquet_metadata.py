"""What a Parquet file of vectors or SIDs says about itself in its metadata, so that it travels with the rows."""

import json
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path

import polars as pl

from recsmith.core.lineage import Lineage
from recsmith.io.atomic import write_parquet
from recsmith.io.manifest import check_format, reading_stored, with_format

_KEY = "recsmith"


@dataclass(frozen=True)
class TableMetadata:
    lineage: Lineage = field(default_factory=Lineage)
    levels: tuple[int, ...] | None = None
    has_suffix: bool = False


def write_with_metadata(path: Path, batches: Iterable[pl.DataFrame], stamp: TableMetadata) -> None:
    write_parquet(path, batches, compression="lz4", metadata={_KEY: json.dumps(with_format("table", asdict(stamp)))})


def read_metadata(files: Sequence[Path]) -> TableMetadata:
    """Of the shards of one table. Other people's files say nothing."""
    found = TableMetadata()
    for path in files:
        with reading_stored(path), path.open("rb") as file:
            if file.read(4) != b"PAR1":
                continue
            file.seek(0)
            if text := pl.read_parquet_metadata(file).get(_KEY):
                stamp = check_format(json.loads(text), path, "table")
                lineage = Lineage.from_json(stamp["lineage"]).including(*found.lineage.behaviour)
                found = TableMetadata(lineage, stamp["levels"] and tuple(stamp["levels"]), stamp["has_suffix"])
    return found
