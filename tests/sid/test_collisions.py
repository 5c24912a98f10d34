"""The collision policies."""

import math
from collections import Counter, defaultdict

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import recsmith
from recsmith import InputError, SemanticIds
from recsmith.core.item_vectors import ItemVectors
from recsmith.core.pairs import Pairs
from recsmith.sid.build import build_table
from recsmith.sid.collisions import Policy, Preferences, add_suffix, resolve_collisions
from recsmith.sid.quantizers.rq_kmeans import RQKMeans
from tests.helpers import clustered, sids_of

POLICIES = ["none", "suffix", "knn:1", "knn:3", "random:1", "random:3", "i2i:1", "i2i:3"]
points = st.lists(st.tuples(st.integers(0, 5), st.integers(0, 3)), min_size=3, max_size=40)
shapes = st.sampled_from(["3", "2,3", "2x2", "2,2,4"])


@pytest.fixture(scope="module")
def pairs(tmp_path_factory):
    path = tmp_path_factory.mktemp("pairs") / "pairs.csv"
    path.write_text("item_id,related_id\n" + "".join(f"{n},{m}\n" for n in range(40) for m in (n + 1, 3 * n)))
    return path


def check_caps(bundle):
    table = bundle.table
    policy = bundle.policy
    sizes = Counter(sids_of(table).values())
    if policy.name == "suffix":
        assert max(sizes.values()) == 1
    if policy.cap:
        under = Counter(sid[:-1] for sid in sids_of(table).values())
        too_full = {prefix for prefix, items in under.items() if items > policy.cap * table.levels[-1]}
        assert {sid[:-1] for sid, items in sizes.items() if items > policy.cap} == too_full
        assert all(
            items <= max(policy.cap, math.ceil(under[sid[:-1]] / table.levels[-1])) for sid, items in sizes.items()
        )
        result = recsmith.inspect_sids(bundle)
        assert result["overflow"]["prefixes"] == len(too_full)
        assert ("overflow" in result["verdict"]["summary"]) == bool(too_full)


@pytest.mark.parametrize("policy", POLICIES)
@settings(max_examples=12)
@given(points=points, levels=shapes, random=st.randoms())
def test_every_policy_keeps_items_caps_and_prefixes_in_any_row_order(policy, pairs, points, levels, random):
    def build(rows, collisions):
        return recsmith.build_sids((rows, np.array(points)[rows]), levels=levels, collisions=collisions, pairs=pairs)

    rows = list(range(len(points)))
    bundle = build(rows, policy)
    plain = sids_of(build(rows, "none").table)
    found = sids_of(bundle.table)
    kept = len(bundle.levels) if bundle.policy.cap is None else len(bundle.levels) - 1
    assert sorted(bundle.table.ids) == sorted(map(str, rows))
    assert all(found[item][:kept] == plain[item][:kept] for item in plain)
    assert sids_of(build(random.sample(rows, len(rows)), policy).table) == found
    check_caps(bundle)


@pytest.mark.parametrize("policy", POLICIES)
@settings(max_examples=12)
@given(points=points, levels=shapes, first=st.integers(2, 39))
def test_appending_under_every_policy_moves_nothing_and_keeps_caps(policy, pairs, points, levels, first):
    vectors = np.array(points)
    before = recsmith.build_sids(
        (range(len(vectors[:first])), vectors[:first]), levels=levels, collisions=policy, pairs=pairs
    )
    after = recsmith.append_sids(before, (range(len(vectors)), vectors), pairs=pairs, refit=False)[0]
    assert len(after.table) == len(vectors)
    assert sids_of(before.table).items() <= sids_of(after.table).items()
    again = recsmith.append_sids(after, (range(len(vectors)), vectors), pairs=pairs)[0]
    assert (again.table.fingerprint, again.record) == (after.table.fingerprint, after.record)
    check_caps(after)


def assign_last_codes(policy, distances, pairs=None):
    """Apply a policy under one prefix, given each item's distance to each last code."""
    distances = np.array(distances, dtype=float)
    table = SemanticIds(
        pl.Series(map(str, range(len(distances)))), distances.argmin(axis=1)[:, None], distances.shape[1:]
    )
    preferences = Preferences(
        distances.min(axis=1), lambda rows, count: distances[rows].argsort(axis=1)[:, :count], pairs
    )
    return resolve_collisions(Policy.parse(policy), table, 0, preferences).codes[:, 0].tolist()


@given(st.integers(0, 10**6), st.integers(1, 18), st.integers(1, 3))
def test_knn_equals_a_plain_reference(seed, items, cap):
    distances = np.random.default_rng(seed).random((min(items, 6 * cap), 6)) + np.arange(6) / 4
    members_of_code = defaultdict(list)
    movers = []
    for item in distances.min(axis=1).argsort():
        own = members_of_code[distances[item].argmin()]
        if len(own) < cap:
            own.append(item)
        else:
            movers.append(item)
    for item in movers:
        code = next(code for code in distances[item].argsort() if len(members_of_code[code]) < cap)
        members_of_code[code].append(item)
    expected = {item: code for code, members in members_of_code.items() for item in members}
    assert dict(enumerate(assign_last_codes(f"knn:{cap}", distances))) == expected


def test_i2i_first_tries_the_code_of_a_co_occurring_item():
    distances = [[1, 5, 9], [2, 5, 9], [3, 4, 9], [9, 9, 1]]
    together = Pairs.of(np.array([2, 2]), np.array([0, 3])).both_ways()
    assert assign_last_codes("knn:2", distances, together) == [0, 0, 1, 2]
    assert assign_last_codes("i2i:2", distances, together) == [0, 0, 2, 2]


def test_random_assigns_codes_round_robin():
    assert sorted(assign_last_codes("random:5", [[0, 1, 2]] * 7)) == [0, 0, 0, 1, 1, 2, 2]


@pytest.mark.parametrize("policy", ["suffix", "i2i:2"])
def test_a_generators_table_is_that_of_a_build_in_the_order_of_its_rows(policy):
    ids, values = clustered(120)
    related = pl.DataFrame({"item_id": ids[:-12], "related_id": ids[12:]})
    expected = recsmith.build_sids((ids, values), levels="4,32", collisions=policy, pairs=related, seed=3, sample=50)
    pairs = Pairs.of(np.arange(108), np.arange(12, 120)).both_ways()
    vectors = ItemVectors(pl.Series(ids), values)
    table = build_table(vectors, RQKMeans("4,32", 3), Policy.parse(policy), seed=3, sample_size=50, pairs=pairs)
    assert table.ids.to_list() == ids
    assert sids_of(table) == sids_of(expected.table)


def test_a_suffix_does_not_follow_id_order():
    suffix = add_suffix(SemanticIds(pl.Series(map(str, range(1000))), np.zeros((1000, 1)), (1,)), seed=0).codes[:, 1]
    assert abs(np.corrcoef(suffix, np.arange(1000))[0, 1]) < 0.1


@pytest.mark.parametrize("text", ["knn", "knn:0", "suffix:2", "nearest:3", ""])
def test_an_unknown_policy_lists_the_known_ones(text):
    with pytest.raises(InputError, match="knn:N"):
        Policy.parse(text)
