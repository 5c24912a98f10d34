"""Results go to standard output; everything else goes to standard error."""

import json
import logging
import math
import shlex
import sys
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from recsmith.cli.messages import name_flags

if TYPE_CHECKING:
    from recsmith.report.grid import Grid
    from recsmith.report.html import Page

Result = TypeVar("Result")


class _ConsoleHandler(logging.Handler):
    """Prints on the console of the progress bars, so that a note appears above a bar and does not break it."""

    def emit(self, record: logging.LogRecord) -> None:
        from recsmith.core.progress import console

        style = "yellow" if record.levelno >= logging.WARNING else None
        console.print(name_flags(record.getMessage()), style=style)


def show_notes() -> None:
    """Print the library's notes and warnings on standard error."""
    logger = logging.getLogger("recsmith")
    logger.handlers = [_ConsoleHandler()]
    logger.propagate = False
    logger.setLevel(logging.INFO)


def show(result: Result, make_grids: Callable[[Result], Iterable["Grid"]], as_json: bool) -> None:
    """Print a result as JSON, or as its tables."""
    from recsmith.report.grid import print_grid

    if as_json:
        print_json(result)
        return
    for grid in make_grids(result):
        print_grid(grid)


def report_writer(path: Path | None, overwrite: bool) -> Callable[[Callable[[str], "Page"]], None]:
    """Check `--report` before the work, and return the function that writes the report after it.

    That function is given a maker of the page, which it calls with the command line if a report was asked for.
    """
    from recsmith.io.atomic import refuse_to_overwrite, write_text

    def write(make_page: Callable[[str], "Page"]) -> None:
        from recsmith.report.html import as_html

        if path is not None:
            write_text(path, as_html(make_page(shlex.join(["recsmith", *sys.argv[1:]]))))

    if path is not None:
        refuse_to_overwrite(path, overwrite)
    return write


def print_json(document: object) -> None:
    """Print one JSON document."""
    print(json.dumps(_replace_infinities(document), indent=2))


def _replace_infinities(value: object) -> object:
    """JSON has no infinity, so such a score is null."""
    if isinstance(value, dict):
        return {key: _replace_infinities(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [_replace_infinities(each) for each in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
