"""`fit`: a chosen model, trained again on every event."""

import json
import shlex
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_array_equal

import recsmith
from recsmith.training.loop import Trainer
from tests.helpers import queries_of, sids_of, tiny, tiny_flags, write_empty_chart, write_shop

STORED = Path(__file__).parents[1] / "stored"
QUERIES = queries_of([1, 2, 3], [7], [], list(range(60)))


def grow(shop, name, like=0):
    """The shop a day later: ten new users have had a new item, whose content is that of an old one."""
    catalogue = shop.catalogue
    events = [(f"{name}-{user}", item) for user in range(10) for item in (catalogue.ids[user], name)]
    log = pl.concat([shop.to_frame().drop("split"), pl.DataFrame(events, ["user_id", "item_id"], orient="row")])
    ids = catalogue.ids.clone().extend(pl.Series([name]))
    vectors = pl.DataFrame({"item_id": ids, "embedding": np.vstack([catalogue.vectors, catalogue.vectors[like]])})
    return recsmith.load(log, embeddings=vectors)


@pytest.fixture(scope="module")
def newer(shop):
    return grow(shop, "new")


@pytest.fixture
def saved(zoo, tmp_path):
    def save(kind):
        zoo[kind].save(tmp_path / kind)
        return tmp_path / kind

    return save


def test_it_equals_a_model_trained_by_hand_with_the_same_settings_on_all_events(shop, split, tmp_path):
    chosen = tiny("sasrec", max_epochs=3, validation_steps=1).fit(split)
    chosen.save(tmp_path / "chosen")
    recsmith.fit(tmp_path / "chosen", shop, tmp_path / "live")
    epochs = chosen.record.training["best_epoch"]
    assert epochs == int(epochs)
    # With a single validation, at the end, validation chooses nothing.
    by_hand = chosen.clone(max_epochs=int(epochs), validation_steps=10**6).fit(replace(split, train=shop.histories))
    assert_array_equal(recsmith.load_model(tmp_path / "live").score(QUERIES), by_hand.score(QUERIES))
    assert not np.array_equal(by_hand.score(QUERIES), chosen.score(QUERIES))


def test_bases_are_trained_from_their_recipes_as_they_would_be_from_themselves(zoo, shop, saved, tmp_path):
    by_hand = None
    for kind in ("sasrec-content", "teacher", "slmrec"):
        by_hand = zoo[kind].refit(shop.all_events(), base=by_hand)
    first = recsmith.fit(saved("slmrec"), shop, tmp_path / "first")
    assert_array_equal(first.score(QUERIES), by_hand.score(QUERIES))
    assert [base["kind"] for base in first.record.bases] == ["teacher", "sasrec-content"]
    second = recsmith.fit(tmp_path / "first", shop, tmp_path / "second")
    assert_array_equal(second.score(QUERIES), by_hand.score(QUERIES))


@pytest.mark.parametrize("kind", ["popularity", "transitions-content", "item-knn", "hybrid", "generator"])
def test_a_newer_log_brings_its_items_and_users(kind, newer, saved, tmp_path):
    recsmith.fit(saved(kind), newer, tmp_path / "live")
    shutil.rmtree(tmp_path / kind)
    model = recsmith.load_model(tmp_path / "live")
    assert model.catalogue.fingerprint == newer.catalogue.fingerprint
    assert model.record.trained_on == newer.all_events().training
    assert model.suggest(["item-1"], only=["new"]).items == ["new"]
    assert not list(tmp_path.glob(".*"))


def test_sids_stay_as_they_were_from_night_to_night(zoo, shop, newer, saved, tmp_path):
    folder = saved("generator")
    first = sids_of(recsmith.fit(folder, newer, tmp_path / "live").semantic_ids)
    assert first.items() > sids_of(zoo["generator"].semantic_ids).items()
    # Placed afresh, the first night's item would now land elsewhere.
    moved = newer.catalogue.vectors.copy()
    moved[newer.catalogue.indices(["new"])] = shop.catalogue.vectors[77]
    later = grow(replace(newer, catalogue=newer.catalogue.with_vectors(moved)), "newest", like=5)
    second = sids_of(recsmith.fit(folder, later, tmp_path / "live", overwrite=True).semantic_ids)
    assert second.items() > first.items()
    assert len(set(second.values())) == len(second)


def test_given_sids_are_kept_and_a_new_item_needs_one(shop, split, newer, tmp_path):
    bundle = recsmith.build_sids((shop.catalogue.ids, shop.catalogue.vectors), levels="2x6")
    coded = split.with_catalogue(split.catalogue.with_sids(bundle.table))
    tiny("generator-codes", max_epochs=1).fit(coded).save(tmp_path / "chosen")
    assert sids_of(recsmith.fit(tmp_path / "chosen", shop, tmp_path / "same").semantic_ids) == sids_of(bundle.table)
    with pytest.raises(recsmith.InputError, match=r"lacks items of the log: 'new'.*append_sids"):
        recsmith.fit(tmp_path / "chosen", newer, tmp_path / "live")
    appended = recsmith.append_sids(bundle, (["new"], shop.catalogue.vectors[:1]))[0].table
    with_sids = replace(newer, catalogue=newer.catalogue.with_sids(appended))
    assert sids_of(recsmith.fit(tmp_path / "chosen", with_sids, tmp_path / "live").semantic_ids) == sids_of(appended)


def test_a_stopped_fit_leaves_the_old_model_and_resumes(shop, newer, saved, tmp_path, monkeypatch):
    folder = saved("generator")
    updates = []
    update = Trainer._update

    def count_and_stop(trainer):
        if len(updates) == stop_at:
            raise KeyboardInterrupt
        updates.append(trainer)
        update(trainer)

    monkeypatch.setattr(Trainer, "_update", count_and_stop)
    monkeypatch.setattr("recsmith.training.loop._CHECKPOINT_SECONDS", 0)
    monkeypatch.setattr("recsmith.training.loop._MIN_INTERVAL_IN_SAVES", 0)
    stop_at = None
    unbroken = recsmith.fit(folder, newer, tmp_path / "unbroken")
    total = len(updates)
    recsmith.Popularity().fit(shop.leave_one_out()).save(tmp_path / "live")

    updates.clear()
    stop_at = total - 5
    with pytest.raises(KeyboardInterrupt):
        recsmith.fit(folder, newer, tmp_path / "live", overwrite=True)
    assert recsmith.load_model(tmp_path / "live").kind == "popularity"
    stop_at = None
    resumed = recsmith.fit(folder, newer, tmp_path / "live", overwrite=True)
    assert len(updates) == total
    assert_array_equal(resumed.score(QUERIES), unbroken.score(QUERIES))


def test_times_in_another_unit_give_the_same_model(tmp_path):
    random = np.random.default_rng(0)
    columns = {"user_id": random.integers(60, size=900), "item_id": random.integers(30, size=900)}
    log = pl.DataFrame(columns | {"timestamp": 1_700_000_000 + random.integers(10**7, size=900)})
    recsmith.Trending(half_life=86_400).fit(recsmith.load(log).leave_one_out()).save(tmp_path / "chosen")
    seconds = recsmith.fit(tmp_path / "chosen", log, tmp_path / "a")
    milliseconds = recsmith.fit(tmp_path / "chosen", log.with_columns(pl.col("timestamp") * 1000), tmp_path / "b")
    assert seconds.suggest([]) == milliseconds.suggest([])
    with pytest.raises(recsmith.InputError, match="reads times"):
        recsmith.fit(tmp_path / "chosen", log.drop("timestamp"), tmp_path / "c")


def test_a_model_of_the_first_release_finds_its_base_in_its_run(tmp_path):
    run = shutil.copytree(STORED / "run-1", tmp_path / "run")
    data = recsmith.load(run / "log.csv", run / "items.csv", embeddings=run / "vectors.parquet")
    assert "bases" not in json.loads((run / "models/generator/model.json").read_text())["record"]
    model = recsmith.fit(run / "models/generator", data, tmp_path / "live")
    assert [base["kind"] for base in model.record.bases] == ["sasrec-content"]
    assert sids_of(model.semantic_ids) == sids_of(recsmith.load_model(run / "models/generator").semantic_ids)
    alone = shutil.copytree(run / "models/generator", tmp_path / "elsewhere/generator")
    with pytest.raises(recsmith.InputError, match="where it lies in its run"):
        recsmith.fit(alone, data, tmp_path / "other")


def test_a_run_ends_with_the_command_that_fits_its_winner(cli, shop, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("matplotlib.figure.Figure.savefig", write_empty_chart)
    flags = ["--models", "popularity,content-knn", "--protocols", "full", "--new-items", "0.1", *tiny_flags()]
    shown = cli("run", *write_shop(shop, tmp_path), *flags, "--min-interactions", "2", "--out", "my run").out
    command = shlex.split(shown.splitlines()[-1])
    assert command[:3] == ["recsmith", "fit", "my run/models/content-knn"]
    assert "--min-interactions" in command
    fitted = cli(*command[1:], "--json").json
    assert fitted["interactions"] + sum(fitted["dropped"].values()) == len(shop.histories.values)
    cli(*command[1:]).refuses("--overwrite")
    cli(*command[1:4], "--out", "other").refuses("reads item vectors", "--embeddings")
    cli(*command[1:], "--overwrite", "--split", "time").refuses("drop --split")
    cli("fit", "my run", "log.csv", "--out", "other").refuses("is a whole run")
