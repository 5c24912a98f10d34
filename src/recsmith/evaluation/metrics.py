"""Metrics from ranks. A tie earns its expected value under a random order of the tied items."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from recsmith.core.arrays import Floats, Ints
from recsmith.core.errors import InputError
from recsmith.core.limits import LARGEST_K
from recsmith.core.plugins import import_object, is_import_path
from recsmith.evaluation.ranks import UNRANKED, Ranks

_BUILT_IN_NAME = re.compile(r"MRR|(HR|Recall|NDCG)@([1-9]\d{0,11})")


class Metric:
    """The base of a metric of your own. Its values are 0 or more, and higher is better.

    Set `name` and write `at_rank`. Ties and missing targets are then handled as they are for HR@K and MRR. A metric
    that looks at every target of a query, as Recall@K does, overrides `per_query` instead.

    Attributes:
        name: The heading of the metric's column, and its key in results. By default it is the name of the class.
        k: The deepest rank that earns anything, if there is one. A generator's beam is made at least this wide.

    Example:
        >>> class RankBiasedPrecision(recsmith.Metric):
        ...     name = "RBP"
        ...
        ...     def at_rank(self, rank):
        ...         return 0.2 * 0.8 ** (rank - 1)
        >>> model = recsmith.Popularity().fit(split)
        >>> "RBP" in recsmith.evaluate(model, split, "full", metrics=[RankBiasedPrecision()]).metrics
        True
    """

    name: str
    k: int | None = None

    def __init_subclass__(cls) -> None:
        if not hasattr(cls, "name"):
            cls.name = cls.__name__

    def at_rank(self, rank: Ints) -> Floats:
        """Give what a query earns when its best target has this rank.

        Args:
            rank: An array of ranks, counted from 1.

        Returns:
            One value for each rank.
        """
        raise InputError(f"The metric {self.name} must define at_rank(rank) or per_query(ranks).")

    def per_query(self, ranks: Ranks) -> Floats:
        """Compute the metric for each query. A query with no ranked target earns 0.

        Args:
            ranks: For each target of each query, how many items beat it and how many tie with it.

        Returns:
            One value for each query.
        """
        hits = _FirstHits.find(ranks)
        every_rank = np.arange(1, max(int((hits.better + hits.group).max()), 1) + 1)
        by_rank = np.array(self.at_rank(every_rank), dtype=np.float64)
        if by_rank.shape != every_rank.shape:
            raise InputError(f"The metric {self.name} must give one value for each rank of the array that it is given.")
        if self.k is not None:
            by_rank[self.k :] = 0
        values = np.where(hits.found, self._average_over_ties(by_rank, hits), 0.0)
        for query in np.flatnonzero(hits.found & (hits.targets > 1)):
            chances = _compute_first_hit_chances(int(hits.group[query]), int(hits.targets[query]))
            values[query] = chances @ by_rank[hits.better[query] :][: len(chances)]
        return values

    @staticmethod
    def _average_over_ties(by_rank: Floats, hits: "_FirstHits") -> Floats:
        start = np.maximum(hits.better, 0)
        totals = np.concatenate([[0.0], np.cumsum(by_rank)])
        # A difference of totals would lose the digits of a small value, so an untied target reads its own.
        return np.where(hits.group == 1, by_rank[start], (totals[start + hits.group] - totals[start]) / hits.group)


MetricLike: TypeAlias = str | Metric | type[Metric]
"""A built-in metric's name, an import path such as `my.module:MyMetric`, or a `Metric`."""


@dataclass(frozen=True, eq=False)
class _FirstHits:
    """For each query, the best group of tied items that holds a target."""

    better: Ints
    """How many items come before the group, or `UNRANKED`."""
    group: Ints
    """How many items the group holds."""
    targets: Ints
    """How many of those are targets."""

    @classmethod
    def find(cls, ranks: Ranks) -> "_FirstHits":
        better = np.where(ranks.better == UNRANKED, np.iinfo(np.int64).max, ranks.better)
        starts = np.flatnonzero(np.diff(ranks.query, prepend=-1))
        in_best_group = better == np.minimum.reduceat(better, starts)[ranks.query]
        best = np.maximum.reduceat(np.where(in_best_group, np.arange(len(better)), 0), starts)
        return cls(ranks.better[best], ranks.tied[best] + 1, np.bincount(ranks.query[in_best_group]))

    @property
    def found(self) -> np.ndarray:
        return self.better != UNRANKED


def _compute_first_hit_chances(group: int, targets: int) -> Floats:
    """Return the chance that the first of `targets` items, shuffled into `group` positions, is at each position."""
    hit_if_reached = targets / np.arange(group, targets - 1, -1)
    return hit_if_reached * np.concatenate([[1.0], np.cumprod(1 - hit_if_reached[:-1])])


def _compute_share_within(better: Ints, group: Ints, k: int) -> Floats:
    """Return the chance that a target is in the top k."""
    return np.where(better == UNRANKED, 0.0, np.clip(k - better, 0, group) / group)


class _BuiltIn(Metric):
    """A built-in metric works in closed form, so a rank in the hundreds of millions costs nothing more."""


class _CutOff(_BuiltIn):
    k: int

    def __init__(self, name: str, k: int) -> None:
        self.name = name
        self.k = k


class _HitRate(_CutOff):
    def per_query(self, ranks: Ranks) -> Floats:
        hits = _FirstHits.find(ranks)
        values = _compute_share_within(hits.better, hits.group, self.k)
        for query in np.flatnonzero(hits.found & (hits.targets > 1)):
            chances = _compute_first_hit_chances(int(hits.group[query]), int(hits.targets[query]))
            rank = hits.better[query] + 1 + np.arange(len(chances))
            values[query] = chances @ (rank <= self.k)
        return values


class _Recall(_CutOff):
    def per_query(self, ranks: Ranks) -> Floats:
        found = _compute_share_within(ranks.better, ranks.tied + 1, self.k)
        return np.bincount(ranks.query, found) / np.bincount(ranks.query)


class _NDCG(_CutOff):
    def per_query(self, ranks: Ranks) -> Floats:
        group = ranks.tied + 1
        targets = np.bincount(ranks.query)
        k = min(self.k, max(int((ranks.better + group).max()), int(targets.max())))
        gain_up_to = np.concatenate([[0.0], np.cumsum(1 / np.log2(np.arange(2, k + 2)))])
        gain = gain_up_to[np.clip(ranks.better + group, 0, k)] - gain_up_to[np.clip(ranks.better, 0, k)]
        return np.bincount(ranks.query, gain / group) / gain_up_to[np.minimum(targets, k)]


class _ReciprocalRank(_BuiltIn):
    def __init__(self) -> None:
        self.name = "MRR"

    def per_query(self, ranks: Ranks) -> Floats:
        from scipy.special import digamma  # a tenth of the start-up of the commands that compute no MRR

        hits = _FirstHits.find(ranks)
        first = np.maximum(hits.better, 0) + 1
        over_ties = (digamma(first + hits.group) - digamma(first)) / hits.group  # the mean of 1/rank over the group
        values = np.where(hits.found, np.where(hits.group == 1, 1 / first, over_ties), 0.0)
        for query in np.flatnonzero(hits.found & (hits.targets > 1)):
            chances = _compute_first_hit_chances(int(hits.group[query]), int(hits.targets[query]))
            rank = hits.better[query] + 1 + np.arange(len(chances))
            values[query] = chances @ (1 / rank)
        return values


_WITH_CUTOFF = {"HR": _HitRate, "Recall": _Recall, "NDCG": _NDCG}


def is_built_in(name: str) -> bool:
    """Tell whether a name is MRR, HR@K, Recall@K or NDCG@K."""
    return _BUILT_IN_NAME.fullmatch(name) is not None


def resolve_metric(metric: MetricLike) -> Metric:
    """Turn a name, an import path or a class into a metric, and check a user's own."""
    if isinstance(metric, str) and (match := _BUILT_IN_NAME.fullmatch(metric)):
        return _ReciprocalRank() if metric == "MRR" else _WITH_CUTOFF[match[1]](metric, int(match[2]))
    given = import_object(str(metric)) if is_import_path(metric) else metric
    if isinstance(given, type) and issubclass(given, Metric):
        given = given()
    if not isinstance(given, Metric):
        raise InputError(
            f"There is no metric {metric!r}. Choose MRR, HR@K, Recall@K or NDCG@K, with K from 1, "
            "or your own subclass of recsmith.Metric."
        )
    if not isinstance(given, _BuiltIn):
        _check_own_metric(given)
    return given


def _check_own_metric(metric: Metric) -> None:
    name = getattr(metric, "name", None)
    if not isinstance(name, str) or not name.strip() or is_import_path(name):
        raise InputError(f"A metric needs a name for its column, and {name!r} is not one.")
    if is_built_in(name):
        raise InputError(f"{name} is the name of a built-in metric. Give your own another name.")
    if metric.k is not None:
        check_cutoffs([metric.k])


def resolve_metrics(metrics: MetricLike | Iterable[MetricLike]) -> tuple[Metric, ...]:
    """Resolve several metrics. One that is repeated counts once, and two of one name are refused."""
    by_name: dict[str, Metric] = {}
    for given in [metrics] if isinstance(metrics, str | Metric | type) else metrics:
        metric = resolve_metric(given)
        other = by_name.setdefault(metric.name, metric)
        if type(other) is not type(metric) or (other is not metric and vars(other) != vars(metric)):
            raise InputError(f"Two different metrics are called {metric.name}. Give each a name of its own.")
    return tuple(by_name.values())


def per_query(ranks: Ranks, metric: MetricLike) -> Floats:
    """Compute each query's value of a metric, and check what a user's own gives."""
    resolved = resolve_metric(metric)
    values = np.asarray(resolved.per_query(ranks), dtype=np.float64)
    if values.shape != (ranks.queries,):
        raise InputError(f"The metric {resolved.name} gave the shape {values.shape} for {ranks.queries:,} queries.")
    if not (np.isfinite(values) & (values >= 0)).all():
        raise InputError(f"The metric {resolved.name} must give finite values of 0 or more.")
    return values


def check_cutoffs(cutoffs: Sequence[int]) -> tuple[int, ...]:
    """Return the distinct values of K in order, or refuse them."""
    if not cutoffs or min(cutoffs) < 1:
        raise InputError("Each K must be 1 or more, as in `k=(1, 5, 10)`.")
    if max(cutoffs) > LARGEST_K:
        raise InputError(f"K may be at most {LARGEST_K:,}, not {max(cutoffs):,}.")
    return tuple(sorted(set(cutoffs)))
