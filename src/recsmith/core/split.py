"""Training histories, the held-out queries that models are judged on, and checks that nothing learned from those."""

import base64
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import polars as pl

from recsmith.core.arrays import Bools, Ints, Ragged, sort_unique, spans
from recsmith.core.catalogue import Catalogue, find_indices
from recsmith.core.errors import InputError
from recsmith.core.event_stream import EventStream
from recsmith.core.hashing import Hashes, derive_seed, drop_none, fingerprint, hash_ids, mix
from recsmith.core.lineage import Lineage
from recsmith.core.progress import logger

_EVENTS_TO_SAMPLE = 16_384


@dataclass(frozen=True, eq=False)
class Queries:
    """All that a model is told when it is asked to recommend. It never holds the targets.

    Args:
        histories: One row for each query, with the user's item indices, oldest first.
        texts: In the search task, what each user typed, or null.
        times: If the log has times, the time of each event of `histories.values`, in the log's own unit.
        now: If the log has times, the moment of each query: the start of its window, or else its last event. It is
            never a target's time.

    Example:
        >>> history = data.catalogue.indices(["item-1", "item-2"])
        >>> len(recsmith.Queries(recsmith.Ragged.from_lists([history])))
        1
    """

    histories: Ragged
    texts: pl.Series | None = None
    times: Ints | None = None
    now: Ints | None = None

    def __len__(self) -> int:
        return len(self.histories)

    def take(self, rows: Ints | slice) -> "Queries":
        """Select some of the queries.

        Args:
            rows: Their indices, or a slice.

        Returns:
            Those queries, in that order.
        """
        return Queries(
            histories=self.histories.take(rows),
            texts=None if self.texts is None else self.texts[rows],
            times=None if self.times is None else Ragged(self.times, self.histories.offsets).take(rows).values,
            now=None if self.now is None else self.now[rows],
        )

    def text_list(self) -> list[str | None]:
        """List what each user typed.

        Returns:
            One entry for each query, which is None where nothing was typed.
        """
        return [None] * len(self) if self.texts is None else self.texts.to_list()

    def mark_informative(self, *, with_texts: bool = True) -> Bools:
        """Tell which queries give a model something to read.

        Args:
            with_texts: Whether a search counts, as well as a history.

        Returns:
            One flag for each query.
        """
        has_history = self.histories.lengths > 0
        if self.texts is None or not with_texts:
            return has_history
        return has_history | self.texts.is_not_null().to_numpy()


@dataclass(frozen=True, eq=False)
class Holdout:
    """Queries with their targets: the validation or the test part of a split. A model is given only the queries.

    Args:
        users: The raw id of each query's user. In a search log, a user may have several queries.
        queries: What a model may know about each query.
        targets: For each query, the distinct item indices that count as hits.
        touched: For each query, the user's items in every part of the split. These are never drawn as negatives.
        negatives: For each query, the negatives that came with the data. They are used instead of drawn ones.
        target_labels: For each of `targets.values`, its cell in the column that `segment_by=` named.

    Example:
        >>> test = split.test
        >>> len(test), len(test.targets[0])
        (400, 1)
    """

    users: pl.Series
    queries: Queries
    targets: Ragged
    touched: Ragged
    negatives: Ragged | None = None
    target_labels: pl.Series | None = None

    def __len__(self) -> int:
        return len(self.users)

    @cached_property
    def query_ids(self) -> pl.Series:
        """A distinct name for each query: its user's id or, if any user has several, `USER/1`, `USER/2` and so on."""
        if self.queries.texts is None or not self.users.is_duplicated().any():
            return self.users
        number = pl.col("user").cum_count().over("user")
        return self.users.to_frame("user").select(pl.format("{}/{}", "user", number)).to_series()

    def take(self, rows: Ints | slice) -> "Holdout":
        """Select some of the queries, with their targets.

        Args:
            rows: Their indices, or a slice.

        Returns:
            A holdout of those queries, in that order.
        """
        labels = self.target_labels
        if labels is not None:
            labels = labels.gather(spans(self.targets.offsets[:-1][rows], self.targets.lengths[rows]))
        return Holdout(
            users=self.users[rows],
            queries=self.queries.take(rows),
            targets=self.targets.take(rows),
            touched=self.touched.take(rows),
            negatives=None if self.negatives is None else self.negatives.take(rows),
            target_labels=labels,
        )

    def sample(self, size: int | None, seed: int) -> "Holdout":
        """Draw some of the users. The draw depends only on the seed and on their ids.

        Args:
            size: The most users to keep, or None for all.
            seed: The seed of the draw.

        Returns:
            A holdout of those users, in their present order.

        Example:
            >>> len(split.test.sample(50, seed=0))
            50
        """
        if size is None or size >= len(self):
            return self
        draws = hash_ids(self.users, derive_seed("sample", seed))
        return self.take(np.sort(np.argsort(draws, kind="stable")[:size]))

    @property
    def repeated_targets(self) -> int:
        """The number of targets that are in their query's history too."""
        targets = self.targets
        seen = self.queries.histories
        item_count = int(max(targets.values.max(initial=0), seen.values.max(initial=0))) + 1
        target_keys = targets.rows * item_count + targets.values
        seen_keys = seen.rows * item_count + seen.values
        return int(np.count_nonzero(np.isin(target_keys, seen_keys)))

    @cached_property
    def fingerprint(self) -> str:
        """A hash of the users, their queries, their targets and any given negatives."""
        histories = self.queries.histories
        negatives = None if self.negatives is None else self.negatives.values
        return fingerprint(
            self.users,
            histories.values,
            histories.offsets,
            self.targets.values,
            self.targets.offsets,
            *drop_none(self.queries.texts, negatives),
        )


@dataclass(frozen=True, eq=False)
class Split:
    """What models learn from, what selects among their checkpoints, and what they are finally judged on.

    `Dataset.splits` and `Dataset.leave_one_out` make these.

    Args:
        name: `leave-one-out`, `time`, `sessions`, `given`, or a stage's name such as `S1`.
        catalogue: The items. Every item index of the split refers to it.
        train: One row for each user, with the item indices to train on, oldest first.
        validation: The queries and targets that choose among checkpoints.
        test: The queries and targets that results are reported on.
        follows: For a stage after the first, the `training` hash of the stage before it.
        train_texts: In the search task, the query that led to each event of `train.values`, or null.
        users: The raw id of the user of each row of `train`.
        train_times: If the log has times, the time of each event of `train.values`, in the log's own unit.
        owners: If `users` are sessions and the log names their users too, the raw id of each one's user, or null.
        new_users: The test's users who have no history and no search, if there are any. They are not in `test`.
        withheld: With `new_items=`, the items that were taken out of each row of `train`. Nothing may learn from them.
        stream: If the training histories stay on disk, their shards. `train` is then empty.

    Example:
        >>> split = data.leave_one_out()
        >>> split.name, len(split.train), len(split.validation), len(split.test)
        ('leave-one-out', 400, 400, 400)
    """

    name: str
    catalogue: Catalogue
    train: Ragged
    validation: Holdout
    test: Holdout
    follows: str | None = None
    train_texts: pl.Series | None = None
    users: pl.Series | None = None
    train_times: Ints | None = None
    owners: pl.Series | None = None
    new_users: Holdout | None = None
    withheld: Ragged | None = None
    stream: EventStream | None = None

    @cached_property
    def training(self) -> str:
        """A hash of the catalogue and the training histories alone."""
        return fingerprint(self.catalogue.fingerprint, self.train.values, self.train.offsets, *self._hash_stream())

    @cached_property
    def fingerprint(self) -> str:
        """A hash of the catalogue and of all three parts."""
        return fingerprint(
            self.catalogue.fingerprint,
            self.train.values,
            self.train.offsets,
            self.validation.fingerprint,
            self.test.fingerprint,
            *drop_none(self.train_texts),
            *self._hash_stream(),
        )

    def _hash_stream(self) -> list[str]:
        return [] if self.stream is None else [self.stream.fingerprint]

    def count_target_events(self, targets: Ints) -> Ints:
        """Count how often training sees some of the test's targets.

        Args:
            targets: Their item indices.

        Returns:
            The number of training events of each.
        """
        if self.stream is not None:
            return self.stream.count_events(targets)
        return np.bincount(self.train.values, minlength=len(self.catalogue))[targets]

    @cached_property
    def time_fingerprint(self) -> str | None:
        """A hash of every time that a model is told, or None if the log has no times. `fingerprint` leaves them out."""
        if self.train_times is None:
            return None
        asked = (self.validation.queries, self.test.queries)
        return fingerprint(self.train_times, *(times for queries in asked for times in (queries.times, queries.now)))

    @property
    def has_searches(self) -> bool:
        """Whether any training event has a search query."""
        return self.train_texts is not None and self.train_texts.count() > 0

    def with_catalogue(self, catalogue: Catalogue) -> "Split":
        """Swap in a catalogue that knows more about the items.

        Args:
            catalogue: The same items in the same order, as `Catalogue.with_vectors` and `with_sids` return them.

        Returns:
            A copy of the split with that catalogue.
        """
        return replace(self, catalogue=catalogue)


def sample_training_events(split: Split, users: pl.Series) -> str:
    """Return the smallest hashes of the split's training events, in base64. `users` own the training histories."""
    smallest = sort_unique(_hash_events(users, split.train, split))[:_EVENTS_TO_SAMPLE]
    return base64.b64encode(smallest.astype("<u8").tobytes()).decode()


def count_held_out(events: str, split: Split, users: pl.Series) -> int:
    """Count the sampled events that the split holds out, and that are not among its training events too."""
    sample = np.frombuffer(base64.b64decode(events), "<u8")
    parts = [part for part in (split.validation, split.test, split.new_users) if part is not None]
    held_out = [_hash_events(part.users, part.targets, split) for part in parts]
    if split.withheld is not None:
        held_out.append(_hash_events(users, split.withheld, split))
    found = np.intersect1d(sample, np.concatenate(held_out))
    is_trained_on = np.isin(found, _hash_events(users, split.train, split))
    return int(np.count_nonzero(~is_trained_on))


def check_lineage(lineage: Lineage, split: Split, users: pl.Series) -> None:
    """Refuse vectors or SIDs that learned from the split's held-out events."""
    for behaviour in lineage.behaviour:
        learned = f"The vectors or SIDs learned from {behaviour.source}"
        if behaviour.kind == "pairs":
            logger.warning("%s. If those pairs came from held-out events, the figures will be too high.", learned)
        elif behaviour.fingerprint != split.fingerprint:
            if count_held_out(behaviour.events, split, users):
                raise InputError(
                    f"{learned} under another split, whose training events include some that are held out here. "
                    "Build them again with `log=` and the same log and filters."
                )
            logger.warning("%s under another split. No event of a sample of those is held out here.", learned)


def _hash_events(users: pl.Series, histories: Ragged, split: Split) -> Hashes:
    """Hash each event from the raw ids of its user and its item, so that any split gives it the same hash."""
    if split.owners is not None and split.users is not None:  # another split may read the same log by user
        users = split.owners.gather(find_indices(split.users, users)).fill_null(users)
    user_hashes = mix(hash_ids(users))
    item_hashes = hash_ids(split.catalogue.ids)
    return mix(user_hashes[histories.rows] ^ item_hashes[histories.values])
