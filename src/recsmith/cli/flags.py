"""Flags that several commands share."""

import inspect
from collections.abc import Callable, Mapping
from functools import wraps
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from recsmith.core.errors import InputError
from recsmith.io.tables.options import reading
from recsmith.parallel.scale import scaling

if TYPE_CHECKING:
    from recsmith.core.dataset import Dataset

LOG_HELP = "A CSV, JSON Lines or Parquet file, a folder of them, or a name such as amazon18:Gift_Cards."

Json = Annotated[bool, Option("--json", help="Print one JSON document.")]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace what is in the way.")]
KeepSeen = Annotated[bool, Option("--keep-seen", help="Let items of the history be recommended.")]
Report = Annotated[Path | None, Option(metavar="FILE.html", help="Also write a report, as one offline file.")]
Device = Annotated[str | None, Option(help="auto, cpu, cuda or cuda:N.")]
Items = Annotated[str | None, Option(metavar="FILE", help="A table of items with their text.")]
Embeddings = Annotated[list[str] | None, Option(metavar="FILE", help="Item vectors, used instead of text. May repeat.")]
TextColumns = Annotated[str | None, Option(metavar="A,B", help="The item table's columns of text.")]
Log = Annotated[
    str | None,
    Option("--log", metavar="LOG", help="Items go together if users had them in turn. Only training events teach."),
]
Pairs = Annotated[Path | None, Option(metavar="FILE", help="Instead of a log: item_id,related_id.")]
Seed = Annotated[int, Option(metavar="N", min=0)]
Assignments = Annotated[list[str] | None, Option("--set", metavar="KEY=VALUE", help="A setting. May repeat.")]
Sids = Annotated[str | None, Option(metavar="TABLE", help="A bundle or SID table for the generator.")]
AllItems = Annotated[bool, Option("--all-items", help="Let items of --items or --sids that the log lacks compete.")]
DropUncoded = Annotated[bool, Option("--drop-uncoded", help="Leave out the events of items that --sids lacks.")]
ColumnName = Annotated[str | None, Option(metavar="NAME", help="The column, if its name is not a usual one.")]

_LOG_FLAGS = {
    "min_interactions": Annotated[
        int | None, Option(metavar="N", help="Drop users and items with fewer, until none is left.")
    ],
    "min_rating": Annotated[float | None, Option(metavar="R", help="Keep ratings of R or more.")],
    "split": Annotated[str | None, Option(help="leave-one-out, time, stages or given.")],
    "cutoffs": Annotated[
        str | None,
        Option(metavar="A,B", help="Shares of events, or dates: where validation and test begin, or each stage ends."),
    ],
    "window": Annotated[str | None, Option(help="A stage's validation, and its test: a share, or such as 1d.")],
    "validation": Annotated[str | None, Option(metavar="FILE", help="The validation part of a given split.")],
    "test": Annotated[str | None, Option(metavar="FILE", help="The test part; the log is then the training part.")],
    "given_negatives": Annotated[str | None, Option(metavar="FILE", help="Each user's negatives, for slmrec.")],
    "sid_levels": Annotated[str | None, Option(help="The shape of the SIDs in FORGE's prompts; 3x8192 by default.")],
    "user_column": ColumnName,
    "item_column": ColumnName,
    "time_column": Annotated[
        str | None, Option(metavar="NAME", help="The column of times, or none for the order of rows.")
    ],
    "rating_column": ColumnName,
    "query_column": Annotated[str | None, Option(metavar="NAME", help="The column of search queries, or none.")],
    "date_order": Annotated[str | None, Option(help="day-first or month-first, for dates like 02/03/2024.")],
    "format": Annotated[
        str | None, Option(help="For a log with no header: amazon-ratings, movielens, pairs or sequences.")
    ],
}


_FILE_FLAGS = {
    "encoding": Annotated[str | None, Option(help="Of files that are not Unicode, such as cp1250.")],
    "sheet": Annotated[str | None, Option(metavar="NAME", help="The sheet to read, in a workbook with several.")],
}


_SCALE_FLAGS = {
    "ray": Annotated[str | None, Option(metavar="ADDRESS", help="Work on a Ray cluster, or on `local`.")],
    "shard_rows": Annotated[int | None, Option(metavar="N", help="Work in shards of N rows. Large files always are.")],
    "scratch": Annotated[Path | None, Option(metavar="DIR", help="Where to keep unfinished shards.")],
}


def _with_flags(
    wrapper: Callable[..., None], command: Callable[..., None], flags: Mapping[str, Any]
) -> Callable[..., None]:
    own = inspect.signature(command)
    wrapper = wraps(command)(wrapper)
    added = [
        inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation)
        for name, annotation in flags.items()
    ]
    wrapper.__dict__["__signature__"] = own.replace(parameters=[*own.parameters.values(), *added])
    wrapper.__annotations__ = command.__annotations__ | dict(flags)
    return wrapper


def reads_tables(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command the flags that bear on every file that it reads."""

    def settled(encoding: str | None, sheet: str | None, **arguments: Any) -> None:
        with reading(encoding=encoding, sheet=sheet):
            command(**arguments)

    return _with_flags(settled, command, _FILE_FLAGS)


def at_scale(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command the flags that say how its work is cut into shards, and where they run."""

    def scaled(ray: str | None, shard_rows: int | None, scratch: Path | None, **arguments: Any) -> None:
        with scaling(ray=ray, shard_rows=shard_rows, scratch=scratch):
            command(**arguments)

    return _with_flags(scaled, command, _SCALE_FLAGS)


def reads_a_log(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command the flags that say how to read, filter and split a log. It finds them in `context.params`."""

    def without_them(**arguments: Any) -> None:
        command(**{name: value for name, value in arguments.items() if name not in _LOG_FLAGS})

    return reads_tables(_with_flags(without_them, command, _LOG_FLAGS))


def dataset(arguments: Mapping[str, Any], *also_without_a_log: str) -> "Dataset | None":
    """The log of `--log`, read as the flags say."""
    from recsmith.data.loading import load

    options = {name: value for name, value in given(arguments).items() if name in _LOG_FLAGS}
    if arguments["log"] is not None:
        return load(arguments["log"], **options)
    if idle := options.keys() - also_without_a_log:
        raise InputError(f"--{min(idle).replace('_', '-')} says how to read a log. Give one with --log, or drop it.")
    return None


def given(arguments: Mapping[str, Any], *others: str) -> dict[str, Any]:
    """The flags that were passed, less the `others` that the command handles itself."""
    passed = {name: value for name, value in arguments.items() if value is not None and value is not False}
    return {
        name: value
        for name, value in passed.items()
        if name not in (*others, *_FILE_FLAGS, *_SCALE_FLAGS) and value not in ((), [])
    }


def names(text: str) -> list[str]:
    return [part.strip() for part in text.split(",") if part.strip()]


def cutoffs(text: str) -> list[int]:
    parts = [part.strip() for part in text.split(",")]
    if not all(part.isascii() and part.isdecimal() and len(part) < 10 for part in parts):
        raise InputError(f"--k {text!r} is not a list of whole numbers like 1,5,10.")
    return list(map(int, parts))
