"""Letting torch's threads spin while they wait for work, but only as long as nothing else wants the cores.

Spinning is a little faster on an idle machine, and several times slower on a busy one. GNU OpenMP reads its spin count
only once, but it hardly spins whenever it has more threads than the machine has cores. So while the machine is busy,
a spare team of sleeping threads is kept.
"""

import ctypes
import math
import os
import threading
import time
from collections.abc import MutableMapping
from contextlib import suppress
from pathlib import Path

from recsmith.core.free_memory import measure_free_address_space

_TASKS = Path("/proc/self/task")
_WATCHER = "recsmith-spinning"
_FEW_SPINS = "1000"
_SECONDS_BETWEEN_LOOKS = 0.25
_BUSY_SHARE = 0.4
"""The machine is busy if this process's threads together wait for a core for this share of the time."""
_CALM_LOOKS = 4


def spin_only_when_idle(environment: MutableMapping[str, str]) -> None:
    """Start watching the cores for as long as the process lives, unless the user has said how threads should wait."""
    if "OMP_WAIT_POLICY" in environment or "GOMP_SPINCOUNT" in environment:
        return
    # A count of threads is a sign of a shared machine, and under a cap on memory there may be no room for a spare team.
    is_confined = "OMP_NUM_THREADS" in environment or measure_free_address_space() < math.inf
    if is_confined or not any(_TASKS.glob("*/schedstat")):
        environment["GOMP_SPINCOUNT"] = _FEW_SPINS
    elif all(thread.name != _WATCHER for thread in threading.enumerate()):
        threading.Thread(target=_watch, name=_WATCHER, daemon=True).start()


def _watch() -> None:
    while True:
        if _is_busy():
            # OpenMP gives each thread a team of its own, and ends it when that thread ends.
            keeper = threading.Thread(target=_keep_spare_team, daemon=True)
            keeper.start()
            keeper.join()


def _keep_spare_team() -> None:
    try:
        openmp = ctypes.CDLL("libgomp.so.1", mode=os.RTLD_NOLOAD)
    except OSError:  # torch has not been imported
        return
    do_nothing = openmp.omp_get_thread_num
    openmp.GOMP_parallel(do_nothing, None, len(os.sched_getaffinity(0)) + 1, 0)
    while any(_is_busy() for _ in range(_CALM_LOOKS)):
        pass


def _is_busy() -> bool:
    """Watch the threads for a moment."""
    before = _read_waits()
    started = time.monotonic()
    time.sleep(_SECONDS_BETWEEN_LOOKS)
    waited = sum(seconds - before.get(task, 0) for task, seconds in _read_waits().items())
    return waited > _BUSY_SHARE * (time.monotonic() - started)


def _read_waits() -> dict[str, float]:
    """Return the seconds for which each thread has been ready to run, but without a core."""
    waits = {}
    for task in _TASKS.iterdir():
        with suppress(OSError):  # it has just ended
            waits[task.name] = int((task / "schedstat").read_bytes().split()[1]) / 1e9
    return waits
