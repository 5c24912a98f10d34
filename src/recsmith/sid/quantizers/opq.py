"""OPQ (Ge et al.): rotate the vectors, then give each level its own subspace."""

from collections.abc import Sequence

import numpy as np
from pydantic import Field

from recsmith.core.arrays import Floats, Ints, chunks
from recsmith.core.errors import InputError
from recsmith.core.hashing import derive_seed
from recsmith.core.item_vectors import compute_principal_axes
from recsmith.core.pairs import Pairs
from recsmith.core.progress import progress
from recsmith.core.settings import Settings
from recsmith.parallel.process_group import SINGLE_PROCESS, ProcessGroup
from recsmith.sid.kmeans import fit_kmeans
from recsmith.sid.nearest import Distances, find_nearest
from recsmith.sid.quantizers.base import ROWS_TO_ENCODE, BuiltInQuantizer


class OPQSettings(Settings):
    """The settings of `opq`."""

    rotations: int = Field(default=4, ge=0, description="How many times the rotation is fitted to the codebooks.")


class OPQ(BuiltInQuantizer[OPQSettings]):
    """Optimised product quantization. Its levels are independent: the first is no coarser than the last."""

    kind = "opq"
    settings_type = OPQSettings

    def fit_encode(self, vectors: Floats, pairs: Pairs | None = None, group: ProcessGroup = SINGLE_PROCESS) -> Ints:
        width = vectors.shape[1]
        depth = len(self.levels)
        if width < depth:
            raise InputError(f"opq cannot share {width} dimensions among {depth} levels. Use fewer, or rq-kmeans.")
        mean, _, axes = compute_principal_axes(vectors)
        # The axes go to the levels forwards and back, so that each level gets about the same variance.
        turn, index = np.divmod(np.arange(width), depth)
        level_of_axis = np.where(turn % 2 == 0, index, depth - 1 - index)
        rotation = axes[:, np.argsort(level_of_axis, kind="stable")]
        widths = np.bincount(level_of_axis).tolist()
        self.set_state({"mean": mean.astype(np.float32), "rotation": rotation.astype(np.float32)})
        with progress("Fitting codebooks", self.settings.rotations + 1) as advance:
            codes = self._fit_codebooks(self._split(vectors, widths), None)
            advance(1)
            for _ in range(self.settings.rotations):
                self._fit_rotation(vectors, codes)
                codes = self._fit_codebooks(self._split(vectors, widths), codes)
                advance(1)
        return codes

    def encode(self, vectors: Floats) -> Ints:
        codes = np.empty((len(vectors), len(self.levels)), dtype=np.int64)
        for rows in chunks(len(vectors), ROWS_TO_ENCODE):
            codes[rows] = self._find_codes(self._split(vectors[rows], self._widths))
        return codes

    def decode(self, codes: Ints) -> Floats:
        return self._concatenate_centroids(codes) @ self.arrays["rotation"].T + self.arrays["mean"]

    def alternatives(self, vectors: Floats, count: int) -> Ints:
        return Distances(self.codebooks[-1]).rank(self._split(vectors, self._widths)[-1], count)

    @property
    def _widths(self) -> list[int]:
        return [codebook.shape[1] for codebook in self.codebooks]

    def _fit_rotation(self, vectors: Floats, codes: Ints) -> None:
        """Take the rotation that best maps the vectors onto their centroids (orthogonal Procrustes)."""
        left, _, right = np.linalg.svd((vectors - self.arrays["mean"]).T @ self._concatenate_centroids(codes))
        self.arrays["rotation"] = (left @ right).astype(np.float32)

    def _fit_codebooks(self, subvectors: Sequence[Floats], codes: Ints | None) -> Ints:
        """Cluster each subspace, from scratch or from the earlier codes, and return the new codes."""
        codebooks = []
        for level, size in enumerate(self.levels):
            seed = derive_seed(self.seed, level)
            if codes is None:
                codebooks.append(fit_kmeans(subvectors[level], size, rounds=2, seed=seed))
            else:
                codebooks.append(fit_kmeans(subvectors[level], size, rounds=1, seed=seed, start=codes[:, level]))
        self._set_codebooks(codebooks)
        return self._find_codes(subvectors)

    def _split(self, vectors: Floats, widths: Sequence[int]) -> list[Floats]:
        """Rotate the vectors, and cut them into the subspace of each level."""
        rotated = (vectors.astype(np.float32) - self.arrays["mean"]) @ self.arrays["rotation"]
        return np.split(rotated, np.cumsum(widths)[:-1], axis=1)

    def _find_codes(self, subvectors: Sequence[Floats]) -> Ints:
        columns = [find_nearest(part, codebook) for part, codebook in zip(subvectors, self.codebooks, strict=True)]
        return np.column_stack(columns)

    def _concatenate_centroids(self, codes: Ints) -> Floats:
        return np.hstack([codebook[column] for codebook, column in zip(self.codebooks, codes.T, strict=True)])
