"""RQ-KMeans: each level clusters what the levels before it left unexplained."""

from collections.abc import Sequence
from typing import Self

import numpy as np

from recsmith.core.arrays import Floats, Ints, chunks
from recsmith.core.progress import progress
from recsmith.core.quantizer import Quantizer
from recsmith.sid.kmeans import closeness, kmeans, nearest


class RQKMeans(Quantizer):
    def __init__(self, levels: Sequence[int], seed: int = 0, rounds: int = 15) -> None:
        self.levels, self.seed, self.rounds = tuple(levels), seed, rounds
        self.codebooks: list[Floats] = []

    def fit(self, vectors: Floats) -> Self:
        random, residuals = np.random.default_rng(self.seed), vectors.astype(np.float32)
        self.codebooks = []
        with progress("Fitting codebooks", sum(self.levels)) as advance:
            for size in self.levels:
                codebook = kmeans(residuals, size, self.rounds, random)
                residuals -= codebook[nearest(residuals, codebook)]
                self.codebooks.append(codebook)
                advance(size)
        return self

    def encode(self, vectors: Floats) -> Ints:
        residuals = vectors.astype(np.float32)
        codes = np.empty((len(vectors), len(self.levels)), dtype=np.int64)
        for level, codebook in enumerate(self.codebooks):
            codes[:, level] = nearest(residuals, codebook)
            residuals -= codebook[codes[:, level]]
        return codes

    def decode(self, codes: Ints) -> Floats:
        return np.sum([codebook[codes[:, level]] for level, codebook in enumerate(self.codebooks)], axis=0)

    def alternatives(self, vectors: Floats, count: int) -> Ints:
        codes, last = self.encode(vectors), self.codebooks[-1]
        residuals = vectors - self.decode(codes) + last[codes[:, -1]]
        parts = (closeness(residuals[rows], last) for rows in chunks(len(vectors), 1024))
        return np.concatenate([np.argsort(-part, axis=1, kind="stable")[:, :count] for part in parts])
