"""The collision policies by name."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass

from recsmith.core.errors import InputError


@dataclass(frozen=True)
class Policy:
    name: str
    cap: int | None = None
    """The most items on one SID, for the policies that move items."""

    @classmethod
    def parse(cls, text: str) -> "Policy":
        match = re.fullmatch(r"(none|suffix)|(knn|random|i2i):([1-9][0-9]{0,8})", text.lower().replace(" ", ""))
        if match is None:
            raise InputError(
                f"There is no collision policy {text!r}. Choose none, suffix, knn:N, random:N or i2i:N, "
                "where N, from 1, is the most items on one SID."
            )
        return cls(match[1]) if match[1] else cls(match[2], int(match[3]))

    def __str__(self) -> str:
        return self.name if self.cap is None else f"{self.name}:{self.cap}"

    def room(self, levels: Sequence[int]) -> int:
        """How many items the levels can hold without overflow or, with no cap, can tell apart."""
        return math.prod(levels) * (self.cap or 1)
