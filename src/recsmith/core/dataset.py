"""An interaction log after filtering: a catalogue and each user's history."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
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
from recsmith.core.splitting import Cut, Splitting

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
    splitting: Splitting = field(default_factory=Splitting)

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

    def splits(self) -> list[Split]:
        """As the dataset was loaded to be split: one, or one for each stage."""
        if self.splitting.split == "leave-one-out":
            return [self.leave_one_out()]
        splits: list[Split] = []
        for cut in self._cuts:
            windows = [self._window(cut, *each) for each in ((cut.validation, cut.test), (cut.test, cut.end))]
            train, follows = self.histories.head(self._before(cut.validation)), splits[-1].training if splits else None
            splits.append(Split(cut.name, self.catalogue, train, windows[0], windows[1], follows))
            self.provenance.lineage.check(splits[-1], self.users)
        return splits

    @cached_property
    def _cuts(self) -> list[Cut]:
        if self.times is None:
            raise InputError(
                f"{self.provenance.source}: --split {self.splitting.split} needs to know when each event happened. "
                "Name the column with --time-column."
            )
        return self.splitting.cuts(self.times)

    def _before(self, moment: int) -> Ints:
        """How many events each user has before then."""
        return np.bincount(self.histories.rows[np.asarray(self.times) < moment], minlength=len(self.users))

    def _window(self, cut: Cut, start: int, end: int) -> Holdout:
        """Each user who was active then and before is a query, whose targets are their items in the window."""
        earlier, until = self._before(start), self._before(end)
        rows = np.flatnonzero((until > earlier) & (earlier > 0))
        if not len(rows):
            raise InputError(
                f"{self.provenance.source}: in the {'test' if start == cut.test else 'validation'} window of the "
                f"{cut.name} split, no user has an earlier event. Choose other --cutoffs, or a longer --window."
            )
        whole, items = self.histories.take(rows), len(self.catalogue)
        inside = whole.cut(whole.offsets[:-1] + earlier[rows], (until - earlier)[rows])
        query, targets = np.divmod(np.unique(inside.rows * items + inside.values), items)
        queries = Queries(whole.head(earlier[rows]))
        return Holdout(self.users[rows], queries, Ragged.from_rows(query, targets, len(rows)), whole)

    def to_frame(self) -> pl.DataFrame:
        """`user_id, item_id, split` in history order. Of stages, the last is given; what follows it is `later`."""
        rows = self.histories.rows
        if self.splitting.split == "leave-one-out":
            part = np.maximum(self.histories.positions - self._training_lengths[rows] + 1, 0)
        else:
            cut = self._cuts[-1]
            part = np.searchsorted([cut.validation, cut.test, cut.end], np.asarray(self.times), side="right")
        return pl.DataFrame(
            {
                "user_id": self.users.gather(rows),
                "item_id": self.catalogue.ids.gather(self.histories.values),
                "split": pl.Series(["train", "validation", "test", "later"]).gather(part),
            }
        )

    def summary(self, split: str | None = None) -> dict[str, Any]:
        """Sizes, dropped rows, and what bears on the test figures, as JSON values. `split` names a stage."""
        return {
            "source": self.provenance.source,
            "generated": self.provenance.generated,
            "users": len(self.users),
            "items": len(self.catalogue),
            "interactions": len(self.histories.values),
            "dropped": dict(self.provenance.dropped),
            "content": dict(self.provenance.content),
            **(self._last_events() if self.splitting.split == "leave-one-out" else self._test_window(split)),
            "fingerprint": self.fingerprint,
        }

    def _last_events(self) -> dict[str, Any]:
        tested = self.histories.take(self._held_out_users)
        last = self.histories.offsets[1:][self._held_out_users] - 1
        occurrences = tested.values == np.repeat(self.histories.values[last], tested.lengths)
        tied = None
        if self.times is not None and len(last):
            tied = float(np.mean(self.times[last] == self.times[last - 1]))
        return {
            "test_users": len(tested),
            "repeated_test_targets": int((np.bincount(tested.rows[occurrences]) > 1).sum()),
            "tied_test_target_share": tied,
        }

    def _test_window(self, name: str | None) -> dict[str, Any]:
        cut = next((cut for cut in self._cuts if cut.name == name), self._cuts[-1])
        test, training = self._window(cut, cut.test, cut.end), self._before(cut.validation)
        window = {
            "training_events": int(training.sum()),
            "test_targets": len(test.targets.values),
            "test_targets_new_to_training": int(
                (~np.isin(test.targets.values, self.histories.head(training).values)).sum()
            ),
            "test_users_without_history": int(((self._before(cut.test) == 0) & (self._before(cut.end) > 0)).sum()),
        }
        return {
            "test_users": len(test),
            "validation_users": len(self._window(cut, cut.validation, cut.test)),
            "repeated_test_targets": test.repeated_targets,
            "tied_test_target_share": None,
            "cut": asdict(cut),
            "window": window,
        }
