"""k-means by Hartigan's rule, a slice of the vectors at a time.

Lloyd's method compares a vector with a centroid that the vector itself has pulled close, so with many small clusters
it soon stops moving. Hartigan's rule moves a vector whenever that lowers the total error, and centroids follow after
every slice. Three such passes do better than ten of Lloyd's.
"""

import math

import numpy as np
from scipy import sparse

from recsmith.core.arrays import Floats, Ints, chunks
from recsmith.core.hashing import hash_vectors
from recsmith.sid.nearest import ROWS_AT_ONCE, Distances, ForEachBlock, block_workers, find_nearest

_SLICES = 24
_SMALLEST_GAIN = 0.001
_START_SAMPLE = 4
_UNPLACED = -1


def group_sums(vectors: Floats, groups: Ints, count: int) -> Floats:
    members = np.ones(len(groups), vectors.dtype), groups, np.arange(len(groups) + 1)
    return sparse.csc_array(members, shape=(count, len(groups))) @ vectors


def average_by_group(vectors: Floats, groups: Ints, count: int) -> Floats:
    """The mean of each group's vectors; zero for an empty group."""
    sizes = np.maximum(np.bincount(groups, minlength=count), 1).astype(vectors.dtype)
    return group_sums(vectors, groups, count) / sizes[:, None]


def fit_kmeans(vectors: Floats, count: int, rounds: int, seed: int, start: Ints | None = None) -> Floats:
    """`count` centroids, whatever the order of the rows. With fewer distinct vectors than that, some are repeated.

    `start` gives each vector's cluster to begin with.
    """
    _, distinct, copies = np.unique(hash_vectors(vectors, seed), return_index=True, return_counts=True)
    if len(distinct) <= count:
        return vectors[np.resize(distinct, count)]
    # Equal vectors move as one. Hash order is a shuffle, so the first ones are a random sample.
    points = vectors[distinct]
    origin = points.mean(axis=0, dtype=np.float64).astype(points.dtype)
    points -= origin
    clusters = _Clusters(points, copies, count)
    if start is None:
        clusters.move(_far_apart(points[: max(_START_SAMPLE * count, 2048)], count, seed), np.arange(count))
    else:
        clusters.move(np.arange(len(points)), start[distinct])
    size = max(len(points) // _SLICES, 1)
    if size > ROWS_AT_ONCE:  # whole blocks, and an even number of them, keep the cores equally busy
        size = 2 * ROWS_AT_ONCE * math.ceil(size / (2 * ROWS_AT_ONCE))
    error = math.inf
    with block_workers() as for_each_block:
        for _ in range(rounds):
            for rows in chunks(len(points), size):
                clusters.improve(rows, for_each_block)
            error, before = clusters.refill(), error
            if error > (1 - _SMALLEST_GAIN) * before:
                break
    return clusters.centroids + origin


def _far_apart(points: Floats, count: int, seed: int) -> Ints:
    """k-means++, in growing batches: a point's chance follows its squared distance from those chosen so far."""
    random = np.random.default_rng(seed)
    chosen = [np.zeros(1, np.int64)]
    gaps = np.full(len(points), np.inf)
    taken = 1
    while taken < count:
        newest = points[chosen[-1]]
        gaps = np.clip(np.square(points - newest[find_nearest(points, newest)]).sum(axis=1), 1e-30, gaps)
        waits = random.exponential(size=len(points)) / gaps
        waits[np.concatenate(chosen)] = np.inf
        size = min(max(taken // 4, 1), count - taken)
        chosen.append(np.argpartition(waits, size - 1)[:size])
        taken += size
    return np.concatenate(chosen)


class _Clusters:
    def __init__(self, points: Floats, copies: Ints, count: int) -> None:
        self._points = points
        self._copies = copies.astype(np.float64)
        self._of_point = np.full(len(points), _UNPLACED)
        self._sums = np.zeros((count, points.shape[1]))
        self._sizes = np.zeros(count)
        self.centroids = np.zeros(self._sums.shape, points.dtype)

    def move(self, points: Ints, targets: Ints) -> None:
        placed = self._of_point[points] != _UNPLACED
        rows = np.concatenate([points, points[placed]])
        weights = np.concatenate([self._copies[points], -self._copies[points[placed]]])
        touched, place = np.unique(np.concatenate([targets, self._of_point[points[placed]]]), return_inverse=True)
        self._sums[touched] += group_sums(self._points[rows] * weights[:, None], place, len(touched))
        self._sizes[touched] += np.bincount(place, weights)
        self._of_point[points] = targets
        filled = touched[self._sizes[touched] > 0]
        self.centroids[filled] = self._sums[filled] / self._sizes[filled, None]

    def improve(self, rows: slice, for_each_block: ForEachBlock) -> None:
        """Move each of these points to where it adds the least error, if that is less than it adds now."""
        points = self._points[rows]
        own = self._of_point[rows]
        copies = self._copies[rows]
        sizes = np.maximum(self._sizes, 1)
        distances = Distances(self.centroids, sizes / (sizes + 1))
        best = np.empty(len(points), np.int64)

        def search(block: slice) -> None:
            best[block] = distances.smallest(points[block], own[block])

        for_each_block(search, len(points))
        joining = self._squared_gaps(points, best) * sizes[best] / (sizes[best] + copies)
        others = sizes[own] - copies
        leaving = self._squared_gaps(points, own) * sizes[own] / np.maximum(others, 1)
        moving = np.flatnonzero((own == _UNPLACED) | ((others > 0) & (best != own) & (joining < leaving)))
        if len(moving):
            self.move(moving + rows.start, best[moving])

    def refill(self) -> float:
        """Start each empty cluster again where the error is largest. Returns the total error."""
        parts = chunks(len(self._points), 1 << 13)
        errors = self._copies * np.concatenate([self._squared_gaps(self._points[r], self._of_point[r]) for r in parts])
        if len(empty := np.flatnonzero(self._sizes == 0)):
            self.move(np.argsort(-errors, kind="stable")[: len(empty)], empty)
        return float(errors.sum())

    def _squared_gaps(self, points: Floats, clusters: Ints) -> Floats:
        gaps = points - self.centroids[clusters]
        return np.einsum("ij,ij->i", gaps, gaps)


kmeans = fit_kmeans  # TRANSITIONAL
group_means = average_by_group  # TRANSITIONAL
