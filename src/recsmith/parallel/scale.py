"""What the caller of a job asks for: the size of its shards, the workers, and where unfinished work is kept."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path

from recsmith.core.errors import InputError


@dataclass(frozen=True)
class Scale:
    """The arguments of `scaling`."""

    ray: str | None = None
    shard_rows: int | None = None
    scratch: Path | None = None

    @property
    def asked_for(self) -> bool:
        """Whether the caller wants shards even for data that fits in memory."""
        return self.ray is not None or self.shard_rows is not None


_SCALE: ContextVar[Scale | None] = ContextVar("scale", default=None)


def scale() -> Scale:
    """Return what `scaling` set. Entry points call this once, and hand it to their job."""
    return _SCALE.get() or Scale()


@contextmanager
def scaling(
    *, ray: str | None = None, shard_rows: int | None = None, scratch: str | Path | None = None
) -> Iterator[None]:
    """Have the jobs in the block work in shards on disk, in this process or on a Ray cluster.

    It applies to `score`, `embed`, `build_sids_into`, `append_sids_into` and `inspect_sids`. They work in shards
    unasked when a file is too large for memory. A job on files that was stopped carries on when it is called again.

    Args:
        ray: The address of a Ray cluster to run the shards on, or `local` to start one on this machine.
        shard_rows: How many rows a shard holds. Lower it to use less memory.
        scratch: The folder for unfinished work. By default that is kept beside the output, or in the user's cache.

    Returns:
        A context manager.

    Example:
        >>> in_memory = recsmith.score("predictions.csv", "truth.csv")
        >>> with recsmith.scaling(shard_rows=1000, scratch="scratch"):
        ...     in_shards = recsmith.score("predictions.csv", "truth.csv")
        >>> in_shards.metrics == in_memory.metrics
        True
    """
    if shard_rows is not None and shard_rows < 1:
        raise InputError(f"`scaling(shard_rows=)` must be 1 or more, not {shard_rows}.")
    token = _SCALE.set(Scale(ray, shard_rows, None if scratch is None else Path(scratch).expanduser()))
    try:
        yield
    finally:
        _SCALE.reset(token)
