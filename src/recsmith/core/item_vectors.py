"""A vector for each item."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace

import numpy as np
import polars as pl

from recsmith.core.arrays import NO_ITEM, Floats, Ints
from recsmith.core.catalogue import indices_in
from recsmith.core.errors import InputError, listed
from recsmith.core.hashing import hash_ids, hash_order
from recsmith.core.limits import WIDEST_VECTOR
from recsmith.core.lineage import Lineage

_LARGEST_VALUE = 1e15
"""Squared distances must fit a 32-bit float."""


def refuse_items(source: object, ids: pl.Series, faulty: pl.Series, problem: str) -> None:
    if faulty.any():
        culprits = listed(ids.filter(faulty).unique(maintain_order=True), 5)
        raise InputError(f"{source}: {problem}: {culprits}. Repair or remove those rows.")


@dataclass(frozen=True, eq=False)
class ItemVectors:
    """Item `ids[i]` has the vector `values[i]`. Rows are in hash order, so the first ones are a random sample."""

    ids: pl.Series
    values: Floats
    lineage: Lineage = field(default_factory=Lineage)

    @classmethod
    def checked(
        cls, ids: Iterable[str | int], values: Floats, source: object = "vectors", lineage: Lineage | None = None
    ) -> "ItemVectors":
        """Put the rows in order. Repeated ids and values that are not finite are refused."""
        names = ids if isinstance(ids, pl.Series) else pl.Series([str(raw) for raw in ids], dtype=pl.String)
        names = names.cast(pl.String).str.strip_chars().fill_null("")
        try:
            with np.errstate(over="ignore"):
                vectors = np.asarray(values, dtype=np.float32)
        except (TypeError, ValueError):
            raise InputError(f"{source}: the vectors must be numbers, and all of one width.") from None
        if vectors.ndim != 2 or len(vectors) != len(names) or not vectors.size:
            raise InputError(f"{source}: {len(names):,} ids need a vector each, but the array is {vectors.shape}.")
        if vectors.shape[1] > WIDEST_VECTOR:
            raise InputError(f"{source}: a vector may have {WIDEST_VECTOR:,} values, not {vectors.shape[1]:,}.")
        if (names == "").any():
            raise InputError(f"{source}: the id at place {(names == '').arg_true()[0] + 1} is empty. Fill it in.")
        largest = np.maximum(vectors.max(axis=1), -vectors.min(axis=1))
        for faulty, problem in (
            (names.is_duplicated(), "these items have more than one row"),
            (pl.Series(~np.isfinite(largest)), "these items' vectors hold NaN, infinity or a gap"),
            (pl.Series(largest > _LARGEST_VALUE), f"these items' vectors hold values beyond {_LARGEST_VALUE:g}"),
        ):
            refuse_items(source, names, faulty, problem)
        return cls(names, vectors, lineage or Lineage()).take(hash_order(names, hash_ids(names)))

    def __len__(self) -> int:
        return len(self.ids)

    @property
    def width(self) -> int:
        return int(self.values.shape[1])

    def take(self, rows: Ints | slice) -> "ItemVectors":
        return replace(self, ids=self.ids[rows], values=self.values[rows])

    def among(self, ids: pl.Series) -> "ItemVectors":
        """Without the items that are not among the distinct `ids`."""
        kept = indices_in(ids, self.ids) != NO_ITEM
        return self if kept.all() else self.take(np.flatnonzero(kept))

    def to_frame(self) -> pl.DataFrame:
        return pl.DataFrame({"item_id": self.ids, "embedding": self.values})
