"""The `--log` or `--pairs` of `embed` and the `sid` commands."""

from dataclasses import dataclass
from typing import TypeAlias

import polars as pl

from recsmith.core.dataset import Dataset
from recsmith.core.errors import InputError
from recsmith.core.leaks import check_lineage
from recsmith.core.lineage import Lineage
from recsmith.core.pairs import Relations
from recsmith.data.loading import load
from recsmith.data.relations import read_pairs, relations_among, relations_of_log
from recsmith.io.tables.sources import TableLike, source_of

Log: TypeAlias = TableLike | Dataset


@dataclass(frozen=True, eq=False)
class Related:
    dataset: Dataset | None = None
    relations: Relations | None = None

    @classmethod
    def read(cls, log: Log | None, pairs: TableLike | None) -> "Related":
        if log is not None and pairs is not None:
            raise InputError("Give --log or --pairs, not both.")
        if log is None:
            return cls(None, None if pairs is None else read_pairs(source_of(pairs, "pairs")))
        dataset = log if isinstance(log, Dataset) else load(log)
        return cls(dataset, relations_of_log(dataset))

    @property
    def fingerprint(self) -> str | None:
        return None if self.relations is None else self.relations.behaviour.fingerprint

    def among(self, ids: pl.Series, *lineages: Lineage) -> Relations | None:
        self.check(*lineages)
        return self.relations and relations_among(self.relations, ids)

    def check(self, *lineages: Lineage) -> None:
        """Refuse what learned from the log's held-out events."""
        learned = [each for lineage in lineages for each in lineage.behaviour]
        if self.dataset is not None and learned:
            check_lineage(Lineage().including(*learned), self.dataset.splits()[0], self.dataset.users)
