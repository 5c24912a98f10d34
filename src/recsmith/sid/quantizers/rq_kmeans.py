"""RQ-KMeans: each level clusters what the levels before it left unexplained."""

import numpy as np
from pydantic import Field

from recsmith.core.arrays import Floats, Ints
from recsmith.core.hashing import derive_seed
from recsmith.core.pairs import Pairs
from recsmith.core.progress import progress
from recsmith.core.settings import Settings
from recsmith.sid.kmeans import kmeans
from recsmith.sid.nearest import nearest
from recsmith.sid.quantizers.base import ResidualQuantizer


class KMeansSettings(Settings):
    rounds: int = Field(default=3, ge=1, description="passes of k-means over the vectors")


class RQKMeans(ResidualQuantizer[KMeansSettings]):
    kind = "rq-kmeans"
    settings_type = KMeansSettings

    def fit_encode(self, vectors: Floats, pairs: Pairs | None = None) -> Ints:
        residuals = self._inwards(vectors)
        codebooks = []
        codes = []
        with progress("Fitting codebooks", sum(self.levels)) as advance:
            for level, size in enumerate(self.levels):
                codebooks.append(kmeans(residuals, size, self.settings.rounds, derive_seed(self.seed, level)))
                codes.append(nearest(residuals, codebooks[-1]))
                residuals -= codebooks[-1][codes[-1]]
                advance(size)
        self._keep_codebooks(codebooks)
        return np.column_stack(codes)
