"""A SID table with all that it takes to add to it: the quantizer, the policy and the vectors it was fitted on."""

from collections.abc import Iterable
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np
import polars as pl
from safetensors.numpy import load

from recsmith.core.errors import InputError
from recsmith.core.item_vectors import ItemVectors
from recsmith.core.quantizer import Quantizer
from recsmith.core.semantic_ids import SemanticIds, format_levels
from recsmith.data.sid_tables import BUNDLE_RETIRED, BUNDLE_TABLE
from recsmith.data.vectors import write_vectors
from recsmith.io.atomic import write_batches
from recsmith.io.folders import SID_BUNDLE, write_arrays
from recsmith.io.manifest import reading_stored
from recsmith.io.parquet_metadata import TableMetadata, read_metadata, write_with_metadata
from recsmith.sid.policy import Policy
from recsmith.sid.quantizers.base import BuiltInQuantizer
from recsmith.sid.quantizers.registry import quantizer_type

_SAMPLE = "sample.parquet"
_WEIGHTS = "quantizer.safetensors"
_USERS_OWN = "custom"


@dataclass(frozen=True)
class BuildRecord:
    collisions: str
    seed: int
    sample_size: int
    """The most vectors that are fitted on, and kept."""
    items: int
    """At the time of the build, as are the errors."""
    mse: float
    mse_before_collisions: float
    moved: int
    """Items that the policy took off their nearest code, at the build and since."""
    appended: int = 0


@dataclass(frozen=True, eq=False, repr=False)
class SidBundle:
    table: SemanticIds
    retired: SemanticIds
    """Items that have left. One that returns gets its SID back, and no other item gets its suffix."""
    sample: ItemVectors
    """The vectors of the table's first items: a random sample of them, or all."""
    quantizer: Quantizer | None
    """None for a user's own that was not passed to `load`: code is never read from a file."""
    record: BuildRecord

    def __repr__(self) -> str:
        return f"SidBundle({len(self.table):,} items, {format_levels(self.levels)}, {self.kind}, {self.policy})"

    @property
    def policy(self) -> Policy:
        return Policy.parse(self.record.collisions)

    @property
    def levels(self) -> tuple[int, ...]:
        """The quantizer's, without a suffix."""
        return self.table.without_suffix().levels

    @property
    def kind(self) -> str:
        return self.quantizer.kind if isinstance(self.quantizer, BuiltInQuantizer) else _USERS_OWN

    def save(self, folder: str | Path, *, overwrite: bool = False) -> None:
        self.save_in_parts(Path(folder), overwrite, self.table.fingerprint, [self.table], [self.retired])

    def save_in_parts(
        self, folder: Path, overwrite: bool, mark: str, table: Iterable[SemanticIds], retired: Iterable[SemanticIds]
    ) -> None:
        """With these tables in place of its own, which may hold only the first rows. `mark` is the fingerprint."""
        built_in = self.quantizer if isinstance(self.quantizer, BuiltInQuantizer) else None
        settings = built_in.settings.model_dump(mode="json") if built_in else {}
        manifest = {
            "quantizer": {"kind": self.kind, "levels": self.levels, "settings": settings},
            "table": mark,
            "record": asdict(self.record),
        }
        stamp = TableMetadata(self.table.lineage, self.table.levels, self.table.has_suffix)
        with SID_BUNDLE.writing(folder, manifest, overwrite) as draft:
            write_with_metadata(draft / BUNDLE_TABLE, (part.to_frame() for part in table), stamp)
            write_batches(draft / BUNDLE_RETIRED, (part.to_frame() for part in retired))
            write_vectors(draft / _SAMPLE, self.sample)
            write_arrays(draft / _WEIGHTS, built_in.arrays if built_in else {})

    @classmethod
    def load(cls, folder: str | Path, quantizer: Quantizer | None = None) -> "SidBundle":
        """To append to a bundle that your own quantizer built, pass that quantizer, as it was fitted."""
        return cls._load(Path(folder).expanduser(), quantizer, whole=True)

    @classmethod
    def first_rows(cls, path: Path) -> "SidBundle":
        """With the rows of its sample alone, and no retired ones: for a table that does not fit in memory."""
        return cls._load(path, None, whole=False)

    @classmethod
    def _load(cls, path: Path, quantizer: Quantizer | None, whole: bool) -> "SidBundle":
        manifest = SID_BUNDLE.read(path)
        with reading_stored(path):
            stamp = read_metadata([path / BUNDLE_TABLE])
            record = manifest["record"]
            stored = manifest["quantizer"]
            sample = pl.read_parquet(path / _SAMPLE, glob=False)
            rows, gone = (
                pl.scan_parquet(path / name, glob=False).slice(0, None if whole else size).collect()
                for name, size in ((BUNDLE_TABLE, len(sample)), (BUNDLE_RETIRED, 0))
            )
            table = _table_of(rows, stamp)
            retired = _table_of(gone, stamp)
            changed = whole and table.fingerprint != manifest["table"]
            if changed or not sample["item_id"].equals(table.ids[: len(sample)]):
                raise InputError(f"{path}: its table was changed after it was written. Restore it from a copy.")
            if stored["kind"] != _USERS_OWN:
                if quantizer is not None:
                    raise InputError(f"{path} was built with {stored['kind']}, and takes no other quantizer.")
                quantizer = quantizer_type(stored["kind"])(stored["levels"], record["seed"], **stored["settings"])
                quantizer.keep(load((path / _WEIGHTS).read_bytes()))
                quantizer.decode(np.array([stored["levels"]]) - 1)  # fails now if a codebook is short or missing
            elif quantizer is not None and list(quantizer.levels) != stored["levels"]:
                raise InputError(f"{path} has the levels {stored['levels']}, and the quantizer {quantizer.levels}.")
            vectors = ItemVectors(
                sample["item_id"], sample["embedding"].to_numpy(), read_metadata([path / _SAMPLE]).lineage
            )
            return cls(table, retired, vectors, quantizer, BuildRecord(**record))


def _table_of(rows: pl.DataFrame, stamp: TableMetadata) -> SemanticIds:
    if stamp.levels is None:
        raise ValueError("its table was saved again by another program")
    return SemanticIds(rows["item_id"], rows.drop("item_id").to_numpy(), stamp.levels, stamp.lineage, stamp.has_suffix)
