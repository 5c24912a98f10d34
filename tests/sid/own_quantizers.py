"""Quantizers as a user would write them, in a module that other processes can import."""

import numpy as np

from recsmith import Quantizer


class Signs(Quantizer):
    """The least that a quantizer needs. It changes its input in place, as it may."""

    levels = (2, 2, 2)

    def fit(self, vectors):
        self.mean = vectors.mean(axis=0)
        return self

    def encode(self, vectors):
        vectors -= self.mean
        return (vectors[:, :3] > 0).astype(int)

    def decode(self, codes):
        return self.mean + np.pad(codes - 0.5, ((0, 0), (0, len(self.mean) - 3)))


class Examples(Quantizer):
    """Residual codebooks of vectors that are drawn at random, by a seed."""

    def __init__(self, levels, seed=None, scale=1.0):
        self.levels = levels
        self.seed = seed
        self.scale = scale

    def fit(self, vectors):
        random = np.random.default_rng(self.seed)
        self.codebooks = []
        residuals = vectors
        for size in self.levels:
            self.codebooks.append(self.scale * residuals[random.permutation(len(vectors))[:size]])
            residuals = residuals - self.codebooks[-1][find_nearest(residuals, self.codebooks[-1])]
        return self

    def encode(self, vectors):
        columns = []
        for codebook in self.codebooks:
            columns.append(find_nearest(vectors, codebook))
            vectors = vectors - codebook[columns[-1]]
        return np.column_stack(columns)

    def decode(self, codes):
        return sum(codebook[column] for codebook, column in zip(self.codebooks, codes.T, strict=True))


class Unrepeatable(Examples):
    """Each fit gives other codebooks."""

    fits = 0

    def fit(self, vectors):
        Unrepeatable.fits += 1
        self.seed = Unrepeatable.fits
        return super().fit(vectors)


class Stateful(Unrepeatable):
    """Each fit gives other codebooks, but a bundle can store them."""

    def get_state(self):
        return {str(level): codebook for level, codebook in enumerate(self.codebooks)}

    def set_state(self, arrays):
        self.codebooks = [arrays[str(level)] for level in range(len(self.levels))]


def find_nearest(vectors, codebook):
    return np.square(vectors[:, None] - codebook).sum(axis=2).argmin(axis=1)
