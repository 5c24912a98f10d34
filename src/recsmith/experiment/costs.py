"""What a model costs besides training time, and the machine that it was measured on."""

import platform
import statistics
import threading
import time
from importlib.metadata import version
from types import TracebackType
from typing import Any, Self

import psutil
import torch

from recsmith.core.recommender import Recommender
from recsmith.core.split import Queries
from recsmith.core.version import VERSION
from recsmith.parallel.process_group import current_group

_LIBRARIES = ("torch", "numpy", "scipy", "polars", "transformers", "peft", "sentence-transformers")
_REQUESTS = 40
_SECONDS_OF_REQUESTS = 2.0


def request_latency(model: Recommender, queries: Queries) -> float:
    """The median seconds to recommend ten items to one user."""
    times: list[float] = []
    for row in range(min(len(queries), _REQUESTS)):
        query = queries.take(slice(row, row + 1))
        started = time.perf_counter()
        model.recommend(query, 10)
        times.append(time.perf_counter() - started)
        if len(times) >= 5 and sum(times) > _SECONDS_OF_REQUESTS:
            break
    return statistics.median(times)


class PeakMemory:
    """The most memory held during a block: torch's on a GPU, and otherwise the whole process's, sampled."""

    def __init__(self, device: torch.device) -> None:
        self.bytes = 0
        self._device = device
        self._done = threading.Event()
        self._watcher = threading.Thread(target=self._watch, daemon=True)

    def _watch(self) -> None:
        process = psutil.Process()
        while True:
            self.bytes = max(self.bytes, process.memory_info().rss)
            if self._done.wait(0.1):
                return

    def __enter__(self) -> Self:
        if self._device.type == "cuda":
            torch.cuda.init()
            torch.cuda.reset_peak_memory_stats(self._device)
        self._watcher.start()
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        self._done.set()
        self._watcher.join()
        if self._device.type == "cuda":
            self.bytes = torch.cuda.max_memory_allocated(self._device)


def environment() -> dict[str, Any]:
    return {
        "versions": {"recsmith": VERSION, "python": platform.python_version()}
        | {name: version(name) for name in _LIBRARIES},
        "system": f"{platform.system()} {platform.machine()}",
        "cpu": torch.cpu.get_capabilities().get("cpu_name"),
        "threads": torch.get_num_threads(),
        "processes": current_group().size,
    }
