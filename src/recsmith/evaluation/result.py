"""The outcome of an evaluation: the ranks, from which every figure follows."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import polars as pl

from recsmith.core.arrays import Bools, Floats
from recsmith.evaluation.metrics import per_query
from recsmith.evaluation.ranks import UNRANKED, Ranks
from recsmith.evaluation.statistics import interval


@dataclass(frozen=True, eq=False, repr=False)
class Evaluation:
    """For each target of each query, how many items beat it and how many tie with it."""

    query_ids: pl.Series
    target_ids: pl.Series
    ranks: Ranks
    metric_names: tuple[str, ...]
    description: str
    """What competed, in words."""
    counts: Mapping[str, int] = field(default_factory=dict)
    """Whatever a reader of the figures should know happened, such as masked targets."""
    inference_seconds: float = 0.0
    beam_width: int | None = None
    """If set, items past this rank were never seen, so MRR is cut off there."""

    def per_query(self, metric: str) -> Floats:
        """Each query's value of `MRR`, `HR@K`, `Recall@K` or `NDCG@K`, for any K."""
        return per_query(self.ranks, metric)

    @cached_property
    def metrics(self) -> dict[str, float]:
        return {name: float(self.per_query(name).mean()) for name in self.metric_names}

    @cached_property
    def intervals(self) -> dict[str, tuple[float, float]]:
        """The 95% interval of each metric, over queries."""
        return {name: interval(self.per_query(name)) for name in self.metric_names}

    def of_targets(self, kept: Bools) -> "Evaluation":
        """As if these, of which there is at least one, were the only targets. The others still compete."""
        queries, query = np.unique(self.ranks.query[kept], return_inverse=True)
        ranks = Ranks(query, self.ranks.better[kept], self.ranks.tied[kept])
        return replace(self, query_ids=self.query_ids[queries], target_ids=self.target_ids.filter(kept), ranks=ranks)

    def to_frame(self) -> pl.DataFrame:
        """`query_id, item_id, better, tied`, a row for each target. `better` is null for one that was not ranked."""
        return pl.DataFrame(
            {
                "query_id": self.query_ids.gather(self.ranks.query),
                "item_id": self.target_ids,
                "better": pl.Series(self.ranks.better).replace(UNRANKED, None),
                "tied": self.ranks.tied,
            }
        )

    def __repr__(self) -> str:
        lines = [f"{len(self.query_ids):,} queries; {self.description}"]
        for name, value in self.metrics.items():
            low, high = self.intervals[name]
            lines.append(f"{name:<12}{value:.4f}  [{low:.4f}, {high:.4f}]")
        return "\n".join(lines)
