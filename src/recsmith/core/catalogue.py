"""The items that can be recommended, and the translation between raw ids and indices."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import polars as pl

from recsmith.core.arrays import NO_ITEM, Floats, Ints, read_only
from recsmith.core.errors import InputError, listed
from recsmith.core.hashing import fingerprint
from recsmith.core.semantic_ids import SemanticIds, check_learnable


def indices_in(known: pl.Series, ids: pl.Series) -> Ints:
    """The place of each id among the distinct `known` ones, or `NO_ITEM`."""
    places = known.to_frame("id").with_row_index("place")
    found = ids.to_frame("id").join(places, on="id", how="left", maintain_order="left")
    return found["place"].cast(pl.Int64).fill_null(NO_ITEM).to_numpy()


@dataclass(frozen=True, eq=False)
class Catalogue:
    """Item i has the raw id `ids[i]`. Loaded catalogues are in hash order, so a lower index means nothing."""

    ids: pl.Series
    titles: pl.Series | None = None
    texts: pl.Series | None = None
    vectors: Floats | None = None
    sids: SemanticIds | None = None
    """Given Semantic IDs, row for row. Without them, a generator builds its own."""

    def __post_init__(self) -> None:
        if self.vectors is not None:
            object.__setattr__(self, "vectors", read_only(self.vectors, np.float32))
        for name in ("titles", "texts", "vectors", "sids"):
            column = getattr(self, name)
            if column is not None and len(column) != len(self):
                raise InputError(f"The catalogue has {len(self):,} items but {len(column):,} {name}.")

    def __len__(self) -> int:
        return len(self.ids)

    @property
    def has_content(self) -> bool:
        return self.texts is not None or self.vectors is not None

    @cached_property
    def fingerprint(self) -> str:
        """Identifies the items and their order, whatever is known about them."""
        return fingerprint(self.ids)

    @cached_property
    def content_fingerprint(self) -> str:
        return fingerprint(self.texts, self.vectors)

    @cached_property
    def _index_by_id(self) -> dict[str, int]:
        return {raw: index for index, raw in enumerate(self.ids)}

    def indices(self, ids: Iterable[str | int]) -> Ints:
        """The index of each raw id, or `NO_ITEM` for an unknown one."""
        return np.array([self._index_by_id.get(str(raw).strip(), NO_ITEM) for raw in ids], dtype=np.int64)

    def with_vectors(self, vectors: Floats) -> "Catalogue":
        return replace(self, vectors=vectors)

    def with_sids(self, table: SemanticIds) -> "Catalogue":
        """Every item needs a SID; the table's other items are left out."""
        check_learnable(table.levels)
        rows = indices_in(table.ids, self.ids)
        if (rows == NO_ITEM).any():
            raise InputError(
                f"The SID table (with ids such as {table.ids[0]!r}) lacks items of the log: "
                f"{listed(self.ids.filter(rows == NO_ITEM), 5)}. Give them SIDs with `recsmith sid append`, or pass "
                "--drop-uncoded to leave their events out."
            )
        return replace(self, sids=table.take(rows))
