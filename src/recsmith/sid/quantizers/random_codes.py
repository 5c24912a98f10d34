"""Codes that mean nothing: the control that any quantizer should beat."""

from collections.abc import Sequence

import numpy as np

from recsmith.core.arrays import Floats, Ints
from recsmith.core.hashing import derive_seed, hash_vectors, mix
from recsmith.core.pairs import Pairs
from recsmith.core.settings import Settings
from recsmith.parallel.process_group import SINGLE_PROCESS, ProcessGroup
from recsmith.sid.kmeans import average_by_group
from recsmith.sid.quantizers.base import BuiltInQuantizer, sum_codebooks


def fit_mean_residuals(vectors: Floats, codes: Ints, levels: Sequence[int]) -> list[Floats]:
    """Make codebooks for codes that came without any: each code's mean residual, level by level."""
    residuals = vectors.astype(np.float32)
    codebooks = []
    for column, size in zip(codes.T, levels, strict=True):
        codebooks.append(average_by_group(residuals, column, size))
        residuals -= codebooks[-1][column]
    return codebooks


class RandomCodes(BuiltInQuantizer[Settings]):
    """A quantizer whose codes are a seeded hash of the vector."""

    kind = "random"

    def fit_encode(self, vectors: Floats, pairs: Pairs | None = None, group: ProcessGroup = SINGLE_PROCESS) -> Ints:
        codes = self.encode(vectors)
        self._set_codebooks(fit_mean_residuals(vectors, codes, self.levels))
        return codes

    def encode(self, vectors: Floats) -> Ints:
        salts = np.array([derive_seed("level", level) for level in range(len(self.levels))], dtype=np.uint64)
        draws = mix(hash_vectors(vectors, self.seed)[:, None] ^ salts)
        return (draws % np.array(self.levels, dtype=np.uint64)).astype(np.int64)

    def decode(self, codes: Ints) -> Floats:
        return sum_codebooks(self.codebooks, codes)

    def alternatives(self, vectors: Floats, count: int) -> Ints:
        return (self.encode(vectors)[:, -1:] + np.arange(min(count, self.levels[-1]))) % self.levels[-1]
