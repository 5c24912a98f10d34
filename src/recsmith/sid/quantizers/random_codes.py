"""Codes that mean nothing: the control that any quantizer should beat."""

from collections.abc import Sequence

import numpy as np

from recsmith.core.arrays import Floats, Ints
from recsmith.core.hashing import derive_seed, hash_vectors, mix
from recsmith.core.pairs import Pairs
from recsmith.core.settings import Settings
from recsmith.sid.kmeans import group_means
from recsmith.sid.quantizers.base import BuiltInQuantizer, summed


def mean_residuals(vectors: Floats, codes: Ints, levels: Sequence[int]) -> list[Floats]:
    """Codebooks for codes that came without any: each code's mean residual, level by level."""
    residuals = vectors.astype(np.float32)
    codebooks = []
    for column, size in zip(codes.T, levels, strict=True):
        codebooks.append(group_means(residuals, column, size))
        residuals -= codebooks[-1][column]
    return codebooks


class RandomCodes(BuiltInQuantizer[Settings]):
    """The codes are a seeded hash of the vector."""

    kind = "random"

    def fit_encode(self, vectors: Floats, pairs: Pairs | None = None) -> Ints:
        codes = self.encode(vectors)
        self._keep_codebooks(mean_residuals(vectors, codes, self.levels))
        return codes

    def encode(self, vectors: Floats) -> Ints:
        salts = np.array([derive_seed("level", level) for level in range(len(self.levels))], dtype=np.uint64)
        draws = mix(hash_vectors(vectors, self.seed)[:, None] ^ salts)
        return (draws % np.array(self.levels, dtype=np.uint64)).astype(np.int64)

    def decode(self, codes: Ints) -> Floats:
        return summed(self.codebooks, codes)

    def alternatives(self, vectors: Floats, count: int) -> Ints:
        return (self.encode(vectors)[:, -1:] + np.arange(min(count, self.levels[-1]))) % self.levels[-1]
