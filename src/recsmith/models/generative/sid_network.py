"""What the networks that generate Semantic IDs share: the table of codes, and its prefix tree."""

from functools import cached_property

import torch
from torch import Tensor

from recsmith.models.generative.beam import StepScorer, TreeLevel
from recsmith.models.network import Network
from recsmith.sid.prefix_index import PrefixIndex

QUERIES_AT_ONCE = 64
PREFIXES_AT_ONCE = 2048


def list_candidates(candidates: Tensor | None, queries: int, items: int, device: torch.device) -> Tensor:
    """Return the items to score for each query, which by default are all of them."""
    if candidates is not None:
        return candidates
    return torch.arange(items, device=device).expand(queries, -1)


class SidNetwork(Network):
    """A network that chooses one code at each level, among those that lead to an item."""

    codes: Tensor
    """(items, levels): each item's SID."""

    def __init__(self, codes: Tensor) -> None:
        super().__init__(len(codes))
        self.register_buffer("codes", codes)
        self.index = PrefixIndex.from_codes(codes.numpy())

    @cached_property
    def tree(self) -> list[TreeLevel]:
        """The levels of the prefix tree, on the network's device."""
        return [TreeLevel.from_level(level, self.codes.device) for level in self.index.levels]

    def count_queries_at_once(self, beam_width: int) -> int:
        """Return how many queries to search at once with a beam of this width."""
        return QUERIES_AT_ONCE

    def guess_new_items(self, score_step: StepScorer) -> StepScorer:
        """Give each node with no training event under it an even chance among its siblings, or its own if that is more.

        The first such node of a SID also takes `new_item_bias`. The other nodes keep their probabilities.
        """
        bias = self.new_item_bias
        if bias is None:
            return score_step

        def guess_level(depth: int) -> Tensor:
            level = self.tree[depth]
            is_first_new = ~self._mark_new_nodes(depth - 1)[level.parent]
            guesses = (bias * is_first_new - level.sibling_counts.float().log()).clamp(max=0)
            return guesses.where(self._mark_new_nodes(depth), -torch.inf)

        def score_with_guesses(depth: int, rows: Tensor, nodes: Tensor) -> Tensor:
            guesses = self.cached(f"guesses {depth} {bias}", lambda: guess_level(depth))
            return score_step(depth, rows, nodes).maximum(guesses.take(nodes))

        return score_with_guesses

    def _mark_new_nodes(self, depth: int) -> Tensor:
        """Mark the nodes that have no training event under them. Depth -1 is the root."""

        def compute() -> Tensor:
            if depth < 0:
                return self.counts.new_zeros(1, dtype=torch.bool)
            level = self.tree[depth]
            return self.counts.new_zeros(len(level)).index_add_(0, level.of_item, self.counts) == 0

        return self.cached(f"new nodes {depth}", compute)

    def sum_steps(self, score_step: StepScorer, items: Tensor) -> Tensor:
        """Return the log-probability of the SID of each of `items[q]` for query q, by summing over its codes."""
        rows = torch.arange(len(items), device=items.device).repeat_interleave(items.shape[1])
        score_step = self.guess_new_items(score_step)
        steps = [score_step(depth, rows, level.of_item[items.flatten()]) for depth, level in enumerate(self.tree)]
        return sum(steps[1:], start=steps[0]).view(items.shape)
