"""The items that can be recommended, and the translation between raw ids and indices."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TypeAlias

import numpy as np
import polars as pl

from recsmith.core.arrays import NO_ITEM, Bools, Floats, Ints, read_only
from recsmith.core.errors import InputError, format_values
from recsmith.core.hashing import fingerprint
from recsmith.core.semantic_ids import SemanticIds, check_learnable

Ids: TypeAlias = Iterable[str | int]
"""Raw item ids. A number stands for its digits."""


def find_indices(known: pl.Series, ids: pl.Series) -> Ints:
    """Return the index of each id among the distinct `known` ones, or `NO_ITEM`."""
    indexed = known.to_frame("id").with_row_index("index")
    found = ids.to_frame("id").join(indexed, on="id", how="left", maintain_order="left")
    return found["index"].cast(pl.Int64).fill_null(NO_ITEM).to_numpy()


@dataclass(frozen=True, eq=False)
class Catalogue:
    """The items that can be recommended. Models know an item by its index here.

    A loaded catalogue is ordered by a hash of the ids, so an index says nothing about an item's id or its age.

    Args:
        ids: The raw id of each item, as text.
        titles: A short name for each item, or null, to show to people.
        texts: The text of each item, which content models encode.
        vectors: A row of floats for each item. Content models use these instead of the texts.
        sids: The Semantic ID of each item. Without them, a generator builds its own.

    Example:
        >>> catalogue = data.catalogue
        >>> known, unknown = catalogue.indices(["item-7", "no such item"]).tolist()
        >>> catalogue.ids[known], unknown
        ('item-7', -1)
    """

    ids: pl.Series
    titles: pl.Series | None = None
    texts: pl.Series | None = None
    vectors: Floats | None = None
    sids: SemanticIds | None = None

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
        """Whether the items have texts or vectors, which content models need."""
        return self.texts is not None or self.vectors is not None

    @cached_property
    def fingerprint(self) -> str:
        """A hash of the ids and their order, whatever else is known about the items."""
        return fingerprint(self.ids)

    @cached_property
    def content_fingerprint(self) -> str:
        """A hash of the texts and the vectors."""
        return fingerprint(self.texts, self.vectors)

    @cached_property
    def _index_by_id(self) -> dict[str, int]:
        return {raw: index for index, raw in enumerate(self.ids)}

    def indices(self, ids: Iterable[str | int]) -> Ints:
        """Translate raw ids into item indices.

        Args:
            ids: Ids as the log spells them. A number stands for its digits.

        Returns:
            The index of each id, or -1 for one that the catalogue lacks.
        """
        return np.array([self._index_by_id.get(str(raw).strip(), NO_ITEM) for raw in ids], dtype=np.int64)

    def find_indices(self, ids: pl.Series) -> Ints:
        """Do what `indices` does, for many ids at once.

        Args:
            ids: A column of text, spelled exactly as the catalogue's ids are.

        Returns:
            The index of each id, or -1 for one that the catalogue lacks.
        """
        return find_indices(self.ids, ids)

    def mark_allowed(self, only: Ids | None = None, exclude: Ids = ()) -> Bools | None:
        """Turn lists of raw ids into a flag for each item. An id that the catalogue lacks changes nothing.

        Args:
            only: The items that are allowed. By default, all are.
            exclude: Items that are not, even if `only` has them.

        Returns:
            The flags, or None if there is no restriction.

        Example:
            >>> int(data.catalogue.mark_allowed(["item-1", "item-2"], exclude=["item-2"]).sum())
            1
        """
        for ids in (only, exclude):
            if isinstance(ids, str):
                raise InputError(f"`only=` and `exclude=` are lists of ids; for one item, pass [{ids!r}].")
        excluded = self.indices(exclude)
        if only is None and not len(excluded):
            return None
        allowed = np.full(len(self) + 1, only is None)  # `NO_ITEM` lands on the spare flag at the end
        allowed[self.indices(() if only is None else only)] = True
        allowed[excluded] = False
        return allowed[:-1]

    def with_vectors(self, vectors: Floats) -> "Catalogue":
        """Give the items vectors.

        Args:
            vectors: One row for each item, in the order of `ids`.

        Returns:
            A copy of the catalogue with those vectors.
        """
        return replace(self, vectors=vectors)

    def with_sids(self, table: SemanticIds) -> "Catalogue":
        """Give the items Semantic IDs.

        Args:
            table: A SID for every item of the catalogue, in any order. Its other items are left out.

        Returns:
            A copy of the catalogue with those SIDs.

        Example:
            >>> table = recsmith.SidBundle.load("sids").table
            >>> data.catalogue.with_sids(table).sids.levels
            (8, 8, 8)
        """
        check_learnable(table.levels)
        rows = find_indices(table.ids, self.ids)
        lacking = self.ids.filter(rows == NO_ITEM)
        if len(lacking):
            raise InputError(
                f"The SID table (with ids such as {table.ids[0]!r}) lacks items of the log: "
                f"{format_values(lacking, 5)}. "
                "Give them SIDs with `append_sids()`, or pass `drop_uncoded=True` to leave their events out."
            )
        return replace(self, sids=table.take(rows))
