"""Two Ray nodes with a killed worker, and two torchrun processes, each beside one process. All on loopback."""

import os
import shutil
import socket
import subprocess
import sys
import time

import numpy as np
import polars as pl
from harness import RUNS, Verdicts, log_and_items, recsmith, timed
from ray_cluster import two_nodes

from recsmith import SidBundle, evaluate, load, load_model

FOLDER = RUNS / "spread"
ITEMS = 400_000
verdicts = Verdicts()
shutil.rmtree(FOLDER, ignore_errors=True)
FOLDER.mkdir(parents=True)
vectors = np.random.default_rng(0).standard_normal((ITEMS, 64), np.float32)
pl.DataFrame({"item_id": np.arange(ITEMS), "embedding": vectors}).write_parquet(FOLDER / "generated.parquet")
build = [
    "sid",
    "build",
    FOLDER / "generated.parquet",
    "--levels",
    "2x512",
    "--collisions",
    "knn:5",
    "--shard-rows",
    25_000,
]
alone = recsmith(*build, "--out", FOLDER / "alone")
with two_nodes() as cluster:
    command = [sys.executable, "-m", "recsmith", *build, "--ray", cluster.address]
    started = time.perf_counter()
    with subprocess.Popen(
        [*map(str, command), "--out", FOLDER / "ray"], env=cluster.environment, stdout=subprocess.DEVNULL
    ) as process:
        while process.poll() is None and not (any(FOLDER.glob(".*.work/encoding/0*")) and cluster.kill_a_busy_worker()):
            time.sleep(0.01)
        verdicts.at_least("workers killed", process.poll() is None, 1)
    on_ray = time.perf_counter() - started
print(f"sid build: {alone.seconds:.0f} s and {alone.peak_gigabytes:.2f} GB alone, {on_ray:.0f} s on Ray")
tables = {SidBundle.load(FOLDER / name).table.fingerprint for name in ("alone", "ray")}
verdicts.at_most("distinct tables", len(tables), 1)

log = log_and_items("amazon18-scientific")[0]
run = ["run", log, "--models", "sasrec", "--protocols", "slmrec"]
with socket.create_server(("127.0.0.1", 0)) as free:
    address = ["--master-addr", "127.0.0.1", "--master-port", free.getsockname()[1], "--local-addr", "127.0.0.1"]
os.environ["GLOO_SOCKET_IFNAME"] = "lo"
torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", 2, *address, "-m", "recsmith"]
one = recsmith(*run, "--out", FOLDER / "one")
two = timed(*torchrun, *run, "--out", FOLDER / "two", "--json")
mrr = [each.output["results"][0]["metrics"]["MRR"] for each in (one, two)]
print(f"sasrec: MRR {mrr[0]:.4f} in {one.seconds:.0f} s alone, {mrr[1]:.4f} in {two.seconds:.0f} s by two processes")
again = evaluate(load_model(FOLDER / "two/models/sasrec"), load(log).leave_one_out()).metrics["MRR"]
verdicts.at_most("difference between two processes' evaluation and one's", abs(again - mrr[1]), 1e-9)
verdicts.at_least("two processes' MRR against one's", mrr[1] / mrr[0], 0.98)
sys.exit(verdicts.missed)
