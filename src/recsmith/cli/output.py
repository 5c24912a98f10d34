"""Results go to standard output; everything else goes to standard error."""

import json
import logging
import math
import shlex
import sys
from collections.abc import Callable, Iterable, Mapping
from contextlib import AbstractContextManager
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from recsmith.cli.messages import name_flags

if TYPE_CHECKING:
    from recsmith.io.outputs import Output
    from recsmith.report.grid import Grid
    from recsmith.report.html import Page

Result = TypeVar("Result")

_OUTPUT_FILES = ("export", "plot", "report")
_INPUTS = (
    *("log", "validation", "test", "given_negatives", "histories", "pairs"),
    *("items", "embeddings", "vectors", "sids", "table", "retire", "model_dir", "config", "only", "exclude"),
)
"""The parameters that name a file or a folder to read."""
_PLUGINS = ("model_class", "metric", "quantizer")
"""The parameters that may name a module to import."""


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


def guarding_command(arguments: Mapping[str, Any], *outputs: "Output | None") -> AbstractContextManager[None]:
    """Guard a command's `outputs`, --export, --plot, --report and --scratch against the inputs in its `arguments`."""
    from recsmith.io.inputs import list_module_files
    from recsmith.io.outputs import OutputFile, guarding, scratch_folder

    files = [OutputFile(name, arguments[name], arguments["overwrite"]) for name in _OUTPUT_FILES if arguments.get(name)]
    inputs: list[object] = [*list_module_files(*map(arguments.get, _PLUGINS))]
    for name in _INPUTS:
        value = arguments.get(name)
        inputs += value if isinstance(value, list | tuple) else [value]
    return guarding([*outputs, *files, scratch_folder(arguments.get("scratch"))], inputs)


def report_writer(path: Path | None) -> Callable[[Callable[[str], "Page"]], None]:
    """Return the function that writes `--report` after the work, which may replace the working folder.

    That function is given a maker of the page, which it calls with the command line if a report was asked for.
    """
    from recsmith.io.atomic import resolve, write_text

    target = None if path is None else resolve(path)

    def write(make_page: Callable[[str], "Page"]) -> None:
        from recsmith.report.html import as_html

        if target is not None:
            write_text(target, as_html(make_page(shlex.join(["recsmith", *sys.argv[1:]]))))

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
