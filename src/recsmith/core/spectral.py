"""Item vectors from co-occurrence alone: a spectral embedding of the graph of items that go together."""

import numpy as np
from scipy import sparse

from recsmith.core.arrays import Floats
from recsmith.core.hashing import derive_seed
from recsmith.core.pairs import Pairs

_POWER_ITERATIONS = 8
_SPARE_DIRECTIONS = 10
_TINY = 1e-12


def embed_pairs(pairs: Pairs, items: int, dim: int, seed: int, iterations: int = _POWER_ITERATIONS) -> Floats:
    """Give each item a vector of unit length, or of zeros if it is in no pair. `pairs` must hold both directions.

    The columns approximate the leading eigenvectors of the normalised counts, each scaled by its eigenvalue. Every
    degree is raised by the mean degree, or each small island of items would take an eigenvector to itself.
    """
    counts = sparse.csr_array((pairs.counts.astype(np.float64), (pairs.first, pairs.second)), shape=(items, items))
    degrees = counts.sum(axis=1)
    scaling = sparse.diags_array((degrees + max(degrees.mean(), _TINY)) ** -0.5)
    graph = scaling @ counts @ scaling

    # Subspace iteration. Adding the identity makes the largest eigenvalues, and not the most negative, lead.
    random = np.random.default_rng(derive_seed("spectral", seed))
    basis = random.normal(size=(items, min(items, dim + _SPARE_DIRECTIONS)))
    for _ in range(iterations):
        basis = np.linalg.qr(basis + graph @ basis).Q
    eigenvalues, rotation = np.linalg.eigh(basis.T @ (graph @ basis))
    leading = np.argsort(-eigenvalues)[:dim]
    vectors = graph @ (basis @ rotation[:, leading])
    lengths = np.linalg.norm(vectors, axis=1, keepdims=True)
    return (vectors / np.maximum(lengths, _TINY)).astype(np.float32)
