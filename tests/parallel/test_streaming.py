"""Work in shards gives what work in memory gives."""

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

import recsmith
from recsmith.parallel import sizing
from recsmith.parallel.spill import PLACE, Rows, even_ranges, fetch, read_rows
from tests.helpers import clustered, sids_of, write_shards, write_vectors


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("RECSMITH_CACHE", str(tmp_path / "cache"))


def both_ways(work, rows=97):
    in_memory = work("memory")
    with recsmith.scaling(shard_rows=rows):
        return in_memory, work("shards")


def assert_alike(first, second, but=()):
    if isinstance(first, dict):
        assert first.keys() == second.keys()
        for key in first.keys() - {"out", "examples", *but}:
            assert_alike(first[key], second[key], but)
    elif isinstance(first, list | tuple):
        for one, other in zip(first, second, strict=True):
            assert_alike(one, other, but)
    else:
        assert second == (pytest.approx(first, rel=1e-4) if isinstance(first, float) else first)


def pairs_of(ids, folder):
    pl.DataFrame({"item_id": ids[:-12], "related_id": ids[12:]}).write_csv(folder / "pairs.csv")
    return folder / "pairs.csv"


@given(
    st.lists(st.lists(st.tuples(st.integers(0, 2**64 - 1), st.text("a\u00e9,\n ")), min_size=1), min_size=1, max_size=3)
)
def test_ranges_of_spilled_rows_hold_each_row_once(tmp_path_factory, batches):
    folder = tmp_path_factory.mktemp("spill")
    files = [folder / str(number) for number in range(len(batches))]
    for file, batch in zip(files, batches, strict=True):
        keys = np.array([key for key, _ in batch], np.uint64)
        Rows(keys, {"twice": np.column_stack([keys, keys])}, {"id": pl.Series([text for _, text in batch])}).write(file)
    parts = [read_rows(files, keys, "id", PLACE) for keys in even_ranges(3, 1)]
    found = [pair for part in parts for pair in zip(part.keys.tolist(), part.ids, strict=True)]
    assert sorted(found) == sorted(pair for batch in batches for pair in batch)
    assert all((fetch(files, part[PLACE], "twice")[:, 1] == part.keys).all() for part in parts if len(part))


@pytest.mark.parametrize(
    ("policy", "quantizer"),
    [("suffix", "rq-kmeans"), ("none", "opq"), ("knn:2", "rq-kmeans"), ("random:3", "random"), ("i2i:2", "rq-kmeans")],
)
def test_build_and_append(tmp_path, policy, quantizer):
    ids, vectors = clustered(700)
    vectors[50:56] = vectors[49]
    old = write_shards(tmp_path / "old", pl.DataFrame({"item_id": ids[:500], "embedding": vectors[:500]}))
    new = write_vectors(tmp_path / "new.parquet", ids[40:], vectors[40:])
    options = {"levels": "6,5,12", "collisions": policy, "quantizer": quantizer, "pairs": pairs_of(ids, tmp_path)}

    def stored(name):
        bundle = recsmith.SidBundle.load(tmp_path / name)
        tables = [(sids_of(table), table.levels, table.lineage) for table in (bundle.table, bundle.retired)]
        return tables, bundle.table.fingerprint, bundle.sample.values.tolist(), vars(bundle.record)

    built = both_ways(lambda name: recsmith.build_sids_into(old, tmp_path / name, sample=600, **options))
    assert_alike(*built)
    assert_alike(stored("memory"), stored("shards"))
    for changes in ({"vectors": new, "retire": [*ids[60:70], "?"], "retire_missing": True}, {"vectors": old}):
        reports = both_ways(
            lambda name, each=changes: recsmith.append_sids_into(tmp_path / name, pairs=options["pairs"], **each)
        )
        assert_alike(*reports, but=["refit", "verdict", "changed_vectors"])
        assert_alike(stored("memory"), stored("shards"))
    assert reports[1]["returned"] == 50
    assert not list(tmp_path.glob(".*.work"))


def test_a_build_from_a_sample_is_the_same_too(tmp_path):
    source = write_vectors(tmp_path / "vectors.parquet", *clustered(900))
    built = both_ways(lambda name: recsmith.build_sids_into(source, tmp_path / name, levels="2x8", sample=200))
    assert built[1]["mse"] == pytest.approx(built[0]["mse"])
    assert len({recsmith.SidBundle.load(tmp_path / name).table.fingerprint for name in ("memory", "shards")}) == 1


@pytest.mark.parametrize("levels", [(5, 4, 3), (9,), (3, 2**29, 2**29, 2**29)])
def test_inspect(tmp_path, levels):
    ids, vectors = clustered(600)
    codes = np.random.default_rng(0).integers(3, size=(600, len(levels))) * (np.array(levels) // 3)
    table = pl.DataFrame({"item_id": ids} | {f"code_{level}": column for level, column in enumerate(codes.T)})
    folder = write_shards(tmp_path / "table", pl.concat([table, pl.DataFrame({"item_id": ["x"]})], how="diagonal"))
    evidence = {"embeddings": write_vectors(tmp_path / "v.parquet", ids, vectors), "pairs": pairs_of(ids, tmp_path)}
    figures = both_ways(lambda _: recsmith.inspect_sids(folder, **evidence), rows=40)
    assert_alike(*figures)
    group = figures[1]["largest_groups"][0]
    assert [codes[ids.index(item)].tolist() for item in group["examples"]] == [group["sid"]] * 4


@pytest.mark.parametrize("kind", ["scores", "items", "sids"])
def test_score(tmp_path, kind):
    random = np.random.default_rng(0)
    rows = pl.DataFrame(random.integers([40, 30, 5], size=(900, 3)), ["query_id", "item_id", "score"])
    truth = pl.DataFrame(random.integers([45, 30], size=(90, 2)), ["query_id", "item_id"])
    table = None
    if kind != "scores":
        entry = pl.col("item_id") if kind == "items" else pl.concat_list(pl.col("item_id") % 7, "score")
        rows = rows.group_by("query_id").agg(entry.alias(kind))
    if kind == "sids":
        table = write_shards(
            tmp_path / "t", pl.DataFrame({"item_id": range(28), "code_0": [0, 1, 2, 3] * 7, "code_1": 1})
        )
    source = write_shards(tmp_path / "predictions", rows)
    first, second = both_ways(lambda _: recsmith.score(source, truth, sids=table), rows=9)
    assert first.to_frame().equals(second.to_frame())
    assert (first.metrics, first.counts) == (second.metrics, second.counts)
    assert first.metrics["MRR"] > 0


def test_embed(tmp_path):
    ids, vectors = clustered(400)
    items = pl.DataFrame({"item_id": ids, "brand": [f"b{row % 7}" for row in range(400)], "price": np.arange(400.0)})
    items = write_shards(
        tmp_path / "items", pl.concat([items, items[:30].with_columns(brand=None)], how="vertical_relaxed")
    )
    options = {
        "embeddings": write_vectors(tmp_path / "v.parquet", ids[9:], vectors[9:]),
        "modalities": ["side", "vectors"],
    }
    results = both_ways(lambda name: recsmith.embed(items, tmp_path / f"{name}.parquet", **options))
    assert_alike(*results, but=["fusion"])
    first, second = (pl.read_parquet(tmp_path / f"{name}.parquet") for name in ("memory", "shards"))
    assert first["item_id"].equals(second["item_id"])
    np.testing.assert_allclose(first["embedding"].to_numpy(), second["embedding"].to_numpy(), atol=1e-5)


def test_faults_between_shards_are_found(cli, write, tmp_path):
    write('item_id,embedding\na,"[1,2]"\nb,"[3,4]"\n', "vectors/0.csv")
    build = "sid", "build", tmp_path / "vectors", "--levels", "2", "--out", tmp_path / "sids", "--shard-rows", 1
    for second, words in (('a,"[5,6]"', "more than one row: 'a'"), ('c,"[5,6,7]"', "3 values")):
        write(f"item_id,embedding\n{second}\n", "vectors/1.csv")
        cli(*build).refuses(words)
    cli("sid", "inspect", write("item_id,code_0\na,1\nb,1\na,2\n"), "--shard-rows", 1).refuses("more than one row: 'a'")
    lists = write('{"query_id": 1, "items": ["a"]}\n{"query_id": 1, "items": ["b"]}\n', "lists.jsonl")
    cli("score", lists, "--truth", write("query_id,item_id\n1,a\n"), "--shard-rows", 1).refuses("second ranked list")
    assert not list(tmp_path.rglob("*.work"))


def test_what_cannot_fit_is_refused_at_once_with_the_figure(cli, tmp_path, monkeypatch):
    build = "sid", "build", write_vectors(tmp_path / "v.parquet", *clustered(99)), "--out", tmp_path / "sids"
    with monkeypatch.context() as patch:
        patch.setattr(sizing, "free_memory", lambda: 2e8)
        cli(*build, "--shard-rows", 10).refuses("0.3 GB of memory, and 0.2 GB is free")
    monkeypatch.setattr(sizing.shutil, "disk_usage", lambda _: type("Usage", (), {"free": 1000}))
    cli(*build, "--shard-rows", 10).refuses("MB of disk", "--scratch")
    assert [path.name for path in tmp_path.iterdir()] == ["v.parquet"]
