"""An interaction log after filtering: a catalogue and each user's history."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl

from recsmith.core.arrays import Ints, Ragged, read_only
from recsmith.core.catalogue import Catalogue
from recsmith.core.errors import InputError
from recsmith.core.hashing import fingerprint
from recsmith.core.lineage import Lineage
from recsmith.core.split import Holdout, Queries, Split

_FEWEST_EVENTS_TO_HOLD_OUT = 3


@dataclass(frozen=True)
class Provenance:
    """Where a dataset came from, and what was left out on the way."""

    source: str = "memory"
    generated: bool = False
    dropped: Mapping[str, int] = field(default_factory=dict)
    """Rows of the log, by the reason they were dropped."""
    content: Mapping[str, int] = field(default_factory=dict)
    """Counts about the item table and the vectors."""
    lineage: Lineage = field(default_factory=Lineage)
    """What the given vectors and SIDs learned from."""


@dataclass(frozen=True, eq=False)
class Dataset:
    """Row i of `histories` holds the item indices of `users[i]`, oldest first; `times` runs beside its values."""

    catalogue: Catalogue
    users: pl.Series
    histories: Ragged
    times: Ints | None = None
    provenance: Provenance = field(default_factory=Provenance)

    def __post_init__(self) -> None:
        if self.times is not None:
            object.__setattr__(self, "times", read_only(self.times, np.int64))

    def __repr__(self) -> str:
        sizes = f"{len(self.users):,} users, {len(self.catalogue):,} items, {len(self.histories.values):,} interactions"
        return f"Dataset({sizes})"

    @cached_property
    def fingerprint(self) -> str:
        """Identifies who did what in which order, however the file spelled it."""
        return fingerprint(self.catalogue.fingerprint, self.users, self.histories.values, self.histories.offsets)

    @cached_property
    def _held_out_users(self) -> Ints:
        return np.flatnonzero(self.histories.lengths >= _FEWEST_EVENTS_TO_HOLD_OUT)

    @cached_property
    def _training_lengths(self) -> Ints:
        lengths = self.histories.lengths.copy()
        lengths[self._held_out_users] -= 2
        return lengths

    def leave_one_out(self) -> Split:
        """Each user's last event is the test target and the one before it the validation target."""
        if not len(self._held_out_users):
            raise InputError(
                f"{self.provenance.source}: no user has {_FEWEST_EVENTS_TO_HOLD_OUT} events, so nothing can be held "
                "out. Check that the user and item columns are the right ones, or loosen the filters."
            )
        users, whole = self.users[self._held_out_users], self.histories.take(self._held_out_users)

        def holdout(from_end: int) -> Holdout:
            targets = whole.cut(whole.offsets[1:] - from_end, np.ones(len(whole), np.int64))
            return Holdout(users, Queries(whole.head(whole.lengths - from_end)), targets, whole)

        train = self.histories.head(self._training_lengths)
        split = Split("leave-one-out", self.catalogue, train, validation=holdout(2), test=holdout(1))
        self.provenance.lineage.check(split, self.users)
        return split

    def to_frame(self) -> pl.DataFrame:
        """`user_id, item_id, split` in history order, under leave-one-out."""
        rows = self.histories.rows
        part = np.maximum(self.histories.positions - self._training_lengths[rows] + 1, 0)
        return pl.DataFrame(
            {
                "user_id": self.users.gather(rows),
                "item_id": self.catalogue.ids.gather(self.histories.values),
                "split": pl.Series(["train", "validation", "test"]).gather(part),
            }
        )

    def summary(self) -> dict[str, Any]:
        """Sizes, dropped rows, and what bears on the test figures, as JSON values."""
        tested = self.histories.take(self._held_out_users)
        last = self.histories.offsets[1:][self._held_out_users] - 1
        occurrences = tested.values == np.repeat(self.histories.values[last], tested.lengths)
        tied = None
        if self.times is not None and len(last):
            tied = float(np.mean(self.times[last] == self.times[last - 1]))
        return {
            "source": self.provenance.source,
            "generated": self.provenance.generated,
            "users": len(self.users),
            "items": len(self.catalogue),
            "interactions": len(self.histories.values),
            "dropped": dict(self.provenance.dropped),
            "content": dict(self.provenance.content),
            "test_users": len(tested),
            "repeated_test_targets": int((np.bincount(tested.rows[occurrences]) > 1).sum()),
            "tied_test_target_share": tied,
            "fingerprint": self.fingerprint,
        }
