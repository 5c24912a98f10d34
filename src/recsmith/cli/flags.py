"""Flags that several commands share."""

import inspect
from collections.abc import Callable, Mapping
from functools import wraps
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, TypeAlias

from typer import Argument, Context, Option

from recsmith.core.errors import InputError
from recsmith.io.tables.sources import reading
from recsmith.parallel.scale import scaling

if TYPE_CHECKING:
    from recsmith.core.dataset import Dataset

Command: TypeAlias = Callable[..., None]

LOG_HELP = (
    "The interaction log, with a user and an item in each row: a CSV, JSON Lines, Parquet or xlsx file, "
    "a folder of them, or a public data set such as amazon18:Gift_Cards."
)


def _option(kind: Any, metavar: str, text: str) -> Any:
    """Declare a flag that may be left out."""
    return Annotated[kind | None, Option(metavar=metavar, help=text)]


def column_option(holding: str) -> Any:
    """Make the option of a flag that names a column."""
    return Option(metavar="NAME", help=f"The column of {holding}, if its name is not a usual one.")


Json = Annotated[bool, Option("--json", help="Print the result as one JSON document.")]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace an output that already exists.")]
KeepSeen = Annotated[bool, Option("--keep-seen", help="Allow items that are already in the user's history.")]
Report = Annotated[Path | None, Option(metavar="FILE.html", help="Also write a report, as one offline HTML file.")]
Device = Annotated[str | None, Option(help="Where to compute: auto, cpu, cuda or cuda:N. By default, a GPU if any.")]
Items = Annotated[str | None, Option(metavar="FILE", help="A table of item ids with their titles or other text.")]
Embeddings = Annotated[
    list[str] | None,
    Option(metavar="FILE", help="A table of item_id and embedding, used instead of the items' text. May be repeated."),
]
TextColumns = Annotated[
    str | None,
    Option(metavar="A,B", help="The item table's columns of text. By default, those with names such as title."),
]
Log = Annotated[
    str | None,
    Option(
        "--log",
        metavar="LOG",
        help="An interaction log that says which items co-occur. Co-occurrence is counted on training events only.",
    ),
]
Pairs = Annotated[
    Path | None, Option(metavar="FILE", help="A table of item_id and related_id, to use instead of --log.")
]
Seed = Annotated[int, Option(metavar="N", min=0, help="The random seed.")]
Assignments = Annotated[
    list[str] | None, Option("--set", metavar="KEY=VALUE", help="Change a setting. May be repeated.")
]
Sids = Annotated[
    str | None,
    Option(
        metavar="TABLE", help="A bundle or table of Semantic IDs for the generators. By default they build their own."
    ),
]
AllItems = Annotated[
    bool, Option("--all-items", help="Also rank the items of --items or --sids that never occur in the log.")
]
DropUncoded = Annotated[bool, Option("--drop-uncoded", help="Drop the events of items that have no SID in --sids.")]
ModelDir = Annotated[Path, Argument(metavar="MODEL_DIR", help="A saved model, such as runs/demo/models/sasrec.")]
ModelClass = Annotated[
    str | None, Option(metavar="my.module:MyClass", help="For a model of your own, the class that opens it.")
]
ItemsNow = Annotated[
    str | None,
    Option(
        metavar="FILE", help="The item table as it is now. A model that reads content recommends its new items too."
    ),
]
EmbeddingsNow = Annotated[
    list[str] | None,
    Option(metavar="FILE", help="Vectors of new and known items, to compare them by. May be repeated."),
]
SidsNow = Annotated[
    Path | None,
    Option(metavar="TABLE", help="For a generator, its bundle after `sid append`, so that it can recommend new items."),
]
KnownOnly = Annotated[bool, Option("--known-only", help="Take no new item from --items.")]

_LOG_FLAGS = {
    "min_interactions": _option(int, "N", "Drop users and items with fewer events, repeatedly, until none is left."),
    "min_rating": _option(float, "R", "Keep only the events with a rating of R or more."),
    "events": _option(str, "A,B", "Keep only the events of these types, such as cart,purchase."),
    "target_events": _option(
        str,
        "A,B",
        "The event types to predict. The others are history only, and those on a target's item just before it "
        "are dropped.",
    ),
    "collapse_repeats": Annotated[
        bool | None, Option("--collapse-repeats", help="Make one event of a user's consecutive events on one item.")
    ],
    "split": _option(
        str, "KIND", "How to hold events out: leave-one-out (the default), time, stages, sessions or given."
    ),
    "cutoffs": _option(
        str,
        "A,B",
        "Dates, or shares of the events such as 0.8. With --split time or sessions, where validation and test begin. "
        "With --split stages, where each stage ends.",
    ),
    "window": _option(
        str, "SPAN", "With --split stages, how long each validation and test lasts: a time such as 1d, or a share."
    ),
    "new_items": _option(
        float, "SHARE", "Make a share of the items new, such as 0.1: they lose their training events, and stay targets."
    ),
    "new_items_seed": _option(int, "N", "The seed that draws the items of --new-items. By default, 0."),
    "validation": _option(str, "FILE", "The validation events, if the data comes already split. It needs --test."),
    "test": _option(str, "FILE", "The test events, if the data comes already split. The log is then the training set."),
    "given_negatives": _option(str, "FILE", "Each user's negatives, which a sampled protocol uses instead of drawing."),
    "sid_levels": _option(str, "SHAPE", "For a log of FORGE prompts, the shape of their SIDs. By default, 3x8192."),
    "user_column": Annotated[str | None, column_option("user ids")],
    "item_column": Annotated[str | None, column_option("item ids")],
    "time_column": _option(
        str,
        "NAME",
        "The column of times, or several such as date,hour. With none, the order of the rows is the order in time.",
    ),
    "rating_column": Annotated[str | None, column_option("ratings")],
    "query_column": _option(str, "NAME", "The column of search queries. With none, such a column is ignored."),
    "event_column": _option(str, "NAME", "The column of event types. With none, such a column is ignored."),
    "session_column": _option(str, "NAME", "The column of session ids. Each session is then a history of its own."),
    "date_order": _option(str, "ORDER", "How to read a date such as 02/03/04: day-first, month-first or year-first."),
    "format": _option(
        str,
        "NAME",
        "The layout of a log with no header: amazon-ratings, movielens, pairs or sequences. "
        "With a header, pairs says that a cell is one item, and sequences that it holds several.",
    ),
}
_FILE_FLAGS = {
    "encoding": _option(str, "NAME", "The encoding of text files that are not Unicode, such as cp1250."),
    "sheet": _option(str, "NAME", "The sheet to read, in a workbook that has several."),
}
_SCALE_FLAGS = {
    "ray": _option(str, "ADDRESS", "Share the work out on the Ray cluster at this address. With local, start one."),
    "shard_rows": _option(int, "N", "Work on disk, in partitions of N rows. Large inputs are partitioned by default."),
    "scratch": _option(Path, "DIR", "Where partitions are kept until the job has finished."),
}


def _add_flags(wrapper: Command, command: Command, flags: Mapping[str, Any]) -> Command:
    """Give `wrapper` the command's signature and more parameters, since typer makes its flags from the signature."""
    signature = inspect.signature(command)
    wrapper = wraps(command)(wrapper)
    added = [
        inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation)
        for name, annotation in flags.items()
    ]
    wrapper.__dict__["__signature__"] = signature.replace(parameters=[*signature.parameters.values(), *added])
    wrapper.__annotations__ = command.__annotations__ | dict(flags)
    return wrapper


def reads_tables(command: Command) -> Command:
    """Give a command the flags that bear on every file that it reads."""

    def with_read_options(encoding: str | None, sheet: str | None, **arguments: Any) -> None:
        with reading(encoding=encoding, sheet=sheet):
            command(**arguments)

    return _add_flags(with_read_options, command, _FILE_FLAGS)


def at_scale(command: Command) -> Command:
    """Give a command the flags that say how its work is partitioned, and where it runs."""

    def with_scale(ray: str | None, shard_rows: int | None, scratch: Path | None, **arguments: Any) -> None:
        with scaling(ray=ray, shard_rows=shard_rows, scratch=scratch):
            command(**arguments)

    return _add_flags(with_scale, command, _SCALE_FLAGS)


def reads_a_log(command: Command) -> Command:
    """Give a command the flags that say how to read, filter and split a log. It finds them in `context.params`."""

    def without_log_flags(**arguments: Any) -> None:
        command(**{name: value for name, value in arguments.items() if name not in _LOG_FLAGS})

    return reads_tables(_add_flags(without_log_flags, command, _LOG_FLAGS))


def load_log(arguments: Mapping[str, Any], *also_without_a_log: str) -> "Dataset | None":
    """Load the log of `--log` as the flags say. Without one, refuse the flags that would have no effect."""
    from recsmith.data.loading import load

    options = {name: value for name, value in select_given(arguments).items() if name in _LOG_FLAGS}
    if arguments["log"] is not None:
        return load(arguments["log"], **options)
    if idle := options.keys() - also_without_a_log:
        raise InputError(f"--{min(idle).replace('_', '-')} says how to read a log. Give one with --log, or drop it.")
    return None


def select_given(arguments: Mapping[str, Any], *handled: str) -> dict[str, Any]:
    """Return the flags that the user passed, less those that are `handled` by the command or by a decorator."""
    left_out = {*handled, *_FILE_FLAGS, *_SCALE_FLAGS}
    return {
        name: value
        for name, value in arguments.items()
        if name not in left_out and value is not False and value not in (None, (), [])
    }


def list_typed(context: Context) -> set[str]:
    """List the parameters that the user typed, even if with their default values."""
    sources = {name: context.get_parameter_source(name) for name in context.params}
    return {name for name, source in sources.items() if source is not None and source.name == "COMMANDLINE"}


def split_names(text: str) -> list[str]:
    """Read a flag such as `a,b,c`."""
    return [part.strip() for part in text.split(",") if part.strip()]


def parse_cutoffs(text: str) -> list[int]:
    """Read `--k 1,5,10`."""
    parts = [part.strip() for part in text.split(",")]
    if not all(part.isascii() and part.isdecimal() and len(part) < 10 for part in parts):
        raise InputError(f"--k {text!r} is not a list of whole numbers like 1,5,10.")
    return list(map(int, parts))


def parse_conditions(conditions: list[str]) -> dict[str, list[str]]:
    """Read the flags `--where COLUMN=VALUE`. A column that is named twice may have either value."""
    values: dict[str, list[str]] = {}
    for condition in conditions:
        column, _, value = (part.strip() for part in condition.partition("="))
        if not column or not value:
            raise InputError(f"--where {condition!r} is not like COLUMN=VALUE, as in model=als or in_stock=true.")
        values.setdefault(column, []).append(value)
    return values
