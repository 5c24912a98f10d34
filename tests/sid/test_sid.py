import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from recsmith import InputError
from recsmith.core.semantic_ids import SemanticIds
from recsmith.sid import kmeans
from recsmith.sid.collisions import with_suffix
from recsmith.sid.prefix_index import PrefixIndex
from recsmith.sid.rq_kmeans import RQKMeans

tables = st.lists(st.tuples(st.integers(0, 2), st.integers(0, 2)), min_size=1, max_size=20).map(np.array)
VECTORS = np.random.default_rng(0).normal(size=(500, 6)).astype(np.float32)


def test_nearest_equals_plain_distances(monkeypatch):
    monkeypatch.setattr(kmeans, "_DISTANCES_AT_ONCE", 300)
    distances = np.linalg.norm(VECTORS[20:, None] - VECTORS[:20], axis=2)
    assert kmeans.nearest(VECTORS[20:], VECTORS[:20]).tolist() == distances.argmin(axis=1).tolist()


def test_each_level_lowers_the_error_and_uses_its_codes():
    errors = [np.square(VECTORS).mean()]
    for depth in (1, 2, 3):
        quantizer = RQKMeans([16] * depth).fit(VECTORS)
        codes = quantizer.encode(VECTORS)
        errors.append(np.square(VECTORS - quantizer.decode(codes)).mean())
        assert errors[-1] < 0.6 * errors[-2]
        assert len(set(codes[:, -1])) == 16
    ranked = quantizer.alternatives(VECTORS, 3)
    assert ranked[:, 0].tolist() == codes[:, -1].tolist()
    costs = [
        np.square(VECTORS - quantizer.decode(np.column_stack([codes[:, :-1], last]))).sum(axis=1) for last in ranked.T
    ]
    assert (np.diff(costs, axis=0) > -1e-5).all()


def test_fewer_distinct_vectors_than_codes():
    vectors = np.tile(VECTORS[:3], (4, 1))
    quantizer = RQKMeans([8, 8]).fit(vectors)
    np.testing.assert_allclose(quantizer.decode(quantizer.encode(vectors)), vectors, atol=1e-6)


@given(tables, st.randoms())
def test_a_suffix_makes_sids_unique_in_any_row_order(codes, random):
    ids, order = pl.Series(map(str, range(len(codes)))), random.sample(range(len(codes)), len(codes))
    table = with_suffix(SemanticIds(ids, codes, (3, 3)), seed=0)
    shuffled = with_suffix(SemanticIds(ids[order], codes[order], (3, 3)), seed=0)
    assert table.codes[:, :2].tolist() == codes.tolist()
    assert len(np.unique(table.codes, axis=0)) == len(codes)
    assert shuffled.to_frame().equals(table.to_frame()[order])


def test_a_suffix_does_not_follow_id_order():
    suffix = with_suffix(SemanticIds(pl.Series(map(str, range(1000))), np.zeros((1000, 1)), (1,)), seed=0).codes[:, 1]
    assert abs(np.corrcoef(suffix, np.arange(1000))[0, 1]) < 0.1


def test_a_code_outside_its_level_is_refused():
    with pytest.raises(InputError, match="item 'b'"):
        SemanticIds(pl.Series(["a", "b"]), np.array([[0], [4]]), (4,))


@given(tables)
def test_walking_the_index_lists_every_sid_with_its_items(codes):
    index, prefixes = PrefixIndex.of(codes), {0: ()}
    for level in index.levels:
        spans = {node: range(*level.first_child[node : node + 2]) for node in prefixes}
        prefixes = {child: (*prefixes[node], level.code[child]) for node in prefixes for child in spans[node]}
    found = {sid: index.items[node].tolist() for node, sid in prefixes.items()}
    assert found == {tuple(sid): np.flatnonzero((codes == sid).all(axis=1)).tolist() for sid in codes}
