"""Frozen negatives: the same for every model, on every machine.

Each user has an endless stream of uniform draws, keyed by the seed and the user's raw id. The negatives are
the first distinct draws that the user never touched, which is a uniform sample without replacement.
"""

import numpy as np
import polars as pl

from recsmith.core.arrays import NO_ITEM, Ints, Ragged, chunks, sort_unique
from recsmith.core.hashing import Hashes, derive_seed, hash_ids, mix

_CELLS_IN_CACHE = 1 << 16


def draw_negatives(users: pl.Series, touched: Ragged, items: int, count: int, seed: int) -> Ints:
    """`count` distinct untouched items a user. A user with fewer gets them all, then `NO_ITEM`."""
    keys = hash_ids(users, derive_seed("negatives", seed))
    distinct = sort_unique(touched.rows * items + touched.values)
    available = items - np.bincount(distinct // items, minlength=len(users))
    negatives = np.full((len(users), min(count, items)), NO_ITEM, dtype=np.int32)
    for user in np.flatnonzero(available <= count).tolist():
        negatives[user, : available[user]] = np.setdiff1d(np.arange(items), touched[user])

    pending = np.flatnonzero(available > count)
    draws = count + count // 4 + 8
    while len(pending):
        enough = np.zeros(len(pending), dtype=np.bool_)
        for part in chunks(len(pending), _CELLS_IN_CACHE // draws):
            rows = pending[part]
            enough[part], found = _first_untouched(keys[rows], touched.take(rows), items, count, draws)
            negatives[rows[enough[part]]] = found
        pending = pending[~enough]
        draws = draws * 2
    return negatives


def _first_untouched(keys: Hashes, touched: Ragged, items: int, count: int, draws: int) -> tuple[np.ndarray, Ints]:
    """Which users find `count` negatives within `draws` draws, and those users' negatives."""
    stream = (mix(np.add.outer(keys, np.arange(draws, dtype=np.uint64))) % np.uint64(items)).astype(np.int64)
    # With the touched items placed first, a draw is new exactly when it is its value's first occurrence.
    values = np.concatenate([touched.padded(), stream], axis=1)
    bits = values.shape[1].bit_length()
    ordered = np.sort((values << bits) | np.arange(values.shape[1]), axis=1)
    rows, places = np.nonzero((ordered[:, 1:] >> bits) == (ordered[:, :-1] >> bits))
    new = np.ones(values.shape, dtype=np.bool_)
    new[rows, ordered[rows, places + 1] & ((1 << bits) - 1)] = False
    new = new[:, -draws:]
    seen_so_far = np.cumsum(new, axis=1, dtype=np.int32)
    enough = seen_so_far[:, -1] >= count
    return enough, stream[new & (seen_so_far <= count) & enough[:, None]].reshape(-1, count)
