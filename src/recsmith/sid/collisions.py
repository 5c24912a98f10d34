"""What to do with items that were given the same Semantic ID."""

import numpy as np

from recsmith.core.arrays import Ragged
from recsmith.core.hashing import derive_seed, hash_ids
from recsmith.core.semantic_ids import SemanticIds


def with_suffix(table: SemanticIds, seed: int) -> SemanticIds:
    """One more level that numbers the items of each SID, in an order that says nothing about their ids."""
    _, group = np.unique(table.codes, axis=0, return_inverse=True)
    order = np.lexsort((hash_ids(table.ids, derive_seed("suffix", seed)), group))
    suffix = np.empty(len(order), dtype=np.int64)
    suffix[order] = Ragged.from_rows(group[order], order, int(group.max()) + 1).positions
    return SemanticIds(table.ids, np.column_stack([table.codes, suffix]), (*table.levels, int(suffix.max()) + 1))
