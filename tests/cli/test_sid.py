"""The `sid` commands, from end to end."""

from dataclasses import replace
from pathlib import Path
from unittest import mock

import numpy as np
import polars as pl
import pytest

import recsmith
from recsmith.sid.quantizers import checked
from tests.helpers import clustered, tiny_flags, write_shop, write_vectors


@pytest.fixture
def files(shop, tmp_path, monkeypatch):
    write_shop(shop, tmp_path)
    monkeypatch.chdir(tmp_path)
    return tmp_path


def test_from_items_to_a_generator_that_outlives_an_append(cli, files, shop):
    embedded = cli(
        "embed", "vectors.parquet", "--log", "log.csv", "--set", "max_epochs=2", "--cache", "c", "--out", "v.parquet"
    )
    assert "hitrate@" in embedded.out
    built = cli("sid", "build", "v.parquet", "--levels", "2x8", "--log", "log.csv", "--out", "sids", "--json").json
    inspected = cli("sid", "inspect", "sids", "--log", "log.csv", "--json").json
    assert inspected.items() <= built.items()
    assert built["mse"] == pytest.approx(built["mse_before_collisions"])
    assert built["quantized_hitrate"]["20"] > 1.5 * built["hitrate"]["chance"]["20"]
    shown = cli("sid", "inspect", "sids", "--items", "items.csv").out
    assert all(words in shown for words in ("Largest groups", " no. ", "Needs attention"))

    run = ["run", "log.csv", "--models", "generator", "--protocols", "full", "--out", "run", *tiny_flags()]
    assert cli(*run, "--sids", "sids", "--json").json["results"][0]["details"]["levels"] == built["levels"]
    cli(*run).refuses("different generator", "SIDs")

    write_vectors(files / "more.parquet", ["new"], shop.catalogue.vectors[:1])
    assert cli("embed", "more.parquet", "--fusion", "v.fusion", "--out", "new.parquet").status == 0
    (files / "sids/notes.txt").write_text("mine")
    (files / "gone.csv").write_text(f"item_id\n{shop.catalogue.ids[5]}\n")
    assert "What a refit" in cli("sid", "append", "sids", "new.parquet", "--retire", "gone.csv").out
    after = {file.name: file.read_bytes() for file in (files / "sids").iterdir()}
    assert cli("sid", "append", "sids", "new.parquet", "--retire", "gone.csv", "--json").json["added"] == 0
    assert {file.name: file.read_bytes() for file in (files / "sids").iterdir()} == after
    assert after["notes.txt"] == b"mine"

    asked = ["--sids", "sids", "--history", shop.catalogue.ids[1], "--k", "1000", "--json"]
    items = cli("recommend", "run/models/generator", *asked).json["items"]
    assert "new" in items
    assert shop.catalogue.ids[5] not in items
    cli("recommend", "run/models/sasrec", *asked).refuses("uses no SIDs")
    assert "generator (already trained)" in cli(*run, "--sids", "sids").err
    cli(*run, "--sids", "sids/sids.parquet").refuses("lacks items", shop.catalogue.ids[5])


def test_a_sweep_shares_fits_puts_the_control_last_and_saves_the_best(cli, files, monkeypatch):
    fit = mock.Mock(wraps=checked.fit)
    monkeypatch.setattr(checked, "fit", fit)
    grid = ["--levels", "2x8", "--levels", "12,4", "--collisions", "none,knn:3", "--k", "10", "--log", "log.csv"]
    rows = cli("sid", "sweep", "vectors.parquet", *grid, "--out", "best", "--json").json["results"]
    assert (len(rows), fit.call_count, rows[-1]["quantizer"]) == (9, 5, "random")
    assert [row["score"] for row in rows] == sorted((row["quantized_hitrate"]["10"] for row in rows), reverse=True)
    assert cli("sid", "inspect", "best", *grid[-4:], "--json").json["quantized_hitrate"] == rows[0]["quantized_hitrate"]
    assert "variance explained" in cli("sid", "sweep", "vectors.parquet", "--levels", "2x8").out


def test_a_sweep_can_train_the_generator_on_each(cli, files):
    small = [part for model in ("sasrec", "generator") for part in ("--set", f"{model}.max_epochs=2")]
    sweep = ["sid", "sweep", "vectors.parquet", "--quantizers", "rq-kmeans", "--levels", "2x8", "--train", *small]
    rows = cli(*sweep, "--log", "log.csv", "--rank-by", "trained", "--json").json["results"]
    assert len({row["trained"]["metrics"]["HR@20"] for row in rows}) == 2
    assert rows[0]["score"] == rows[0]["trained"]["metrics"]["HR@100"]
    cli(*sweep).refuses("--log")


def test_build_warns_loudly_even_under_json(cli, tmp_path):
    ids, vectors = clustered(300)
    vectors[:280] = 0
    path = write_vectors(tmp_path / "v.parquet", ids, vectors)
    built = cli("sid", "build", path, "--levels", "2x16", "--collisions", "knn:1", "--out", tmp_path / "sids", "--json")
    assert all(
        words in built.err for words in ("WARNING: 2x16 under knn:1 has room for 256", "collapsed", "exceed the cap")
    )
    assert pl.read_parquet(tmp_path / "sids/sids.parquet").columns == ["item_id", "code_0", "code_1"]
    assert built.json["mse"] > built.json["mse_before_collisions"]


@pytest.mark.parametrize(
    ("command", "words"),
    [
        ("sid build vectors.parquet --out . --overwrite", "not a SID bundle"),
        ("sid build vectors.parquet --out s --quantizer rqvae", "Did you mean 'rq-vae'"),
        ("sid build vectors.parquet --out s --collisions i2i:5", "--log or --pairs"),
        ("sid build vectors.parquet --out s --levels 3by8", "3x8192"),
        ("sid build vectors.parquet --out s --levels 1x999999999", "at most"),
        ("sid build vectors.parquet --out s --levels 40x2 --quantizer opq", "32 dimensions among 40"),
        ("sid build vectors.parquet --out s --set seed=1", "no rq-kmeans setting 'seed'"),
        ("sid build vectors.parquet --out s --min-rating 4", "--log"),
        ("sid build vectors.parquet --out s --log log.csv --pairs log.csv", "not both"),
        ("sid build vectors.parquet --out s --items nothing.csv", "does not exist"),
        ("sid build items.csv --out s", "no embedding column"),
        ("sid append . vectors.parquet", "has no sids.json"),
        ("sid sweep vectors.parquet --set rounds=2", "must say whose"),
        ("sid sweep vectors.parquet --rank-by hitrate", "--log or --pairs"),
        ("embed items.csv --out vectors.parquet", "already exists"),
        ("embed items.csv --out s.csv", ".parquet"),
        ("embed items.csv --out s.parquet --modalities image", "--image-column"),
        ("embed items.csv --out s.parquet --side-columns colour", "'colour'"),
        ("embed items.csv --out s.parquet --fusion . --log log.csv", "finished fusion"),
    ],
)
def test_bad_input_is_refused_and_nothing_is_written(cli, files, command, words):
    before = set(files.iterdir())
    cli(*command.split()).refuses(words)
    assert set(files.iterdir()) == before


def test_a_sweep_can_vary_one_thing_at_a_time_as_a_config_file_says(cli, files, write):
    options = 'one_at_a_time = true\nquantizers = ["rq-kmeans", "multi-vq"]\nlevels = ["2x8", "3x8"]\nseed = 4\n'
    config = write(options + 'collisions = ["knn:3", "none"]\n[rq-kmeans]\nrounds = 1\n', "sweep.toml")
    result = cli("sid", "sweep", "vectors.parquet", "--config", config, "--seed", "0", "--json").json
    assert result["seed"] == 0
    assert {(row["quantizer"], row["shape"], row["collisions"]) for row in result["results"]} == {
        ("rq-kmeans", "2x8", "knn:3"),
        ("multi-vq", "2x8", "knn:3"),
        ("rq-kmeans", "3x8", "knn:3"),
        ("rq-kmeans", "2x8", "none"),
        ("random", "2x8", "knn:3"),
    }
    cli("sid", "sweep", "vectors.parquet", "--config", write("level = []", "typo.toml")).refuses(
        "Did you mean 'levels'"
    )
    cli("sid", "sweep", "vectors.parquet", "--config", write("[opq]\nx = 1", "inner.toml")).refuses("'x'")
    cli("sid", "sweep", "vectors.parquet", "--model", "sasrec").refuses("generator-codes")


def test_forges_tables_run_on_vectors_of_co_occurrence_alone(cli, files):
    embedded = cli("embed", "items.csv", "--log", "log.csv", "--modalities", "i2i", "--out", "i2i.parquet", "--json")
    assert list(embedded.json["modalities"]) == ["i2i"]
    config = Path(__file__).parents[2] / "examples/forge-tables.toml"
    small = [
        "--quantizers",
        "rq-kmeans",
        "--levels",
        "2x8",
        "--collisions",
        "suffix",
        "--set",
        "generator-codes.max_epochs=1",
    ]
    shown = cli("sid", "sweep", "i2i.parquet", "--log", "log.csv", "--config", config, *small)
    assert all(heading in shown.out for heading in ("embedding", "Gini", "HR@20", "HR@1000"))
    cli("embed", "items.csv", "--modalities", "i2i", "--out", "x.parquet").refuses("--log")
    cli("embed", "items.csv", "--fusion", "i2i.fusion", "--out", "x.parquet").refuses("co-occurrence alone")


def test_vectors_of_co_occurrence_owe_nothing_to_held_out_events_and_say_what_they_learned_from(shop, tmp_path):
    def embed(dataset, name):
        items = pl.DataFrame({"item_id": shop.catalogue.ids})
        recsmith.embed(items, tmp_path / name, log=dataset, modalities=["i2i"], max_epochs=1, learning_rate=1e-12)
        return np.stack(pl.read_parquet(tmp_path / name)["embedding"])

    values = shop.histories.values.copy()
    for back in (1, 2):
        values[shop.histories.offsets[1:] - back] = np.roll(values[shop.histories.offsets[1:] - back], 1)
    other = replace(shop, histories=recsmith.Ragged(values, shop.histories.offsets))
    np.testing.assert_allclose(embed(shop, "a.parquet"), embed(other, "b.parquet"), atol=1e-5)
    shorter = shop.to_frame().drop("split").group_by("user_id", maintain_order=True).head(4)
    with pytest.raises(recsmith.InputError, match="learned from"):
        recsmith.load(shorter, embeddings=tmp_path / "a.parquet").leave_one_out()
