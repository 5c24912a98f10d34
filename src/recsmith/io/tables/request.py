"""What a reader asks of a file: its columns, and the layouts it may have without a header."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from recsmith.io.tables.columns import Column, locate
from recsmith.io.tables.table import EXTRA


@dataclass(frozen=True)
class Layout:
    """A well-known file with no header."""

    name: str
    headings: tuple[str, ...]
    recognises: Callable[[Path, str, list[list[str]]], bool]
    """Given the file, a separator and the first rows as cut by it."""
    last_is_list: bool = False
    """Whether the last column takes all the remaining fields of a row."""


@dataclass(frozen=True)
class Request:
    columns: Sequence[Column]
    keep_extra: Callable[[str], bool] = lambda _: False
    """Which other columns to keep, by their names."""
    layouts: Sequence[Layout] = ()
    mapping: tuple[str, str] | None = None
    """The headings of key and value, for a file that is one JSON object of lists."""
    advice: str = ""
    """What to add to the refusal of a text file whose header is not found."""

    def choose(self, path: Path, names: Sequence[str]) -> dict[str, int]:
        """The place among `names` of each column to keep, by its name in the table."""
        places = locate(path, names, self.columns)
        for place, name in enumerate(name.strip() for name in names):
            if name and place not in places.values() and self.keep_extra(name):
                places.setdefault(EXTRA + name, place)
        return places
