"""Frozen negatives: the same for every model, on every machine.

Each user has an endless stream of uniform draws, keyed by the seed and the user's raw id. The negatives are
the first distinct draws that the user never touched, which is a uniform sample without replacement.
"""

import numpy as np
import polars as pl

from recsmith.core.arrays import NO_ITEM, Ints, Ragged, chunks, sort_unique
from recsmith.core.hashing import derive_seed, hash_ids, mix
from recsmith.core.kernels import kernel

_CELLS_IN_CACHE = 1 << 15


def draw_negatives(users: pl.Series, touched: Ragged, items: int, count: int, seed: int) -> Ints:
    """`count` distinct untouched items a user. A user with fewer gets them all, then `NO_ITEM`."""
    keys = hash_ids(users, derive_seed("negatives", seed))
    distinct = sort_unique(touched.rows * items + touched.values)
    available = items - np.bincount(distinct // items, minlength=len(users))
    negatives = np.full((len(users), min(count, items)), NO_ITEM, dtype=np.int32)
    for user in np.flatnonzero(available <= count).tolist():
        negatives[user, : available[user]] = np.setdiff1d(np.arange(items), touched[user])

    pending = np.flatnonzero(available > count)
    draws = count + count // 8 + 8
    while len(pending):
        for part in chunks(len(pending), _CELLS_IN_CACHE // draws):
            rows = pending[part]
            numbers = mix(np.add.outer(keys[rows], np.arange(draws, dtype=np.uint64)))
            numbers -= numbers // np.uint64(items) * np.uint64(items)  # NumPy vectorises `//`, but not `%`
            _take_untouched(numbers.view(np.int64), rows, touched.values, touched.offsets, negatives)
        pending = pending[negatives[pending, -1] == NO_ITEM]
        draws = draws * 2
    return negatives


@kernel
def _take_untouched(draws: Ints, users: Ints, touched: Ints, offsets: Ints, negatives: Ints) -> None:
    """Fill each user's row of `negatives` with the first of their draws that are new, as far as those go."""
    for row, user in enumerate(users):
        own = touched[offsets[user] : offsets[user + 1]]
        size = 1
        while size < 8 * (len(own) + negatives.shape[1]):
            size *= 2
        table = np.full(size, NO_ITEM, np.int32)  # a hash set with open addressing, which stays nearly empty
        found = 0
        for number in range(-len(own), draws.shape[1]):
            item = own[number] if number < 0 else draws[row, number]
            slot = item & (size - 1)
            while table[slot] != NO_ITEM and table[slot] != item:
                slot = (slot + 1) & (size - 1)
            if number >= 0 and table[slot] == NO_ITEM:
                negatives[user, found] = item
                found += 1
                if found == negatives.shape[1]:
                    break
            table[slot] = item
