"""Whether new items are like those that a quantizer was fitted on, and what fitting it again would change."""

from typing import Any

import numpy as np
import polars as pl

from recsmith.core.arrays import NO_ITEM, Ints, row_groups
from recsmith.core.catalogue import indices_in
from recsmith.core.hashing import derive_seed, hash_ids
from recsmith.core.item_vectors import ItemVectors
from recsmith.core.pairs import Relations
from recsmith.sid.appending import Appended
from recsmith.sid.bundle import BuildRecord
from recsmith.sid.encoded import Encoded
from recsmith.sid.quantizers.base import BuiltInQuantizer

_DRAWS = 40
_HELD_OUT_SHARE = 0.05
_MOST_HELD_OUT = 2_000


def drift(record: BuildRecord, old: Ints, new: Ints, mse_new: float) -> dict[str, Any]:
    """The shift is the share of new items that would have to change their first code to be spread like the old.

    `old` and `new` count the items of each first code.
    """
    shares = old / old.sum()
    added = int(new.sum())

    def shift(counts: Ints) -> float:
        return float(np.abs(counts / added - shares).sum() / 2)

    random = np.random.default_rng(derive_seed("drift", record.seed))
    return {
        "mse_new": mse_new,
        "mse_at_build": record.mse_before_collisions,
        "first_code_shift": shift(new),
        "first_code_shift_by_chance": max(shift(random.multinomial(added, shares)) for _ in range(_DRAWS)),
    }


def refit(appended: Appended, relations: Relations | None) -> dict[str, Any] | None:
    """Fit a second quantizer to today's items, and throw it away. None where that cannot be done.

    A quantizer flatters the vectors that it was fitted on, so some items are held out of this fit. The new ones
    show what a refit would gain. The old ones show how much error an item gains merely by being unseen.
    """
    bundle = appended.bundle
    new = appended.new
    present = appended.bundle.quantizer
    if not isinstance(present, BuiltInQuantizer) or (present.learns_from_pairs and relations is None):
        return None
    sample = bundle.sample
    old = sample.take(np.flatnonzero(indices_in(new.vectors.ids, sample.ids) == NO_ITEM))
    held_old = _drawn(old, min(round(_HELD_OUT_SHARE * len(old)), _MOST_HELD_OUT))
    held_new = _drawn(new.vectors, min(max(len(new.vectors) // 4, 1), _MOST_HELD_OUT))
    if not len(held_old):
        return None
    fitted = np.flatnonzero(indices_in(pl.concat([held_old.ids, held_new.ids]), sample.ids) == NO_ITEM)
    second = type(present)(present.levels, present.seed, **present.settings.model_dump())
    refitted = Encoded.by_fitting(sample.take(fitted), second, len(fitted), relations)
    codes = refitted.table.codes
    published = bundle.table.without_suffix().codes[fitted]
    seen = refitted.errors[indices_in(new.vectors.ids, refitted.table.ids) == NO_ITEM].mean()
    penalty = max(0.0, float(Encoded.by(held_old, second).errors.mean() - seen))
    return {
        "items": len(fitted),
        "held_out_new_items": len(held_new),
        "mse_new_now": float(Encoded.by(held_new, present).errors.mean()),
        "mse_new_after": float(Encoded.by(held_new, second).errors.mean()),
        "mse_without_drift": bundle.record.mse_before_collisions + penalty,
        "sids_changed": float((codes != published).any(axis=1).mean()),
        "regrouped": 1 - _kept_together(published[:, 0], codes[:, 0]) / len(fitted),
    }


def _drawn(vectors: ItemVectors, count: int) -> ItemVectors:
    return vectors.take(np.sort(np.argsort(hash_ids(vectors.ids, derive_seed("held out")))[:count]))


def _kept_together(before: Ints, after: Ints) -> int:
    """How many items go where most of their old group goes, whatever that code is now called."""
    cells = row_groups(np.column_stack([before, after]))
    largest = np.zeros(int(before.max()) + 1, np.int64)
    np.maximum.at(largest, before, np.bincount(cells)[cells])
    return int(largest.sum())
