"""The directions in which vectors vary."""

import numpy as np

from recsmith.core.arrays import Floats, chunks

_ROWS_AT_ONCE = 1 << 16


def principal_axes(vectors: Floats) -> tuple[Floats, Floats, Floats]:
    """The mean, the sum of squares along each axis from the largest down, and those axes as columns."""
    mean = vectors.mean(axis=0, dtype=np.float64)
    scatter = sum((centred := vectors[rows] - mean).T @ centred for rows in chunks(len(vectors), _ROWS_AT_ONCE))
    squares, axes = np.linalg.eigh(scatter)
    order = np.argsort(-squares)
    return mean, squares[order], axes[:, order]


def spread(vectors: Floats) -> float:
    """The mean squared distance from the mean."""
    mean = vectors.mean(axis=0, dtype=np.float64)
    parts = chunks(len(vectors), 1 << 12)
    return sum(float(np.square(vectors[rows] - mean).sum()) for rows in parts) / len(vectors)
