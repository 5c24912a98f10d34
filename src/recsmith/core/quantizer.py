"""The interface of whatever turns vectors into codes."""

from abc import ABC, abstractmethod
from typing import Self

import numpy as np

from recsmith.core.arrays import Floats, Ints, chunks

_ROWS_AT_ONCE = 1 << 13


class Quantizer(ABC):
    """Maps a vector to one code for each level. It knows no item ids.

    For your own, set `levels` and write `fit`, `encode` and `decode`; the rest follows from those.
    """

    levels: tuple[int, ...]
    """The number of codes at each level."""

    @abstractmethod
    def fit(self, vectors: Floats) -> Self: ...

    @abstractmethod
    def encode(self, vectors: Floats) -> Ints:
        """Codes of shape (vectors, levels)."""

    @abstractmethod
    def decode(self, codes: Ints) -> Floats:
        """The vector that each row of codes stands for."""

    def fit_encode(self, vectors: Floats) -> Ints:
        self.fit(vectors)
        return self.encode(vectors)

    def alternatives(self, vectors: Floats, count: int) -> Ints:
        """Each vector's `count` best codes for the last level, best first, with the earlier levels as encoded."""
        codes = np.array(self.encode(vectors))
        errors = np.empty((len(vectors), self.levels[-1]))
        for last in range(self.levels[-1]):
            codes[:, -1] = last
            errors[:, last] = self.errors(vectors, codes)
        return np.argsort(errors, axis=1, kind="stable")[:, :count]

    def errors(self, vectors: Floats, codes: Ints) -> Floats:
        """The squared distance from each vector to what its codes stand for."""
        errors = np.empty(len(vectors))
        for rows in chunks(len(vectors), _ROWS_AT_ONCE):
            gaps = vectors[rows] - self.decode(codes[rows])
            errors[rows] = np.einsum("ij,ij->i", gaps, gaps)
        return errors
