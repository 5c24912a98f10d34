"""A real Ray cluster of two nodes, on loopback, with usage reports, the dashboard and cloud detection off."""

import json
import subprocess
import sys
import time

import polars as pl
import pytest

import recsmith
from benchmarks.ray_cluster import two_nodes
from tests.helpers import clustered, write_vectors

pytest.importorskip("ray")


def start(*arguments, environment=None):
    command = [sys.executable, "-m", "recsmith", *map(str, arguments), "--json"]
    return subprocess.Popen(command, stdout=subprocess.PIPE, env=environment)


def test_the_table_equals_that_of_one_process_even_if_a_worker_is_killed(tmp_path):
    source = write_vectors(tmp_path / "vectors.parquet", *clustered(6000))
    expected = recsmith.build_sids(source, levels="8,8,32", collisions="knn:5").table
    flags = ["--levels", "8,8,32", "--collisions", "knn:5", "--shard-rows", 150, "--out", tmp_path / "sids"]
    with two_nodes() as cluster:
        with start("sid", "build", source, *flags, "--ray", cluster.address, environment=cluster.environment) as build:
            while build.poll() is None:
                is_encoding = any(tmp_path.glob(".*.work/encoding/0*"))
                if is_encoding and cluster.kill_a_busy_worker():
                    break
                time.sleep(0.005)
            assert build.poll() is None, "no worker was killed"
            figures = json.loads(build.stdout.read())
        assert len(cluster.nodes) == 2
    assert recsmith.SidBundle.load(tmp_path / "sids").table.fingerprint == expected.fingerprint
    assert figures["gini"] == recsmith.inspect_sids(expected)["gini"]


def test_local_starts_its_own(tmp_path, monkeypatch):
    monkeypatch.setenv("RECSMITH_CACHE", str(tmp_path))
    rows = pl.DataFrame({"query_id": [1, 1, 2, 2], "item_id": list("abab"), "score": [1, 2, 2, 1]})
    rows.write_parquet(tmp_path / "run.parquet")
    rows.filter(item_id="a").write_csv(tmp_path / "truth.csv")
    with start("score", tmp_path / "run.parquet", "--truth", tmp_path / "truth.csv", "--ray", "local") as process:
        assert json.loads(process.stdout.read())["metrics"]["MRR"] == 0.75
