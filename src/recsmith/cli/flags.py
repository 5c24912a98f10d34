"""Flags that several commands share."""

from collections.abc import Mapping
from typing import Annotated, Any

from typer import Option

LOG_HELP = "A CSV, JSON Lines or Parquet file, a folder of them, or a name such as amazon18:Gift_Cards."

Json = Annotated[bool, Option("--json", help="Print one JSON document.")]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace what is in the way.")]
KeepSeen = Annotated[bool, Option("--keep-seen", help="Let items of the history be recommended.")]
Device = Annotated[str | None, Option(help="auto, cpu, cuda or cuda:N.")]
Items = Annotated[str | None, Option(metavar="FILE", help="A table of items with their text.")]
Embeddings = Annotated[list[str] | None, Option(metavar="FILE", help="Item vectors, used instead of text. May repeat.")]
MinInteractions = Annotated[
    int | None, Option(metavar="N", help="Drop users and items with fewer, until none is left.")
]
MinRating = Annotated[float | None, Option(metavar="R", help="Keep ratings of R or more.")]
ColumnName = Annotated[str | None, Option(metavar="NAME", help="The column, if its name is not a usual one.")]
TimeColumn = Annotated[str | None, Option(metavar="NAME", help="The column of times, or none for the order of rows.")]
TextColumns = Annotated[str | None, Option(metavar="A,B", help="The item table's columns of text.")]
DateOrder = Annotated[str | None, Option(help="day-first or month-first, for dates like 02/03/2024.")]
Format = Annotated[str | None, Option(help="For a log with no header: amazon-ratings, movielens, pairs or sequences.")]


def given(arguments: Mapping[str, Any], *others: str) -> dict[str, Any]:
    """The flags that were passed, less the `others` that the command handles itself."""
    passed = {name: value for name, value in arguments.items() if value is not None and value is not False}
    return {name: value for name, value in passed.items() if name not in others and value not in ((), [])}
