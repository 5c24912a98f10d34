"""Training histories, and the held-out queries that models are judged on."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl

from recsmith.core.arrays import Ints, Ragged
from recsmith.core.catalogue import Catalogue
from recsmith.core.hashing import derive_seed, fingerprint, hash_ids


@dataclass(frozen=True, eq=False)
class Queries:
    """All that a model is told when it is asked to recommend: item indices, oldest first, one row a query."""

    histories: Ragged
    texts: pl.Series | None = None
    """In the search task, what each user typed, or null."""

    def __len__(self) -> int:
        return len(self.histories)

    def take(self, rows: Ints | slice) -> "Queries":
        return Queries(self.histories.take(rows), None if self.texts is None else self.texts[rows])

    def text_list(self) -> list[str | None]:
        return [None] * len(self) if self.texts is None else self.texts.to_list()


def present(*parts: Any) -> list[Any]:
    """For a fingerprint, which an absent part must leave as it is."""
    return [part for part in parts if part is not None]


@dataclass(frozen=True, eq=False)
class Holdout:
    """Queries with their answers. Only the evaluator holds one."""

    users: pl.Series
    queries: Queries
    targets: Ragged
    touched: Ragged
    """Every item of the user, in any part of the split: these are never drawn as negatives."""
    negatives: Ragged | None = None
    """Given with the data, and used instead of drawn ones."""

    def __len__(self) -> int:
        return len(self.users)

    def take(self, rows: Ints | slice) -> "Holdout":
        parts = self.queries.take(rows), self.targets.take(rows), self.touched.take(rows)
        return Holdout(self.users[rows], *parts, None if self.negatives is None else self.negatives.take(rows))

    def sample(self, size: int | None, seed: int) -> "Holdout":
        """At most `size` users, chosen by the seed and their ids alone."""
        if size is None or size >= len(self):
            return self
        draw = hash_ids(self.users, derive_seed("sample", seed))
        return self.take(np.sort(np.argsort(draw, kind="stable")[:size]))

    @property
    def repeated_targets(self) -> int:
        """How many targets are in their query's history."""
        targets = self.targets
        seen = self.queries.histories
        items = int(max(targets.values.max(initial=0), seen.values.max(initial=0))) + 1
        return int(np.isin(targets.rows * items + targets.values, seen.rows * items + seen.values).sum())

    @cached_property
    def fingerprint(self) -> str:
        histories = self.queries.histories
        targets = self.targets
        parts = self.users, histories.values, histories.offsets, targets.values, targets.offsets
        return fingerprint(*parts, *present(self.queries.texts, self.negatives and self.negatives.values))


@dataclass(frozen=True, eq=False)
class Split:
    """What models learn from, what selects among their checkpoints, and what they are finally judged on."""

    name: str
    catalogue: Catalogue
    train: Ragged
    validation: Holdout
    test: Holdout
    follows: str | None = None
    """For a stage, the `training` of the one before."""
    train_texts: pl.Series | None = None
    """In the search task, the query that led to each training event, or null."""
    users: pl.Series | None = None
    """Whose each training history is."""

    @cached_property
    def training(self) -> str:
        """Identifies the catalogue and the training histories."""
        return fingerprint(self.catalogue.fingerprint, self.train.values, self.train.offsets)

    @cached_property
    def fingerprint(self) -> str:
        parts = self.train.values, self.train.offsets, self.validation.fingerprint, self.test.fingerprint
        return fingerprint(self.catalogue.fingerprint, *parts, *present(self.train_texts))

    def with_catalogue(self, catalogue: Catalogue) -> "Split":
        return replace(self, catalogue=catalogue)
