"""What to do with items that were given the same Semantic ID. Only the last level ever changes."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from recsmith.core.arrays import Floats, Ints, Ragged, chunks, ranks_in_groups, row_groups
from recsmith.core.hashing import Hashes, derive_seed, hash_ids
from recsmith.core.pairs import Pairs
from recsmith.core.semantic_ids import SemanticIds
from recsmith.sid.policy import Policy as Policy

_CHOICES_AT_ONCE = 1 << 21
_UNPLACED = -1


@dataclass(frozen=True, eq=False)
class Preferences:
    """What the capped policies know about the items to be placed."""

    errors: Floats
    """How far each is from what its own codes stand for."""
    alternatives: Callable[[Ints, int], Ints]
    """Given some rows and a count, each one's best last codes."""
    pairs: Pairs | None = None
    """Co-occurrence, with the published items numbered after these."""


def with_suffix(table: SemanticIds, seed: int, published: Ints | None = None) -> SemanticIds:
    """One more level that numbers the items of each SID, in an order that says nothing about their ids.

    The numbers carry on after those of the `published` SIDs.
    """
    published = np.empty((0, len(table.levels) + 1), np.int64) if published is None else published
    own, theirs = np.split(row_groups(np.vstack([table.codes, published[:, :-1]])), [len(table)])
    first_free = np.zeros(len(own) + len(theirs), np.int64)
    np.maximum.at(first_free, theirs, published[:, -1] + 1)
    suffix = first_free[own] + ranks_in_groups(own, hash_ids(table.ids, derive_seed("suffix", seed)))
    size = max(int(suffix.max(initial=0)) + 1, int(first_free.max(initial=0)))
    return replace(table, codes=np.column_stack([table.codes, suffix]), levels=(*table.levels, size), has_suffix=True)


def resolve(
    policy: Policy, table: SemanticIds, seed: int, preferences: Preferences, published: Ints | None = None
) -> SemanticIds:
    """Apply a policy. The `published` codes take up room, and never move."""
    if policy.name == "suffix":
        return with_suffix(table, seed, published)
    if policy.cap is None or not len(table):
        return table
    everyone = table.codes if published is None else np.vstack([table.codes, published])
    last = everyone[:, -1].copy()
    last[: len(table)] = _UNPLACED
    prefixes = row_groups(everyone[:, :-1])
    draws = hash_ids(table.ids, derive_seed("collisions", seed))
    seating = _Seating(prefixes, last, table.levels[-1], policy.cap)
    if policy.name == "random":
        seating.in_turn(draws)
    else:
        wished = table.codes[:, -1]
        seating.by_distance(wished, draws, preferences if policy.name == "i2i" else replace(preferences, pairs=None))
    return replace(table, codes=np.column_stack([table.codes[:, :-1], last[: len(table)]]))


class _Seating:
    """Fills in `last`, the last codes of the first items. The others have theirs already."""

    def __init__(self, prefixes: Ints, last: Ints, size: int, cap: int) -> None:
        self._prefixes = prefixes
        self._last = last
        self._size = size
        order = np.argsort(prefixes, kind="stable")
        self._members = Ragged.from_rows(prefixes[order], order, int(prefixes.max()) + 1)
        # A prefix with more items than room spreads them evenly.
        self._caps = np.maximum(cap, -(-self._members.lengths // size))

    def _loads(self, prefix: int) -> Ints:
        codes = self._last[self._members[prefix]]
        return np.bincount(codes[codes != _UNPLACED], minlength=self._size)

    def in_turn(self, draws: Hashes) -> None:
        """In seeded order, each item takes the first of the least used codes."""
        own, theirs = np.split(self._prefixes, [len(draws)])
        turns = ranks_in_groups(own, draws)
        fresh = np.flatnonzero(~np.isin(own, theirs))
        self._last[fresh] = turns[fresh] % self._size
        for prefix in np.intersect1d(own, theirs):
            loads = self._loads(prefix)
            members = self._members[prefix]
            waiting = members[members < len(draws)]
            for item in waiting[np.argsort(turns[waiting])]:
                self._last[item] = code = loads.argmin()
                loads[code] += 1

    def by_distance(self, wished: Ints, draws: Hashes, preferences: Preferences) -> None:
        """The nearest items stay on their code. The others then choose in turn, again from the nearest."""
        own = self._prefixes[: len(wished)]
        sids = row_groups(np.column_stack([self._prefixes, np.concatenate([wished, self._last[len(wished) :]])]))
        ahead = np.bincount(sids[len(wished) :], minlength=len(sids))[sids[: len(wished)]]
        stays = ahead + ranks_in_groups(sids[: len(wished)], preferences.errors, draws) < self._caps[own]
        self._last[: len(wished)][stays] = wished[stays]

        movers = np.flatnonzero(~stays)
        pairs = preferences.pairs
        if pairs is not None:
            pairs = pairs.where(self._prefixes[pairs.first] == self._prefixes[pairs.second])
        # At most this many of a prefix's codes can be full, so one more is enough to ask for.
        needed = np.minimum(self._members.lengths // self._caps + 1, self._size)[own[movers]]
        order = np.lexsort((draws[movers], preferences.errors[movers], own[movers], needed))
        prefix = 0
        loads = self._loads(0)
        for item, choices in _choices(movers[order], needed[order], preferences):
            if own[item] != prefix:
                prefix = own[item]
                loads = self._loads(own[item])
            if pairs is not None:
                choices = np.concatenate([self._codes_of_related(item, pairs), choices])
            self._last[item] = code = choices[(loads[choices] < self._caps[prefix]).argmax()]
            loads[code] += 1

    def _codes_of_related(self, item: int, pairs: Pairs) -> Ints:
        """The codes that hold items that co-occur with this one, by how often they do."""
        related = slice(*np.searchsorted(pairs.first, [item, item + 1]))
        codes, place = np.unique(self._last[pairs.second[related]], return_inverse=True)
        ranked = codes[np.argsort(-np.bincount(place, pairs.counts[related]), kind="stable")]
        return ranked[ranked != _UNPLACED]


def _choices(movers: Ints, needed: Ints, preferences: Preferences) -> Iterator[tuple[int, Ints]]:
    """Each mover with its best last codes, fetched in bounded batches. `needed` ascends."""
    doublings = np.ceil(np.log2(needed))
    for batch in np.split(np.arange(len(movers)), np.flatnonzero(np.diff(doublings)) + 1):
        count = int(needed[batch].max(initial=1))
        for part in chunks(len(batch), min(_CHOICES_AT_ONCE // count, 1 << 14)):
            rows = movers[batch[part]]
            yield from zip(rows.tolist(), preferences.alternatives(rows, count), strict=True)
