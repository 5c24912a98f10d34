"""A trained generator's tensors, for a table to which items were appended or from which they were retired."""

import numpy as np
import polars as pl
import torch
from torch import Tensor

from recsmith.core.arrays import NO_ITEM, Floats, Ints, row_groups
from recsmith.core.catalogue import indices_in
from recsmith.core.errors import InputError, listed
from recsmith.core.semantic_ids import SemanticIds
from recsmith.nn.hardware import tensor
from recsmith.sid.collisions import with_suffix
from recsmith.sid.kmeans import group_means
from recsmith.sid.nearest import nearest


def rows_in(trained: SemanticIds, table: SemanticIds) -> Ints:
    """Each item's row in the table that was trained on, or `NO_ITEM`. A table of another build is refused."""
    rows = indices_in(trained.ids, table.ids)
    refusal = "The generator was trained on another SID table"
    known = rows != NO_ITEM
    if len(table.levels) != len(trained.levels) or not known.any():
        raise InputError(f"{refusal}, of {len(trained.levels)} levels and ids such as {trained.ids[0]!r}.")
    if (moved := (table.codes[known] != trained.codes[rows[known]]).any(axis=1)).any():
        culprits = listed(table.ids.filter(known).filter(moved), 3)
        raise InputError(f"{refusal}: the SIDs of {culprits} differ. Give its own, or one appended to that.")
    return rows


def grown(tensors: dict[str, Tensor], table: SemanticIds, rows: Ints) -> tuple[list[int], dict[str, Tensor]]:
    """The levels and the tensors."""
    result = tensors | {
        "codes": tensor(table.codes),
        "counts": tensors["counts"][tensor(rows)] * tensor(rows != NO_ITEM),
    }
    if "features" in tensors:
        result["features"] = tensor(_described(tensors["codes"].numpy(), tensors["features"].numpy(), table, rows))
    levels = []
    for level, size in enumerate(table.levels):
        learned = tensors[f"code_embeddings.{level}"]
        levels.append(max(size, len(learned)))
        result[f"code_embeddings.{level}"] = torch.nn.functional.pad(learned, (0, 0, 0, levels[-1] - len(learned)))
    return levels, result


def with_new_items(trained: SemanticIds, ids: pl.Series, features: Floats, seed: int) -> SemanticIds:
    """A table for `ids`, of which each new one joins the SID of the trained item with the nearest `features`."""
    rows = indices_in(trained.ids, ids)
    new = np.flatnonzero(rows == NO_ITEM)
    known = np.flatnonzero(rows != NO_ITEM)
    rows = rows.copy()
    rows[new] = rows[known[nearest(features[new], features[known])]]
    codes = trained.codes[rows]
    levels = trained.levels
    if trained.has_suffix and len(new):
        joining = with_suffix(SemanticIds(ids[new], codes[new, :-1], levels[:-1]), seed, trained.codes)
        codes[new] = joining.codes
        levels = tuple(map(max, levels, joining.levels))
    return SemanticIds(ids, codes, levels, has_suffix=trained.has_suffix)


def _described(codes: Ints, features: Floats, table: SemanticIds, rows: Ints) -> Floats:
    """A new item is described like the trained ones with which it shares the most codes."""
    new = np.flatnonzero(rows == NO_ITEM)
    described = features[rows]
    for length in range(len(table.levels) + 1):
        old, fresh = np.split(row_groups(np.vstack([codes, table.codes[new]])[:, :length]), [len(codes)])
        shared = np.isin(fresh, old)
        described[new[shared]] = group_means(features, old, int(old.max()) + 1)[fresh[shared]]
    return described
