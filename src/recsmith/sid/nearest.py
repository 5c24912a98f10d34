"""Nearest centroids by blocked matrix products."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from typing import TypeAlias

import numpy as np
from threadpoolctl import ThreadpoolController

from recsmith.core.arrays import Floats, Ints, chunks
from recsmith.core.hashing import hash_vectors

ROWS_AT_ONCE = 256
_CODES_AT_ONCE = 1024
"""A block of distances then fits a core's own cache."""
_DISTANCES_TO_RANK = 1 << 22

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
    """Squared distances to some centroids, each times its weight, as matrix products.

    Without weights, they lack the vector's own squared length, which changes no order.
    """

    def __init__(self, centroids: Floats, weights: Floats | None = None) -> None:
        # Far from the origin, the product would lose the digits that tell centroids apart.
        self._origin = centroids.mean(axis=0)
        self._count = len(centroids)
        width = centroids.shape[1]
        self._blocks = []
        for codes in chunks(len(centroids), _CODES_AT_ONCE):
            block = np.ones((width + 1 + (weights is not None), codes.stop - codes.start), centroids.dtype)
            centred = np.subtract(centroids[codes].T, self._origin[:, None], out=block[:width])
            block[width] = np.einsum("ij,ij->j", centred, centred)
            centred *= -2
            self._blocks.append(block if weights is None else block * weights[codes].astype(block.dtype))

    def _extended(self, vectors: Floats) -> Floats:
        rows = np.ones((len(vectors), len(self._blocks[0])), self._origin.dtype)
        width = vectors.shape[1]
        centred = np.subtract(vectors, self._origin, out=rows[:, :width])
        if rows.shape[1] == width + 2:
            rows[:, -1] = np.einsum("ij,ij->i", centred, centred)
        return rows

    def smallest(self, vectors: Floats, barred: Ints | None = None) -> Ints:
        """For a block of vectors: each one's nearest centroid, other than the one that is `barred` to it."""
        rows = self._extended(vectors)
        everyone = np.arange(len(vectors))
        best = np.empty((len(self._blocks), len(rows)), np.intp)
        least = np.empty(best.shape, rows.dtype)
        space = np.empty(len(rows) * self._blocks[0].shape[1], rows.dtype)
        for number, block in enumerate(self._blocks):
            distances = np.matmul(rows, block, out=space[: len(rows) * block.shape[1]].reshape(len(rows), -1))
            if barred is not None:
                inside = np.flatnonzero(barred // _CODES_AT_ONCE == number)
                distances[inside, barred[inside] % _CODES_AT_ONCE] = np.inf
            least[number] = distances[everyone, distances.argmin(axis=1, out=best[number])]
        winner = least.argmin(axis=0)
        return best[winner, everyone] + winner * _CODES_AT_ONCE

    def ranked(self, vectors: Floats, count: int) -> Ints:
        """Each vector's `count` nearest centroids, nearest first."""
        count = min(count, self._count)
        found = np.empty((len(vectors), count), np.int64)
        for rows in chunks(len(vectors), min(ROWS_AT_ONCE, _DISTANCES_TO_RANK // self._count)):
            extended = self._extended(vectors[rows])
            distances = np.hstack([extended @ block for block in self._blocks])
            best = np.sort(np.argpartition(distances, count - 1, axis=1)[:, :count], axis=1)
            order = np.argsort(np.take_along_axis(distances, best, axis=1), axis=1, kind="stable")
            found[rows] = np.take_along_axis(best, order, axis=1)
        return found

    find_nearest = smallest  # TRANSITIONAL
    rank = ranked  # TRANSITIONAL


class Codebook:
    """Of equal centroids the first is chosen, so that rounding cannot part equal vectors."""

    def __init__(self, centroids: Floats) -> None:
        self.centroids = centroids
        self._distinct = np.sort(np.unique(hash_vectors(centroids), return_index=True)[1])
        self._distances = Distances(centroids[self._distinct])

    def nearest(self, block: Floats) -> Ints:
        return self._distinct[self._distances.smallest(block)]


def encode_residuals(vectors: Floats, codebooks: Sequence[Codebook]) -> Ints:
    """At each level, the code nearest to what the levels before it left."""
    codes = np.empty((len(vectors), len(codebooks)), np.int64)

    def search(rows: slice) -> None:
        residuals = vectors[rows]
        for level, codebook in enumerate(codebooks):
            codes[rows, level] = found = codebook.nearest(residuals)
            residuals = residuals - codebook.centroids[found]

    with block_workers() as for_each_block:
        for_each_block(search, len(vectors))
    return codes


def find_nearest(vectors: Floats, centroids: Floats) -> Ints:
    return encode_residuals(vectors, [Codebook(centroids)])[:, 0]


nearest = find_nearest  # TRANSITIONAL
descend = encode_residuals  # TRANSITIONAL
