"""How many cores this process can use, and the threads that suit them."""

import math
import os
from collections.abc import Iterator, MutableMapping
from contextlib import suppress

from recsmith.core.control_groups import list_group_folders

_QUOTA_FILES = {"": ("cpu.max",), "cpu": ("cpu.cfs_quota_us", "cpu.cfs_period_us")}
"""For each version's controller, the files that hold the processor time that a group may use, and in what period."""


def count_cores() -> int:
    """Count the cores that this process can keep busy. A scheduler may allow it fewer than the machine has."""
    return min([_count_visible_cores(), *_list_quotas()])


def suit_threads(environment: MutableMapping[str, str]) -> None:
    """Set the variable that torch and NumPy read as they are imported, unless the user has set it."""
    cores = count_cores()
    if cores < _count_visible_cores():  # they honour affinity themselves, but no quota
        environment.setdefault("OMP_NUM_THREADS", str(cores))


def _count_visible_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _list_quotas() -> Iterator[int]:
    """Yield the quota of each group that has one, in whole cores. A thread on a part of one would hold up the rest."""
    for controller, names in _QUOTA_FILES.items():
        for folder in list_group_folders(controller):
            with suppress(OSError, ValueError):  # `max` stands for no quota, and so does -1
                quota, period = map(int, b" ".join((folder / name).read_bytes() for name in names).split())
                if quota > 0:
                    yield max(1, math.floor(quota / period))
