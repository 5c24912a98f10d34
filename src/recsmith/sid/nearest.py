"""Exact nearest-centroid search, by matrix products in blocks that fit a core's cache."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from typing import TypeAlias

import numpy as np
from threadpoolctl import ThreadpoolController

from recsmith.core.arrays import Floats, Ints, chunks
from recsmith.core.hashing import hash_vectors

BLOCK_ROWS = 256
_BLOCK_CENTROIDS = 1024
_MAX_DISTANCES_TO_RANK = 1 << 19
_GROUP_SIZE = 16

ForEachBlock: TypeAlias = Callable[[Callable[[slice], None], int], None]
"""Given a function of a slice of rows, and the number of rows: calls it on every block of them, in parallel."""


@cache
def _find_blas() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")


@contextmanager
def start_block_workers() -> Iterator[ForEachBlock]:
    """Use as many threads as BLAS has, but give each one whole blocks, with BLAS on one thread meanwhile.

    Left to itself, BLAS would parallelise only the product, and the search for the minimum would run on one core.
    """
    blas = _find_blas()
    threads = max((library["num_threads"] for library in blas.info()), default=1)
    with blas.limit(limits=1), ThreadPoolExecutor(threads) as pool:

        def for_each_block(work: Callable[[slice], None], rows: int) -> None:
            apply = map if threads == 1 or rows <= BLOCK_ROWS else pool.map  # a hand-over may take longer than a block
            list(apply(work, chunks(rows, BLOCK_ROWS)))  # waits for every block, and raises what it raised

        yield for_each_block


class Distances:
    """Compares vectors with fixed centroids by squared Euclidean distance, each centroid's times its weight if given.

    The distance from x to c is `-2 x.c + |c|^2 + |x|^2`: the dot product of `[x, 1, |x|^2]` with `[-2c, |c|^2, 1]`.
    So one matrix product gives a whole block of them. Without weights the last term changes no order, and is left out.
    """

    def __init__(self, centroids: Floats, weights: Floats | None = None) -> None:
        # Both sides are centred: far from the origin, the product would lose the digits that tell centroids apart.
        self._origin = centroids.mean(axis=0)
        self._count = len(centroids)
        self._width = centroids.shape[1]
        self._is_weighted = weights is not None
        self._extended_width = self._width + (2 if self._is_weighted else 1)
        self._blocks: list[Floats] = []
        for part in chunks(len(centroids), _BLOCK_CENTROIDS):
            block = self._extend_centroids(centroids[part])
            if weights is not None:
                block *= weights[part].astype(block.dtype)
            self._blocks.append(block)

    def find_nearest(self, vectors: Floats, barred: Ints | None = None) -> Ints:
        """Find the nearest centroid to each of one block of vectors, other than the one `barred` to it."""
        extended = self._extend_vectors(vectors)
        all_rows = np.arange(len(vectors))
        nearest_by_block = np.empty((len(self._blocks), len(vectors)), np.intp)
        distance_by_block = np.empty(nearest_by_block.shape, extended.dtype)
        buffer = np.empty(len(vectors) * self._blocks[0].shape[1], extended.dtype)  # reused, so it stays in cache
        for number, block in enumerate(self._blocks):
            distances = buffer[: len(vectors) * block.shape[1]].reshape(len(vectors), -1)
            np.matmul(extended, block, out=distances)
            if barred is not None:
                barred_here = np.flatnonzero(barred // _BLOCK_CENTROIDS == number)
                distances[barred_here, barred[barred_here] % _BLOCK_CENTROIDS] = np.inf
            distances.argmin(axis=1, out=nearest_by_block[number])
            distance_by_block[number] = distances[all_rows, nearest_by_block[number]]
        best_block = distance_by_block.argmin(axis=0)
        return best_block * _BLOCK_CENTROIDS + nearest_by_block[best_block, all_rows]

    def rank(self, vectors: Floats, count: int) -> Ints:
        """Find each vector's `count` nearest centroids, nearest first, as (vectors, count)."""
        count = min(count, self._count)
        ranked = np.empty((len(vectors), count), np.int64)
        centroids = np.hstack(self._blocks)

        def rank_block(rows: slice) -> None:
            extended = self._extend_vectors(vectors[rows])
            for part in chunks(len(extended), _MAX_DISTANCES_TO_RANK // self._count):
                ranked[rows][part] = _rank_least(extended[part] @ centroids, count)

        with start_block_workers() as for_each_block:
            for_each_block(rank_block, len(vectors))
        return ranked

    def _extend_centroids(self, centroids: Floats) -> Floats:
        """Return `[-2c, |c|^2, 1]` for each centroid, as columns."""
        columns = np.ones((self._extended_width, len(centroids)), centroids.dtype)
        centred = np.subtract(centroids.T, self._origin[:, None], out=columns[: self._width])
        columns[self._width] = np.einsum("ij,ij->j", centred, centred)
        centred *= -2
        return columns

    def _extend_vectors(self, vectors: Floats) -> Floats:
        """Return `[x, 1, |x|^2]` for each vector, as rows."""
        rows = np.ones((len(vectors), self._extended_width), self._origin.dtype)
        centred = np.subtract(vectors, self._origin, out=rows[:, : self._width])
        if self._is_weighted:
            rows[:, -1] = np.einsum("ij,ij->i", centred, centred)
        return rows


def _rank_least(distances: Floats, count: int) -> Ints:
    """Find the columns of each row's `count` least distances, least first."""
    shortlist = _make_shortlist(distances, count)
    best = np.argpartition(np.take_along_axis(distances, shortlist, axis=1), count - 1, axis=1)[:, :count]
    least = np.sort(np.take_along_axis(shortlist, best, axis=1), axis=1)  # so that the stable sort breaks ties by index
    order = np.argsort(np.take_along_axis(distances, least, axis=1), axis=1, kind="stable")
    return np.take_along_axis(least, order, axis=1)


def _make_shortlist(distances: Floats, count: int) -> Ints:
    """Find some columns of each row that include its `count` least.

    Those lie in the `count` groups of columns with the least minima, and a minimum costs far less than a partition.
    """
    rows, size = distances.shape
    groups = size // _GROUP_SIZE
    if 2 * count > groups:
        return np.broadcast_to(np.arange(size), distances.shape)
    grouped = groups * _GROUP_SIZE
    minima = distances[:, :grouped].reshape(rows, _GROUP_SIZE, groups).min(axis=1)
    best_groups = np.argpartition(minima, count - 1, axis=1)[:, :count]
    members = best_groups[:, :, None] + np.arange(0, grouped, groups)
    ungrouped = np.broadcast_to(np.arange(grouped, size), (rows, size - grouped))
    return np.hstack([members.reshape(rows, -1), ungrouped])


class Codebook:
    """Centroids that are ready to be searched.

    Of equal centroids only the first is ever chosen, so that rounding cannot give equal vectors different codes.
    """

    def __init__(self, centroids: Floats) -> None:
        self.centroids = centroids
        _, first_copies = np.unique(hash_vectors(centroids), return_index=True)
        self._distinct_codes = np.sort(first_copies)
        self._distances = Distances(centroids[self._distinct_codes])

    def find_nearest(self, vectors: Floats) -> Ints:
        """Find the code of the nearest centroid to each of one block of vectors."""
        return self._distinct_codes[self._distances.find_nearest(vectors)]


def encode_residuals(vectors: Floats, codebooks: Sequence[Codebook]) -> Ints:
    """Quantize residually: each level's code is the nearest to what the levels before it left over.

    Returns:
        The codes, as (vectors, levels).
    """
    codes = np.empty((len(vectors), len(codebooks)), np.int64)

    def encode_block(rows: slice) -> None:
        residuals = vectors[rows]
        for level, codebook in enumerate(codebooks):
            level_codes = codebook.find_nearest(residuals)
            codes[rows, level] = level_codes
            residuals = residuals - codebook.centroids[level_codes]

    with start_block_workers() as for_each_block:
        for_each_block(encode_block, len(vectors))
    return codes


def find_nearest(vectors: Floats, centroids: Floats) -> Ints:
    """Find the index of each vector's nearest centroid."""
    return encode_residuals(vectors, [Codebook(centroids)])[:, 0]
