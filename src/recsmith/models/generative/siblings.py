"""The softmax among siblings at inference, in compiled loops. A *family* is the children of one parent."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from recsmith.core.arrays import Floats, Ints
from recsmith.core.kernels import kernel
from recsmith.models.generative.history_bias import SparseBias
from recsmith.sid.prefix_index import Level

_ONLY_CHILD = -1


def score_among_siblings(
    level: Level, rows: Tensor, nodes: Tensor, bias: SparseBias, multiply: Callable[[Tensor, Tensor], Tensor]
) -> Tensor:
    """Return the log-probability of each `nodes[i]` given its parent, after history `rows[i]`, on a CPU.

    Args:
        level: The level of the nodes.
        rows: They must ascend.
        nodes: They may come in any order, and repeat.
        bias: What to add to some logits.
        multiply: Given how many nodes each history needs, and those nodes, it returns their logits.
    """
    places, counts, children, family_starts, bias_places = _list_families(
        level.parent, level.first_child, rows.contiguous().numpy(), nodes.contiguous().numpy(), bias.indices.numpy()
    )
    if not len(children):
        return torch.zeros(len(nodes))
    logits = multiply(torch.from_numpy(counts), torch.from_numpy(children)).numpy()
    is_listed = bias_places >= 0
    logits[bias_places[is_listed]] += bias.values.numpy()[is_listed]
    _subtract_maxima(logits, family_starts)
    return torch.from_numpy(_normalise(logits, np.exp(logits), family_starts, places))


@kernel
def _list_families(
    parents: Ints, first_child: Ints, rows: Ints, nodes: Ints, bias_cells: Ints
) -> tuple[Ints, Ints, Ints, Ints, Ints]:
    """List each family that a history needs, once.

    Returns:
        Each node's place in the list, each history's share of it, the list, where each family starts and the last one
        ends, and each bias's place. An only child and a bias outside the list have the place -1.
    """
    places = np.full(len(nodes), _ONLY_CHILD)
    bias_places = np.full(len(bias_cells), -1)
    counts = np.zeros(rows[-1] + 1, np.int64)
    family_starts = np.empty(len(nodes) + 1, np.int64)
    first_nodes = np.empty(len(nodes), np.int64)
    end_of_family = np.zeros(len(first_child), np.int64)  # where each parent's was last listed
    families = 0
    listed = 0
    node_index = 0
    bias_index = 0
    for row in range(len(counts)):
        row_start = listed
        while node_index < len(nodes) and rows[node_index] == row:
            parent = parents[nodes[node_index]]
            size = first_child[parent + 1] - first_child[parent]
            if size > 1:
                if end_of_family[parent] <= row_start:
                    family_starts[families] = listed
                    first_nodes[families] = first_child[parent]
                    families += 1
                    listed += size
                    end_of_family[parent] = listed
                places[node_index] = end_of_family[parent] - first_child[parent + 1] + nodes[node_index]
            node_index += 1
        while bias_index < len(bias_cells) and bias_cells[bias_index] // len(parents) == row:
            node = bias_cells[bias_index] % len(parents)
            if end_of_family[parents[node]] > row_start:
                bias_places[bias_index] = end_of_family[parents[node]] - first_child[parents[node] + 1] + node
            bias_index += 1
        counts[row] = listed - row_start
    family_starts[families] = listed

    children = np.empty(listed, np.int64)
    for family in range(families):
        for place in range(family_starts[family], family_starts[family + 1]):
            children[place] = first_nodes[family] + place - family_starts[family]
    return places, counts, children, family_starts[: families + 1], bias_places


@kernel
def _subtract_maxima(logits: Floats, family_starts: Ints) -> None:
    """This changes no probability, and keeps `exp` from overflowing."""
    for family in range(len(family_starts) - 1):
        largest = logits[family_starts[family]]
        for place in range(family_starts[family], family_starts[family + 1]):
            largest = max(largest, logits[place])
        for place in range(family_starts[family], family_starts[family + 1]):
            logits[place] -= largest


@kernel
def _normalise(logits: Floats, exponentials: Floats, family_starts: Ints, places: Ints) -> Floats:
    """Turn the logits into log-probabilities, and return those in some places."""
    for family in range(len(family_starts) - 1):
        total = np.float32(0)
        for place in range(family_starts[family], family_starts[family + 1]):
            total += exponentials[place]
        log_total = np.log(total)
        for place in range(family_starts[family], family_starts[family + 1]):
            logits[place] -= log_total
    found = np.zeros(len(places), logits.dtype)
    for index, place in enumerate(places):
        if place != _ONLY_CHILD:
            found[index] = logits[place]
    return found
