"""Filters, item text and vectors, through `load`."""

import json
from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from recsmith import InputError, load
from recsmith.data.generated import generate_shop
from recsmith.data.items import build_text_request, choose_text_columns, join_texts
from recsmith.io.tables.reader import read_table
from recsmith.io.tables.sources import File
from tests.helpers import histories_of

events = st.tuples(st.sampled_from("uvw"), st.sampled_from("abcd"), st.integers(0, 3), st.integers(1, 5))


def filter_plainly(rows, least, rating):
    rows = list(dict.fromkeys(row[:3] for row in rows if row[3] >= rating))
    while True:
        users = Counter(row[0] for row in rows)
        items = Counter(row[1] for row in rows)
        kept = [row for row in rows if users[row[0]] >= least and items[row[1]] >= least]
        if kept == rows:
            return {user: [row[1] for row in sorted(rows, key=lambda row: row[2]) if row[0] == user] for user in users}
        rows = kept


@given(st.lists(events, min_size=1, max_size=30), st.integers(1, 4), st.integers(1, 4))
def test_filters_equal_a_plain_reference_and_count_every_row(write, rows, least, rating):
    path = write("user,item,time,rating\n" + "".join(",".join(map(str, row)) + "\n" for row in rows))
    expected = filter_plainly(rows, least, rating)
    if not expected:
        with pytest.raises(InputError, match="no row is left"):
            load(path, min_interactions=least, min_rating=rating)
        return
    dataset = load(path, min_interactions=least, min_rating=rating)
    assert histories_of(dataset) == expected
    assert len(dataset.histories.values) + sum(dataset.provenance.dropped.values()) == len(rows)


def test_each_dropped_row_has_its_reason(write):
    rows = ";a;1;5\nu;;1;5\nu;a;;5\nu;a;1;\nu;a;1;3,5\nu;a;2;4\nu;a;2;5\nu;b;2;4\nu;a;2;4\n"
    summary = load(write("user;item;time;rating\n" + rows), min_rating=4).summary()
    reasons = {"no_user": 1, "no_item": 1, "no_time": 1, "no_rating": 1, "below_min_rating": 1, "repeated": 2}
    assert summary["dropped"] == reasons
    assert summary["interactions"] == 2


def test_ties_and_repeats_among_test_targets_are_reported(write):
    summary = load(write("user,item,time\nu,a,1\nu,b,2\nu,c,2\nv,a,1\nv,b,2\nv,a,3\nw,a,1\n")).summary()
    assert summary["test_users"] == 2
    assert summary["tied_test_target_share"] == 0.5
    assert summary["repeated_test_targets"] == 1


def test_row_order_does_not_reach_the_fingerprint(write):
    first = "u,a,1\nu,b,2\nv,c,1\n"
    second = "v,c,10\nu,b,20\nu,a,10\n"
    prints = [load(write("user,item,time\n" + rows)).fingerprint for rows in (first, second, first.replace("1", "3"))]
    assert prints[0] == prints[1] != prints[2]


def test_item_text_is_joined_by_id(write):
    rows = [
        {"asin": "c", "title": "Not sold"},
        {
            "asin": "b",
            "title": "<b>Salt</b> &amp; pepper",
            "brand": "Acme",
            "category": ["Home", "Kitchen"],
            "price": 3,
        },
        {"asin": "b", "title": "Salt"},
        {"asin": "a", "title": "[New] 3 < 4"},
    ]
    log = write("user,item\nu,a\nu,b\nu,d\n")
    dataset = load(log, items=write("\n".join(map(json.dumps, rows)), "items.jsonl"))
    texts = dict(zip(dataset.catalogue.ids, dataset.catalogue.texts, strict=True))
    assert texts == {"a": "[New] 3 < 4", "b": "Salt & pepper. Home, Kitchen. Acme", "d": ""}
    assert dataset.provenance.content == {
        "item_rows_outside_catalogue": 1,
        "item_rows_repeated": 1,
        "items_without_text": 1,
        "items_with_repeated_text": 0,
    }


def test_text_under_other_names(write):
    log = write("user,item\nu,a\n")
    items = write("id,Bezeichnung,Preis,Farbe\na,Teekanne,12,rot\n", "items.csv")
    assert load(log, items).catalogue.texts.to_list() == ["Teekanne. rot"]
    assert load(log, items, text_columns=["farbe"]).catalogue.texts.to_list() == ["rot"]
    with pytest.raises(InputError, match="none of its ids"):
        load(log, write("item_id,title\nA,x\n", "other.csv"))


def test_vectors_are_joined_by_id(write):
    log = write("user,item\nu,a\nu,b\nu,c\n")
    dataset = load(log, embeddings=write('item_id,embedding\nz,"[9, 9]"\nb,"[3, 1]"\na,"[1, 1]"\n', "vectors.csv"))
    np.testing.assert_allclose(dataset.catalogue.vectors[dataset.catalogue.indices("abc")], [[-1, 0], [1, 0], [0, 0]])
    assert dataset.provenance.content == {"vector_rows_outside_catalogue": 1, "items_without_vector": 1}


@pytest.mark.parametrize(
    ("last", "words"),
    [
        ("c;[1]", "2 values.*'c'"),
        ("a;[1,2]", "more than one row: 'a'"),
        ("c;[1,null]", "NaN.*'c'"),
        ("c;[1,x]", "row 4"),
        ("c;", "no vector: 'c'"),
    ],
)
def test_bad_vectors_are_refused(write, last, words):
    with pytest.raises(InputError, match=words):
        load(write("user,item\nu,a\n"), embeddings=write(f"item_id;embedding\na;[1,2]\nb;[3,4]\n{last}\n", "v.csv"))


def test_the_generated_shop_is_seeded_and_says_what_it_is():
    first = generate_shop(50, 60, seed=0)
    assert first.fingerprint == generate_shop(50, 60, seed=0).fingerprint
    assert first.fingerprint != generate_shop(50, 60, seed=1).fingerprint
    assert first.summary()["generated"]


@pytest.mark.parametrize(
    ("log", "items", "sizes"),
    [
        ("amazon14-beauty/interactions.csv", "amazon14-beauty/items.csv", (22_363, 12_101, 198_502)),
        ("movielens-small/ratings.csv", "movielens-small/movies.csv", (610, 9_724, 100_836)),
        ("formats/amazon18/Gift_Cards_5.json.gz", "formats/amazon18/meta_Gift_Cards.json.gz", (458, 148, 2_969)),
        (
            "formats/amazon18/Magazine_Subscriptions.csv",
            "formats/amazon18/meta_Magazine_Subscriptions.json.gz",
            (535, 22, 546),
        ),
        ("formats/s3rec/LastFM.txt", None, (1_090, 3_646, 52_551)),
    ],
)
def test_public_data(real_data, log, items, sizes):
    dataset = load(real_data / log, real_data / items if items else None)
    assert (len(dataset.users), len(dataset.catalogue), len(dataset.histories.values)) == sizes
    assert dataset.catalogue.has_content == bool(items)


def test_markup_is_removed_and_repeated_text_is_counted(write):
    items = write("item,title\na,<style>p {x: y}</style><p>Tea</p>\nb,Tea<script>var a</script>\nc,<br>\n", "items.csv")
    data = load(write("user,item\nu,a\nu,b\nu,c\n"), items)
    assert sorted(data.catalogue.texts) == ["", "Tea", "Tea"]
    assert [data.provenance.content[key] for key in ("items_without_text", "items_with_repeated_text")] == [1, 2]


@pytest.mark.parametrize(
    ("headings", "text_columns"), [("id,title,colour", ()), ("id,kind,colour", ()), ("id,title,colour", ("colour",))]
)
def test_text_built_step_by_step_equals_the_loaded_text(write, headings, text_columns):
    items = File(write(f"{headings}\na,Tea <b>pot</b>,red\na,Tea,red\nb,Mug,blue\n", "items.csv"))
    catalogue = load(write("user,item\nu,a\nu,b\nu,c\n"), items, text_columns=text_columns).catalogue
    table = read_table(items, build_text_request(None, text_columns, headings.split(",")))
    roles = choose_text_columns(table, text_columns, items)
    assert join_texts(table, roles, catalogue.ids).to_list() == catalogue.texts.to_list()
