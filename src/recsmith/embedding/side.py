"""Side fields as vectors: labels by hashing, so that a new seller needs no new weights, and amounts by their rank."""

from collections.abc import Mapping

import numpy as np
import polars as pl

from recsmith.core.arrays import Bools, Floats
from recsmith.core.hashing import hash_ids
from recsmith.core.progress import logger
from recsmith.data.item_fields import holds_numbers, side_labels, side_numbers
from recsmith.io.tables.columns import plain
from recsmith.io.tables.table import Table

Fields = Mapping[str, list[float] | None]
"""By plain name: the quantiles of an amount, or None for labels."""

_BUCKETS = 128
_HASHES = 4
_QUANTILES = 33
_WAVES = 4


def describe_fields(table: Table) -> Fields:
    fields: dict[str, list[float] | None] = {}
    for name in sorted(table.extras, key=plain):
        if not table.frame[name].count():
            continue
        fields[plain(name)] = None
        if holds_numbers(table, name):
            numbers = side_numbers(table, name)
            fields[plain(name)] = np.quantile(numbers[np.isfinite(numbers)], np.linspace(0, 1, _QUANTILES)).tolist()
    return fields


def side_vectors(table: Table, fields: Fields) -> tuple[Floats, Bools]:
    """The vectors of the items that have any field, and which those are."""
    columns = {plain(name): name for name in table.extras}
    parts = []
    for field, quantiles in fields.items():
        if field not in columns:
            parts.append(np.zeros((len(table), _BUCKETS if quantiles is None else _WAVES), np.float32))
        elif quantiles is None:
            parts.append(_hashed(side_labels(table, columns[field])))
        else:
            numbers = side_numbers(table, columns[field])
            if unread := table.frame[columns[field]].count() - int(np.isfinite(numbers).sum()):
                logger.warning("%s cells of %s are not one number, and count as empty.", f"{unread:,}", field)
            parts.append(_ranked(numbers, np.array(quantiles)))
    vectors = np.hstack(parts)
    present = np.count_nonzero(vectors, axis=1) > 0
    return vectors[present], present


def _hashed(labels: list[list[str]]) -> Floats:
    counts = np.array([len(each) for each in labels])
    rows = np.repeat(np.arange(len(labels)), counts)
    flat = pl.Series([x for each in labels for x in each], dtype=pl.String)
    vectors = np.zeros((len(labels), _HASHES, _BUCKETS // _HASHES), np.float32)
    for number in range(_HASHES):
        bucket, sign = np.divmod(hash_ids(flat, number) % np.uint64(2 * vectors.shape[2]), np.uint64(2))
        np.add.at(vectors[:, number], (rows, bucket), (2.0 * sign - 1) / np.sqrt(_HASHES * counts[rows]))
    return vectors.reshape(len(labels), -1)


def _ranked(numbers: Floats, quantiles: Floats) -> Floats:
    """Waves over the rank, so that near amounts get near vectors whatever their unit or skew."""
    knots, place = np.unique(quantiles, return_inverse=True)
    ranks = np.interp(numbers, knots, np.bincount(place, np.linspace(0, 1, len(quantiles))) / np.bincount(place))
    waves = np.arange(1, _WAVES + 1)
    return np.where(np.isfinite(numbers)[:, None], np.cos(np.pi * ranks[:, None] * waves) / waves, 0).astype(np.float32)
