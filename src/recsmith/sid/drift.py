"""Whether new items are like those that a quantizer was fitted on, and what fitting it again would change."""

import copy

import numpy as np
import polars as pl

from recsmith.core.arrays import Ints, row_groups
from recsmith.core.hashing import derive_seed, hash_ids
from recsmith.core.item_vectors import ItemVectors
from recsmith.core.progress import logger
from recsmith.core.quantizer import Quantizer
from recsmith.parallel.jobs import Job
from recsmith.parallel.process_group import ProcessGroup
from recsmith.sid.assignment import Assigned, Update
from recsmith.sid.partitions import is_among
from recsmith.sid.quantizers import checked
from recsmith.sid.results import Drift, Refit

_DRAWS = 40
_OLD_SHARE_HELD_OUT = 0.05
_NEW_SHARE_HELD_OUT = 0.25
_MOST_HELD_OUT = 2_000


def measure_drift(assigned: Assigned) -> Drift:
    """Compare the new items of an append with the old: by their error, and by their spread over the first codes."""
    record = assigned.bundle.head.record
    added = assigned.counts["added"]
    old_shares = assigned.old_first_codes / assigned.old_first_codes.sum()

    def measure_shift(counts: Ints) -> float:
        return float(np.abs(counts / added - old_shares).sum() / 2)

    random = np.random.default_rng(derive_seed("drift", record.seed))
    return Drift(
        mse_new=assigned.mse_before_collisions,
        mse_at_build=record.mse_before_collisions,
        first_code_shift=measure_shift(assigned.new_first_codes),
        first_code_shift_by_chance=max(measure_shift(random.multinomial(added, old_shares)) for _ in range(_DRAWS)),
    )


def try_refit(job: Job, assigned: Assigned, update: Update, group: ProcessGroup) -> Refit | None:
    """Fit a copy of the quantizer on the new sample, and throw it away. Return None where that cannot be done.

    A quantizer flatters the vectors that it was fitted on, so some items are held out of this fit. The new ones
    show what a refit would gain. The old ones show how much error an item gains merely by being unseen.
    """
    present = update.quantizer
    if checked.learns_from_pairs(present) and update.relations is None:
        return None
    bundle = assigned.bundle.head
    sample = bundle.sample
    new_count = min(max(int(_NEW_SHARE_HELD_OUT * assigned.counts["added"]), 1), _MOST_HELD_OUT)
    is_new = np.zeros(len(sample), np.bool_)
    new_ids = sample.ids[:0]
    for ids in assigned.read_new_ids(job):
        is_new |= is_among(sample.ids, ids)
        new_ids = _draw(pl.concat([new_ids, ids]), new_count)
    old_ids = sample.ids.filter(~is_new)
    old_ids = _draw(old_ids, min(round(_OLD_SHARE_HELD_OUT * len(old_ids)), _MOST_HELD_OUT))
    if old_ids.is_empty():
        return None
    try:
        second = copy.deepcopy(present)
    except TypeError as error:
        logger.info("There is no trial refit, since %s cannot be copied: %s.", type(present).__name__, error)
        return None

    rows = np.flatnonzero(~is_among(sample.ids, pl.concat([old_ids, new_ids])))
    fitted = sample.take(rows)
    codes = checked.fit(second, fitted, update.relations, group)
    mse_seen = checked.measure_errors(second, fitted, codes)[~is_new[rows]].mean()
    cost_of_being_unseen = max(0.0, float(_measure_mse(second, sample.among(old_ids)) - mse_seen))
    held_out_new = update.vectors.select(new_ids)
    published = bundle.table.without_suffix().codes[rows]
    return Refit(
        items=len(fitted),
        held_out_new_items=len(held_out_new),
        mse_new_now=_measure_mse(present, held_out_new),
        mse_new_after=_measure_mse(second, held_out_new),
        mse_without_drift=bundle.record.mse_before_collisions + cost_of_being_unseen,
        sids_changed=float((codes != published).any(axis=1).mean()),
        regrouped=1 - _count_kept_together(published[:, 0], codes[:, 0]) / len(fitted),
    )


def _draw(ids: pl.Series, count: int) -> pl.Series:
    """Choose some ids at random, by a hash, so that the choice can be made a partition at a time."""
    return ids.gather(np.argsort(hash_ids(ids, derive_seed("held out")))[:count])


def _measure_mse(quantizer: Quantizer, vectors: ItemVectors) -> float:
    return float(checked.measure_errors(quantizer, vectors, checked.encode(quantizer, vectors)).mean())


def _count_kept_together(before: Ints, after: Ints) -> int:
    """Count the items that go where most of their old group goes, whatever that code is called after the refit."""
    cells = row_groups(np.column_stack([before, after]))
    largest = np.zeros(int(before.max()) + 1, np.int64)
    np.maximum.at(largest, before, np.bincount(cells)[cells])
    return int(largest.sum())
