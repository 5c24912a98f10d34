"""What each part of the items had and lacked. The counts are added up, so that a job warns of each thing once."""

from collections import Counter
from collections.abc import Sequence

import polars as pl
from typing_extensions import TypedDict

from recsmith.core.errors import format_values
from recsmith.core.progress import logger
from recsmith.embedding.result import ModalitySummary

_EXAMPLES = 5


class SomeItems(TypedDict):
    """How many items have something in common, with the ids of the first few."""

    count: int
    examples: list[str]


class Counts(TypedDict):
    """What was found while some items were encoded."""

    items: int
    modalities: dict[str, ModalitySummary]
    """The modalities that at least one of the items has."""
    addresses: int
    """How many rows give their picture as a web address."""
    unread_cells: dict[str, int]
    """For each side field of amounts, how many cells are not one number."""
    unread_pictures: SomeItems
    without_content: SomeItems


def summarise_items(ids: pl.Series) -> SomeItems:
    """Count some items, and keep the first few."""
    return {"count": len(ids), "examples": ids.head(_EXAMPLES).to_list()}


def add_counts(parts: Sequence[Counts], modalities: Sequence[str]) -> Counts:
    """Add up the counts of several parts, with their modalities in the given order."""
    found: dict[str, ModalitySummary] = {}
    for name in modalities:
        having = [part["modalities"][name] for part in parts if name in part["modalities"]]
        if having:
            found[name] = {"items": sum(each["items"] for each in having), "width": having[0]["width"]}
    unread_cells = Counter[str]()
    for part in parts:
        unread_cells.update(part["unread_cells"])
    return {
        "items": sum(part["items"] for part in parts),
        "modalities": found,
        "addresses": sum(part["addresses"] for part in parts),
        "unread_cells": dict(unread_cells),
        "unread_pictures": _add_items([part["unread_pictures"] for part in parts]),
        "without_content": _add_items([part["without_content"] for part in parts]),
    }


def _add_items(parts: Sequence[SomeItems]) -> SomeItems:
    examples = [item for part in parts for item in part["examples"]]
    return {"count": sum(part["count"] for part in parts), "examples": examples[:_EXAMPLES]}


def warn_of_unread(counts: Counts, source: object) -> None:
    """Warn of the pictures and the cells that could not be read."""
    if counts["addresses"]:
        logger.warning("%s: %s images are addresses, which are never fetched. Give paths.", source, counts["addresses"])
    for field, cells in counts["unread_cells"].items():
        if cells:
            logger.warning("%s cells of %s are not one number, and count as empty.", f"{cells:,}", field)
    if counts["unread_pictures"]["count"]:
        logger.warning("Going on without the absent or damaged pictures of %s.", _list(counts["unread_pictures"]))


def warn_of_missing(counts: Counts, modalities: Sequence[str]) -> None:
    """Warn of the items that have no modality, and of the fusion's `modalities` that no item has."""
    if counts["without_content"]["count"]:
        logger.warning("With nothing to embed, these items share one vector: %s.", _list(counts["without_content"]))
    for name in modalities:
        if name not in counts["modalities"]:
            logger.warning("The fusion was made with %s too, which none of these items has.", name)


def _list(items: SomeItems) -> str:
    others = items["count"] - len(items["examples"])
    examples = format_values(items["examples"])
    return f"{examples} and {others:,} more" if others else examples
