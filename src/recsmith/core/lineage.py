"""Which behaviour a set of vectors or SIDs learned from, so that nothing is judged on what it has seen."""

import base64
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import polars as pl

from recsmith.core.arrays import Ragged, sorted_set
from recsmith.core.errors import InputError
from recsmith.core.hashing import Hashes, hash_ids, mix
from recsmith.core.progress import logger

if TYPE_CHECKING:  # a split's catalogue holds SIDs, which hold a lineage
    from recsmith.core.split import Split

_EVENTS_TO_KEEP = 16_384


def _event_hashes(users: pl.Series, histories: Ragged, items: pl.Series) -> Hashes:
    return mix(mix(hash_ids(users))[histories.rows] ^ hash_ids(items)[histories.values])


@dataclass(frozen=True)
class Behaviour:
    """The training events of one split, or one file of pairs."""

    kind: Literal["log", "pairs"]
    source: str
    fingerprint: str
    events: str = ""
    """The smallest hashes of (user, item), in base64. Any other split can be searched for this same sample."""

    @classmethod
    def of_split(cls, source: str, split: "Split", users: pl.Series) -> "Behaviour":
        smallest = sorted_set(_event_hashes(users, split.train, split.catalogue.ids))[:_EVENTS_TO_KEEP]
        return cls("log", source, split.fingerprint, base64.b64encode(smallest.astype("<u8").tobytes()).decode())

    def held_out_by(self, split: "Split", users: pl.Series) -> int:
        """How many of the sampled events are among the split's targets, and not among its training events too."""
        items, sample = split.catalogue.ids, np.frombuffer(base64.b64decode(self.events), "<u8")
        targets = [_event_hashes(part.users, part.targets, items) for part in (split.validation, split.test)]
        found = np.intersect1d(sample, np.concatenate(targets))
        return int((~np.isin(found, _event_hashes(users, split.train, items))).sum())


@dataclass(frozen=True)
class Lineage:
    behaviour: tuple[Behaviour, ...] = ()
    space: str | None = None
    """Identifies the fusion that made the vectors. Those of two fusions cannot be compared."""

    def including(self, *others: Behaviour) -> "Lineage":
        distinct = {each.fingerprint: each for each in (*others, *self.behaviour)}
        return Lineage(tuple(distinct[key] for key in sorted(distinct)), self.space)

    def has_seen(self, behaviour: Behaviour) -> bool:
        return any(each.fingerprint == behaviour.fingerprint for each in self.behaviour)

    def check(self, split: "Split", users: pl.Series) -> None:
        """Refuse to go on with what learned from the split's held-out events. `users` own the training histories."""
        for each in self.behaviour:
            learned = f"The vectors or SIDs learned from {each.source}"
            if each.kind == "pairs":
                logger.warning("%s. If those pairs came from held-out events, the figures will be too high.", learned)
            elif each.fingerprint != split.fingerprint:
                if each.held_out_by(split, users):
                    raise InputError(
                        f"{learned} under another split, whose training events include some that are held out here. "
                        "Build them again with --log and the same log and filters."
                    )
                logger.warning("%s under another split. No event of a sample of those is held out here.", learned)

    @classmethod
    def from_json(cls, values: dict[str, Any]) -> "Lineage":
        return cls(tuple(Behaviour(**each) for each in values["behaviour"]), values["space"])
