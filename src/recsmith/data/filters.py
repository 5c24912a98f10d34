"""From events to a dataset, counting every row that is dropped."""

import numpy as np
import polars as pl

from recsmith.core.arrays import Bools, Ints, Ragged, offsets_of, stable_order
from recsmith.core.catalogue import Catalogue, indices_in
from recsmith.core.dataset import Dataset, Provenance
from recsmith.core.errors import InputError
from recsmith.core.hashing import in_hash_order, numbered
from recsmith.data.parts import LATER, given_split


def build_dataset(
    events: pl.DataFrame,
    source: str,
    min_interactions: int = 1,
    min_rating: float | None = None,
    *,
    allowed: pl.Series | None = None,
    more_items: pl.Series | None = None,
) -> Dataset:
    """`events` has the columns `user` and `item`, and may have `time`, `rating`, `query` and `part`.

    With `allowed`, the items that have a SID, others are dropped. `more_items` join the catalogue.
    """
    dropped: dict[str, int] = {}

    def keep(reason: str, rows: pl.Expr | Bools) -> None:
        nonlocal events
        before = events.height
        events = events.filter(rows)
        if events.height < before:
            dropped[reason] = before - events.height

    for column in events.columns:
        if column != "query" and events[column].has_nulls():
            keep(f"no_{column}", pl.col(column).is_not_null())
    if min_rating is not None:
        keep("below_min_rating", pl.col("rating") >= min_rating)
    if "part" in events.columns:
        keep("after_the_test_part", pl.col("part") != LATER)
    if allowed is not None:
        keep("no_sid", pl.col("item").is_in(allowed.implode()))
    # Numbers from here on: they sort and compare many times faster than text.
    names = {}
    for role in ("user", "item"):
        names[role], places = numbered(events[role])
        events = events.with_columns(pl.Series(role, places))
    events = events[_order(events)]
    if "time" in events.columns:
        keep("repeated", ~_repeats(events))
    if min_interactions > 1:
        keep("below_min_interactions", _core(events, min_interactions))
    if events.is_empty():
        reasons = ", ".join(f"{count:,} {reason.replace('_', ' ')}" for reason, count in dropped.items())
        raise InputError(f"{source}: no row is left (dropped: {reasons}). Check the columns, or loosen the filters.")

    lengths, used = (np.bincount(events[role].to_numpy(), minlength=len(ids)) for role, ids in names.items())
    users = names["user"].filter(lengths > 0)
    items = names["item"].filter(used > 0)
    if more_items is not None:
        items = in_hash_order(pl.concat([items, more_items]))
    histories = Ragged(indices_in(items, names["item"])[events["item"].to_numpy()], offsets_of(lengths[lengths > 0]))
    return Dataset(
        Catalogue(items),
        users,
        histories,
        events["time"].to_numpy() if "time" in events.columns else None,
        Provenance(source, dropped=dropped),
        texts=events.get_column("query", default=None),
        given=given_split(users, histories, events["part"].to_numpy()) if "part" in events.columns else None,
    )


def _order(events: pl.DataFrame) -> Ints:
    """By user, then part and time. Equal ones keep the order of their rows."""
    keys = events["user"].to_numpy()
    if "part" in events.columns:
        keys = keys * (LATER + 1) + events["part"].to_numpy()
    order = stable_order(events["time"].to_numpy()) if "time" in events.columns else np.arange(len(keys))
    return order[stable_order(keys[order])]


def _repeats(events: pl.DataFrame) -> Bools:
    """Of ordered events: those equal to an earlier one. Only rows that share a moment need comparing."""
    moment = [events[name].to_numpy() for name in ("user", "part", "time") if name in events.columns]
    starts = np.ones(events.height + 1, dtype=np.bool_)
    repeats = np.zeros(events.height, dtype=np.bool_)
    starts[1:-1] = np.any([column[1:] != column[:-1] for column in moment], axis=0)
    rows = np.flatnonzero(~(starts[:-1] & starts[1:]))
    items = events["item"].to_numpy()
    keys = np.cumsum(starts)[rows] * (int(items.max(initial=0)) + 1) + items[rows]
    repeats[rows] = ~pl.Series(keys).is_first_distinct().to_numpy()
    return repeats


def _core(events: pl.DataFrame, least: int) -> Bools:
    """The rows left once rare users and items are dropped, again and again until none is rare."""
    users, items = (events[name].to_numpy() for name in ("user", "item"))
    rows = np.arange(events.height)
    while len(rows):
        common = (np.bincount(users)[users] >= least) & (np.bincount(items)[items] >= least)
        if common.all():
            break
        rows = rows[common]
        users = users[common]
        items = items[common]
    kept = np.zeros(events.height, dtype=np.bool_)
    kept[rows] = True
    return kept
