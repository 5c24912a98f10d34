"""How evenly a table uses its codes. These figures need the table alone."""

import math
from fractions import Fraction
from typing import Any

import numpy as np

from recsmith.core.arrays import Ints, row_groups
from recsmith.core.semantic_ids import SemanticIds


def gini(counts: Ints, places: int | None = None) -> float:
    """Of `counts` and enough zeros to make `places` values. It is exact however many those are."""
    places = len(counts) if places is None else places
    below, weighted, total = places - len(counts), 0, 0
    for value, repeats in zip(*(each.tolist() for each in np.unique(counts, return_counts=True)), strict=True):
        weighted += value * (repeats * below + repeats * (repeats + 1) // 2)
        below, total = below + repeats, total + value * repeats
    return float(Fraction(2 * weighted - (places + 1) * total, places * total))


def collision_figures(table: SemanticIds) -> dict[str, Any]:
    counts = np.bincount(row_groups(table.codes))
    shared = int(counts[counts > 1].sum())
    return {
        "distinct_sids": len(counts),
        "items_sharing_a_sid": shared,
        "collision_rate": 1 - len(counts) / len(table),
        "largest_group": int(counts.max()),
        "gini": gini(counts),
        "gini_all_codes": gini(counts, math.prod(table.levels)),
    }


def level_figures(table: SemanticIds) -> list[dict[str, Any]]:
    figures = []
    for level, size in enumerate(table.levels):
        counts = np.unique(table.codes[:, level], return_counts=True)[1]
        shares = counts / len(table)
        figures.append(
            {
                "size": size,
                "codes_used": len(counts),
                "share_used": len(counts) / size,
                "gini": gini(counts, size),
                "entropy_bits": abs(float((shares * np.log2(shares)).sum())),
                "largest_share": float(shares.max()),
                "prefixes": int(row_groups(table.codes[:, : level + 1]).max()) + 1,
            }
        )
    return figures


def overflow(table: SemanticIds, cap: int) -> dict[str, Any]:
    """The prefixes that hold a SID with more items than the cap."""
    sids, prefixes = row_groups(table.codes), row_groups(table.codes[:, :-1])
    counts, sizes = np.bincount(sids), np.bincount(prefixes)
    crowded = np.flatnonzero(counts[sids] > cap)
    found, first = np.unique(prefixes[crowded], return_index=True)
    return {
        "cap": cap,
        "prefixes": len(found),
        "items_over_cap": int(np.maximum(counts - cap, 0).sum()),
        "fullest": [
            {"prefix": table.codes[crowded[first[place]], :-1].tolist(), "items": int(sizes[found[place]])}
            for place in np.argsort(-sizes[found], kind="stable")[:5]
        ],
    }


def largest_groups(table: SemanticIds, groups: int = 5, examples: int = 4) -> list[dict[str, Any]]:
    """The SIDs that most items share, each with a few of those items."""
    sids = row_groups(table.codes)
    counts = np.bincount(sids)
    members = (np.flatnonzero(sids == sid) for sid in np.argsort(-counts, kind="stable")[:groups] if counts[sid] > 1)
    return [
        {"sid": table.codes[rows[0]].tolist(), "items": len(rows), "examples": table.ids[rows[:examples]].to_list()}
        for rows in members
    ]
