"""Metrics from ranks. A tie earns its expected value under a random order of the tied items."""

import re
from collections.abc import Sequence

import numpy as np
from scipy.special import digamma

from recsmith.core.arrays import Floats, Ints
from recsmith.core.errors import InputError
from recsmith.core.limits import LARGEST_K
from recsmith.evaluation.ranks import UNRANKED, Ranks


def check_cutoffs(cutoffs: Sequence[int]) -> tuple[int, ...]:
    if not cutoffs or min(cutoffs) < 1:
        raise InputError("Each K must be 1 or more, as in --k 1,5,10.")
    if max(cutoffs) > LARGEST_K:
        raise InputError(f"K may be at most {LARGEST_K:,}, not {max(cutoffs):,}.")
    return tuple(sorted(set(cutoffs)))


def per_query(ranks: Ranks, metric: str) -> Floats:
    """Each query's value of `MRR`, `HR@K`, `Recall@K` or `NDCG@K`."""
    if metric == "MRR":
        return _first_hit(ranks, None)
    match = re.fullmatch(r"(HR|Recall|NDCG)@([1-9]\d{0,11})", metric)
    if match is None:
        raise InputError(f"There is no metric {metric!r}. Choose MRR, HR@K, Recall@K or NDCG@K, with K from 1.")
    return {"HR": _first_hit, "Recall": _recall, "NDCG": _ndcg}[match[1]](ranks, int(match[2]))


def _share_within(better: Ints, group: Ints, k: int) -> Floats:
    return np.where(better == UNRANKED, 0.0, np.clip(k - better, 0, group) / group)


def _recall(ranks: Ranks, k: int) -> Floats:
    return np.bincount(ranks.query, _share_within(ranks.better, ranks.tied + 1, k)) / np.bincount(ranks.query)


def _ndcg(ranks: Ranks, k: int) -> Floats:
    group = ranks.tied + 1
    targets = np.bincount(ranks.query)
    k = min(k, max(int((ranks.better + group).max()), int(targets.max())))
    gain_up_to = np.concatenate([[0.0], np.cumsum(1 / np.log2(np.arange(2, k + 2)))])
    gain = gain_up_to[np.clip(ranks.better + group, 0, k)] - gain_up_to[np.clip(ranks.better, 0, k)]
    return np.bincount(ranks.query, gain / group) / gain_up_to[np.minimum(targets, k)]


def _first_hit(ranks: Ranks, k: int | None) -> Floats:
    """HR@k, or the reciprocal rank if k is None: both depend only on the best group of ties that holds a target."""
    place = np.where(ranks.better == UNRANKED, np.iinfo(np.int64).max, ranks.better)
    starts = np.flatnonzero(np.diff(ranks.query, prepend=-1))
    in_best_group = place == np.minimum.reduceat(place, starts)[ranks.query]
    best = np.maximum.reduceat(np.where(in_best_group, np.arange(len(place)), 0), starts)
    better = ranks.better[best]
    group = ranks.tied[best] + 1
    targets = np.bincount(ranks.query[in_best_group])
    found = better != UNRANKED

    if k is not None:
        values = _share_within(better, group, k)
    else:
        first = np.maximum(better, 0) + 1
        values = found * np.where(group == 1, 1 / first, (digamma(first + group) - digamma(first)) / group)

    for query in np.flatnonzero(found & (targets > 1)):
        chances = _first_place_chances(int(group[query]), int(targets[query]))
        rank = better[query] + 1 + np.arange(len(chances))
        values[query] = chances @ (1 / rank if k is None else rank <= k)
    return values


def _first_place_chances(group: int, targets: int) -> Floats:
    """The chance that the first of `targets` items, shuffled into `group` places, is at each place."""
    hit_if_reached = targets / np.arange(group, targets - 1, -1)
    return hit_if_reached * np.concatenate([[1.0], np.cumprod(1 - hit_if_reached[:-1])])
