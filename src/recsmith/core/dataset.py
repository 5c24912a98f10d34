"""An interaction log after filtering: a catalogue and each user's history."""

from collections.abc import Mapping
from dataclasses import astuple, dataclass, field
from functools import cached_property

import numpy as np
import polars as pl

from recsmith.core.arrays import Ints, Ragged, read_only, sorted_set, spans
from recsmith.core.catalogue import Catalogue
from recsmith.core.errors import InputError, listed
from recsmith.core.hashing import fingerprint
from recsmith.core.leaks import check_lineage
from recsmith.core.lineage import Lineage
from recsmith.core.split import Holdout, Queries, Split, present
from recsmith.core.splitting import Cut, Splitting
from recsmith.core.summary import DatasetSummary, HeldOutSummary, WindowSummary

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
class GivenSplit:
    """For each user, as places in their history: where training ends, and where each part's targets begin."""

    training: Ints
    validation: Ints
    test: Ints


@dataclass(frozen=True, eq=False)
class Dataset:
    """Row i of `histories` holds the item indices of `users[i]`, oldest first; `times` runs beside its values."""

    catalogue: Catalogue
    users: pl.Series
    histories: Ragged
    times: Ints | None = None
    provenance: Provenance = field(default_factory=Provenance)
    splitting: Splitting = field(default_factory=Splitting)
    texts: pl.Series | None = None
    """In the search task, the query that led to each event, or null."""
    given: GivenSplit | None = None
    negatives: Ragged | None = None
    """For each user, if they were given with the log."""

    def __post_init__(self) -> None:
        if self.times is not None:
            object.__setattr__(self, "times", read_only(self.times, np.int64))

    def __repr__(self) -> str:
        sizes = f"{len(self.users):,} users, {len(self.catalogue):,} items, {len(self.histories.values):,} interactions"
        return f"Dataset({sizes})"

    @cached_property
    def fingerprint(self) -> str:
        """Identifies who did what in which order, however the file spelled it."""
        parts = self.histories.values, self.histories.offsets
        return fingerprint(self.catalogue.fingerprint, self.users, *parts, *present(self.texts))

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
        ends = self.histories.lengths
        tested = self.histories.lengths >= _FEWEST_EVENTS_TO_HOLD_OUT
        validation, test = (self._holdout(ends - from_end, (ends - from_end + 1) * tested) for from_end in (2, 1))
        return self._split("leave-one-out", self._training_lengths, validation, test)

    def splits(self) -> list[Split]:
        """As the dataset was loaded to be split: one, or one for each stage."""
        if self.splitting.split == "leave-one-out":
            return [self.leave_one_out()]
        if self.splitting.split == "given":
            return [self._split("given", self._given.training, *self._given_holdouts)]
        splits: list[Split] = []
        for cut in self._cuts:
            validation = self._window(cut, cut.validation, cut.test)
            test = self._window(cut, cut.test, cut.end)
            follows = splits[-1].training if splits else None
            splits.append(self._split(cut.name, self._before(cut.validation), validation, test, follows))
        return splits

    def _split(self, name: str, lengths: Ints, validation: Holdout, test: Holdout, follows: str | None = None) -> Split:
        texts = None if self.texts is None else self.texts[spans(self.histories.offsets[:-1], lengths)]
        split = Split(name, self.catalogue, self.histories.head(lengths), validation, test, follows, texts, self.users)
        check_lineage(self.provenance.lineage, split, self.users)
        return split

    def _holdout(self, earlier: Ints, until: Ints) -> Holdout:
        """Each user with events before `earlier` and from there to `until` is a query, whose targets are the latter.

        In the search task, the query is the first of those events', and the targets are those that share it.
        """
        rows = np.flatnonzero((until > earlier) & (earlier > 0))
        whole = self.histories.take(rows)
        items = len(self.catalogue)
        lengths = (until - earlier)[rows]
        first = self.histories.offsets[rows] + earlier[rows]
        events = spans(first, lengths)
        query = np.repeat(np.arange(len(rows)), lengths)
        texts = None
        if self.texts is not None:
            texts = self.texts[first]
            same = self.texts[events].eq_missing(texts[query]).to_numpy()
            events = events[same]
            query = query[same]
        query, targets = np.divmod(sorted_set(query * items + self.histories.values[events]), items)
        queries = Queries(whole.head(earlier[rows]), texts)
        answers = Ragged.from_rows(query, targets, len(rows))
        negatives = None if self.negatives is None else self.negatives.take(rows)
        if negatives is not None and not negatives.lengths.all():
            lacking = listed(self.users[rows[negatives.lengths == 0]], 5)
            raise InputError(f"{self.provenance.source}: --given-negatives has none for the users {lacking}.")
        return Holdout(self.users[rows], queries, answers, whole, negatives)

    @property
    def _given(self) -> GivenSplit:
        if self.given is None:
            raise InputError(f"{self.provenance.source}: --split given needs --test FILE, or a column called split.")
        return self.given

    @cached_property
    def _given_holdouts(self) -> tuple[Holdout, Holdout]:
        given = self._given
        parts = self._holdout(given.validation, given.test), self._holdout(given.test, self.histories.lengths)
        for name, part in zip(("validation", "test"), parts, strict=True):
            if not len(part):
                raise InputError(
                    f"{self.provenance.source}: no {name} event of the given split has a history before it."
                )
        return parts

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
        window = self._holdout(self._before(start), self._before(end))
        if not len(window):
            raise InputError(
                f"{self.provenance.source}: in the {'test' if start == cut.test else 'validation'} window of the "
                f"{cut.name} split, no user has an earlier event. Choose other --cutoffs, or a longer --window."
            )
        return window

    def to_frame(self) -> pl.DataFrame:
        """`user_id, item_id, split` in history order. Of stages, the last is given; what follows it is `later`."""
        rows = self.histories.rows
        if self.splitting.split == "leave-one-out":
            part = np.maximum(self.histories.positions - self._training_lengths[rows] + 1, 0)
        elif self.splitting.split == "given":
            reached = [self.histories.positions >= bound[rows] for bound in astuple(self._given)]
            part = np.select(reached[::-1], [2, 1, 4], 0)
        else:
            cut = self._cuts[-1]
            part = np.searchsorted([cut.validation, cut.test, cut.end], np.asarray(self.times), side="right")
        return pl.DataFrame(
            {
                "user_id": self.users.gather(rows),
                "item_id": self.catalogue.ids.gather(self.histories.values),
                "split": pl.Series(["train", "validation", "test", "later", "history"]).gather(part),
            }
        )

    def summary(self, split: str | None = None) -> DatasetSummary:
        """Sizes, dropped rows, and what bears on the test figures, as JSON values. `split` names a stage."""
        return {
            "source": self.provenance.source,
            "generated": self.provenance.generated,
            "users": len(self.users),
            "items": len(self.catalogue),
            "interactions": len(self.histories.values),
            "dropped": dict(self.provenance.dropped),
            "content": dict(self.provenance.content),
            **self._held_out(split),
            "searches": 0 if self.texts is None else self.texts.count(),
            "fingerprint": self.fingerprint,
        }

    def _held_out(self, stage: str | None) -> HeldOutSummary:
        if self.splitting.split != "given":
            return self._last_events() if self.splitting.split == "leave-one-out" else self._test_window(stage)
        validation, test = self._given_holdouts
        unasked = (self._given.test == 0) & (self.histories.lengths > 0)
        summary = _counted(validation, test)
        summary["given"] = {
            "training_events": int(self._given.training.sum()),
            "test_targets": len(test.targets.values),
            "test_users_without_history": int(unasked.sum()),
        }
        return summary

    def _last_events(self) -> HeldOutSummary:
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

    def _test_window(self, name: str | None) -> HeldOutSummary:
        cut = next((cut for cut in self._cuts if cut.name == name), self._cuts[-1])
        test = self._window(cut, cut.test, cut.end)
        training = self._before(cut.validation)
        window: WindowSummary = {
            "training_events": int(training.sum()),
            "test_targets": len(test.targets.values),
            "test_targets_new_to_training": int(
                (~np.isin(test.targets.values, self.histories.head(training).values)).sum()
            ),
            "test_users_without_history": int(((self._before(cut.test) == 0) & (self._before(cut.end) > 0)).sum()),
        }
        summary = _counted(self._window(cut, cut.validation, cut.test), test)
        summary["cut"] = {"name": cut.name, "validation": cut.validation, "test": cut.test, "end": cut.end}
        summary["window"] = window
        return summary


def _counted(validation: Holdout, test: Holdout) -> HeldOutSummary:
    return {
        "test_users": len(test),
        "validation_users": len(validation),
        "repeated_test_targets": test.repeated_targets,
        "tied_test_target_share": None,
    }
