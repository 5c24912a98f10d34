"""What the user has settled about every file that a command reads."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass

from recsmith.core.errors import InputError


@dataclass(frozen=True)
class ReadOptions:
    encoding: str | None = None
    """Of the text files that are not Unicode."""
    sheet: str | None = None
    """Of the workbooks that have one by this name."""


_CHOSEN: ContextVar[ReadOptions | None] = ContextVar("choices", default=None)


def current_read_options() -> ReadOptions:
    """Return what `reading` set. A source takes this with it from the entry point."""
    return _CHOSEN.get() or ReadOptions()


@contextmanager
def reading(*, encoding: str | None = None, sheet: str | None = None) -> Iterator[None]:
    """Within the block, read files that are not Unicode in this `encoding`, and this `sheet` of workbooks."""
    try:
        "a".encode(encoding or "utf-8")
    except LookupError:
        raise InputError(f"There is no encoding {encoding!r}. Name one such as cp1252, cp1251 or gbk.") from None
    token = _CHOSEN.set(ReadOptions(encoding or current_read_options().encoding, sheet or current_read_options().sheet))
    try:
        yield
    finally:
        _CHOSEN.reset(token)
