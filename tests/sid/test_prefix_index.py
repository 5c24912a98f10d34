import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from recsmith import InputError, SemanticIds
from recsmith.core.arrays import row_groups
from recsmith.sid.prefix_index import PrefixIndex

code_tables = st.lists(st.tuples(st.integers(0, 2), st.integers(0, 2)), min_size=1, max_size=20).map(np.array)


def test_a_code_outside_its_level_is_refused():
    with pytest.raises(InputError, match="item 'b'"):
        SemanticIds(pl.Series(["a", "b"]), np.array([[0], [4]]), (4,))


@given(st.lists(st.tuples(*[st.sampled_from([0, 1, 2**52])] * 4), min_size=1, max_size=20))
def test_rows_are_numbered_in_sorted_order_even_past_64_bits(rows):
    assert row_groups(np.array(rows)).tolist() == [sorted(set(rows)).index(row) for row in rows]


@given(code_tables)
def test_walking_the_index_lists_every_sid_with_its_items(codes):
    index = PrefixIndex.from_codes(codes)
    prefix_of_node = {0: ()}
    for depth, level in enumerate(index.levels):
        prefix_of_parent = prefix_of_node
        prefix_of_node = {}
        for parent, prefix in prefix_of_parent.items():
            for node in range(level.first_child[parent], level.first_child[parent + 1]):
                assert level.parent[node] == parent
                prefix_of_node[node] = (*prefix, level.code[node])
        assert [prefix_of_node[node] for node in level.of_item] == [tuple(sid[: depth + 1]) for sid in codes]

    found = {sid: index.items[node].tolist() for node, sid in prefix_of_node.items()}
    assert found == {tuple(sid): np.flatnonzero((codes == sid).all(axis=1)).tolist() for sid in codes}
