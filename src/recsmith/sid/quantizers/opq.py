"""OPQ (Ge et al.): rotate the vectors, then give each level its own share of the coordinates."""

import numpy as np
from pydantic import Field

from recsmith.core.arrays import Floats, Ints, chunks
from recsmith.core.axes import principal_axes
from recsmith.core.errors import InputError
from recsmith.core.hashing import derive_seed
from recsmith.core.pairs import Pairs
from recsmith.core.progress import progress
from recsmith.core.settings import Settings
from recsmith.sid.kmeans import kmeans
from recsmith.sid.nearest import Distances, nearest
from recsmith.sid.quantizers.base import BuiltInQuantizer

_ROWS_AT_ONCE = 1 << 16


class OPQSettings(Settings):
    rotations: int = Field(default=4, ge=0, description="times the rotation is fitted anew to the codebooks")


class OPQ(BuiltInQuantizer[OPQSettings]):
    """Its levels are independent: the first is no coarser than the last."""

    kind = "opq"
    settings_type = OPQSettings

    def fit_encode(self, vectors: Floats, pairs: Pairs | None = None) -> Ints:
        width = vectors.shape[1]
        depth = len(self.levels)
        if width < depth:
            raise InputError(f"opq cannot share {width} dimensions among {depth} levels. Use fewer, or rq-kmeans.")
        mean, _, axes = principal_axes(vectors)
        # Dealt out forwards and back, so that each level gets about the same variance.
        turn, place = np.divmod(np.arange(width), depth)
        share = np.where(turn % 2, depth - 1 - place, place)
        rotation = axes[:, np.argsort(share, kind="stable")]
        self.arrays = {"mean": mean.astype(np.float32), "rotation": rotation.astype(np.float32)}
        codes: Ints | None = None
        with progress("Fitting codebooks", self.settings.rotations + 1) as advance:
            for _ in range(self.settings.rotations + 1):
                if codes is not None:  # the rotation that best maps the vectors onto their reconstructions
                    left, _, right = np.linalg.svd((vectors - self.arrays["mean"]).T @ self._side_by_side(codes))
                    self.arrays["rotation"] = (left @ right).astype(np.float32)
                codes = self._cluster(self._parts(vectors, np.bincount(share).tolist()), codes)
                advance(1)
        return np.asarray(codes)

    def _cluster(self, parts: list[Floats], codes: Ints | None) -> Ints:
        starts = [None] * len(parts) if codes is None else list(codes.T)
        self._keep_codebooks(
            [
                kmeans(part, size, 2 if start is None else 1, derive_seed(self.seed, level), start)
                for level, (part, size, start) in enumerate(zip(parts, self.levels, starts, strict=True))
            ]
        )
        return self._nearest(parts)

    def _parts(self, vectors: Floats, widths: list[int] | None = None) -> list[Floats]:
        ends = np.cumsum(widths or [codebook.shape[1] for codebook in self.codebooks])
        rotated = (vectors.astype(np.float32) - self.arrays["mean"]) @ self.arrays["rotation"]
        return np.split(rotated, ends[:-1], axis=1)

    def _nearest(self, parts: list[Floats]) -> Ints:
        return np.column_stack([nearest(part, codebook) for part, codebook in zip(parts, self.codebooks, strict=True)])

    def _side_by_side(self, codes: Ints) -> Floats:
        return np.hstack([codebook[column] for codebook, column in zip(self.codebooks, codes.T, strict=True)])

    def encode(self, vectors: Floats) -> Ints:
        codes = np.empty((len(vectors), len(self.levels)), dtype=np.int64)
        for rows in chunks(len(vectors), _ROWS_AT_ONCE):
            codes[rows] = self._nearest(self._parts(vectors[rows]))
        return codes

    def decode(self, codes: Ints) -> Floats:
        return self._side_by_side(codes) @ self.arrays["rotation"].T + self.arrays["mean"]

    def alternatives(self, vectors: Floats, count: int) -> Ints:
        return Distances(self.codebooks[-1]).ranked(self._parts(vectors)[-1], count)
