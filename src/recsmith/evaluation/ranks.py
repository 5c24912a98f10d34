"""Where each target stands, found by counting the items that beat it and tie with it."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from recsmith.core.arrays import Floats, Ints, chunks

UNRANKED = -1
"""The `better` of a target that was masked or never retrieved."""


@dataclass(frozen=True, eq=False)
class Ranks:
    """Where the targets stand, with one entry for each target of each query. Every query has a target.

    Attributes:
        query: The number of the target's query, counted from 0 and ascending.
        better: How many items score above the target, or -1 if it was masked or never retrieved.
        tied: How many other items have exactly the target's score.

    Example:
        >>> ranks = recsmith.evaluate(recsmith.Popularity().fit(split), split, "full").ranks
        >>> ranks.queries, ranks.better.shape
        (400, (400,))
    """

    query: Ints
    better: Ints
    tied: Ints

    @property
    def queries(self) -> int:
        """The number of queries."""
        return int(self.query[-1]) + 1

    @classmethod
    def of_frame(cls, table: pl.DataFrame) -> "Ranks":
        """Read ranks back from a table.

        Args:
            table: The columns that `Evaluation.to_frame` gives, with each query's rows together.

        Returns:
            The ranks, in the order of the rows.
        """
        query = table["query_id"].rle_id().to_numpy().astype(np.int64)
        return cls(query, table["better"].fill_null(UNRANKED).to_numpy(), table["tied"].to_numpy())

    @classmethod
    def joined(cls, parts: Sequence["Ranks"]) -> "Ranks":
        """Join the ranks of several groups of queries.

        Args:
            parts: The ranks of each group.

        Returns:
            The ranks of all the queries, numbered on from group to group.
        """
        starts = np.cumsum([0, *(part.queries for part in parts[:-1])])
        return cls(
            np.concatenate([part.query + start for part, start in zip(parts, starts, strict=True)]),
            np.concatenate([part.better for part in parts]),
            np.concatenate([part.tied for part in parts]),
        )


def count_ranks(scores: Floats, query: Ints, target_scores: Floats) -> Ranks:
    """Rank each target within row `query` of `scores`. NaN marks an item or target that does not compete.

    NaN is the one mark that cannot be mistaken for a score: minus infinity is an ordinary one.
    """
    better = np.empty(len(query), np.int64)
    equal = np.empty(len(query), np.int64)
    one_target_each = len(query) == len(scores)
    for part in chunks(len(query), (1 << 18) // max(1, scores.shape[1])):
        rows = scores[part] if one_target_each else scores[query[part]]
        better[part] = count_true(rows > target_scores[part, None])
        equal[part] = count_true(rows == target_scores[part, None])
    absent = np.isnan(target_scores)
    return Ranks(query, np.where(absent, UNRANKED, better), np.where(absent, 0, equal - 1))


def count_true(flags: np.ndarray) -> Ints:
    """Count the set flags in each row."""
    # Several times faster than summing booleans along an axis.
    return np.bitwise_count(np.packbits(flags, axis=1)).sum(axis=1, dtype=np.int64)
