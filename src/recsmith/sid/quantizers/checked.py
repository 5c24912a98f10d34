"""Calling a quantizer and checking its answers, since it may be a user's own."""

import numpy as np

from recsmith.core.arrays import Floats, Ints
from recsmith.core.errors import InputError
from recsmith.core.item_vectors import ItemVectors
from recsmith.core.pairs import Relations
from recsmith.core.quantizer import Quantizer
from recsmith.core.semantic_ids import SemanticIds, parse_levels
from recsmith.parallel.process_group import ProcessGroup
from recsmith.sid.quantizers.base import BuiltInQuantizer, ResidualQuantizer


def get_levels(quantizer: Quantizer) -> tuple[int, ...]:
    """Return the number of codes at each level."""
    if not isinstance(quantizer, Quantizer) or not hasattr(quantizer, "levels"):
        raise InputError("Your own quantizer must be an instance of a recsmith.Quantizer subclass, with `levels` set.")
    return parse_levels(quantizer.levels)


def learns_from_pairs(quantizer: Quantizer) -> bool:
    """Tell whether a fit uses co-occurring items."""
    return isinstance(quantizer, BuiltInQuantizer) and quantizer.learns_from_pairs


def fit(quantizer: Quantizer, vectors: ItemVectors, relations: Relations | None, group: ProcessGroup) -> Ints:
    """Fit the quantizer, and return the codes of the vectors that it was fitted on."""
    if isinstance(quantizer, BuiltInQuantizer):
        pairs = None
        if relations is not None and quantizer.learns_from_pairs:
            pairs = relations.among(vectors.ids).training
        codes = quantizer.fit_encode(vectors.values, pairs, group)
    else:
        codes = quantizer.fit_encode(_protect(quantizer, vectors.values))
    return _check_codes(quantizer, vectors, codes)


def encode(quantizer: Quantizer, vectors: ItemVectors) -> Ints:
    """Return each vector's nearest codes."""
    if not len(vectors):
        return np.empty((0, len(get_levels(quantizer))), np.int64)
    return _check_codes(quantizer, vectors, quantizer.encode(_protect(quantizer, vectors.values)))


def measure_errors(quantizer: Quantizer, vectors: ItemVectors, codes: Ints) -> Floats:
    """Return the squared distance from each vector to what its codes stand for."""
    if not len(vectors):
        return np.empty(0)
    name = type(quantizer).__name__
    shape = np.shape(quantizer.decode(codes[:1]))
    if shape != (1, vectors.width):
        raise InputError(f"{name}.decode gave the shape {shape} for one SID, not {(1, vectors.width)}.")
    errors = quantizer.errors(vectors.values, codes)
    if not np.isfinite(errors).all():
        raise InputError(f"{name}.decode gave NaN or infinity.")
    return errors


def find_alternatives(quantizer: Quantizer, values: Floats, prefixes: Ints, count: int) -> Ints:
    """Return each vector's best codes for the last level, best first. `prefixes` are its codes at the other levels."""
    if isinstance(quantizer, ResidualQuantizer):
        return quantizer.rank_last_codes(values, prefixes, count)
    found = np.asarray(quantizer.alternatives(values, count))
    is_sound = (
        found.shape == (len(values), count)
        and found.dtype.kind in "iu"
        and found.min() >= 0
        and found.max() < get_levels(quantizer)[-1]
        and (np.diff(np.sort(found, axis=1)) != 0).all()
    )
    if not is_sound:
        raise InputError(f"{type(quantizer).__name__}.alternatives must give {count} distinct last codes a row.")
    return found


def get_state(quantizer: Quantizer) -> dict[str, np.ndarray]:
    """Return what the quantizer has learned, as arrays that can be stored."""
    state = {name: np.asarray(array) for name, array in quantizer.get_state().items()}
    if not all(isinstance(name, str) and array.dtype.kind in "biuf" for name, array in state.items()):
        raise InputError(f"{type(quantizer).__name__}.get_state must give arrays of numbers, each under a name.")
    return state


def _check_codes(quantizer: Quantizer, vectors: ItemVectors, answer: Ints) -> Ints:
    name = type(quantizer).__name__
    codes = np.asarray(answer)
    if codes.dtype.kind not in "iu":
        raise InputError(f"{name}.encode must give whole numbers, not {codes.dtype}.")
    try:
        return SemanticIds(vectors.ids, codes, get_levels(quantizer)).codes
    except InputError as error:
        raise InputError(f"{name}.encode: {error}") from None


def _protect(quantizer: Quantizer, values: Floats) -> Floats:
    """Copy the vectors for a user's quantizer: work in place must not change what errors are measured against."""
    return values if isinstance(quantizer, BuiltInQuantizer) else values.copy()
