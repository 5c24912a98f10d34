"""A skip connection from the code embeddings of the history to the head of their level.

The encoder reads an item as the sum of its code embeddings, and mixes those of the whole history into one state. A head
that is to favour or avoid the history's codes at one level would have to take that sum apart again.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional

from recsmith.models.generative.beam import TreeLevel
from recsmith.models.generative.history_bias import SeenItems
from recsmith.nn.layers import Dropout

_SCALE = 20.0
"""Adam moves a weight by about the learning rate in each update, and these have several units to go."""


class HistorySkip(nn.Module):
    """Learns a weight for every item of the history, and one for how recent it is.

    Each level has two such pairs. A code that completes its SID leads back to the same item, and any other also leads
    to its neighbours, so one may be worth avoiding where the other is worth following.
    """

    def __init__(self, levels: int, dropout: float) -> None:
        super().__init__()
        self.weights = nn.Parameter(torch.zeros(levels, 2, 2))
        self.dropout = Dropout(dropout)

    def forward(self, seen: SeenItems, histories: int, depth: int, level: TreeLevel, embeddings: Tensor) -> Tensor:
        """Sum the directions of each history's code embeddings at one level."""
        nodes = level.of_item[seen.items]
        completes_sid = level.item_counts[nodes] == 1
        item_weights, recency_weights = (self.weights[depth] * _SCALE)[completes_sid.long()].T
        counts = torch.bincount(seen.rows, minlength=histories)
        sums = functional.embedding_bag(
            level.code[nodes],
            functional.normalize(embeddings, dim=1),
            counts.cumsum(0) - counts,
            mode="sum",
            per_sample_weights=item_weights + recency_weights * seen.recency,
        )
        return self.dropout(sums)
