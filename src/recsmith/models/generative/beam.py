"""Beam search that can only ever produce the SIDs of the catalogue."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from recsmith.models.generative.tree import TreeLevel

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
