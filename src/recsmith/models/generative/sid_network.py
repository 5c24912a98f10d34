"""What the networks that generate Semantic IDs share: the table of codes, and its prefix tree."""

from functools import cached_property

import torch
from torch import Tensor

from recsmith.models.generative.beam import StepScorer, TreeLevel
from recsmith.models.neural import Network
from recsmith.sid.prefix_index import PrefixIndex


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

    def sum_steps(self, score_step: StepScorer, items: Tensor) -> Tensor:
        """Return the log-probability of the SID of each of `items[q]` for query q, by summing over its codes."""
        rows = torch.arange(len(items), device=items.device).repeat_interleave(items.shape[1])
        steps = [score_step(depth, rows, level.of_item[items.flatten()]) for depth, level in enumerate(self.tree)]
        return sum(steps[1:], start=steps[0]).view(items.shape)
