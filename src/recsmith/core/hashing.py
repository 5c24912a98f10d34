"""Hashes that are the same on every machine and with every version of our libraries.

Item order, negatives and stored fingerprints rest on these, so their values must never change.
"""

import hashlib
import json
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
import polars as pl
from numpy.typing import DTypeLike, NDArray

from recsmith.core.arrays import Floats, Ints, chunks, offsets_of

Hashes: TypeAlias = NDArray[np.uint64]


def mix(numbers: Hashes) -> Hashes:
    """Scramble 64-bit numbers one to one, with the constants of SplitMix64."""
    mixed = numbers + np.uint64(0x9E3779B97F4A7C15)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        mixed ^= mixed >> np.uint64(shift)
        mixed *= np.uint64(factor)
    mixed ^= mixed >> np.uint64(31)
    return mixed


def _encode_texts(texts: pl.Series) -> tuple[NDArray[np.uint8], Ints]:
    """Return the UTF-8 bytes of all the texts, end to end, and the length of each."""
    texts = texts.fill_null("")
    joined = texts.str.join("").item().encode()
    return np.frombuffer(joined, np.uint8), texts.str.len_bytes().to_numpy().astype(np.int64)


def derive_seed(*parts: int | str) -> int:
    """Make an independent 63-bit seed for each combination of a seed and a purpose."""
    return int(fingerprint(*parts), 16) >> 1


def hash_ids(ids: pl.Series, seed: int = 0) -> Hashes:
    """Hash each raw id's UTF-8 bytes with a seed."""
    data, lengths = _encode_texts(ids)
    starts = offsets_of(lengths)[:-1]
    hashes = np.full(len(ids), derive_seed("ids", seed), dtype=np.uint64)
    unfinished = np.arange(len(ids))
    for position in range(int(lengths.max(initial=0))):
        unfinished = unfinished[lengths[unfinished] > position]
        hashes[unfinished] = mix(hashes[unfinished] ^ data[starts[unfinished] + position])
    return hashes


def hash_vectors(vectors: Floats, seed: int = 0) -> Hashes:
    """Hash each vector's 32-bit values with a seed."""
    factors = mix(np.arange(vectors.shape[1], dtype=np.uint64) + np.uint64(derive_seed("vectors", seed)))
    hashes = np.empty(len(vectors), dtype=np.uint64)
    for rows in chunks(len(vectors), 1024):
        bits = (vectors[rows].astype(np.float32, order="C") + np.float32(0)).view(np.uint32)  # -0 becomes 0
        hashes[rows] = mix(bits.astype(np.uint64) @ (factors | np.uint64(1)))
    return hashes


def in_hash_order(ids: pl.Series) -> pl.Series:
    """Return the distinct ids, in an order that owes nothing to their spelling or to the order of rows."""
    distinct = ids.unique()
    return distinct.gather(hash_order(distinct, hash_ids(distinct)))


def hash_order(ids: pl.Series, hashes: Hashes) -> Ints:
    """Return the indices that sort ids by their hashes and, should two hashes be equal, by id."""
    order = np.argsort(hashes)
    if (np.diff(hashes[order]) != 0).all():
        return order
    return pl.DataFrame({"hash": hashes, "id": ids}).select(pl.arg_sort_by("hash", "id")).to_series().to_numpy()


def factorize(ids: pl.Series) -> tuple[pl.Series, Ints]:
    """Return the distinct ids in hash order, and each row's index among them."""
    _, groups = np.unique(ids.hash().to_numpy(), return_inverse=True)  # faster than grouping the texts themselves
    row_of_group = np.empty(int(groups.max(initial=-1)) + 1, np.int64)
    row_of_group[groups] = np.arange(len(ids))
    distinct = ids.gather(row_of_group)
    if not distinct.gather(groups).equals(ids):  # two ids share a hash
        distinct = ids.unique().sort()
        groups = ids.rank("dense").to_numpy() - 1
    order = hash_order(distinct, hash_ids(distinct))
    return distinct.gather(order), np.argsort(order)[groups]


@dataclass(frozen=True)
class InParts:
    """An array that `fingerprint` is to read a part at a time."""

    dtype: DTypeLike
    shape: tuple[int, ...]
    parts: Iterable[np.ndarray]


def fingerprint_of_texts(parts: Callable[[], Iterable[pl.Series]], count: int, size: int) -> str:
    """Return what stands in a fingerprint for a column of `count` texts and `size` bytes, read a part at a time."""
    data = (_encode_texts(part)[0] for part in parts())
    lengths = (_encode_texts(part)[1] for part in parts())
    return fingerprint(InParts(np.uint8, (size,), data), InParts(np.int64, (count,), lengths))


def drop_none(*parts: object) -> list[object]:
    """Drop the parts that are None, so that an optional part leaves the fingerprints of data without it unchanged."""
    return [part for part in parts if part is not None]


def fingerprint(*parts: Any) -> str:
    """Compute sixteen hex digits that identify arrays, text columns and JSON values by their content."""
    digest = hashlib.blake2b(digest_size=8)
    for part in parts:
        if isinstance(part, pl.Series):
            part = fingerprint(*_encode_texts(part))
        if isinstance(part, np.ndarray):
            part = InParts(part.dtype, part.shape, [part])
        if isinstance(part, InParts):
            digest.update(f"{np.dtype(part.dtype).str}{part.shape}".encode())
            for each in part.parts:
                flat = np.ascontiguousarray(each, part.dtype).reshape(-1)
                digest.update(flat.view(np.uint8).data)
        else:
            digest.update(json.dumps([part], sort_keys=True).encode())
    return digest.hexdigest()
