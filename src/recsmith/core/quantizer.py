"""The interface of whatever turns vectors into codes."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Self

import numpy as np

from recsmith.core.arrays import Floats, Ints, chunks
from recsmith.core.errors import InputError

_ROWS_AT_ONCE = 1 << 13


class Quantizer(ABC):
    """A map from a vector to one code for each level. It knows no item ids.

    For your own, set `levels` and write `fit`, `encode` and `decode`. Pass an instance, the class, or its import
    path as `quantizer=`. A class is called with its settings, and with `levels` and `seed` if it takes them.

    A bundle holds no code, so a later append needs your quantizer again. If you also write `get_state` and
    `set_state`, what it learned is stored and put back. Otherwise it is fitted again on the bundle's sample, which
    needs a fit that is repeatable. Either way, it must give the published codes before anything is appended.

    Example:
        >>> import numpy as np
        >>> class Signs(recsmith.Quantizer):
        ...     levels = (2, 2, 2)
        ...
        ...     def fit(self, vectors):
        ...         self.mean = vectors.mean(axis=0)
        ...         return self
        ...
        ...     def encode(self, vectors):
        ...         return (vectors > self.mean)[:, :3].astype(int)
        ...
        ...     def decode(self, codes):
        ...         return self.mean + np.pad(0.1 * codes - 0.05, ((0, 0), (0, len(self.mean) - 3)))
        >>> recsmith.build_sids("vectors.parquet", quantizer=Signs)
        SidBundle(149 items, 3x2, custom, suffix)
    """

    levels: tuple[int, ...]
    """The number of codes at each level."""

    @abstractmethod
    def fit(self, vectors: Floats) -> Self:
        """Learn the codebooks.

        Args:
            vectors: A float32 array of shape (items, width).

        Returns:
            This quantizer.
        """

    @abstractmethod
    def encode(self, vectors: Floats) -> Ints:
        """Find each vector's codes.

        Args:
            vectors: A float32 array of shape (items, width).

        Returns:
            Whole numbers of shape (items, levels), each from 0 to one less than the size of its level.
        """

    @abstractmethod
    def decode(self, codes: Ints) -> Floats:
        """Rebuild the vectors that some codes stand for.

        Args:
            codes: Whole numbers of shape (items, levels).

        Returns:
            An array of shape (items, width).
        """

    def fit_encode(self, vectors: Floats) -> Ints:
        """Fit, and encode the same vectors. Override this if your fit finds their codes anyway.

        Args:
            vectors: A float32 array of shape (items, width).

        Returns:
            Their codes, as from `encode`.
        """
        self.fit(vectors)
        return self.encode(vectors)

    def alternatives(self, vectors: Floats, count: int) -> Ints:
        """Rank the last codes for items that a cap moves. This tries every one, so override it for a large level.

        Args:
            vectors: A float32 array of shape (items, width).
            count: How many codes to give for each.

        Returns:
            Distinct last codes of shape (items, count), best first, given the earlier levels as encoded.
        """
        codes = np.array(self.encode(vectors))
        errors = np.empty((len(vectors), self.levels[-1]))
        for last in range(self.levels[-1]):
            codes[:, -1] = last
            errors[:, last] = self.errors(vectors, codes)
        return np.argsort(errors, axis=1, kind="stable")[:, :count]

    def errors(self, vectors: Floats, codes: Ints) -> Floats:
        """Measure how well some codes describe their vectors.

        Args:
            vectors: A float32 array of shape (items, width).
            codes: Whole numbers of shape (items, levels).

        Returns:
            The squared distance from each vector to what its codes stand for.
        """
        errors = np.empty(len(vectors))
        for rows in chunks(len(vectors), _ROWS_AT_ONCE):
            gaps = vectors[rows] - self.decode(codes[rows])
            errors[rows] = np.einsum("ij,ij->i", gaps, gaps)
        return errors

    def get_state(self) -> Mapping[str, np.ndarray]:
        """Give what the fit learned, for a bundle to store.

        Returns:
            Arrays of numbers by name. By default there are none.
        """
        return {}

    def set_state(self, arrays: Mapping[str, np.ndarray]) -> None:
        """Take back what the fit learned, in place of a fit.

        Args:
            arrays: What `get_state` gave.
        """
        raise InputError(f"{type(self).__name__} needs a set_state method, to take back the arrays of its get_state.")
