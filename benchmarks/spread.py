"""Compare two Ray nodes with a killed worker, and two torchrun processes, with one process. All use loopback."""

import os
import socket
import subprocess
import sys
import time

import numpy as np
import polars as pl
from harness import RECSMITH, RUNS, Verdicts, find_log, make_empty_folder, measure, measure_recsmith
from ray_cluster import Cluster, two_nodes

import recsmith

FOLDER = RUNS / "spread"
ITEMS = 400_000
FINISHED_SHARDS = ".*.work/encoding/0*"


def kill_worker_during(build: subprocess.Popen, cluster: Cluster) -> bool:
    """Kill a busy worker once the first shard is encoded. Return False if the build ends before that."""
    while build.poll() is None:
        if any(FOLDER.glob(FINISHED_SHARDS)) and cluster.kill_a_busy_worker():
            return True
        time.sleep(0.01)
    return False


def check_ray(verdicts: Verdicts) -> None:
    """Build the same SIDs in one process and on a cluster that loses a worker."""
    file = FOLDER / "vectors.parquet"
    vectors = np.random.default_rng(0).standard_normal((ITEMS, 64), np.float32)
    pl.DataFrame({"item_id": np.arange(ITEMS), "embedding": vectors}).write_parquet(file)
    build = ["sid", "build", file, "--levels", "2x512", "--collisions", "knn:5", "--shard-rows", "25000"]
    alone = measure_recsmith(*build, "--out", FOLDER / "alone")
    with two_nodes() as cluster:
        command = [*RECSMITH, *build, "--ray", cluster.address, "--out", FOLDER / "ray"]
        started = time.perf_counter()
        with subprocess.Popen(command, env=cluster.environment, stdout=subprocess.DEVNULL) as process:
            verdicts.check("a worker was killed", kill_worker_during(process, cluster))
        ray_seconds = time.perf_counter() - started
    print(f"sid build: {alone.seconds:.0f} s and {alone.peak_gigabytes:.2f} GB alone, {ray_seconds:.0f} s on Ray")
    fingerprints = {recsmith.SidBundle.load(FOLDER / name).table.fingerprint for name in ("alone", "ray")}
    verdicts.check("the tables are equal", len(fingerprints) == 1)


def make_torchrun_command() -> list[object]:
    """Return the start of a command that runs recsmith in two processes, on a free port of loopback."""
    with socket.create_server(("127.0.0.1", 0)) as server:
        _, port = server.getsockname()
    address = ["--master-addr", "127.0.0.1", "--master-port", port, "--local-addr", "127.0.0.1"]
    return [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", 2, *address, "-m", "recsmith"]


def check_torchrun(verdicts: Verdicts) -> None:
    """Train and test SASRec in one process and in two."""
    log = find_log("amazon18-scientific")
    run = ["run", log, "--models", "sasrec", "--protocols", "slmrec"]
    one = measure_recsmith(*run, "--out", FOLDER / "one")
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo"}
    two = measure(*make_torchrun_command(), *run, "--out", FOLDER / "two", "--json", environment=environment)
    mrr_of_one = one.output["results"][0]["metrics"]["MRR"]
    mrr_of_two = two.output["results"][0]["metrics"]["MRR"]
    print(f"sasrec in one process: MRR {mrr_of_one:.4f} in {one.seconds:.0f} s")
    print(f"sasrec in two processes: MRR {mrr_of_two:.4f} in {two.seconds:.0f} s")

    model = recsmith.load_model(FOLDER / "two/models/sasrec")
    tested_alone = recsmith.evaluate(model, recsmith.load(log).leave_one_out()).metrics["MRR"]
    verdicts.check_at_most("difference of two processes' evaluation from one's", abs(tested_alone - mrr_of_two), 1e-9)
    verdicts.check_at_least("two processes' MRR against one's", mrr_of_two / mrr_of_one, 0.98)


def main() -> None:
    make_empty_folder(FOLDER)
    verdicts = Verdicts()
    check_ray(verdicts)
    check_torchrun(verdicts)
    verdicts.exit()


if __name__ == "__main__":
    main()
