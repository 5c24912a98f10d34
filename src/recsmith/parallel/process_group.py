"""The processes that share a training or an evaluation. By default there is one."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

Value = TypeVar("Value")


class ProcessGroup:
    """Every member must make the same calls, in the same order."""

    rank, size = 0, 1
    helpers_wait = False
    """Whether the others run no program of their own, and wait for the leader's calls."""

    @property
    def is_main_process(self) -> bool:
        return self.rank == 0

    def all_gather(self, value: Value) -> list[Value]:
        return [value]

    def broadcast(self, value: Value) -> Value:
        """The leader's value."""
        return value

    def on_main_process(self, work: Callable[[], Value]) -> Value:
        """The others wait for its result."""
        result: Any = work() if self.is_main_process else None
        return self.broadcast(result)

    @contextmanager
    def main_process_first(self) -> Iterator[None]:
        if not self.is_main_process:
            self.all_gather(None)
        yield
        if self.is_main_process:
            self.all_gather(None)

    def call_helpers(self, function: Callable[..., object], *arguments: Any) -> None:
        """Have the waiting processes call the function that the leader is in."""
        if self.is_main_process and self.helpers_wait:
            self.broadcast((function, arguments))

    def help(self) -> None:
        """Answer the leader's calls, until it shares None."""
        call: Any
        while (call := self.broadcast(None)) is not None:
            call[0](*call[1])


_TEAMS = [ProcessGroup()]


def current_group() -> ProcessGroup:
    return _TEAMS[-1]


@contextmanager
def using_group(members: ProcessGroup) -> Iterator[None]:
    _TEAMS.append(members)
    try:
        yield
    finally:
        _TEAMS.pop()
