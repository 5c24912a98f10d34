"""Filters, similar items, new items and lists for a whole log."""

from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import recsmith
from recsmith.data.generated import generate_shop
from recsmith.models.registry import KINDS
from recsmith.serving.selection import read_id_list
from tests.helpers import Zoo, queries_of, tiny, write_shop

ITEMS = 40
Items = st.integers(0, ITEMS - 1)
Filters = st.sets(Items) | st.sets(Items).map(lambda excluded: set(range(ITEMS)) - excluded)


@pytest.fixture(scope="module")
def small_zoo():
    split = generate_shop(users=60, items=ITEMS).leave_one_out()
    assert len(split.catalogue) == ITEMS
    zoo = Zoo(split, max_epochs=1, beam_width=ITEMS, repeat_weight=0.5)
    searched = replace(split, train_texts=pl.repeat("anything", len(split.train.values), eager=True))
    zoo.models["query-lookup"] = tiny("query-lookup").fit(searched)
    return zoo


@pytest.fixture
def files(shop, zoo, tmp_path, monkeypatch):
    write_shop(shop, tmp_path)
    monkeypatch.chdir(tmp_path)
    zoo["item-knn"].save("knn")
    return tmp_path


@pytest.mark.parametrize("kind", KINDS)
@settings(max_examples=10)
@given(
    st.lists(st.tuples(st.lists(Items, max_size=6), Filters), min_size=1, max_size=4), st.integers(1, 12), st.booleans()
)
def test_a_filtered_list_is_the_full_ranking_filtered_afterwards(small_zoo, kind, users, k, keep_seen):
    model = small_zoo[kind]
    queries = queries_of(*(history for history, _ in users))
    allowed = np.array([np.isin(np.arange(ITEMS), list(items)) for _, items in users])
    full = model.recommend(queries, ITEMS, keep_seen=keep_seen)
    found = model.recommend_among(queries, k, allowed, keep_seen=keep_seen)
    for row, (_, items) in enumerate(users):
        kept = np.isin(full.items[row], list(items))
        listed = found.items[row][found.items[row] >= 0]
        assert len(set(listed)) == len(listed) == min(k, kept.sum())
        assert set(listed) <= set(full.items[row][kept])
        # Two scores that differ only by rounding may swap places, so the items are compared through their scores.
        score_of = dict(zip(full.items[row], full.scores[row], strict=True))
        assert_allclose([score_of[item] for item in listed], full.scores[row][kept][:k], atol=1e-4)
        assert_allclose(found.scores[row][: len(listed)], full.scores[row][kept][:k], atol=1e-4)


def test_a_narrow_beam_still_fills_a_list_of_unlikely_items(zoo):
    model = tiny("generator", max_epochs=1, beam_widths="1,1,1").fit(zoo.split, base=zoo["sasrec-content"])
    unlikely = model.catalogue.ids[np.argsort(model.score(queries_of([3]))[0])[:12]]
    found = model.suggest([model.catalogue.ids[3]], 12, only=unlikely, keep_seen=True)
    assert set(found.items) == set(unlikely)


def test_the_command_applies_every_filter_before_the_top_k(cli, files, shop, write):
    ids = shop.catalogue.ids
    stock = pl.DataFrame({"sku": ids}).with_row_index("n")
    stock = stock.with_columns(in_stock=pl.col("n") % 2 == 0, aisle=(pl.col("n") % 5).cast(pl.Float64))
    stock.write_csv("stock.csv")
    full = cli("recommend", "knn", "--history", "item-1", "--k", 1000, "--json").json["items"]
    wanted = stock.filter("in_stock", pl.col("aisle") < 2, pl.col("n") < 100)["sku"].to_list()
    expected = [item for item in full if item in wanted]
    write("\n".join(ids[:100]) + "\n\nno such item\n", "only.txt")
    write(f"item_id,reason\n{expected[0]},recalled\n", "exclude.csv")
    filters = ["--only", "only.txt", "--exclude", "exclude.csv", "--items", "stock.csv"]
    filters += ["--where", "In Stock=TRUE", "--where", "aisle=0", "--where", "aisle=1", "--k", 5]
    shown = cli("recommend", "knn", "--history", "item-1", *filters, "--json")
    assert shown.json["items"] == expected[1:6]
    assert "does not know 1 id, such as 'no such item'" in shown.err

    assert cli("recommend", "knn", "--histories", "log.csv", *filters, "--titles", "--out", "lists.csv").status == 0
    lists = pl.read_csv("lists.csv")
    assert set(lists["query_id"].value_counts()["count"]) == {5}
    assert set(lists["item_id"]) <= set(wanted) - {expected[0]}
    assert lists["title"][0] == shop.catalogue.titles[int(shop.catalogue.indices([lists["item_id"][0]])[0])]

    cli("recommend", "knn", "--history", "item-1", "--where", "a=b").refuses("--where goes with --items")
    asked = ["recommend", "knn", "--history", "item-1", "--items", "stock.csv", "--where"]
    cli(*asked, "in_stock=ture").refuses("no item has 'ture'", "'true', 'false'")
    cli(*asked, "colour=red").refuses("colour", "'aisle'")


@pytest.mark.parametrize("content", ["", "item_id\n", "\n"])
def test_an_empty_list_excludes_nothing_and_allows_nothing(cli, files, write, content):
    asked = ["recommend", "knn", "--history", "item-1", "--json"]
    assert cli(*asked, "--exclude", write(content)).json == cli(*asked).json
    assert cli(*asked, "--only", write(content)).json["items"] == []


def test_a_cell_matches_by_any_of_its_labels():
    films = pl.DataFrame(
        {"item_id": ["a", "b", "c"], "genres": ["Drama|War", " war", None], "tags": [["x"], [], ["x"]]}
    )
    assert recsmith.select_items(films, {"genres": "War"}) == ["a", "b"]
    assert recsmith.select_items(films, {"genres": ["war", "western"], "tags": "x"}) == ["a"]


def test_similar_items_are_by_cosine_or_else_by_what_follows(cli, files, zoo):
    model = zoo["sasrec"]
    vectors = model.network.table.ids.detach().numpy()
    vectors = vectors - vectors.mean(axis=0)
    cosines = vectors @ vectors[4] / np.linalg.norm(vectors, axis=1) / np.linalg.norm(vectors[4])
    expected = model.catalogue.ids[np.argsort(-cosines)[1:7]].to_list()
    assert model.similar_items(model.catalogue.ids[4], 5, exclude=expected[:1]).items == expected[1:]
    assert (
        cli("recommend", "knn", "--similar-to", "item-1", "--json").json["items"]
        == zoo["item-knn"].suggest(["item-1"]).items
    )
    cli("recommend", "knn", "--similar-to", "nothing").refuses("does not know the item 'nothing'")
    cli("recommend", "knn", "--similar-to", "item-1", "--history", "item-2").refuses("either")


@pytest.mark.parametrize("kind", ["content-knn", "sasrec-content", "hybrid", "generator"])
def test_an_item_that_arrived_after_training_is_found_by_its_content(zoo, shop, kind):
    model = zoo[kind]
    catalogue = shop.catalogue
    history = ["item-1", "item-2"]
    ranking = model.suggest(history, len(catalogue)).items
    like = catalogue.indices([ranking[0], ranking[-1]])
    ids = catalogue.ids.clone().extend(pl.Series(["like the best", "like the worst"]))
    vectors = pl.DataFrame({"item_id": ids, "embedding": np.vstack([catalogue.vectors, catalogue.vectors[like]])})
    extended = recsmith.with_new_items(model, embeddings=vectors)
    found = extended.suggest(history, len(ids)).items
    assert found.index("like the best") < 20 < found.index("like the worst")
    assert [item for item in found if item in ranking][:10] == ranking[:10]
    known = catalogue.ids
    assert (
        extended.suggest(["like the best"], only=known, keep_seen=True).items
        == model.suggest(ranking[:1], keep_seen=True).items
    )


def test_the_command_takes_new_items_from_the_item_table(cli, files, zoo, shop, write):
    zoo["sasrec-content"].save("content")
    write(f"item_id,title\nfresh,{shop.catalogue.titles[0]}\nodd,zzzz\n", "arrived.csv")
    asked = ["--history", "item-1", "--items", "arrived.csv", "--k", 1000, "--json"]
    shown = cli("recommend", "content", *asked)
    assert shown.json["titles"][shown.json["items"].index("fresh")] == shop.catalogue.titles[0]
    assert "like no known one, and cannot be recommended: 'odd'" in shown.err
    assert "fresh" not in cli("recommend", "content", *asked, "--known-only").json["items"]
    assert "2 new items that this model of ids alone cannot recommend" in cli("recommend", "knn", *asked).err


@pytest.mark.parametrize("name", ["log.csv", "log.parquet"])
def test_a_log_that_is_partitioned_by_user_gives_the_same_lists(tmp_path, monkeypatch, name):
    random = np.random.default_rng(0)
    columns = {"user_id": random.integers(80, size=900), "item_id": random.integers(30, size=900)}
    log = pl.DataFrame(columns | {"timestamp": 1_700_000_000 + random.integers(40, size=900) * 3_600})
    log.write_csv(tmp_path / name) if name.endswith("csv") else log.write_parquet(tmp_path / name)
    model = recsmith.Hybrid(trees=0).fit(recsmith.load(log.head(600)).leave_one_out(), base="none")
    assert recsmith.write_recommendations(model, tmp_path / name, tmp_path / "whole.parquet") == 80
    sizes = []
    load = recsmith.load
    monkeypatch.setattr("recsmith.data.user_batches.ROWS_IN_A_BATCH", 200)
    monkeypatch.setattr("recsmith.data.user_batches.load", lambda part: sizes.append(len(part.rows)) or load(part))
    assert recsmith.write_recommendations(model, tmp_path / name, tmp_path / "parts.parquet") == 80
    assert max(sizes) < 400
    whole, parts = (pl.read_parquet(tmp_path / f"{each}.parquet") for each in ("whole", "parts"))
    parts = parts.sort("query_id", maintain_order=True)
    assert_array_equal(parts["item_id"], whole["item_id"])
    assert_allclose(parts["score"], whole["score"], atol=1e-5)


def test_numbers_match_however_they_are_spelled_and_a_title_is_no_id(write):
    prices = ["2", "2.0", "2,00", "2.0E+00", "\uff12", "02", "2,000", "2.5", "2,50"]
    table = pl.DataFrame({"item_id": list("abcdefghi"), "price": prices})
    assert recsmith.select_items(table, {"price": 2}) == list("abcde")
    assert recsmith.select_items(table, {"price": 2.5}) == list("hi")
    assert read_id_list(write("Stock report\nitem_id\na\nb\n"), table["item_id"], "only") == ["a", "b"]
