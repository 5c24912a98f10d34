"""The logger, progress bars and durations for people to read. All of it goes to standard error."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import humanize
from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn

logger = logging.getLogger("recsmith")
console = Console(stderr=True, highlight=False, markup=False, emoji=False, soft_wrap=True)


@contextmanager
def progress(description: str, total: float | None, done: float = 0) -> Iterator[Callable[[float], None]]:
    """Show a bar on a terminal while the block runs, and yield the function that advances it."""
    if not console.is_terminal:
        yield lambda _: None
        return
    columns = [TextColumn("{task.description}", markup=False), BarColumn(), TaskProgressColumn(), TimeRemainingColumn()]
    with Progress(*columns, console=console, transient=True, redirect_stdout=False) as bar:
        task = bar.add_task(description, total=total, completed=int(done))
        yield lambda amount: bar.advance(task, amount)


def format_duration(seconds: float) -> str:
    """Format a time to two digits, such as "0.25 seconds", "12 minutes" or "1 hour and 6.7 minutes"."""
    smallest_unit = "seconds" if seconds < 60 else "minutes"
    return humanize.precisedelta(round(seconds, 2), minimum_unit=smallest_unit, format="%.2g")
