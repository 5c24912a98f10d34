"""The processes that share a training or an evaluation. By default there is one."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

Value = TypeVar("Value")


class Team:
    """Every member must make the same calls, in the same order."""

    rank, size = 0, 1
    helpers_wait = False
    """Whether the others run no program of their own, and wait for the leader's calls."""

    @property
    def leads(self) -> bool:
        return self.rank == 0

    def gather(self, value: Value) -> list[Value]:
        return [value]

    def share(self, value: Value) -> Value:
        """The leader's value."""
        return value

    def by_leader(self, work: Callable[[], Value]) -> Value:
        """The others wait for its result."""
        result: Any = work() if self.leads else None
        return self.share(result)

    @contextmanager
    def leader_first(self) -> Iterator[None]:
        if not self.leads:
            self.gather(None)
        yield
        if self.leads:
            self.gather(None)

    def call_helpers(self, function: Callable[..., object], *arguments: Any) -> None:
        """Have the waiting processes call the function that the leader is in."""
        if self.leads and self.helpers_wait:
            self.share((function, arguments))

    def help(self) -> None:
        """Answer the leader's calls, until it shares None."""
        call: Any
        while (call := self.share(None)) is not None:
            call[0](*call[1])


_TEAMS = [Team()]


def team() -> Team:
    return _TEAMS[-1]


@contextmanager
def as_team(members: Team) -> Iterator[None]:
    _TEAMS.append(members)
    try:
        yield
    finally:
        _TEAMS.pop()
