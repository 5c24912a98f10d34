"""A table from items to their Semantic IDs."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import polars as pl

from recsmith.core.arrays import Ints, read_only
from recsmith.core.errors import InputError
from recsmith.core.hashing import fingerprint
from recsmith.core.limits import MOST_LEVELS
from recsmith.core.lineage import Lineage

_LARGEST_LEARNED_LEVEL = 1 << 20


def parse_levels(shape: str | Sequence[int]) -> tuple[int, ...]:
    """`3x8192` or `1024,4096,32768` as the size of each level."""
    compact = (shape if isinstance(shape, str) else ",".join(map(str, shape))).lower().replace(" ", "")
    if repeated := re.fullmatch(r"([1-9][0-9]?)[x\u00d7]([0-9]{1,9})", compact):
        compact = ",".join([repeated[2]] * int(repeated[1]))
    if not re.fullmatch(rf"[1-9][0-9]{{0,8}}(,[1-9][0-9]{{0,8}}){{0,{MOST_LEVELS - 1}}}", compact):
        raise InputError(
            f"The levels {shape!r} are not a shape like 3x8192 or 1024,4096,32768, of at most {MOST_LEVELS} levels."
        )
    return tuple(map(int, compact.split(",")))


def check_learnable(levels: Sequence[int]) -> None:
    """Any table can be inspected, but a quantizer or a generator needs a vector for each code."""
    if max(levels) > _LARGEST_LEARNED_LEVEL:
        raise InputError(
            f"A level may have at most {_LARGEST_LEARNED_LEVEL:,} codes, not {max(levels):,}. Use more levels."
        )


def format_levels(levels: Sequence[int]) -> str:
    return f"{len(levels)}x{levels[0]}" if len(set(levels)) == 1 else ",".join(map(str, levels))


@dataclass(frozen=True, eq=False)
class SemanticIds:
    """The item `ids[i]` has the codes `codes[i]`, one for each level."""

    ids: pl.Series
    codes: Ints
    levels: tuple[int, ...]
    lineage: Lineage = field(default_factory=Lineage, repr=False)
    has_suffix: bool = False
    """Whether the last level only numbers the items that share the other codes."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "codes", read_only(self.codes, np.int64))
        if self.codes.shape != (len(self.ids), len(self.levels)):
            raise InputError(
                f"{len(self.ids):,} items of {len(self.levels)} levels cannot have codes {self.codes.shape}."
            )
        misfits = np.flatnonzero(((self.codes < 0) | (self.codes >= self.levels)).any(axis=1))
        if len(misfits):
            item = self.ids[int(misfits[0])]
            codes = self.codes[misfits[0]].tolist()
            raise InputError(f"The SID {codes} of item {item!r} does not fit the levels {list(self.levels)}.")

    def __len__(self) -> int:
        return len(self.ids)

    @cached_property
    def fingerprint(self) -> str:
        """Of the items and their codes. An append may enlarge the suffix level, and that changes no SID."""
        return fingerprint(self.ids, self.codes)

    def take(self, rows: Ints | slice) -> "SemanticIds":
        return replace(self, ids=self.ids[rows], codes=self.codes[rows])

    def without_suffix(self) -> "SemanticIds":
        if not self.has_suffix:
            return self
        return replace(self, codes=self.codes[:, :-1], levels=self.levels[:-1], has_suffix=False)

    def to_frame(self) -> pl.DataFrame:
        """`item_id, code_0, code_1, ...`"""
        return pl.DataFrame(
            {"item_id": self.ids} | {f"code_{level}": codes for level, codes in enumerate(self.codes.T)}
        )
