"""`score --into`: another tool's predictions as a row of a run."""

import contextvars
import shutil

import numpy as np
import polars as pl
import pytest

import recsmith
from recsmith.evaluation.run_folder import RunFolder
from tests.guarded_files import take_snapshot
from tests.helpers import write_empty_chart, write_shop


@pytest.fixture(scope="module")
def original(shop, tmp_path_factory):
    folder = tmp_path_factory.mktemp("other-tools")
    write_shop(shop, folder)
    recsmith.run(folder / "log.csv", ["popularity", "item-knn"], out=folder / "run", test_users=150, negatives_seed=3)
    return folder


@pytest.fixture
def folder(original, tmp_path, monkeypatch):
    monkeypatch.setattr("matplotlib.figure.Figure.savefig", write_empty_chart)
    monkeypatch.chdir(shutil.copytree(original, tmp_path / "files"))
    return tmp_path / "files"


@pytest.fixture(scope="module")
def every_score(original):
    """What item-knn gives every item for every test user, histories and ties included."""
    split = recsmith.load(original / "log.csv").leave_one_out()
    scores = recsmith.load_model(original / "run/models/item-knn").score(split.test.queries)
    users, items = np.indices(scores.shape).reshape(2, -1)
    return pl.DataFrame(
        {"user_id": split.test.users[users], "item_id": split.catalogue.ids[items], "score": scores.ravel()}
    )


def rows_of(results, model):
    return {row["protocol"]: row for row in results["results"] if row["model"] == model}


def top(scores, k):
    return scores.sort("score", descending=True).group_by("user_id", maintain_order=True).head(k)


def test_a_models_own_scores_give_its_own_ranks_under_every_protocol(folder, every_score):
    results = recsmith.add_predictions("run", "theirs", every_score)
    ours, theirs = rows_of(results, "item-knn"), rows_of(results, "theirs")
    assert theirs.keys() == {"slmrec", "full", "forge"}
    run = RunFolder(folder / "run")
    for protocol, row in theirs.items():
        assert run.read_ranks(row).equals(run.read_ranks(ours[protocol]))
        assert (row["metrics"], row["queries"]) == (ours[protocol]["metrics"], 150)
        assert (row["train_seconds"], row["latency_seconds"], row["parameters"]) == (None, None, None)
    assert results["chosen"] == "item-knn"
    assert recsmith.compare("run", "full")["differences"][-1]["mean"] == 0
    assert "cannot be chosen: theirs" in (folder / "run/report.html").read_text()


def test_short_lists_count_only_under_the_protocols_that_they_can_fill(cli, folder, every_score):
    top(every_score, 40).write_csv("theirs.csv")
    added = cli("score", "theirs.csv", "--into", "run", "--name", "theirs", "--json")
    assert "forge needs lists of 1,000 items, not 40" in added.err
    assert "slmrec needs a score for every target and negative" in added.err
    ours, theirs = rows_of(added.json, "item-knn"), rows_of(added.json, "theirs")
    assert list(theirs) == ["full"]
    assert theirs["full"]["metrics"]["NDCG@10"] == pytest.approx(ours["full"]["metrics"]["NDCG@10"])
    assert theirs["full"]["metrics"]["MRR"] < ours["full"]["metrics"]["MRR"]
    assert "theirs" in cli("table", "run", "--protocol", "full").out
    assert "theirs" in cli("compare", "run", "--protocol", "full").out
    assert (
        "theirs has lists of 40" in cli("score", "theirs.csv", "--into", "run", "--name", "theirs", "--overwrite").out
    )


def test_a_missing_user_is_a_miss_and_an_unknown_item_takes_no_place(folder, every_score):
    tested = RunFolder(folder / "run").read_ranks(rows_of(RunFolder(folder / "run").read(), "item-knn")["full"])
    best = tested.filter(pl.col("better") == 0, pl.col("tied") == 0)["query_id"]
    unknown = pl.DataFrame({"user_id": best, "item_id": "no such item", "score": 1e9}, schema=every_score.schema)
    predictions = pl.concat([every_score, unknown]).filter(pl.col("user_id") != best[0])
    row = rows_of(recsmith.add_predictions("run", "theirs", predictions), "theirs")["full"]
    assert (row["counts"]["queries_without_prediction"], row["counts"]["unknown_items"]) == (1, len(best) - 1)
    ranks = RunFolder(folder / "run").read_ranks(row).filter(pl.col("query_id").is_in(best.implode()))
    assert ranks["better"].to_list() == [None] + [0] * (len(best) - 1)


def test_ranked_sids_expand_to_tied_items(folder, shop):
    ids = shop.catalogue.ids
    table = pl.DataFrame({"item_id": ids, "code_0": np.arange(len(ids)) // 50, "code_1": np.arange(len(ids)) % 2})
    lists = pl.DataFrame({"user_id": shop.users, "sids": [["<a_0><b_1>", "<a_2><b_0>"]] * len(shop.users)})
    results = recsmith.run("log.csv", ["popularity"], out="kept", protocols="full", keep_seen=True)
    row = rows_of(recsmith.add_predictions("kept", "sids", lists, sids=table), "sids")["full"]
    assert row["candidates"] == results["results"][0]["candidates"]
    ranks = RunFolder(folder / "kept").read_ranks(row).drop_nulls("better")
    assert set(ranks.select("better", "tied").rows()) == {(0, 24), (25, 24)}


def test_the_row_outlives_a_later_run_into_the_folder(folder, original, every_score):
    recsmith.add_predictions("run", "theirs", every_score)
    recsmith.run(original / "log.csv", ["transitions"], out="run", test_users=150, negatives_seed=3)
    assert len(rows_of(RunFolder(folder / "run").read(), "theirs")) == 3


def test_what_is_refused_changes_nothing(cli, folder, every_score):
    top(every_score, 3).write_csv("short.csv")
    top(every_score, 20).write_csv("theirs.csv")
    every_score.with_columns(user_id="x" + pl.col("user_id")).write_csv("strangers.csv")
    pl.read_csv("log.csv").head(-30).write_csv("other.csv")
    into = ["--into", "run", "--name"]
    assert cli("score", "theirs.csv", *into, "theirs").status == 0
    before = take_snapshot(folder)
    cli("score", "theirs.csv", *into, "theirs").refuses("--overwrite")
    cli("score", "theirs.csv", *into, "Item-KNN", "--overwrite").refuses("already has a model")
    cli("score", "theirs.csv", *into, "../x").refuses("letters, digits")
    cli("score", "theirs.csv", *into, "new", "--k", "5").refuses("Drop --k")
    cli("score", "theirs.csv", "--into", "run").refuses("--name")
    cli("score", "theirs.csv", "--name", "new").refuses("goes with --into")
    cli("score", "short.csv", *into, "new").refuses("full needs lists of 10 items, not 3")
    cli("score", "strangers.csv", *into, "new").refuses("none of the run's test users")
    cli("score", "theirs.csv", *into, "new", "--log", "other.csv").refuses("is not the data that the run was tested on")
    cli("score", "theirs.csv", *into, "new", "--log", "gone.csv").refuses("gone.csv", "--log")
    cli("score", "run/ranks/theirs.full.parquet", *into, "theirs", "--overwrite").refuses("Cannot write")
    with RunFolder(folder / "run").claimed(), pytest.raises(recsmith.InputError, match="Another"):
        contextvars.Context().run(recsmith.add_predictions, "run", "new", every_score)
    assert take_snapshot(folder) == before
