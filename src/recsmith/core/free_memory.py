"""How much more memory this process can take: the least that the machine and each of its control groups allow."""

import math
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from recsmith.core.control_groups import list_group_folders


@dataclass(frozen=True)
class _Version:
    """What one version of control groups calls things."""

    controller: str
    """Its name in the list of a process's groups, and its folder under the mount."""
    limit: str
    usage: str
    cache: tuple[str, ...]
    """The lines of `memory.stat` that count cached files, which the system gives up when memory is needed."""


_VERSIONS = (
    _Version("", "memory.max", "memory.current", ("active_file", "inactive_file")),
    _Version("memory", "memory.limit_in_bytes", "memory.usage_in_bytes", ("total_active_file", "total_inactive_file")),
)


def measure_free_memory() -> int:
    """Return how many more bytes this process can take."""
    import psutil  # here, so that `--help` does not wait for it

    return max(0, min([psutil.virtual_memory().available, *_measure_room_in_groups()]))


def measure_free_address_space() -> float:
    """Return how many more bytes `ulimit -v` allows. Allocators may hold some in reserve, so more may still fit."""
    import psutil

    if not psutil.LINUX:
        return math.inf
    process = psutil.Process()
    limit, _ = process.rlimit(psutil.RLIMIT_AS)
    return math.inf if limit == psutil.RLIM_INFINITY else max(0, limit - process.memory_info().vms)


def _measure_room_in_groups() -> Iterator[int]:
    """Yield what is left in each group that holds this process and has a limit."""
    for version in _VERSIONS:
        for folder in list_group_folders(version.controller):
            with suppress(OSError, ValueError):  # `max` stands for no limit
                yield _measure_room(folder, version)


def _measure_room(folder: Path, version: _Version) -> int:
    room = int((folder / version.limit).read_bytes())
    with suppress(FileNotFoundError):  # some sandboxes give the limit alone
        room -= int((folder / version.usage).read_bytes())
        counts = dict(line.split() for line in (folder / "memory.stat").read_text(encoding="ascii").splitlines())
        room += sum(int(counts.get(name, 0)) for name in version.cache)
    return room
