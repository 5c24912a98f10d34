"""What the built-in quantizers share: settings, and a state made of named arrays."""

from abc import abstractmethod
from collections.abc import Sequence
from functools import cached_property
from typing import Any, ClassVar, Generic, Self, TypeVar, cast

import numpy as np

from recsmith.core.arrays import Floats, Ints, chunks
from recsmith.core.pairs import Pairs
from recsmith.core.progress import progress
from recsmith.core.quantizer import Quantizer
from recsmith.core.semantic_ids import check_learnable, parse_levels
from recsmith.core.settings import Settings
from recsmith.sid.nearest import Codebook, Distances, descend

_ROWS_AT_ONCE = 1 << 16

SettingsT = TypeVar("SettingsT", bound=Settings, covariant=True)


class BuiltInQuantizer(Quantizer, Generic[SettingsT]):
    kind: ClassVar[str]
    settings_type: ClassVar[type[Settings]] = Settings
    settings: SettingsT

    def __init__(self, levels: str | Sequence[int], seed: int = 0, **settings: Any) -> None:
        self.levels = parse_levels(levels)
        self.seed = seed
        check_learnable(self.levels)
        self.settings = cast(SettingsT, self.settings_type.checked(settings, self.kind))
        self.arrays: dict[str, Floats] = {}

    @property
    def learns_from_pairs(self) -> bool:
        return False

    @property
    def codebooks(self) -> list[Floats]:
        return [self.arrays[f"codebook.{level}"] for level in range(len(self.levels))]

    def _keep_codebooks(self, codebooks: Sequence[Floats]) -> None:
        self.keep({f"codebook.{level}": codebook for level, codebook in enumerate(codebooks)})

    def keep(self, arrays: dict[str, Floats]) -> None:
        self.arrays |= arrays
        self.__dict__.pop("_searchable", None)  # it was made from the codebooks of an earlier fit

    def fit(self, vectors: Floats) -> Self:
        self.fit_encode(vectors)
        return self

    @abstractmethod
    def fit_encode(self, vectors: Floats, pairs: Pairs | None = None) -> Ints:
        """`pairs` are rows of `vectors` that co-occur."""


def summed(codebooks: Sequence[Floats], codes: Ints) -> Floats:
    total = codebooks[0][codes[:, 0]]
    for level in range(1, len(codebooks)):
        total += codebooks[level][codes[:, level]]
    return total


class ResidualQuantizer(BuiltInQuantizer[SettingsT], Generic[SettingsT]):
    """Each level takes the code nearest to what the levels before it left unexplained."""

    def _inwards(self, vectors: Floats) -> Floats:
        """A new array of the vectors, in the space of the codebooks."""
        return vectors.astype(np.float32)

    def _outwards(self, points: Floats) -> Floats:
        return points

    @cached_property
    def _searchable(self) -> list[Codebook]:
        return list(map(Codebook, self.codebooks))

    def encode(self, vectors: Floats) -> Ints:
        codes = np.empty((len(vectors), len(self.levels)), dtype=np.int64)
        with progress("Encoding", len(vectors)) as advance:
            for rows in chunks(len(vectors), _ROWS_AT_ONCE):
                codes[rows] = descend(self._inwards(vectors[rows]), self._searchable)
                advance(rows.stop - rows.start)
        return codes

    def decode(self, codes: Ints) -> Floats:
        return self._outwards(summed(self.codebooks, codes))

    def alternatives(self, vectors: Floats, count: int) -> Ints:
        residuals = self._inwards(vectors)
        for codebook, codes in zip(self.codebooks, descend(residuals, self._searchable[:-1]).T, strict=False):
            residuals -= codebook[codes]
        return Distances(self.codebooks[-1]).ranked(residuals, count)
