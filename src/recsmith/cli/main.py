"""The `recsmith` program. Each command imports what it needs when it runs, so that `--help` is instant."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated

import typer

from recsmith.cli import compare, data, embed, online, recommend, run, score, ship, sid, table, tune
from recsmith.cli.messages import AdvisingCommand, name_flags
from recsmith.core.cores import suit_threads
from recsmith.core.errors import RecsmithError
from recsmith.core.memory import explaining_memory, warning_of_low_memory
from recsmith.core.spinning import spin_only_when_idle
from recsmith.core.version import VERSION

_MEMORY_ADVICE = "Give it more memory or a smaller input, or work in smaller shards with `scaling(shard_rows=)`."


@contextmanager
def _minding_memory() -> Iterator[None]:
    with warning_of_low_memory(), explaining_memory("The command", _MEMORY_ADVICE):
        yield


app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)
for command in (
    run.demo,
    data.data,
    run.run,
    tune.tune,
    compare.compare,
    table.table,
    ship.fit,
    recommend.recommend,
    ship.export,
    ship.serve,
    score.score,
    embed.embed,
    online.online,
):
    app.command(cls=AdvisingCommand)(_minding_memory()(command))
sid_app = typer.Typer(
    no_args_is_help=True, help="Build, judge, extend and export Semantic IDs (SIDs).", rich_markup_mode=None
)
for command in (sid.build, sid.inspect, sid.sweep, sid.append, sid.export):
    sid_app.command(cls=AdvisingCommand)(_minding_memory()(command))
app.add_typer(sid_app, name="sid")


def _show_version(wanted: bool) -> None:
    if wanted:
        print(f"recsmith {VERSION}")
        raise typer.Exit


@app.callback()
def _before_any_command(
    _: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """Train next-item recommenders on one interaction log, and compare them honestly."""
    from recsmith.cli.output import show_notes

    show_notes()


def main() -> None:
    """Run the command line. Bad input ends it with one message and the exit status 2."""
    # Large tensors on huge pages spare most page faults. torch reads this when it is imported.
    if sys.platform == "linux":
        os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")
    suit_threads(os.environ)
    spin_only_when_idle(os.environ)
    for stream in (sys.stdout, sys.stderr):
        if hasattr(stream, "reconfigure"):  # an id may hold characters that the terminal lacks
            stream.reconfigure(errors="backslashreplace")
    try:
        if int(os.environ.get("WORLD_SIZE", "1")) > 1 and "LOCAL_RANK" in os.environ:
            from recsmith.cli.torchrun import run_in_process_group

            run_in_process_group(lambda: app(prog_name="recsmith"))
        else:
            app(prog_name="recsmith")
    except (RecsmithError, OSError) as error:
        print(f"Error: {name_flags(str(error))}", file=sys.stderr)
        sys.exit(2)
