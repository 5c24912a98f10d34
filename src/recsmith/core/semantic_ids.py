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
_EQUAL_LEVELS = re.compile(r"(?P<count>[1-9][0-9]?)[x\u00d7](?P<size>[0-9]+)")
_LEVEL_SIZE = re.compile(r"[1-9][0-9]{0,8}")


def parse_levels(shape: str | Sequence[int]) -> tuple[int, ...]:
    """Read a shape such as `3x8192` or `1024,4096,32768` as the size of each level."""
    text = shape if isinstance(shape, str) else ",".join(map(str, shape))
    text = text.lower().replace(" ", "")
    repeated = _EQUAL_LEVELS.fullmatch(text)
    sizes = [repeated["size"]] * int(repeated["count"]) if repeated else text.split(",")
    if len(sizes) > MOST_LEVELS or not all(map(_LEVEL_SIZE.fullmatch, sizes)):
        raise InputError(
            f"The levels {shape!r} are not a shape like 3x8192 or 1024,4096,32768, of at most {MOST_LEVELS} levels."
        )
    return tuple(map(int, sizes))


def check_learnable(levels: Sequence[int]) -> None:
    """Refuse levels too large for a quantizer or a generator, which need a vector for each code."""
    if max(levels) > _LARGEST_LEARNED_LEVEL:
        raise InputError(
            f"A level may have at most {_LARGEST_LEARNED_LEVEL:,} codes, not {max(levels):,}. Use more levels."
        )


def format_levels(levels: Sequence[int]) -> str:
    """Write a shape as `parse_levels` reads it."""
    return f"{len(levels)}x{levels[0]}" if len(set(levels)) == 1 else ",".join(map(str, levels))


@dataclass(frozen=True, eq=False)
class SemanticIds:
    """A table in which the item `ids[i]` has the codes `codes[i]`, one for each level.

    Args:
        ids: The items' raw ids, as text.
        codes: Whole numbers of shape (items, levels), each from 0 to one less than the size of its level.
        levels: The number of codes at each level.
        lineage: The logs and pairs that the codes learned from, so that nothing is judged on what it has seen.
        has_suffix: Whether the last level only numbers the items that share the other codes.

    Example:
        >>> import numpy as np
        >>> import polars as pl
        >>> table = recsmith.SemanticIds(pl.Series(["a", "b"]), np.array([[0, 3], [1, 2]]), levels=(2, 4))
        >>> table.to_frame().rows()
        [('a', 0, 3), ('b', 1, 2)]
    """

    ids: pl.Series
    codes: Ints
    levels: tuple[int, ...]
    lineage: Lineage = field(default_factory=Lineage, repr=False)
    has_suffix: bool = False

    def __post_init__(self) -> None:
        object.__setattr__(self, "codes", read_only(self.codes, np.int64))
        if self.codes.shape != (len(self.ids), len(self.levels)):
            raise InputError(
                f"{len(self.ids):,} items of {len(self.levels)} levels cannot have codes {self.codes.shape}."
            )
        is_outside = (self.codes < 0) | (self.codes >= self.levels)
        if is_outside.any():
            row = int(is_outside.any(axis=1).argmax())
            codes = self.codes[row].tolist()
            raise InputError(f"The SID {codes} of item {self.ids[row]!r} does not fit the levels {list(self.levels)}.")

    def __len__(self) -> int:
        return len(self.ids)

    @cached_property
    def fingerprint(self) -> str:
        """A hash of the items and their codes. It leaves out the levels, since an append may enlarge the suffix."""
        return fingerprint(self.ids, self.codes)

    def take(self, rows: Ints | slice) -> "SemanticIds":
        """Select some of the items.

        Args:
            rows: Their row numbers, or a slice.

        Returns:
            A table of those items, with the same levels.
        """
        return replace(self, ids=self.ids[rows], codes=self.codes[rows])

    def without_suffix(self) -> "SemanticIds":
        """Drop the level that only numbers colliding items.

        Returns:
            The table without its suffix, or this table if it has none.
        """
        if not self.has_suffix:
            return self
        return replace(self, codes=self.codes[:, :-1], levels=self.levels[:-1], has_suffix=False)

    def to_frame(self) -> pl.DataFrame:
        """Convert the table to a polars frame.

        Returns:
            The columns `item_id`, `code_0`, `code_1` and so on.
        """
        columns = {f"code_{level}": codes for level, codes in enumerate(self.codes.T)}
        return pl.DataFrame({"item_id": self.ids, **columns})
