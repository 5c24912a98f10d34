"""Beam search that can only ever produce the SIDs of the catalogue."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from recsmith.nn.hardware import to_tensor
from recsmith.sid.prefix_index import Level


@dataclass(frozen=True, eq=False)
class TreeLevel:
    """A `Level` on the model's device."""

    code: Tensor
    parent: Tensor
    first_child: Tensor
    of_item: Tensor

    @classmethod
    def of(cls, level: Level, device: torch.device) -> "TreeLevel":
        return cls(
            *(to_tensor(array, device) for array in (level.code, level.parent, level.first_child, level.of_item))
        )

    def __len__(self) -> int:
        return len(self.code)

    @property
    def parents(self) -> int:
        return len(self.first_child) - 1

    @cached_property
    def family_size(self) -> Tensor:
        """How many children each node's parent has."""
        return self.first_child.diff()[self.parent]

    @cached_property
    def sizes(self) -> Tensor:
        """How many items lie under each node."""
        return torch.bincount(self.of_item)

    @property
    def parent_count(self) -> int:  # TRANSITIONAL
        return self.parents

    @property
    def sibling_counts(self) -> Tensor:  # TRANSITIONAL
        return self.family_size

    @property
    def item_counts(self) -> Tensor:  # TRANSITIONAL
        return self.sizes

    from_level = of  # TRANSITIONAL

    def children(self, parents: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Every child of each parent, flat: its parent's place in `parents`, and its node. Then each parent's start."""
        first = self.first_child[parents]
        counts = self.first_child[parents + 1] - first
        owner = torch.repeat_interleave(counts)
        starts = counts.cumsum(0) - counts
        return owner, torch.arange(len(owner), device=owner.device) + (first - starts)[owner], starts


StepScorer = Callable[[int, Tensor, Tensor], Tensor]
"""Given a level, and queries and nodes in pairs: the log-probability of each node, given its parent."""


@dataclass(frozen=True, eq=False)
class Beam:
    """Flat triples, by ascending query."""

    queries: Tensor
    nodes: Tensor
    scores: Tensor


def beam_search(tree: Sequence[TreeLevel], score_step: StepScorer, widths: Tensor) -> Beam:
    """The likeliest whole SIDs. At level l, query q keeps `widths[q, l]` prefixes and any that tie with the last."""
    everyone = torch.arange(len(widths), device=widths.device)
    beam = Beam(everyone, torch.zeros_like(everyone), torch.zeros(len(widths), device=widths.device))
    for depth, level in enumerate(tree):
        owner, nodes, _ = level.children(beam.nodes)
        queries = beam.queries[owner]
        beam = _pruned(Beam(queries, nodes, beam.scores[owner] + score_step(depth, queries, nodes)), widths[:, depth])
    return beam


def _pruned(beam: Beam, widths: Tensor) -> Beam:
    counts = torch.bincount(beam.queries, minlength=len(widths))
    if (counts <= widths).all():
        return beam
    filled = torch.arange(int(counts.max()), device=counts.device) < counts[:, None]
    table = beam.scores.new_full(filled.shape, -torch.inf).masked_scatter_(filled, beam.scores)
    last = widths.minimum(counts) - 1
    thresholds = table.topk(int(last.max()) + 1, dim=1).values.gather(1, last[:, None])[:, 0]
    kept = (beam.scores >= thresholds[beam.queries]).nonzero()[:, 0]
    return Beam(beam.queries[kept], beam.nodes[kept], beam.scores[kept])
