"""The beam search against a plain one, on generated tables."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from recsmith.models.generative.beam import TreeLevel, beam_search
from recsmith.sid.prefix_index import PrefixIndex
from tests.helpers import CPU


@given(
    st.lists(st.tuples(*[st.integers(0, 3)] * 3), min_size=1, max_size=30),
    st.lists(st.tuples(*[st.integers(1, 12)] * 3), min_size=1, max_size=3),
    st.none() | st.integers(1, 30),
)
def test_the_beam_equals_a_plain_one(sids, widths, least_items):
    codes = np.array(sids)
    index = PrefixIndex.from_codes(codes)
    gains = -np.random.default_rng(0).random((len(widths), 3, 64)).astype(np.float32)
    tree = [TreeLevel.from_level(level, CPU) for level in index.levels]
    beam = beam_search(
        tree,
        lambda depth, queries, nodes: torch.tensor(gains)[queries, depth, nodes],
        torch.tensor(widths),
        least_items=least_items and least_items + torch.arange(len(widths)),
    )
    for query, width in enumerate(widths):
        kept = {(): 0.0}
        for depth, level in enumerate(index.levels):
            grown = {
                sid[: depth + 1]: kept[sid[:depth]] + gains[query, depth, level.of_item[item]]
                for item, sid in enumerate(sids)
                if sid[:depth] in kept
            }
            kept = {}
            for prefix in sorted(grown, key=grown.get, reverse=True):
                is_short = least_items and sum(sid[: depth + 1] in kept for sid in sids) < least_items + query
                if len(kept) < width[depth] or is_short:
                    kept[prefix] = grown[prefix]
        own = beam.queries == query
        found = {
            sids[index.items[node][0]]: score
            for node, score in zip(beam.nodes[own], beam.scores[own].tolist(), strict=True)
        }
        assert found == pytest.approx(kept)
        assert own.sum() == len(kept)


def test_three_valid_sids_and_a_beam_of_ten_return_exactly_three():
    tree = [
        TreeLevel.from_level(level, CPU)
        for level in PrefixIndex.from_codes(np.array([[0, 1], [0, 5], [7, 1], [7, 1]])).levels
    ]
    beam = beam_search(tree, lambda _, queries, nodes: -nodes.float(), torch.full((1, 2), 10))
    assert sorted(beam.nodes.tolist()) == [0, 1, 2]
