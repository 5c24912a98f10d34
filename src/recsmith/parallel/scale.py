"""Whether a command works in memory or shard by shard, and where."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path

from recsmith.core.errors import InputError


@dataclass(frozen=True)
class Scale:
    ray: str | None = None
    shard_rows: int | None = None
    scratch: Path | None = None

    @property
    def asked_for(self) -> bool:
        return self.ray is not None or self.shard_rows is not None


_SCALE: ContextVar[Scale | None] = ContextVar("scale", default=None)


def scale() -> Scale:
    return _SCALE.get() or Scale()


@contextmanager
def scaling(
    *, ray: str | None = None, shard_rows: int | None = None, scratch: str | Path | None = None
) -> Iterator[None]:
    """Within the block, work in shards of so many rows, on the Ray cluster at this address or `local`.

    Large files are streamed without being asked. Unfinished work is kept under `scratch`.
    """
    if shard_rows is not None and shard_rows < 1:
        raise InputError(f"--shard-rows must be 1 or more, not {shard_rows}.")
    token = _SCALE.set(Scale(ray, shard_rows, None if scratch is None else Path(scratch).expanduser()))
    try:
        yield
    finally:
        _SCALE.reset(token)
