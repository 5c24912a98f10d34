"""Checks that nothing learned from the events that a split holds out."""

import base64

import numpy as np
import polars as pl

from recsmith.core.arrays import Ragged, sorted_set
from recsmith.core.errors import InputError
from recsmith.core.hashing import Hashes, hash_ids, mix
from recsmith.core.lineage import Lineage
from recsmith.core.progress import logger
from recsmith.core.split import Split

_EVENTS_TO_KEEP = 16_384


def _hash_events(users: pl.Series, histories: Ragged, items: pl.Series) -> Hashes:
    return mix(mix(hash_ids(users))[histories.rows] ^ hash_ids(items)[histories.values])


def sample_training_events(split: Split, users: pl.Series) -> str:
    """Return the smallest hashes of the split's training events, in base64. `users` own the training histories."""
    smallest = sorted_set(_hash_events(users, split.train, split.catalogue.ids))[:_EVENTS_TO_KEEP]
    return base64.b64encode(smallest.astype("<u8").tobytes()).decode()


def count_held_out(events: str, split: Split, users: pl.Series) -> int:
    """Count the sampled events that are among the split's targets, and not among its training events too."""
    items = split.catalogue.ids
    sample = np.frombuffer(base64.b64decode(events), "<u8")
    targets = [_hash_events(part.users, part.targets, items) for part in (split.validation, split.test)]
    found = np.intersect1d(sample, np.concatenate(targets))
    return int((~np.isin(found, _hash_events(users, split.train, items))).sum())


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
