"""k-means by Hartigan's method, a slice of the vectors at a time.

Lloyd's method compares a vector with a centroid that the vector itself has pulled close, so with many small clusters
it soon stops moving. Hartigan's moves a vector whenever that lowers the total error, and centroids follow after
every slice. Three such passes do better than ten of Lloyd's.
"""

import math

import numpy as np
from scipy import sparse

from recsmith.core.arrays import Floats, Ints, chunks
from recsmith.core.hashing import hash_vectors
from recsmith.sid.nearest import BLOCK_ROWS, Distances, ForEachBlock, start_block_workers

_SLICES_PER_PASS = 24
_MIN_RELATIVE_GAIN = 0.001
"""A pass that lowers the error by less is the last."""
_SEEDING_POINTS_PER_CLUSTER = 4
_MIN_SEEDING_POINTS = 2048
_ROWS_PER_CHUNK = 1 << 13
_VALUES_IN_CACHE = 1 << 17
_UNASSIGNED = -1


def average_by_group(vectors: Floats, groups: Ints, count: int) -> Floats:
    """Compute the mean vector of each of `count` groups, given each vector's group. An empty group's is zero."""
    sizes = np.maximum(np.bincount(groups, minlength=count), 1).astype(vectors.dtype)
    return _sum_by_group(vectors, groups, count) / sizes[:, None]


def _sum_by_group(vectors: Floats, groups: Ints, count: int) -> Floats:
    # A (groups, vectors) matrix with a single 1 in each column.
    ones = np.ones(len(groups), vectors.dtype)
    column_starts = np.arange(len(groups) + 1)
    membership = sparse.csc_array((ones, groups, column_starts), shape=(count, len(groups)))
    return membership @ vectors


def fit_kmeans(vectors: Floats, count: int, rounds: int, seed: int, start: Ints | None = None) -> Floats:
    """Cluster vectors. The result does not depend on their order.

    Args:
        vectors: (vectors, width).
        count: How many centroids to return. With fewer distinct vectors than that, some centroids are repeated.
        rounds: The most passes over the vectors.
        seed: Decides the first centroids, and the order of the passes.
        start: Each vector's cluster to begin with. By default, k-means++ chooses the first centroids.
    """
    # Equal vectors become one point with a weight. The points are in hash order, which is a shuffle.
    _, distinct, copies = np.unique(hash_vectors(vectors, seed), return_index=True, return_counts=True)
    if len(distinct) <= count:
        return vectors[np.resize(distinct, count)]
    points = vectors[distinct]
    origin = points.mean(axis=0, dtype=np.float64).astype(points.dtype)
    points -= origin

    clusters = _Clusters(points, copies, count)
    if start is None:
        sample = points[: max(_SEEDING_POINTS_PER_CLUSTER * count, _MIN_SEEDING_POINTS)]
        clusters.assign(_choose_first_centroids(sample, count, seed), np.arange(count))
    else:
        clusters.assign(np.arange(len(points)), start[distinct])

    slice_rows = _choose_slice_rows(len(points))
    previous_error = math.inf
    with start_block_workers() as for_each_block:
        for _ in range(rounds):
            for rows in chunks(len(points), slice_rows):
                clusters.improve(rows, for_each_block)
            errors = clusters.compute_errors()
            clusters.refill_empty(errors)
            error = float(errors.sum())
            if error > (1 - _MIN_RELATIVE_GAIN) * previous_error:
                break
            previous_error = error
    return clusters.centroids + origin


def _choose_slice_rows(points: int) -> int:
    rows = max(points // _SLICES_PER_PASS, 1)
    if rows <= BLOCK_ROWS:
        return rows
    two_blocks = 2 * BLOCK_ROWS  # whole blocks, and an even number of them, keep the cores equally busy
    return two_blocks * math.ceil(rows / two_blocks)


def _choose_first_centroids(points: Floats, count: int, seed: int) -> Ints:
    """Choose `count` points by k-means++: a point's chance follows its squared distance from those chosen so far.

    They are drawn in batches, each a quarter as large as all before it, so that there are few searches.
    """
    random = np.random.default_rng(seed)
    batches = [np.zeros(1, np.int64)]
    chosen_count = 1
    squared_distances = np.full(len(points), np.inf)
    while chosen_count < count:
        newest = points[batches[-1]]
        to_newest = _measure_to_nearest(points, newest)
        squared_distances = np.clip(to_newest, 1e-30, squared_distances)
        # The smallest of these keys are a sample without replacement, weighted by the squared distances.
        keys = random.exponential(size=len(points)) / squared_distances
        keys[np.concatenate(batches)] = np.inf
        size = min(max(chosen_count // 4, 1), count - chosen_count)
        batches.append(np.argpartition(keys, size - 1)[:size])
        chosen_count += size
    return np.concatenate(batches)


def _measure_to_nearest(points: Floats, centroids: Floats) -> Floats:
    """Compute each centred point's squared distance from the nearest of a few centroids, too few to repay threads."""
    half_norms = np.square(centroids).sum(axis=1) / 2
    parts = []
    for rows in chunks(len(points), _VALUES_IN_CACHE // max(centroids.shape)):
        closeness = points[rows] @ centroids.T
        closeness -= half_norms
        differences = centroids[closeness.argmax(axis=1)]
        differences -= points[rows]
        parts.append(np.square(differences, out=differences).sum(axis=1))
    return np.concatenate(parts)


class _Clusters:
    """An assignment of weighted points to clusters, with running sums that keep the centroids up to date."""

    def __init__(self, points: Floats, weights: Ints, count: int) -> None:
        self._points = points
        self._weights = weights.astype(np.float64)
        self._assignments = np.full(len(points), _UNASSIGNED)
        self._sums = np.zeros((count, points.shape[1]))
        self._sizes = np.zeros(count)
        self.centroids = np.zeros(self._sums.shape, points.dtype)

    def assign(self, rows: Ints, clusters: Ints) -> None:
        """Move the points in these rows to these clusters."""
        # Each point is added to its new cluster and, with its weight negated, to the one that it leaves.
        leaving = rows[self._assignments[rows] != _UNASSIGNED]
        change_rows = np.concatenate([rows, leaving])
        change_weights = np.concatenate([self._weights[rows], -self._weights[leaving]])
        change_clusters = np.concatenate([clusters, self._assignments[leaving]])
        changed, groups = np.unique(change_clusters, return_inverse=True)
        weighted_points = self._points[change_rows] * change_weights[:, None]
        self._sums[changed] += _sum_by_group(weighted_points, groups, len(changed))
        self._sizes[changed] += np.bincount(groups, change_weights)
        self._assignments[rows] = clusters
        not_empty = changed[self._sizes[changed] > 0]
        self.centroids[not_empty] = self._sums[not_empty] / self._sizes[not_empty, None]

    def improve(self, rows: slice, for_each_block: ForEachBlock) -> None:
        """Move each of these points to the cluster where it adds the least error, if that is less than it adds now.

        At a squared distance d from a cluster of size n, a point adds an error of `d n / (n + weight)` by joining it,
        and removes `d n / (n - weight)` by leaving it.
        """
        points = self._points[rows]
        weights = self._weights[rows]
        current = self._assignments[rows]
        sizes = np.maximum(self._sizes, 1)
        joining_costs = Distances(self.centroids, weights=sizes / (sizes + 1))
        best = np.empty(len(points), np.int64)

        def search_block(block: slice) -> None:
            best[block] = joining_costs.find_nearest(points[block], barred=current[block])

        for_each_block(search_block, len(points))
        size_left_behind = sizes[current] - weights
        error_added = self._compute_squared_distances(points, best) * sizes[best] / (sizes[best] + weights)
        error_removed = (
            self._compute_squared_distances(points, current) * sizes[current] / np.maximum(size_left_behind, 1)
        )
        gains = (size_left_behind > 0) & (best != current) & (error_added < error_removed)
        moving = np.flatnonzero((current == _UNASSIGNED) | gains)
        if len(moving):
            self.assign(rows.start + moving, best[moving])

    def compute_errors(self) -> Floats:
        """Compute each point's weighted squared distance from its centroid."""
        squared_distances = [
            self._compute_squared_distances(self._points[rows], self._assignments[rows])
            for rows in chunks(len(self._points), _ROWS_PER_CHUNK)
        ]
        return self._weights * np.concatenate(squared_distances)

    def refill_empty(self, errors: Floats) -> None:
        """Restart each empty cluster from one of the points with the largest errors."""
        empty = np.flatnonzero(self._sizes == 0)
        if len(empty):
            worst_first = np.argsort(-errors, kind="stable")
            self.assign(worst_first[: len(empty)], empty)

    def _compute_squared_distances(self, points: Floats, clusters: Ints) -> Floats:
        differences = points - self.centroids[clusters]
        return np.einsum("ij,ij->i", differences, differences)
