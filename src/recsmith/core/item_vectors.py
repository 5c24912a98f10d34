"""A vector for each item, and the directions in which such vectors vary."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace

import numpy as np
import polars as pl

from recsmith.core.arrays import NO_ITEM, Floats, Ints, chunks
from recsmith.core.catalogue import find_indices
from recsmith.core.errors import InputError, format_values
from recsmith.core.hashing import hash_ids, hash_order
from recsmith.core.limits import WIDEST_VECTOR
from recsmith.core.lineage import Lineage

_LARGEST_VALUE = 1e15
"""Squared distances must fit a 32-bit float."""


def refuse_items(source: object, ids: pl.Series, faulty: pl.Series, problem: str) -> None:
    """Raise an error that names the first few faulty items, if there are any."""
    if faulty.any():
        culprits = format_values(ids.filter(faulty).unique(maintain_order=True), 5)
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
        """Check ids and vectors, and put them in hash order. `source` names them in errors."""
        if not isinstance(ids, pl.Series):
            ids = pl.Series([str(raw) for raw in ids], dtype=pl.String)
        names = ids.cast(pl.String).str.strip_chars().fill_null("")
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
        refuse_items(source, names, names.is_duplicated(), "these items have more than one row")
        is_not_finite = pl.Series(~np.isfinite(largest))
        refuse_items(source, names, is_not_finite, "these items' vectors hold NaN, infinity or a gap")
        is_too_large = pl.Series(largest > _LARGEST_VALUE)
        refuse_items(source, names, is_too_large, f"these items' vectors hold values beyond {_LARGEST_VALUE:g}")
        return cls(names, vectors, lineage or Lineage()).take(hash_order(names, hash_ids(names)))

    def __len__(self) -> int:
        return len(self.ids)

    @property
    def width(self) -> int:
        """The number of values in each vector."""
        return int(self.values.shape[1])

    def take(self, rows: Ints | slice) -> "ItemVectors":
        """Select rows by their indices, or by a slice."""
        return replace(self, ids=self.ids[rows], values=self.values[rows])

    def among(self, ids: pl.Series) -> "ItemVectors":
        """Keep only the items that are among the distinct `ids`."""
        is_among = find_indices(ids, self.ids) != NO_ITEM
        return self if is_among.all() else self.take(np.flatnonzero(is_among))

    def to_frame(self) -> pl.DataFrame:
        """Return the columns `item_id` and `embedding`."""
        return pl.DataFrame({"item_id": self.ids, "embedding": self.values})


def compute_principal_axes(vectors: Floats) -> tuple[Floats, Floats, Floats]:
    """Do PCA: return the mean, the sum of squares along each axis from the largest down, and those axes as columns."""
    mean = vectors.mean(axis=0, dtype=np.float64)
    scatter = np.zeros((len(mean), len(mean)))
    for rows in chunks(len(vectors), 1 << 16):
        centred = vectors[rows] - mean
        scatter += centred.T @ centred
    squares, axes = np.linalg.eigh(scatter)
    order = np.argsort(-squares)
    return mean, squares[order], axes[:, order]


def compute_total_variance(vectors: Floats) -> float:
    """Compute the total variance of some vectors: their mean squared distance from their mean."""
    mean = vectors.mean(axis=0, dtype=np.float64)
    squares = [float(np.square(vectors[rows] - mean).sum()) for rows in chunks(len(vectors), 1 << 12)]
    return sum(squares) / len(vectors)
