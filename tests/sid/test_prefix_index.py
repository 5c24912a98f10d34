import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from recsmith import InputError, SemanticIds
from recsmith.core.arrays import row_groups
from recsmith.sid.prefix_index import PrefixIndex

tables = st.lists(st.tuples(st.integers(0, 2), st.integers(0, 2)), min_size=1, max_size=20).map(np.array)


def test_a_code_outside_its_level_is_refused():
    with pytest.raises(InputError, match="item 'b'"):
        SemanticIds(pl.Series(["a", "b"]), np.array([[0], [4]]), (4,))


@given(st.lists(st.tuples(*[st.sampled_from([0, 1, 2**52])] * 4), min_size=1, max_size=20))
def test_rows_are_numbered_in_sorted_order_even_past_64_bits(rows):
    assert row_groups(np.array(rows)).tolist() == [sorted(set(rows)).index(row) for row in rows]


@given(tables)
def test_walking_the_index_lists_every_sid_with_its_items(codes):
    index = PrefixIndex.of(codes)
    prefixes = {0: ()}
    for level in index.levels:
        spans = {node: range(*level.first_child[node : node + 2]) for node in prefixes}
        prefixes = {child: (*prefixes[node], level.code[child]) for node in prefixes for child in spans[node]}
    found = {sid: index.items[node].tolist() for node, sid in prefixes.items()}
    assert found == {tuple(sid): np.flatnonzero((codes == sid).all(axis=1)).tolist() for sid in codes}
