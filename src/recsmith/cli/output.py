"""Results go to standard output; everything else goes to standard error."""

import json
import logging
import math
import shlex
import sys
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from recsmith.cli.messages import name_flags

if TYPE_CHECKING:
    from recsmith.report.grid import Grid
    from recsmith.report.html import Page


def show_notes() -> None:
    from recsmith.core.progress import console, logger

    class Notes(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            console.print(
                name_flags(record.getMessage()), style="yellow" if record.levelno >= logging.WARNING else None
            )

    logger.handlers = [Notes()]
    logger.propagate = False
    logger.setLevel(logging.INFO)


def show(result: dict[str, Any], grids: Callable[[dict[str, Any]], Iterable["Grid"]], as_json: bool) -> None:
    from recsmith.report.grid import print_grid

    if as_json:
        print_json(result)
        return
    for grid in grids(result):
        print_grid(grid)


def report_writer(path: Path | None, overwrite: bool) -> Callable[[Callable[[str], "Page"]], None]:
    """Refuses a taken name now. The function that it gives takes a maker of the page, given the command line."""
    from recsmith.io.atomic import refuse_to_overwrite, write_text

    def write(page_for: Callable[[str], "Page"]) -> None:
        from recsmith.report.html import as_html

        if path is not None:
            write_text(path, as_html(page_for(shlex.join(["recsmith", *sys.argv[1:]]))))

    if path is not None:
        refuse_to_overwrite(path, overwrite)
    return write


def print_json(document: Any) -> None:
    print(json.dumps(_finite(document), indent=2))


def _finite(value: Any) -> Any:
    """JSON has no infinity, so such a score is null."""
    if isinstance(value, dict):
        return {key: _finite(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_finite, value))
    return None if isinstance(value, float) and not math.isfinite(value) else value
