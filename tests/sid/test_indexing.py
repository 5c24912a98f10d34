"""The index of a SID table, against plain lists."""

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import recsmith
from recsmith.core import sid_index
from recsmith.core.sid_index import SidIndex, pack_sids
from recsmith.data.index_files import map_index
from recsmith.io.tables.sources import File
from recsmith.parallel.scale import Scale
from recsmith.sid import indexing


@st.composite
def tables(draw):
    levels = tuple(draw(st.lists(st.integers(1, 5), min_size=1, max_size=4)))
    sids = st.tuples(*(st.integers(0, size - 1) for size in levels))
    return levels, sorted(draw(st.lists(sids, min_size=1, max_size=30)))


def pack(prefixes, levels):
    return pack_sids(np.array(prefixes), levels[: len(prefixes[0])]) if prefixes[0] else np.zeros(len(prefixes), int)


def build(folder, ids, sids, levels, shard_rows=None):
    columns = {f"code_{level}": codes for level, codes in enumerate(zip(*sids, strict=True))}
    pl.DataFrame({"item_id": ids} | columns).write_parquet(folder / "table.parquet")
    shape = ",".join(map(str, levels))
    indexing.build_index(File(folder / "table.parquet"), shape, folder / "index", Scale(shard_rows=shard_rows))
    return map_index(folder / "index")


@given(tables(), st.randoms())
def test_children_and_items_equal_those_of_a_plain_list(table, random):
    levels, sids = table
    index = SidIndex.from_sorted(pack(sids, levels), levels)
    for depth in range(len(levels)):
        asked = [tuple(random.randrange(size) for size in levels[: depth + 1]) for _ in range(8)]
        starts, counts = index.find_items(depth, pack(asked, levels))
        children = index.list_children(depth, pack([prefix[:-1] for prefix in asked], levels))
        for row, prefix in enumerate(asked):
            under = [item for item, sid in enumerate(sids) if sid[: depth + 1] == prefix]
            assert list(range(starts[row], starts[row] + counts[row])) == under
            siblings = sorted({sid[: depth + 1] for sid in sids if sid[:depth] == prefix[:-1]})
            assert children[row].tolist() == (pack(siblings, levels).tolist() if siblings else [])


@settings(max_examples=15)
@given(tables(), st.data())
def test_a_built_index_holds_the_table_whatever_its_order_and_shards(tmp_path_factory, table, data):
    levels, sids = table
    texts = st.text("abé漢-", min_size=1, max_size=20)  # on both sides of the length that Arrow keeps inline
    ids = data.draw(st.lists(texts.map("i".__add__), min_size=len(sids), max_size=len(sids), unique=True))
    order = data.draw(st.permutations(range(len(sids))))
    whole = build(tmp_path_factory.mktemp("whole"), ids, sids, levels)
    cut = build(tmp_path_factory.mktemp("cut"), [ids[row] for row in order], [sids[row] for row in order], levels, 2)
    assert cut.fingerprint == whole.fingerprint
    assert cut.ids.to_list() == whole.ids.to_list()
    items = cut.indices(ids)
    assert cut.ids.gather(items).to_list() == ids
    assert cut.index.sids[items].tolist() == pack(sids, levels).tolist()
    assert cut.indices(["absent"]).tolist() == [-1]
    assert cut.largest_group == max(map(sids.count, sids))
    assert cut.node_counts == tuple(len({sid[: depth + 1] for sid in sids}) for depth in range(len(levels)))
    for stored, plain in zip(
        cut.index.prefixes, SidIndex.from_sorted(pack(sids, levels), levels).prefixes, strict=True
    ):
        assert stored.tolist() == plain.tolist()


def test_ids_that_share_a_hash_are_told_apart(tmp_path, monkeypatch):
    for module in (sid_index, indexing):
        monkeypatch.setattr(module, "hash_ids", lambda ids: ids.str.len_bytes().to_numpy().astype(np.uint64))
    catalogue = build(tmp_path, ["a", "b", "cc"], [(1,), (0,), (2,)], (3,))
    assert catalogue.indices(["a", "b", "cc", "d"]).tolist() == [1, 0, 2, -1]


def test_a_repeated_row_counts_once_and_two_sids_for_an_item_are_refused(tmp_path):
    assert len(build(tmp_path, ["a", "b", "a"], [(1, 1), (0, 1), (1, 1)], (2, 2))) == 2
    with pytest.raises(recsmith.InputError, match="more than one SID"):
        build(tmp_path, ["a", "b", "a"], [(1, 1), (0, 1), (1, 0)], (2, 2))


def test_a_shape_past_the_limit_is_refused(tmp_path):
    with pytest.raises(recsmith.InputError, match="up to 2\\^48 SIDs, and 4x8192 has more"):
        build(tmp_path, ["a"], [(1, 2, 3, 4)], (8192,) * 4)
