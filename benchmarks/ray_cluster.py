"""Two Ray nodes on loopback, with usage reports, the dashboard and cloud detection off."""

import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import psutil

from recsmith.parallel.workers import private_ray_environment


@dataclass(frozen=True)
class Cluster:
    address: str
    environment: dict[str, str]
    nodes: list[psutil.Process]

    def workers_of(self, node: psutil.Process, doing: str = "") -> list[psutil.Process]:
        found = []
        for process in node.children(recursive=True):
            with suppress(psutil.Error):
                found += [process] * "".join(process.cmdline()).startswith(f"ray::{doing}")
        return found

    def kill_a_busy_worker(self) -> bool:
        busy = [worker for node in self.nodes for worker in self.workers_of(node, "_caught")]
        for worker in busy[:1]:
            worker.kill()
        return bool(busy)


@contextmanager
def two_nodes() -> Iterator[Cluster]:
    """They are started by another process, since Ray reads its environment when it is imported."""
    with TemporaryDirectory(ignore_cleanup_errors=True) as home:
        environment = os.environ | private_ray_environment(Path(home)) | {"RAY_TMPDIR": home}
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        with psutil.Popen([sys.executable, __file__], env=environment, **pipes) as starter:
            address = next(line for line in starter.stdout if line.startswith("127.0.0.1:")).strip()
            yield Cluster(address, environment, [each for each in starter.children() if each.name() == "raylet"])


if __name__ == "__main__":
    from ray import cluster_utils

    node = {"num_cpus": 1, "object_store_memory": 2**28, "node_ip_address": "127.0.0.1"}
    cluster = cluster_utils.Cluster(initialize_head=True, head_node_args=node | {"include_dashboard": False})
    cluster.add_node(**node)
    print(cluster.address, flush=True)
    sys.stdin.read()
    cluster.shutdown()
