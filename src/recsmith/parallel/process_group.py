"""The processes that share a training or an evaluation. By default there is one."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from typing import Any, TypeVar

Value = TypeVar("Value")


class ProcessGroup:
    """A group of one process. In a larger group, every process must make the same calls, in the same order."""

    rank = 0
    size = 1
    workers_wait = False
    """Whether the other processes run no program of their own, and wait for the main process to call them."""

    @property
    def is_main_process(self) -> bool:
        """Whether this is the process that writes files and prints."""
        return self.rank == 0

    def all_gather(self, value: Value) -> list[Value]:
        """Return the value of every process, by rank."""
        return [value]

    def broadcast(self, value: Value) -> Value:
        """Return the value of the main process."""
        return value

    def barrier(self) -> None:
        """Wait until every process has come this far."""
        self.all_gather(None)

    def using_cores(self, *, alone: bool) -> AbstractContextManager[None]:
        """Use the whole machine's cores for a block that this process runs alone, and otherwise its own share."""
        return nullcontext()

    def on_main_process(self, work: Callable[[], Value]) -> Value:
        """Do the work on the main process alone, and give every process its result."""
        result: Any = None
        if self.is_main_process:
            with self.using_cores(alone=True):
                result = work()
        return self.broadcast(result)

    @contextmanager
    def main_process_first(self) -> Iterator[None]:
        """Run the block on the main process, and only then on the others."""
        if not self.is_main_process:
            self.barrier()
        with self.using_cores(alone=self.is_main_process):
            yield
        if self.is_main_process:
            self.barrier()

    def call_workers(self, function: Callable[..., object], *arguments: Any) -> None:
        """Have each waiting process call `function(*arguments, group=its own group)`."""
        if self.is_main_process and self.workers_wait:
            self.broadcast((function, arguments))

    def serve_calls(self) -> None:
        """Answer `call_workers`, until the main process broadcasts None."""
        while True:
            call: Any = self.broadcast(None)
            if call is None:
                return
            function, arguments = call
            function(*arguments, group=self)


SINGLE_PROCESS = ProcessGroup()
_GROUP = ContextVar("process group", default=SINGLE_PROCESS)


def current_group() -> ProcessGroup:
    """Return the group that `together` set up. Entry points call this once, and pass the group on."""
    return _GROUP.get()


@contextmanager
def using_group(group: ProcessGroup) -> Iterator[None]:
    """Make `group` the current one for the block."""
    token = _GROUP.set(group)
    try:
        yield
    finally:
        _GROUP.reset(token)
