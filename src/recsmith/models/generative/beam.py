"""Constrained beam search: it walks the prefix tree of the catalogue's SIDs, so it produces only valid ones."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Protocol, Self, TypeAlias, cast

import numpy as np
import torch
from torch import Tensor

from recsmith.core.arrays import Floats, Ints
from recsmith.nn.hardware import to_tensor
from recsmith.sid.prefix_index import Level

StepScorer: TypeAlias = Callable[[int, Tensor, Tensor], Tensor]
"""Called as `(depth, queries, nodes)`, it returns the log-probability of each node given its parent, for the query
beside it. `queries` ascend, and the depths come in order."""


class Children(NamedTuple):
    """The children of some parents, end to end."""

    parent_indices: Tensor
    """(children,): each child's parent, as an index among the parents that were asked about."""
    nodes: Tensor
    """(children,): each child's node."""
    starts: Tensor
    """(parents,): where each parent's children start."""


class SearchLevel(Protocol):
    """One level of a prefix tree, however it is kept."""

    def __len__(self) -> int:
        """Return a number that no node reaches."""

    def children(self, parents: Tensor) -> Children:
        """List the children of some nodes of the level above, which may repeat."""

    def find_nodes(self, items: Tensor) -> Tensor:
        """Return the node that each item's SID passes through."""

    def count_items(self, nodes: Tensor) -> Tensor:
        """Count the items under each node."""


@dataclass(frozen=True, eq=False)
class TreeLevel:
    """One level of the prefix tree on the model's device. `prefix_index.Level` describes the fields."""

    code: Tensor
    parent: Tensor
    first_child: Tensor
    of_item: Tensor

    @classmethod
    def from_level(cls, level: Level, device: torch.device) -> Self:
        """Move a level of a `PrefixIndex` to a device."""
        return cls(
            code=to_tensor(level.code, device),
            parent=to_tensor(level.parent, device),
            first_child=to_tensor(level.first_child, device),
            of_item=to_tensor(level.of_item, device),
        )

    def __len__(self) -> int:
        return len(self.code)

    @property
    def parent_count(self) -> int:
        """How many nodes the level above has."""
        return len(self.first_child) - 1

    @cached_property
    def sibling_counts(self) -> Tensor:
        """(nodes,): how many children each node's parent has, the node itself included."""
        return self.first_child.diff()[self.parent]

    @cached_property
    def most_children(self) -> int:
        """The most children that any parent has."""
        return int(self.first_child.diff().max())

    @cached_property
    def item_counts(self) -> Tensor:
        """(nodes,): how many items lie under each node."""
        return torch.bincount(self.of_item)

    def find_nodes(self, items: Tensor) -> Tensor:
        return self.of_item[items]

    def count_items(self, nodes: Tensor) -> Tensor:
        return self.item_counts[nodes]

    def children(self, parents: Tensor) -> Children:
        first_nodes = self.first_child[parents]
        counts = self.first_child[parents + 1] - first_nodes
        starts = counts.cumsum(0) - counts
        parent_indices = torch.repeat_interleave(counts)
        child_indices = torch.arange(len(parent_indices), device=parents.device)
        nodes = child_indices.add_((first_nodes - starts).index_select(0, parent_indices))
        return Children(parent_indices, nodes, starts)


@dataclass(frozen=True, eq=False)
class Beam:
    """The hypotheses of all queries, end to end."""

    queries: Tensor
    """(hypotheses,): the query that each belongs to, ascending."""
    nodes: Tensor
    """(hypotheses,): its prefix, as a node of the level that the search has reached."""
    scores: Tensor
    """(hypotheses,): that prefix's log-probability."""
    added_widths: tuple[int, ...] = ()
    """At the end of a search, the most that any query's width had to grow by at each level."""

    def take(self, hypotheses: Tensor) -> "Beam":
        """Keep some of the hypotheses, by their ascending indices."""
        return Beam(self.queries.take(hypotheses), self.nodes.take(hypotheses), self.scores.take(hypotheses))


def beam_search(
    tree: Sequence[SearchLevel],
    score_step: StepScorer,
    widths: Tensor,
    priors: Tensor | None = None,
    least_items: Tensor | None = None,
) -> Beam:
    """Find each query's likeliest whole SIDs, in no particular order.

    Args:
        tree: The levels of the prefix tree.
        score_step: The model. It is called once for each level.
        widths: (queries, levels): how many prefixes a query keeps at a level. Any that tie with the last stay too.
        priors: (queries, items): what the caller will add to each item's log-probability. A prefix then competes with
            the largest prior under it added, which is the most that any of its items can reach. Minus infinity rules
            an item out. They need a tree of `TreeLevel`s.
        least_items: (queries,): a query keeps more prefixes than its width while they hold fewer items than this.
    """
    added_widths = []
    best_priors = None if priors is None else _find_best_priors(cast(Sequence[TreeLevel], tree), priors)
    all_queries = torch.arange(len(widths), device=widths.device)
    beam = Beam(all_queries, nodes=torch.zeros_like(all_queries), scores=torch.zeros(len(widths), device=widths.device))
    for depth, level in enumerate(tree):
        children = level.children(beam.nodes)
        if not len(children.nodes):  # the tree is empty
            return beam.take(children.nodes)
        queries = beam.queries.index_select(0, children.parent_indices)
        scores = beam.scores.index_select(0, children.parent_indices) + score_step(depth, queries, children.nodes)
        beam = Beam(queries, children.nodes, scores)
        bounds = scores
        if best_priors is not None:
            priors_ahead = best_priors[depth][children.nodes, queries]
            is_open = (priors_ahead > -torch.inf).nonzero()[:, 0]
            beam = beam.take(is_open)
            bounds = (scores + priors_ahead)[is_open]
        if not len(beam.nodes):
            break
        beam, added_width = _prune(beam, bounds, widths[:, depth], level, least_items)
        added_widths.append(added_width)
    return replace(beam, added_widths=tuple(added_widths))


def _find_best_priors(tree: Sequence[TreeLevel], priors: Tensor) -> list[Tensor]:
    """Return for each level, as (nodes, queries), the largest prior of the items under each node."""
    best = []
    below = priors.T.contiguous()
    nodes = tree[-1].of_item
    for level in reversed(tree):
        lowest = below.new_full((len(level), len(priors)), -torch.inf)
        below = lowest.scatter_reduce_(0, nodes[:, None].expand_as(below), below, "amax")
        nodes = level.parent
        best.append(below)
    return best[::-1]


def _prune(
    beam: Beam, bounds: Tensor, widths: Tensor, level: SearchLevel, least_items: Tensor | None
) -> tuple[Beam, int]:
    """Keep the `widths[q]` hypotheses of each query q with the highest bounds, and any that tie with the last.

    It also returns the most that a width had to grow by, for its hypotheses to hold `least_items`.
    """
    offsets = torch.searchsorted(beam.queries, torch.arange(len(widths) + 1, device=widths.device))
    if (offsets.diff() <= widths).all():
        return beam, 0
    most_needed = widths if least_items is None else widths.maximum(least_items)  # each prefix holds an item
    # NumPy selects among one query's bounds several times as fast as `topk` does among a padded row of them.
    bounds_by_query = np.split(bounds.cpu().numpy(), offsets[1:-1].tolist())
    shortlists = [_find_best(own, count) for own, count in zip(bounds_by_query, most_needed.tolist(), strict=True)]
    hypotheses = np.concatenate([best + start for best, start in zip(shortlists, offsets.tolist(), strict=False)])
    beam = beam.take(to_tensor(hypotheses, widths.device))
    if least_items is None or (least_items <= widths).all():
        return beam, 0

    ends = np.cumsum([len(best) for best in shortlists])
    items_by_query = np.split(level.count_items(beam.nodes).cpu().numpy(), ends[:-1])
    is_kept = []
    added_width = 0
    for query, (width, least) in enumerate(zip(widths.tolist(), least_items.tolist(), strict=True)):
        own = bounds_by_query[query][shortlists[query]]
        best_first = np.argsort(-own)
        needed = int(np.searchsorted(items_by_query[query][best_first].cumsum(), least)) + 1
        count = min(max(width, needed), len(own))
        added_width = max(added_width, count - width)
        is_kept.append(own >= own[best_first[:count]].min(initial=np.inf))
    return beam.take(to_tensor(np.flatnonzero(np.concatenate(is_kept)), widths.device)), added_width


def _find_best(bounds: Floats, count: int) -> Ints:
    """Return the places of the `count` highest bounds and of any that tie with the last, ascending."""
    if len(bounds) <= count:
        return np.arange(len(bounds))
    return np.flatnonzero(bounds >= np.partition(bounds, -count)[-count])
