"""Two real processes under torchrun, on loopback."""

import json
import os
import socket
import subprocess
import sys

import polars as pl
import pytest

import recsmith
from tests.helpers import clustered, tiny_flags, write_shop, write_vectors

SPARSE = """
from recsmith.cli.main import main
from recsmith.models.sequential import base as sequential

sequential._LARGEST_DENSE_TABLE = 0
main()
"""


def torchrun(*arguments):
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = ["--master-addr", "127.0.0.1", "--master-port", free.getsockname()[1], "--local-addr", "127.0.0.1"]
    command = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", 2, *address, *arguments, "--json"]
    loopback = {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo", "CUDA_VISIBLE_DEVICES": ""}
    done = subprocess.run(
        list(map(str, command)), capture_output=True, text=True, env=os.environ | loopback, timeout=400
    )
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def test_two_processes_evaluate_as_one_does_and_train_as_well(cli, shop, split, write, tmp_path):
    models = "popularity,sasrec-content,generator,slmrec"
    command = "run", *write_shop(shop, tmp_path), "--models", models, *tiny_flags(), "--set", "max_epochs=5"
    together = torchrun(write(SPARSE, "sparse.py"), *command, "--out", tmp_path / "two")
    alone = cli(*command, "--out", tmp_path / "one", "--json").json
    assert together["environment"]["processes"] == 2
    for row, single in zip(together["results"], alone["results"], strict=True):
        stored = pl.read_parquet(tmp_path / f"two/ranks/{row['model']}.{row['protocol']}.parquet")
        again = recsmith.evaluate(recsmith.load_model(tmp_path / "two/models" / row["model"]), split, row["protocol"])
        assert stored.select(again.to_frame().columns).equals(again.to_frame())
        assert (row["queries"], row["counts"]) == (len(split.test), again.counts)
        if row["protocol"] == "slmrec":
            assert row["metrics"]["MRR"] == pytest.approx(single["metrics"]["MRR"], rel=0.2)


def test_two_processes_train_an_rq_vae_as_well_as_one(cli, tmp_path):
    vectors = write_vectors(tmp_path / "vectors.parquet", *clustered(600))
    settings = ["--set", "max_epochs=30", "--set", "batch_items=128", "--set", "revive_every=5"]
    command = "sid", "build", vectors, "--levels", "2x16", "--quantizer", "rq-vae", *settings
    together = torchrun("-m", "recsmith", *command, "--out", tmp_path / "two")
    alone = cli(*command, "--out", tmp_path / "one", "--json").json
    assert together["mse"] != alone["mse"]
    assert together["mse"] == pytest.approx(alone["mse"], rel=0.05)
