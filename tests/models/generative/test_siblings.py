"""The compiled softmax among siblings against one softmax for each node."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from recsmith.models.generative.history_bias import SparseBias
from recsmith.models.generative.siblings import score_among_siblings
from recsmith.sid.prefix_index import PrefixIndex

CELLS = st.tuples(st.integers(0, 3), st.integers(0, 99))


@given(
    st.lists(st.tuples(st.integers(0, 4), st.integers(0, 3)), min_size=1),
    st.lists(CELLS, min_size=1),
    st.lists(CELLS),
    st.sampled_from([1, 200]),
)
def test_each_node_gets_its_share_of_its_own_family(sids, asked, biased, scale):
    level = PrefixIndex.from_codes(np.array(sids)).levels[1]
    size = len(level.code)
    logits = scale * torch.randn(4, size, generator=torch.Generator().manual_seed(0))
    rows, nodes = torch.tensor(sorted(asked, key=lambda cell: cell[0])).T
    nodes = nodes % size
    cells = torch.tensor(sorted({row * size + node % size for row, node in biased}), dtype=torch.long)
    bias = SparseBias(cells, 1 + cells / 7)

    def multiply(counts, children):
        return logits[torch.repeat_interleave(counts), children]

    found = score_among_siblings(level, rows, nodes, bias, multiply)
    whole = logits.flatten().index_add(0, *bias).view(4, size)
    for row, node, value in zip(rows, nodes, found, strict=True):
        family = whole[row, level.parent == level.parent[node]]
        assert float(value) == pytest.approx(float(whole[row, node] - family.logsumexp(0)), abs=1e-3)
