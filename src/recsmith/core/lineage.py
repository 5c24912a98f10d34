"""Which behaviour a set of vectors or SIDs learned from, so that nothing is judged on what it has seen."""

from dataclasses import dataclass
from typing import Literal, NotRequired

from typing_extensions import TypedDict


class StoredBehaviour(TypedDict):
    """A `Behaviour` as it is stored in JSON."""

    kind: Literal["log", "pairs"]
    source: str
    fingerprint: str
    events: NotRequired[str]


class StoredLineage(TypedDict):
    """A `Lineage` as it is stored in JSON."""

    behaviour: list[StoredBehaviour]
    space: str | None


@dataclass(frozen=True)
class Behaviour:
    """The training events of one split, or one file of pairs."""

    kind: Literal["log", "pairs"]
    source: str
    """The name of the log or the file."""
    fingerprint: str
    """The fingerprint of the split or of the pairs."""
    events: str = ""
    """The smallest hashes of (user, item), in base64. Any other split can be searched for this same sample."""


@dataclass(frozen=True)
class Lineage:
    """Everything that some vectors or SIDs learned from."""

    behaviour: tuple[Behaviour, ...] = ()
    space: str | None = None
    """Identifies the fusion that made the vectors. Those of two fusions cannot be compared."""

    def including(self, *others: Behaviour) -> "Lineage":
        """Return this lineage with more behaviour in it."""
        distinct = {each.fingerprint: each for each in (*others, *self.behaviour)}
        return Lineage(tuple(distinct[key] for key in sorted(distinct)), self.space)

    def has_seen(self, behaviour: Behaviour) -> bool:
        """Tell whether the behaviour is part of this lineage."""
        return any(each.fingerprint == behaviour.fingerprint for each in self.behaviour)

    @classmethod
    def from_json(cls, values: StoredLineage) -> "Lineage":
        """Rebuild a lineage from its stored form."""
        return cls(tuple(Behaviour(**each) for each in values["behaviour"]), values["space"])
