"""Refusing JSON that is nested deeply enough to overflow a parser's stack."""

import numpy as np
import polars as pl

from recsmith.core.limits import DEEPEST_NESTING

TOO_DEEP = f"is nested more than {DEEPEST_NESTING} deep. Flatten it."
_STRING = r""""(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'"""


def first_too_deep(texts: pl.Series) -> int | None:
    suspects = (texts.str.count_matches(r"[\[{(]") > DEEPEST_NESTING).fill_null(False).arg_true()
    brackets = texts.gather(suspects).str.replace_all(_STRING, "").str.replace_all(r"[^\[\]{}()]+", "")
    for index, text in zip(suspects, brackets, strict=True):
        opens = np.isin(np.frombuffer(text.encode(), np.uint8), list(b"[{("))
        if np.cumsum(np.where(opens, 1, -1)).max(initial=0) > DEEPEST_NESTING:
            return int(index)
    return None
