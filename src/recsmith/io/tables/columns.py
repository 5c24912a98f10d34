"""Finding columns by their usual names."""

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from recsmith.core.errors import InputError, listed


class MissingColumn(InputError):
    """A file lacks a column of the layout that was tried."""


def plain(name: str) -> str:
    """A column's name without case, spacing or punctuation, and without the type that RecBole adds to it."""
    return re.sub(r":(token|float)(_seq)?\s*$|[\W_]", "", unicodedata.normalize("NFKC", name).casefold())


@dataclass(frozen=True)
class Column:
    """A column that a reader wants, and that it will find under the name `role`."""

    role: str
    patterns: tuple[str, ...]
    """Regular expressions for its plain name. An earlier one wins; two columns that match the same one are refused."""
    required: bool = True
    flag: str | None = None
    given: str | None = None

    def named(self, given: str | None, flag: str | None = None) -> "Column":
        """The column under the name that the user gave with `flag`, if they gave one."""
        return replace(self, given=given, flag=flag, required=self.required or given is not None)

    def optional(self) -> "Column":
        return replace(self, required=False)

    def matches(self, names: Sequence[str]) -> list[int]:
        if self.given is not None:
            exact = [place for place, name in enumerate(names) if name.strip() == self.given]
            return exact or [place for place, name in enumerate(names) if plain(name) == plain(self.given)]
        for pattern in self.patterns:
            if found := [place for place, name in enumerate(names) if re.fullmatch(pattern, plain(name))]:
                return found
        return []


USER = Column(
    "user",
    (
        "userid",
        "(user|customer|reviewer|visitor|member|client|shopper|buyer|account)(id|idx|no|number)?|uid",
        "session(id)?",
    ),
)
ITEM = Column(
    "item",
    (
        "itemid",
        "parentasin",
        "(item|product|movie|article|track|song|book|video|game|doc|business)(id|idx|no|number|code)",
        "asin|sku|isbn|iid|stockcode|base62string",
        "item|product|movie|article|track|song|book|video|game",
    ),
)
ITEM_KEY = replace(ITEM, patterns=(*ITEM.patterns, "id"))
"""In a table of items, a bare `id` can only be the item's."""


def locate(path: Path, names: Sequence[str], columns: Sequence[Column]) -> dict[str, int]:
    """The place of each wanted column among `names`."""
    places: dict[str, int] = {}
    for column in sorted(columns, key=lambda column: column.given is None):
        taken = set(places.values())
        found = column.matches(["" if place in taken else name for place, name in enumerate(names)])
        if len(found) > 1:
            fix = f"Choose one with {column.flag}." if column.flag else "Rename or remove all but one."
            raise InputError(
                f"{path}: {listed(names[place] for place in found)} could each be the {column.role} column. {fix}"
            )
        if found:
            places[column.role] = found[0]
        elif column.required:
            raise missing_column(path, names, column)
    return places


def missing_column(path: Path, names: Sequence[str], column: Column, advice: str = "") -> InputError:
    wanted = f"{column.role} column" + (f" named {column.given!r}" if column.given else "")
    usual = re.sub("id$", "_id", column.patterns[0].partition("|")[0])
    fix = f"Name it with {column.flag}." if column.flag else f"Call it {usual!r}."
    return MissingColumn(f"{path}: found no {wanted} among {listed(name for name in names if name)}. {fix}{advice}")
