"""The control groups that hold this process. Containers, Slurm and systemd limit memory and processor time with them.

They nest, and any of them may hold the limit.
"""

from contextlib import suppress
from pathlib import Path, PurePosixPath

_OWN_GROUPS = Path("/proc/self/cgroup")
_MOUNT = Path("/sys/fs/cgroup")


def list_group_folders(controller: str) -> list[Path]:
    """List the folders of this process's group and of those around it. Version 2 has the one controller "".

    A container sees only its own part of the tree, so some of them may not exist.
    """
    own = _find_own_group(controller)
    return [_MOUNT / controller / group for group in (own, *own.parents)]


def _find_own_group(controller: str) -> PurePosixPath:
    with suppress(OSError):
        for line in _OWN_GROUPS.read_text(encoding="utf-8", errors="surrogateescape").splitlines():
            _, controllers, path = line.split(":", 2)
            if controller in controllers.split(","):
                return PurePosixPath(path.lstrip("/"))
    return PurePosixPath()
