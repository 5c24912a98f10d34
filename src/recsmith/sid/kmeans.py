"""Nearest centroids by blocked matrix products, and k-means on top of them."""

import numpy as np
from scipy import sparse

from recsmith.core.arrays import Floats, Ints, chunks

_DISTANCES_AT_ONCE = 1 << 20


def closeness(vectors: Floats, centroids: Floats) -> Floats:
    """Larger for nearer centroids: minus half the squared distance, but for a constant in each row."""
    return vectors @ centroids.T - 0.5 * np.square(centroids).sum(axis=1)


def nearest(vectors: Floats, centroids: Floats) -> Ints:
    codes = np.empty(len(vectors), dtype=np.int64)
    for rows in chunks(len(vectors), _DISTANCES_AT_ONCE // len(centroids)):
        codes[rows] = closeness(vectors[rows], centroids).argmax(axis=1)
    return codes


def group_means(vectors: Floats, groups: Ints, count: int) -> Floats:
    """The mean of each group's vectors; zero for an empty group."""
    shares = (1 / np.bincount(groups, minlength=count)[groups]).astype(vectors.dtype)
    return sparse.csr_array((shares, (groups, np.arange(len(groups)))), shape=(count, len(groups))) @ vectors


def kmeans(vectors: Floats, count: int, rounds: int, random: np.random.Generator) -> Floats:
    """`count` centroids by Lloyd's method. With fewer distinct vectors than that, some are repeated."""
    distinct = np.unique(vectors, axis=0)  # also sorted, so the start does not depend on the order of rows
    centroids = distinct[np.resize(random.permutation(len(distinct)), count)]
    if len(distinct) <= count:
        return centroids
    for _ in range(rounds):
        codes = nearest(vectors, centroids)
        centroids = group_means(vectors, codes, count)
        unused = np.flatnonzero(np.bincount(codes, minlength=count) == 0)
        if len(unused):  # an unused code starts again where the error is largest
            errors = np.square(vectors - centroids[codes]).sum(axis=1)
            centroids[unused] = vectors[np.argsort(-errors, kind="stable")[: len(unused)]]
    return centroids
