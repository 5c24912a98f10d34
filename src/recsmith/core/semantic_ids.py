"""A table from items to their Semantic IDs."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl

from recsmith.core.arrays import Ints, read_only
from recsmith.core.errors import InputError
from recsmith.core.hashing import fingerprint


@dataclass(frozen=True, eq=False)
class SemanticIds:
    """The item `ids[i]` has the codes `codes[i]`, one for each level."""

    ids: pl.Series
    codes: Ints
    levels: tuple[int, ...]

    def __post_init__(self) -> None:
        object.__setattr__(self, "codes", read_only(self.codes, np.int64))
        if self.codes.shape != (len(self.ids), len(self.levels)):
            raise InputError(
                f"{len(self.ids):,} items of {len(self.levels)} levels cannot have codes {self.codes.shape}."
            )
        misfits = np.flatnonzero(((self.codes < 0) | (self.codes >= self.levels)).any(axis=1))
        if len(misfits):
            item, codes = self.ids[int(misfits[0])], self.codes[misfits[0]].tolist()
            raise InputError(f"The SID {codes} of item {item!r} does not fit the levels {list(self.levels)}.")

    @cached_property
    def fingerprint(self) -> str:
        return fingerprint(self.ids, self.codes, self.levels)

    def to_frame(self) -> pl.DataFrame:
        """`item_id, code_0, code_1, ...`"""
        return pl.DataFrame(
            {"item_id": self.ids} | {f"code_{level}": codes for level, codes in enumerate(self.codes.T)}
        )
