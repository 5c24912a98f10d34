"""Nearest centroids by blocked matrix products."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from typing import TypeAlias

import numpy as np
from threadpoolctl import ThreadpoolController

from recsmith.core.arrays import Floats, Ints, chunks
from recsmith.core.hashing import hash_vectors

ROWS_AT_ONCE = 256
_CODES_AT_ONCE = 4096

ForEachBlock: TypeAlias = Callable[[Callable[[slice], None], int], object]


@cache
def _blas() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")


@contextmanager
def block_workers() -> Iterator[ForEachBlock]:
    """Yield a function that does some work on every block of so many rows.

    Each of BLAS's threads takes whole blocks. Left to itself, BLAS would share only the product, and the search for
    the smallest distance would run on one core.
    """
    threads = max((library["num_threads"] for library in _blas().info()), default=1)
    with _blas().limit(limits=1), ThreadPoolExecutor(threads) as pool:
        yield lambda work, rows: list(pool.map(work, chunks(rows, ROWS_AT_ONCE)))


class Distances:
    """Squared distances to some centroids, each times its weight, as one matrix product."""

    def __init__(self, centroids: Floats, weights: Floats | None = None) -> None:
        # Far from the origin, the product would lose the digits that tell centroids apart.
        self._origin = centroids.mean(axis=0)
        centred = centroids - self._origin
        self._matrix = np.column_stack(
            [-2 * centred, np.einsum("ij,ij->i", centred, centred), np.ones(len(centred), centred.dtype)]
        )
        if weights is not None:
            self._matrix *= weights[:, None].astype(centred.dtype)

    def _extended(self, vectors: Floats) -> Floats:
        rows = np.ones((len(vectors), self._matrix.shape[1]), self._matrix.dtype)
        centred = np.subtract(vectors, self._origin, out=rows[:, :-2])
        rows[:, -1] = np.einsum("ij,ij->i", centred, centred)
        return rows

    def smallest(self, vectors: Floats, barred: Ints | None = None) -> Ints:
        """For a block of vectors: each one's nearest centroid, other than the one that is `barred` to it."""
        rows, everyone = self._extended(vectors), np.arange(len(vectors))
        codes, least = np.zeros(len(rows), np.int64), np.full(len(rows), np.inf, rows.dtype)
        for columns in chunks(len(self._matrix), _CODES_AT_ONCE):
            distances = rows @ self._matrix[columns].T
            if barred is not None:
                inside = np.flatnonzero((barred >= columns.start) & (barred < columns.stop))
                distances[inside, barred[inside] - columns.start] = np.inf
            best = distances.argmin(axis=1)
            found = distances[everyone, best]
            np.copyto(codes, best + columns.start, where=found < least)
            np.minimum(least, found, out=least)
        return codes

    def ranked(self, vectors: Floats, count: int) -> Ints:
        """Each vector's `count` nearest centroids, nearest first."""
        count = min(count, len(self._matrix))
        found = np.empty((len(vectors), count), np.int64)
        for rows in chunks(len(vectors), ROWS_AT_ONCE):
            distances = self._extended(vectors[rows]) @ self._matrix.T
            best = np.sort(np.argpartition(distances, count - 1, axis=1)[:, :count], axis=1)
            order = np.argsort(np.take_along_axis(distances, best, axis=1), axis=1, kind="stable")
            found[rows] = np.take_along_axis(best, order, axis=1)
        return found


def nearest(vectors: Floats, centroids: Floats) -> Ints:
    """Of equal centroids the first is chosen, so that rounding cannot part equal vectors."""
    distinct = np.sort(np.unique(hash_vectors(centroids), return_index=True)[1])
    distances, codes = Distances(centroids[distinct]), np.empty(len(vectors), np.int64)

    def search(rows: slice) -> None:
        codes[rows] = distinct[distances.smallest(vectors[rows])]

    with block_workers() as for_each_block:
        for_each_block(search, len(vectors))
    return codes
