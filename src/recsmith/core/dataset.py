"""An interaction log after filtering, and the splits that are made from it."""

from collections.abc import Mapping
from copy import deepcopy
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import numpy as np
import polars as pl

from recsmith.core.arrays import Bools, Ints, Ragged, read_only
from recsmith.core.boundaries import (
    FEWEST_EVENTS_TO_HOLD_OUT,
    LEAVE_ONE_OUT,
    SESSIONS,
    Boundaries,
    bound_last_events,
    bound_sessions,
    bound_windows,
)
from recsmith.core.catalogue import Catalogue
from recsmith.core.errors import InputError, format_values
from recsmith.core.hashing import drop_none, fingerprint
from recsmith.core.holdouts import Cutter
from recsmith.core.lineage import Lineage
from recsmith.core.segments import SegmentColumn
from recsmith.core.split import Holdout, Queries, Split, check_lineage
from recsmith.core.splitting import Splitting
from recsmith.core.summary import DatasetSummary, EventsSummary, summarise_last_events, summarise_split


@dataclass(frozen=True)
class Provenance:
    """Where a dataset came from, and what was left out on the way."""

    source: str = "memory"
    generated: bool = False
    dropped: Mapping[str, int] = field(default_factory=dict)
    """How many rows of the log were dropped, by reason."""
    content: Mapping[str, int] = field(default_factory=dict)
    """Counts about the item table and the vectors."""
    lineage: Lineage = field(default_factory=Lineage)
    """What the given vectors and SIDs learned from."""
    files: tuple[Path, ...] = field(default=(), compare=False)
    """The absolute path of each file and folder that was read, which no output may replace."""
    event_types: EventsSummary | None = None
    """The rows of each event type and what became of them, if the log has types."""


@dataclass(frozen=True, eq=False)
class GivenSplit:
    """For each user, the positions in their history where training ends, validation begins and the test begins."""

    training: Ints
    validation: Ints
    test: Ints

    def bound(self, lengths: Ints) -> Boundaries:
        """Complete the boundaries, given the length of each history. No refit learns from a session of the test."""
        is_only_in_test = (self.training == 0) & (self.validation == self.test)
        refit = np.where(is_only_in_test, 0, self.test)
        return Boundaries("given", self.training, self.validation, self.test, lengths, refit)


@dataclass(frozen=True, eq=False)
class Dataset:
    """An interaction log after filtering: a catalogue, and each user's history. `load` makes one.

    Args:
        catalogue: The items, with whatever is known about them.
        users: The raw id of each user or, in a log that is read as sessions, of each session.
        histories: Row i holds the item indices of `users[i]`, oldest first.
        times: The time of each event of `histories.values`, if the log has times.
        provenance: Where the log came from, and how many rows were dropped for which reason.
        splitting: How `splits` divides the log.
        texts: In the search task, the query that led to each event, or null.
        given: The split that came with the log, if one did.
        negatives: Each user's negatives for sampled protocols, if they came with the log.
        is_target: Whether each event of `histories.values` may be a target. By default all may.
        owners: If `users` are sessions and the log names their users too, the raw id of each one's user, or null.
        segments: The column that `segment_by=` named. No model reads it, and no fingerprint covers it.

    Example:
        >>> data = recsmith.load("log.csv")
        >>> len(data.users)
        400
        >>> first_history = data.catalogue.ids.gather(data.histories[0])
        >>> first_history[0].startswith("item-")
        True
    """

    catalogue: Catalogue
    users: pl.Series
    histories: Ragged
    times: Ints | None = None
    provenance: Provenance = field(default_factory=Provenance)
    splitting: Splitting = field(default_factory=Splitting)
    texts: pl.Series | None = None
    given: GivenSplit | None = None
    negatives: Ragged | None = None
    is_target: Bools | None = None
    owners: pl.Series | None = None
    segments: SegmentColumn | None = None

    def __post_init__(self) -> None:
        if self.times is not None:
            object.__setattr__(self, "times", read_only(self.times, np.int64))
        if self.is_target is not None:
            object.__setattr__(self, "is_target", read_only(self.is_target, np.bool_))

    def __repr__(self) -> str:
        sizes = f"{len(self.users):,} users, {len(self.catalogue):,} items, {len(self.histories.values):,} interactions"
        return f"Dataset({sizes})"

    @cached_property
    def fingerprint(self) -> str:
        """A hash of who did what in which order, however the file spelled it."""
        histories = self.histories
        optional = drop_none(self.texts, self.is_target)
        return fingerprint(self.catalogue.fingerprint, self.users, histories.values, histories.offsets, *optional)

    def leave_one_out(self, *, refit: bool = False) -> Split:
        """Hold out each user's last event for the test, and the one before it for validation.

        Users with fewer than three events are only trained on. With `target_events=`, the last two events of those
        types are held out.

        Args:
            refit: Put the validation events into `train` too. Such a split is for `Model.refit` alone.

        Returns:
            The split, whichever `split=` the dataset was loaded with.

        Example:
            >>> split = data.leave_one_out()
            >>> len(data.histories[0]) - len(split.train[0])
            2
        """
        return self._build_split(bound_last_events(self.histories, self.is_target), refit=refit)

    def splits(self, *, refit: bool = False) -> list[Split]:
        """Split the log as `load` was told to with `split=`.

        Args:
            refit: Put every event before the test into `train`. Such a split is for `Model.refit` alone.

        Returns:
            One split or, with `split="stages"`, one for each stage in order.

        Example:
            >>> [split.name for split in recsmith.load("log.csv", split="time").splits()]
            ['time']
        """
        splits: list[Split] = []
        for boundaries in self._boundaries:
            follows = splits[-1].training if splits else None
            splits.append(self._build_split(boundaries, follows, refit))
        return splits

    def all_events(self) -> Split:
        """Put every event into training, and hold none out. Such a split is for `Model.refit` alone.

        Returns:
            A split with no validation or test queries.

        Example:
            >>> len(data.all_events().train.values) == len(data.histories.values)
            True
        """
        nothing = self.histories.take(slice(0))
        nobody = Holdout(self.users.clear(), Queries(nothing), nothing, nothing)
        return Split(
            name="all events",
            catalogue=self.catalogue,
            train=self.histories,
            validation=nobody,
            test=nobody,
            train_texts=self.texts,
            users=self.users,
            train_times=self.times,
            owners=self.owners,
        )

    def to_frame(self) -> pl.DataFrame:
        """List every event with the part of the split that it is in. `load` reads this back as a given split.

        Returns:
            The columns `user_id`, `item_id` and `split`, in history order. `split` is `train`, `validation` or `test`;
            `history` for an event that models read but never train on; `test-history` for one that only the test
            reads, since its type may not be a target; or `later` for one that is neither read nor a target.
            Of several stages, the last is given. The events that `new_items=` withholds are `later` too.

        Example:
            >>> data.to_frame()["split"].tail(3).to_list()
            ['train', 'validation', 'test']
        """
        boundaries = self._boundaries[-1]
        is_withheld = self._make_cutter(boundaries).is_withheld
        return pl.DataFrame(
            {
                "user_id": self.users.gather(self.histories.rows),
                "item_id": self.catalogue.ids.gather(self.histories.values),
                "split": boundaries.label_events(self.histories.lengths, self.is_target, is_withheld),
            }
        )

    def summary(self, split: str | None = None) -> DatasetSummary:
        """Count what the dataset holds, what was dropped from it, and what its split holds out.

        Args:
            split: The name of the stage to describe, such as `S1`. By default it is the last.

        Returns:
            A dict of JSON values, with the keys that `recsmith data` prints as JSON, less the audit.

        Example:
            >>> summary = data.summary()
            >>> summary["users"], summary["test_users"], summary["dropped"]
            (400, 400, {})
        """
        boundaries = next((each for each in self._boundaries if each.name == split), self._boundaries[-1])
        if boundaries.name == LEAVE_ONE_OUT and self._is_new_item is None:
            held_out = summarise_last_events(self.histories, self.times, boundaries)
        else:
            cutter = self._make_cutter(boundaries)
            self._check_holdouts(cutter)
            held_out = summarise_split(cutter)
        summary: DatasetSummary = {
            "source": self.provenance.source,
            "generated": self.provenance.generated,
            "users": len(self.users),
            "items": len(self.catalogue),
            "interactions": len(self.histories.values),
            "dropped": dict(self.provenance.dropped),
            "content": dict(self.provenance.content),
            **held_out,  # type: ignore[typeddict-item]  # mypy wants the optional `event_types` here too
            "searches": 0 if self.texts is None else self.texts.count(),
            "fingerprint": self.fingerprint,
        }
        if self.provenance.event_types is not None:
            summary["event_types"] = deepcopy(self.provenance.event_types)
        return summary

    @cached_property
    def _boundaries(self) -> list[Boundaries]:
        """Where each history is divided, for each split that `splitting` asks for."""
        source = self.provenance.source
        kind = self.splitting.split
        if kind == LEAVE_ONE_OUT:
            return [bound_last_events(self.histories, self.is_target)]
        if self.given is not None and kind in ("given", SESSIONS):
            return [self.given.bound(self.histories.lengths)]
        if kind == "given":
            raise InputError(f"{source}: `split='given'` needs a file as `test=`, or a column called split.")
        if self.times is None:
            raise InputError(
                f"{source}: `split='{kind}'` needs to know when each event happened. "
                "Name the column with `time_column=`."
            )
        cuts = self.splitting.cuts(self.times)
        if kind == SESSIONS:
            return [bound_sessions(cuts[0], self.histories, self.times, self.is_target)]
        return [bound_windows(cut, self.histories, self.times) for cut in cuts]

    @cached_property
    def _is_new_item(self) -> Bools | None:
        has_events = np.bincount(self.histories.values, minlength=len(self.catalogue)) > 0
        return self.splitting.draw_new_items(self.catalogue.ids, has_events)

    def _make_cutter(self, boundaries: Boundaries) -> Cutter:
        return Cutter(
            boundaries=boundaries,
            users=self.users,
            histories=self.histories,
            times=self.times,
            texts=self.texts,
            is_target=self.is_target,
            negatives=self.negatives,
            segments=self.segments,
            is_new_item=self._is_new_item,
        )

    def _build_split(self, boundaries: Boundaries, follows: str | None = None, refit: bool = False) -> Split:
        cutter = self._make_cutter(boundaries)
        self._check_holdouts(cutter)
        events = cutter.list_training_events(refit)
        if not len(events.values):
            raise InputError(f"{self.provenance.source}: the {boundaries.name} split leaves no event to train on.")
        new_users = cutter.test.new_users
        split = Split(
            name=boundaries.name,
            catalogue=self.catalogue,
            train=Ragged(self.histories.values[events.values], events.offsets),
            validation=cutter.validation.main,
            test=cutter.test.main,
            follows=follows,
            train_texts=None if self.texts is None else self.texts[events.values],
            users=self.users,
            train_times=None if self.times is None else read_only(self.times[events.values], np.int64),
            owners=self.owners,
            new_users=new_users if len(new_users) else None,
            withheld=cutter.withheld,
        )
        if not refit:  # a refit follows a fit, whose split holds more out and has been checked
            check_lineage(self.provenance.lineage, split, self.users)
        return split

    def _check_holdouts(self, cutter: Cutter) -> None:
        for name, part in (("validation", cutter.validation.main), ("test", cutter.test.main)):
            if not len(part):
                raise self._explain_empty(name, cutter.boundaries)
            if part.negatives is not None and not part.negatives.lengths.all():
                names = format_values(part.users.filter(part.negatives.lengths == 0).unique(maintain_order=True), 5)
                raise InputError(f"{self.provenance.source}: `given_negatives=` has none for the users {names}.")

    def _explain_empty(self, part: str, boundaries: Boundaries) -> InputError:
        if self.is_target is not None and boundaries.name == LEAVE_ONE_OUT:
            problem = (
                "no user has two targets with an event before each, so nothing can be held out for validation. "
                "Name more types with `target_events=`, or choose `split='time'`."
            )
        elif boundaries.name == LEAVE_ONE_OUT and self.texts is not None:
            problem = (
                f"no user has {FEWEST_EVENTS_TO_HOLD_OUT} events, so nothing can be held out. "
                "To test each search, with or without a history, choose `split='time'`."
            )
        elif boundaries.name == LEAVE_ONE_OUT:
            problem = (
                f"no user has {FEWEST_EVENTS_TO_HOLD_OUT} events, so nothing can be held out. "
                "Check that the user and item columns are the right ones, or loosen the filters."
            )
        elif boundaries.cut is None:
            problem = f"no {part} event of the given split has a history before it."
        elif boundaries.name == SESSIONS:
            problem = (
                f"no session that begins in the {part} window has a target with an event before it. "
                "Choose other `cutoffs=`, or name the column of sessions with `session_column=`."
            )
        elif self.is_target is not None:
            problem = (
                f"in the {part} window of the {boundaries.name} split, no user has both a target and an earlier event. "
                "Choose other `cutoffs=`, or name more types with `target_events=`."
            )
        else:
            problem = (
                f"in the {part} window of the {boundaries.name} split, no user has an earlier event. "
                "Choose other `cutoffs=`, or a longer `window=`."
            )
        return InputError(f"{self.provenance.source}: {problem}")
