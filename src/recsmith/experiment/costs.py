"""What a model costs besides training time, and the machine that it was measured on.

torch is imported only for a model that uses it, so that a run of rules of thumb never loads it.
"""

import platform
import statistics
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.metadata import version

import psutil
from threadpoolctl import threadpool_info

from recsmith.core.recommender import Recommender
from recsmith.core.split import Queries
from recsmith.core.version import VERSION
from recsmith.evaluation.run_results import Environment
from recsmith.models.base import Model

_LIBRARIES = ("torch", "numpy", "scipy", "polars", "transformers", "peft", "sentence-transformers")
_MOST_REQUESTS = 40
_FEWEST_REQUESTS = 5
_SECONDS_OF_REQUESTS = 2.0
_SECONDS_BETWEEN_SAMPLES = 0.1


def measure_latency(model: Recommender, queries: Queries) -> float:
    """Return the median seconds that it takes to recommend ten items to one user."""
    times: list[float] = []
    for row in range(min(len(queries), _MOST_REQUESTS)):
        query = queries.take(slice(row, row + 1))
        started = time.perf_counter()
        model.recommend(query, 10)
        times.append(time.perf_counter() - started)
        if len(times) >= _FEWEST_REQUESTS and sum(times) > _SECONDS_OF_REQUESTS:
            break
    return statistics.median(times)


@dataclass
class PeakMemory:
    """The most memory that was held during a block. It is final once the block has ended."""

    bytes: int = 0


@contextmanager
def watching_memory(model: Model) -> Iterator[PeakMemory]:
    """Measure torch's peak memory if the model is on a GPU, and otherwise the whole process's, by sampling."""
    peak = PeakMemory()
    if model.uses_torch and model.device.type == "cuda":
        import torch

        torch.cuda.init()
        torch.cuda.reset_peak_memory_stats(model.device)
        yield peak
        peak.bytes = torch.cuda.max_memory_allocated(model.device)
        return

    done = threading.Event()
    sampler = threading.Thread(target=_sample_memory, args=(peak, done), daemon=True)
    sampler.start()
    try:
        yield peak
    finally:
        done.set()
        sampler.join()


def _sample_memory(peak: PeakMemory, done: threading.Event) -> None:
    process = psutil.Process()
    while True:
        peak.bytes = max(peak.bytes, process.memory_info().rss)
        if done.wait(_SECONDS_BETWEEN_SAMPLES):
            return


def describe_environment(uses_torch: bool, processes: int) -> Environment:
    """Describe the software and the machine. Only torch knows the processor's model name on every system."""
    if uses_torch:
        import torch

        cpu = torch.cpu.get_capabilities().get("cpu_name")
        threads = torch.get_num_threads()
    else:
        cpu = platform.processor() or platform.machine()
        threads = max((pool["num_threads"] for pool in threadpool_info()), default=1)
    libraries = {name: version(name) for name in _LIBRARIES}
    return {
        "versions": {"recsmith": VERSION, "python": platform.python_version(), **libraries},
        "system": f"{platform.system()} {platform.machine()}",
        "cpu": cpu,
        "threads": threads,
        "processes": processes,
    }
