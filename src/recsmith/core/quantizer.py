"""The interface of whatever turns vectors into codes."""

from abc import ABC, abstractmethod
from typing import Self

from recsmith.core.arrays import Floats, Ints


class Quantizer(ABC):
    """Maps a vector to one code for each level. It knows no item ids."""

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

    @abstractmethod
    def alternatives(self, vectors: Floats, count: int) -> Ints:
        """Each vector's `count` best codes for the last level, best first, with the earlier levels as encoded."""
