"""What `inspect_sids` reads and measures."""

import json
import math
from collections import Counter

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

import recsmith
from recsmith import InputError, SemanticIds
from recsmith.core.pairs import Pairs
from recsmith.data.relations import find_relations
from recsmith.evaluation import neighbours
from recsmith.sid.usage import compute_gini
from tests.helpers import clustered, dataset_of


def make_table(codes, levels):
    return SemanticIds(pl.Series(f"i{number}" for number in range(len(codes))), np.array(codes), levels)


def list_problems(result):
    return {each["name"] for each in result["verdict"]["findings"] if each["severity"] == "problem"}


@given(st.lists(st.integers(1, 50), min_size=1, max_size=20), st.integers(0, 20))
def test_gini_is_half_the_relative_mean_difference(counts, zeros):
    values = np.array(counts + [0] * zeros)
    expected = abs(values[:, None] - values).mean() / 2 / values.mean()
    assert compute_gini(Counter(counts), len(values)) == pytest.approx(expected)


def test_gini_over_more_sids_than_can_be_listed():
    assert compute_gini({1: 1000}, 8192**3) == 1 - 1000 / 8192**3
    assert compute_gini({7: 1}, 32768**64) == 1


@given(st.integers(0, 10**6), st.integers(1, 12))
def test_hitrate_equals_a_plain_reference_with_ties(seed, k):
    random = np.random.default_rng(seed)
    vectors = random.integers(-1, 2, size=(14, 3)) * random.integers(1, 9, size=(14, 1))
    pairs = Pairs.of(np.append(random.integers(14, size=20), 0), np.append(random.integers(14, size=20), 1))
    units = vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-9)
    shares = {}
    for item, related in zip(pairs.first, pairs.second, strict=True):
        cosines = (units @ units[item]).round(8)
        others = np.delete(cosines, item)
        better = (others > cosines[related]).sum()
        tied = (others == cosines[related]).sum()
        shares.setdefault(item, []).append(np.mean([better + place < k for place in range(tied)]))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(neighbours, "_QUERIES_AT_ONCE", 3)
        patch.setattr(neighbours, "_ITEMS_AT_ONCE", 5)
        ours = neighbours.measure_hitrate(vectors.astype(np.float32), pairs, [k])
    assert ours.values[str(k)] == pytest.approx(np.mean([np.mean(each) for each in shares.values()]))


def test_identical_wide_vectors_are_at_chance_and_a_sample_says_so():
    vectors = np.tile(np.random.default_rng(0).normal(size=768).astype(np.float32), (301, 1))
    hitrate = neighbours.measure_hitrate(vectors, Pairs.of(np.arange(300), np.arange(1, 301)), [30], 100)
    assert (hitrate.values["30"], hitrate.queries, hitrate.sampled) == (pytest.approx(0.1), 100, True)


def test_a_log_gives_training_pairs_to_learn_from_and_validation_pairs_to_judge_on():
    relations = find_relations(dataset_of({"u": "abcdeVT", "v": "ab"}))

    def count_by_ids(pairs):
        ids = relations.ids.to_list()
        return {ids[a] + ids[b]: n for a, b, n in zip(pairs.first, pairs.second, pairs.counts, strict=True)}

    forwards = dict.fromkeys(["ac", "ad", "bc", "bd", "be", "cd", "ce", "de"], 1) | {"ab": 2}
    assert count_by_ids(relations.training) == forwards | {pair[::-1]: count for pair, count in forwards.items()}
    assert count_by_ids(relations.judged) == {"eV": 1}


def test_statistics_equal_those_worked_out_by_hand():
    codes = [[0, 0], [0, 0], [0, 0], [0, 1], [1, 1], [1, 1]]
    vectors = [[1], [1], [4], [6], [8], [10]]
    table = make_table(codes, (2, 4))
    result = recsmith.inspect_sids(table, embeddings=(table.ids, np.array(vectors)))
    wanted = {"distinct_sids": 3, "items_sharing_a_sid": 5, "largest_group": 3, "collisions_of_identical_vectors": 2}
    assert {key: result[key] for key in wanted} == wanted
    assert result["largest_groups"][0] == {"sid": [0, 0], "items": 3, "examples": ["i0", "i1", "i2"]}
    assert [result["by_level"][1][key] for key in ("share_used", "entropy_bits", "gini")] == [0.5, 1, 0.5]
    assert result["by_level"][0]["entropy_bits"] == pytest.approx(math.log2(3) - 2 / 3)
    # The first codebook is 3 and 9, the second -1 and 1: the rebuilt vectors are 2, 2, 2, 4, 10 and 10.
    assert result["mse"] == pytest.approx((1 + 1 + 4 + 4 + 4 + 0) / 6)
    pairs = pl.DataFrame({"item_id": ["i0", "i0"], "related_id": ["i1", "i3"]})
    agreement = recsmith.inspect_sids(table, pairs=pairs)["prefix_agreement"]
    assert [(each["related"], each["random"]) for each in agreement] == [(1, 14 / 30), (0.5, 8 / 30)]


def test_the_verdict_tells_good_tables_from_each_kind_of_bad_one(write):
    ids, vectors = clustered(1200, width=16)
    pairs = write("item_id,related_id\n" + "".join(f"i{n},i{n + 12}\n" for n in range(1188)))

    def problems(values=vectors, levels="3x32", **options):
        bundle = recsmith.build_sids((ids, values), levels=levels, **options)
        return list_problems(recsmith.inspect_sids(bundle, pairs=pairs))

    assert problems() == set()
    assert problems(quantizer="random") == {"meaningless prefixes"}
    assert problems(levels="2x16") == {"code space too small", "collisions"}
    assert problems(levels="2x16", collisions="knn:1") >= {"code space too small", "overflow"}
    assert problems(np.random.default_rng(0).permutation(vectors)) == {"meaningless prefixes", "weak vectors"}
    assert problems(np.where(np.arange(1200)[:, None] < 1100, 0, vectors)) >= {"collapse", "identical vectors"}
    random = np.random.default_rng(0)
    collapsed = make_table(
        np.column_stack([random.integers(3, size=500), *random.integers(256, size=(2, 500))]), (256,) * 3
    )
    assert list_problems(recsmith.inspect_sids(collapsed)) == {"collapse"}


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("ours.csv", "item_id,code_0,code_1,code_2\na,1,2,3\nb,0,2,5\n"),
        ("forge.csv", "base62_string,codebook_lv1,codebook_lv2,codebook_lv3\na,1.0,2,3\nc,,,\nb,0,2,5\n"),
        ("joined.csv", 'item_id,SID\nb,"0,2,5"\na,"1,2,3"\n'),
        ("tokens.csv", "item_id,sid\na,C1C10C19\nb,C0C10C21\nc,\n"),
        ("x.index.json", json.dumps({"a": ["<a_1>", "<b_2>", "<c_3>"], "b": ["<a_0>", "<b_2>", "<c_5>"]})),
    ],
)
def test_every_layout_gives_the_same_table(write, tmp_path, name, content):
    recsmith.export_sids(write(content, name), tmp_path / "out.csv", levels="3x8")
    assert (tmp_path / "out.csv").read_text() == "item_id,code_0,code_1,code_2\na,1,2,3\nb,0,2,5\n"


def test_a_last_code_that_only_colliding_items_have_is_a_suffix(write):
    table = {"a": ["<a_1>", "<b_2>"], "b": ["<a_0>", "<b_2>", "<c_1>"], "c": ["<a_0>", "<b_2>", "<c_2>"]}
    result = recsmith.inspect_sids(write(json.dumps(table), "x.index.json"))
    assert result["distinct_sids"] == 3
    assert result["before_suffix"]["distinct_sids"] == 2
    assert result["levels_guessed"]


@pytest.mark.parametrize(("last_codes", "filler"), [((1, 2), 0), ((0, 1), 2)])
def test_the_items_without_a_last_code_get_one_that_is_not_in_use(write, tmp_path, last_codes, filler):
    first, second = last_codes
    table = write(f'item_id,sid\na,"1,2"\nb,"0,2,{first}"\nc,"0,2,{second}"\na,"1,2"\n')
    recsmith.export_sids(table, tmp_path / "out.csv")
    assert pl.read_csv(tmp_path / "out.csv")["code_2"].to_list() == [filler, first, second]


@pytest.mark.parametrize("dtype", [pl.Int8, pl.UInt16, pl.Int32, pl.UInt64, pl.Float32])
def test_codes_may_be_stored_as_any_number(dtype):
    table = pl.DataFrame({"item_id": ["a", "b"], "code_0": pl.Series([3, 100], dtype=dtype)})
    assert recsmith.inspect_sids(table)["levels"] == [101]


@pytest.mark.parametrize(
    ("content", "levels", "words"),
    [
        ("item_id,code_0,code_1\na,1,9\n", "2x4", "item 'a' does not fit"),
        ("item_id,code_0,code_1\na,1,2\n", "3x4", "have 2 levels"),
        ('item_id,sid\na,"1,-1"\n', None, "row 2.*not a SID"),
        ('item_id,sid\na,"1"\nb,"1,2,3"\n', None, "'a' has 1 codes and item 'b' has 3"),
        ("item_id,sid\na,C1C2C3\n", None, "does not fit the levels 3x8192"),
        ("item_id,code_0\na,\n", None, "no row has a whole SID"),
    ],
)
def test_a_faulty_table_is_refused(write, content, levels, words):
    with pytest.raises(InputError, match=words):
        recsmith.inspect_sids(write(content), levels=levels)


def test_letters_published_table(real_data):
    result = recsmith.inspect_sids(real_data / "formats/letter/Beauty.index.json", levels="4x256")
    assert (result["items"], result["distinct_sids"], result["largest_group"]) == (12_101, 12_088, 3)
