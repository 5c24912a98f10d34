"""The prefix index as tensors, and probabilities that are shared out among a node's children only."""

from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from recsmith.nn.hardware import tensor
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
        return cls(*(tensor(array, device) for array in (level.code, level.parent, level.first_child, level.of_item)))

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

    def children(self, parents: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Every child of each parent, flat: its parent's place in `parents`, and its node. Then each parent's start."""
        first = self.first_child[parents]
        counts = self.first_child[parents + 1] - first
        owner = torch.repeat_interleave(counts)
        starts = counts.cumsum(0) - counts
        return owner, torch.arange(len(owner), device=owner.device) + (first - starts)[owner], starts


def grouped_log_softmax(logits: Tensor, group: Tensor, groups: int) -> Tensor:
    """Log-softmax along the first dimension, within each group."""
    if groups == 1:
        return logits.log_softmax(dim=0)
    shape = (groups, *logits.shape[1:])
    index = group.view(-1, *[1] * (logits.dim() - 1)).expand_as(logits)
    peaks = logits.new_full(shape, -torch.inf).scatter_reduce_(0, index, logits.detach(), "amax")
    shifted = logits - peaks.index_select(0, group)
    return shifted - logits.new_zeros(shape).index_add_(0, group, shifted.exp()).log().index_select(0, group)
