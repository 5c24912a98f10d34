"""What the built-in quantizers share: settings, and a state made of named arrays."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any, ClassVar, Generic, Self, TypeVar, cast

import numpy as np

from recsmith.core.arrays import Floats, Ints, chunks
from recsmith.core.pairs import Pairs
from recsmith.core.progress import progress
from recsmith.core.quantizer import Quantizer
from recsmith.core.semantic_ids import check_learnable, parse_levels
from recsmith.core.settings import Settings
from recsmith.parallel.process_group import SINGLE_PROCESS, ProcessGroup
from recsmith.sid.nearest import Codebook, Distances, encode_residuals

ROWS_TO_ENCODE = 1 << 16

SettingsT = TypeVar("SettingsT", bound=Settings, covariant=True)


class BuiltInQuantizer(Quantizer, Generic[SettingsT]):
    """A quantizer that a bundle can hold whole, as its name, its settings and its arrays."""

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

    def get_state(self) -> Mapping[str, np.ndarray]:
        return self.arrays

    def set_state(self, arrays: Mapping[str, np.ndarray]) -> None:
        self.arrays = dict(arrays)
        self.__dict__.pop("_searchable_codebooks", None)  # they were made from an earlier fit

    def _set_codebooks(self, codebooks: Sequence[Floats]) -> None:
        self.set_state(self.arrays | {f"codebook.{level}": codebook for level, codebook in enumerate(codebooks)})

    def fit(self, vectors: Floats) -> Self:
        self.fit_encode(vectors)
        return self

    @abstractmethod
    def fit_encode(self, vectors: Floats, pairs: Pairs | None = None, group: ProcessGroup = SINGLE_PROCESS) -> Ints:
        """Fit, and encode the same vectors. `pairs` are rows that co-occur, and `group` shares any training."""


def sum_codebooks(codebooks: Sequence[Floats], codes: Ints) -> Floats:
    """Add up the vectors of each row's codes."""
    total = codebooks[0][codes[:, 0]]
    for level in range(1, len(codebooks)):
        total += codebooks[level][codes[:, level]]
    return total


class ResidualQuantizer(BuiltInQuantizer[SettingsT], Generic[SettingsT]):
    """A quantizer in which each level takes the code nearest to what the levels before it left unexplained."""

    def _to_latent(self, vectors: Floats) -> Floats:
        """Return a new array of the vectors, in the space of the codebooks."""
        return vectors.astype(np.float32)

    def _from_latent(self, points: Floats) -> Floats:
        return points

    @cached_property
    def _searchable_codebooks(self) -> list[Codebook]:
        return [Codebook(centroids) for centroids in self.codebooks]

    def encode(self, vectors: Floats) -> Ints:
        codes = np.empty((len(vectors), len(self.levels)), dtype=np.int64)
        with progress("Encoding", len(vectors)) as advance:
            for rows in chunks(len(vectors), ROWS_TO_ENCODE):
                codes[rows] = encode_residuals(self._to_latent(vectors[rows]), self._searchable_codebooks)
                advance(rows.stop - rows.start)
        return codes

    def decode(self, codes: Ints) -> Floats:
        return self._from_latent(sum_codebooks(self.codebooks, codes))

    def alternatives(self, vectors: Floats, count: int) -> Ints:
        prefixes = encode_residuals(self._to_latent(vectors), self._searchable_codebooks[:-1])
        return self.rank_last_codes(vectors, prefixes, count)

    def rank_last_codes(self, vectors: Floats, prefixes: Ints, count: int) -> Ints:
        """Give the `alternatives` of vectors whose earlier codes are known."""
        residuals = self._to_latent(vectors)
        for codebook, codes in zip(self.codebooks[:-1], prefixes.T, strict=True):
            residuals -= codebook[codes]
        return Distances(self.codebooks[-1]).rank(residuals, count)
