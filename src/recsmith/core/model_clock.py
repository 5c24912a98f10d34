"""The clock that times a model. Reused work is charged again, so that no time depends on what came before it."""

import time
from contextvars import ContextVar

_charged_seconds = ContextVar("charged_seconds", default=0.0)


def read_model_clock() -> float:
    """Return seconds from an arbitrary origin, with all that this thread has been charged."""
    return time.perf_counter() + _charged_seconds.get()


def charge(seconds: float) -> None:
    """Move the clock on, by what some reused work first took. Work that is done ahead moves it back."""
    _charged_seconds.set(_charged_seconds.get() + seconds)
