"""Vectors with their codes, before any collision policy. A quantizer's answers are checked here: it may be a user's."""

from dataclasses import dataclass, replace

import numpy as np

from recsmith.core.arrays import Floats, Ints
from recsmith.core.errors import InputError
from recsmith.core.item_vectors import ItemVectors
from recsmith.core.pairs import Pairs, Relations
from recsmith.core.quantizer import Quantizer
from recsmith.core.semantic_ids import SemanticIds, parse_levels
from recsmith.sid.collisions import Preferences
from recsmith.sid.quantizers.base import BuiltInQuantizer

_SMALLEST_SAMPLE = 1 << 18
_SAMPLE_PER_CODE = 32


def sample_size(levels: tuple[int, ...]) -> int:
    """How many vectors a quantizer is fitted on by default."""
    return max(_SMALLEST_SAMPLE, _SAMPLE_PER_CODE * max(levels))


def levels_of(quantizer: Quantizer) -> tuple[int, ...]:
    if not isinstance(quantizer, Quantizer) or not hasattr(quantizer, "levels"):
        raise InputError("Your own quantizer must be an instance of a recsmith.Quantizer subclass, with `levels` set.")
    return parse_levels(quantizer.levels)


@dataclass(frozen=True, eq=False)
class Encoded:
    vectors: ItemVectors
    quantizer: Quantizer
    table: SemanticIds
    errors: Floats

    @classmethod
    def by_fitting(
        cls, vectors: ItemVectors, quantizer: Quantizer, sample: int, relations: Relations | None = None
    ) -> "Encoded":
        """Fit on the first `sample` vectors, and encode them all."""
        first = vectors.values[:sample]
        rest = vectors.values[sample:]
        if isinstance(quantizer, BuiltInQuantizer) and quantizer.learns_from_pairs and relations is not None:
            codes = quantizer.fit_encode(first, relations.among(vectors.ids[:sample]).training)
            lineage = vectors.lineage.including(relations.behaviour)
        else:
            codes = quantizer.fit_encode(_for(quantizer, first))
            lineage = vectors.lineage
        if len(rest):
            codes = np.concatenate([codes, quantizer.encode(_for(quantizer, rest))])
        encoded = cls._checked(vectors, quantizer, codes)
        return replace(encoded, table=replace(encoded.table, lineage=lineage))

    @classmethod
    def by(cls, vectors: ItemVectors, quantizer: Quantizer) -> "Encoded":
        if not len(vectors):
            return cls._checked(vectors, quantizer, np.empty((0, len(quantizer.levels)), np.int64))
        return cls._checked(vectors, quantizer, quantizer.encode(_for(quantizer, vectors.values)))

    @classmethod
    def _checked(cls, vectors: ItemVectors, quantizer: Quantizer, codes: Ints) -> "Encoded":
        name = type(quantizer).__name__
        codes = np.asarray(codes)
        if codes.dtype.kind not in "iu":
            raise InputError(f"{name}.encode must give whole numbers, not {codes.dtype}.")
        try:
            table = SemanticIds(vectors.ids, codes, levels_of(quantizer), vectors.lineage)
        except InputError as error:
            raise InputError(f"{name}.encode: {error}") from None
        if len(vectors) and (shape := np.shape(quantizer.decode(table.codes[:1]))) != (1, vectors.width):
            raise InputError(f"{name}.decode gave the shape {shape} for one SID, not {(1, vectors.width)}.")
        errors = quantizer.errors(vectors.values, table.codes)
        if not np.isfinite(errors).all():
            raise InputError(f"{name}.decode gave NaN or infinity.")
        return cls(vectors, quantizer, table, errors)

    def preferences(self, pairs: Pairs | None) -> Preferences:
        return Preferences(self.errors, self._alternatives, pairs)

    def _alternatives(self, rows: Ints, count: int) -> Ints:
        return checked_alternatives(self.quantizer, self.vectors.values[rows], count)


def checked_alternatives(quantizer: Quantizer, values: Floats, count: int) -> Ints:
    found = np.asarray(quantizer.alternatives(values, count))
    fits = found.shape == (len(values), count) and found.min() >= 0 and found.max() < quantizer.levels[-1]
    if not fits or found.dtype.kind not in "iu" or (np.diff(np.sort(found, axis=1)) == 0).any():
        raise InputError(f"{type(quantizer).__name__}.alternatives must give {count} distinct last codes a row.")
    return found


def _for(quantizer: Quantizer, values: Floats) -> Floats:
    """A user's quantizer gets a copy: subtracting in place must not change what its error is measured against."""
    return values if isinstance(quantizer, BuiltInQuantizer) else values.copy()
