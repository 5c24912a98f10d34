"""Which items go together, from a log or from a file of pairs."""

import numpy as np
import polars as pl

from recsmith.core.arrays import Ragged
from recsmith.core.catalogue import indices_in
from recsmith.core.dataset import Dataset
from recsmith.core.errors import InputError
from recsmith.core.hashing import fingerprint, in_hash_order
from recsmith.core.leaks import sample_training_events
from recsmith.core.lineage import Behaviour
from recsmith.core.pairs import Pairs, Relations
from recsmith.core.progress import logger
from recsmith.io.tables.columns import ITEM_KEY, Column
from recsmith.io.tables.reader import read_table
from recsmith.io.tables.request import Request
from recsmith.io.tables.sources import Source

_RELATED = Column("related", ("relatedid", "related(item)?(id)?|(target|neighbou?r|other)(item)?(id)?"))
_WINDOW = 3
"""Events this close in a user's training history co-occur."""


def co_occurrences(histories: Ragged) -> Pairs:
    items = histories.values
    users = histories.rows
    starts = [np.flatnonzero(users[gap:] == users[:-gap]) for gap in range(1, _WINDOW + 1)]
    later = [start + gap for gap, start in enumerate(starts, 1)]
    return Pairs.of(items[np.concatenate(starts)], items[np.concatenate(later)]).both_ways()


def relations_of_log(dataset: Dataset) -> Relations:
    """Learn from co-occurring training events. Judge on each user's last training item and validation items.

    Of stages the first is taken, so that what is learned can serve them all.
    """
    split = dataset.splits()[0]
    training = co_occurrences(split.train)
    last = split.validation.queries.histories.tail(1).values
    targets = split.validation.targets
    behaviour = Behaviour(
        "log", dataset.provenance.source, split.fingerprint, sample_training_events(split, dataset.users)
    )
    return Relations(dataset.catalogue.ids, training, Pairs.of(last[targets.rows], targets.values), behaviour)


def read_pairs(source: Source) -> Relations:
    """`item_id,related_id`. The same pairs serve to learn from and to judge on."""
    table = read_table(source, Request([_RELATED, ITEM_KEY]))
    first = table.ids("item", complete=True)
    second = table.ids("related", complete=True)
    ids = in_hash_order(pl.concat([first, second]))
    pairs = Pairs.of(indices_in(ids, first), indices_in(ids, second))
    behaviour = Behaviour("pairs", str(source), fingerprint(ids, pairs.first, pairs.second))
    return Relations(ids, pairs.both_ways(), pairs, behaviour)


def relations_among(relations: Relations, ids: pl.Series) -> Relations:
    """`Relations.among`, which says what it leaves out and refuses to leave nothing."""
    kept = relations.among(ids)
    source = relations.behaviour.source
    if not len(kept.judged):
        raise InputError(
            f"{source}: no pair of its items (such as {relations.ids[0]!r}) is among those given (such as {ids[0]!r}). "
            "Check that the files are of the same shop and spell ids alike."
        )
    if lost := len(relations.judged) - len(kept.judged):
        logger.info(
            "%s: leaving out %s of %s pairs, for an item that is not given.", source, lost, len(relations.judged)
        )
    return kept
