"""Side fields as vectors: labels by hashing, so that a new seller needs no new weights, and amounts by their rank."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
import polars as pl

from recsmith.core.arrays import Bools, Floats
from recsmith.core.hashing import hash_ids
from recsmith.data.item_fields import find_decimal_mark, holds_amounts, parse_amounts, parse_labels
from recsmith.io.tables.columns import normalise_heading
from recsmith.io.tables.table import DecimalMark, Table

SideFields: TypeAlias = dict[str, list[float] | None]
"""By plain name: the quantiles of an amount, or None for labels."""

_BUCKETS = 128
_HASHES = 4
_QUANTILES = 33
_WAVES = 4


@dataclass(frozen=True, eq=False)
class SideVectors:
    """The side fields of some items, encoded."""

    values: Floats
    """A row for each item that is `present`."""
    present: Bools
    unread_cells: dict[str, int]
    """For each field of amounts, how many of its cells are not one number."""


def describe_fields(table: Table) -> SideFields:
    """Decide which of a table's side fields are amounts and which are labels. An empty one is left out."""
    fields: SideFields = {}
    for name in sorted(table.extras, key=normalise_heading):
        if not table.frame[name].count():
            continue
        if holds_amounts(table, name):
            amounts = parse_amounts(table, name)
            fields[normalise_heading(name)] = np.quantile(
                amounts[np.isfinite(amounts)], np.linspace(0, 1, _QUANTILES)
            ).tolist()
        else:
            fields[normalise_heading(name)] = None
    return fields


def find_decimal_marks(table: Table, fields: SideFields) -> dict[str, DecimalMark | None]:
    """Find how each field of amounts is written, so that `1.200` is read alike in every partition."""
    return {
        normalise_heading(name): find_decimal_mark(table, name)
        for name in table.extras
        if fields.get(normalise_heading(name))
    }


def encode_side_fields(
    table: Table, fields: SideFields, decimal_marks: Mapping[str, DecimalMark | None]
) -> SideVectors:
    """Encode the fields side by side. One that the table lacks gives zeros."""
    columns = {normalise_heading(name): name for name in table.extras}
    parts = []
    unread_cells = {}
    for field, quantiles in fields.items():
        if field not in columns:
            parts.append(np.zeros((len(table), _BUCKETS if quantiles is None else _WAVES), np.float32))
        elif quantiles is None:
            parts.append(_encode_labels(parse_labels(table, columns[field])))
        else:
            amounts = parse_amounts(table, columns[field], decimal_marks[field])
            unread_cells[field] = table.frame[columns[field]].count() - int(np.isfinite(amounts).sum())
            parts.append(_encode_amounts(amounts, np.array(quantiles)))
    vectors = np.hstack(parts)
    present = np.count_nonzero(vectors, axis=1) > 0
    return SideVectors(vectors[present], present, unread_cells)


def _encode_labels(labels: list[list[str]]) -> Floats:
    """Apply the hashing trick: each of several hashes gives a label a bucket and a sign."""
    counts = np.array([len(own) for own in labels])
    rows = np.repeat(np.arange(len(labels)), counts)
    flat = pl.Series([label for own in labels for label in own], dtype=pl.String)
    buckets_per_hash = _BUCKETS // _HASHES
    vectors = np.zeros((len(labels), _HASHES, buckets_per_hash), np.float32)
    for seed in range(_HASHES):
        bucket, sign = np.divmod(hash_ids(flat, seed) % np.uint64(2 * buckets_per_hash), np.uint64(2))
        np.add.at(vectors[:, seed], (rows, bucket), (2.0 * sign - 1) / np.sqrt(_HASHES * counts[rows]))
    return vectors.reshape(len(labels), -1)


def _encode_amounts(amounts: Floats, quantiles: Floats) -> Floats:
    """Take cosines of each amount's rank, so that near amounts get near vectors whatever their unit or skew."""
    knots, knot_of_quantile = np.unique(quantiles, return_inverse=True)
    # Equal quantiles share the mean of their ranks.
    knot_ranks = np.bincount(knot_of_quantile, np.linspace(0, 1, len(quantiles))) / np.bincount(knot_of_quantile)
    ranks = np.interp(amounts, knots, knot_ranks)
    frequencies = np.arange(1, _WAVES + 1)
    waves = np.cos(np.pi * ranks[:, None] * frequencies) / frequencies
    return np.where(np.isfinite(amounts)[:, None], waves, 0).astype(np.float32)
