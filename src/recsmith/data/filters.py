"""From events to a dataset, counting every row that is dropped."""

import numpy as np
import polars as pl

from recsmith.core.arrays import Bools, Ragged
from recsmith.core.catalogue import Catalogue, indices_in
from recsmith.core.dataset import Dataset, Provenance
from recsmith.core.errors import InputError
from recsmith.core.hashing import in_hash_order


def build_dataset(
    events: pl.DataFrame, source: str, min_interactions: int = 1, min_rating: float | None = None
) -> Dataset:
    """`events` has the columns `user` and `item`, and may have `time` and `rating`."""
    dropped: dict[str, int] = {}

    def keep(reason: str, rows: pl.Expr | Bools) -> None:
        nonlocal events
        before, events = events.height, events.filter(rows)
        if events.height < before:
            dropped[reason] = before - events.height

    for column in events.columns:
        keep(f"no_{column}", pl.col(column).is_not_null())
    if min_rating is not None:
        keep("below_min_rating", pl.col("rating") >= min_rating)
    if "time" in events.columns:
        keep("repeated", pl.struct("user", "item", "time").is_first_distinct())
    if min_interactions > 1:
        keep("below_min_interactions", _core(events, min_interactions))
    if events.is_empty():
        reasons = ", ".join(f"{count:,} {reason.replace('_', ' ')}" for reason, count in dropped.items())
        raise InputError(f"{source}: no row is left (dropped: {reasons}). Check the columns, or loosen the filters.")

    users, items = in_hash_order(events["user"]), in_hash_order(events["item"])
    indexed = events.with_columns(user=indices_in(users, events["user"]), item=indices_in(items, events["item"]))
    ordered = indexed.sort([name for name in ("user", "time") if name in events.columns], maintain_order=True)
    return Dataset(
        Catalogue(items),
        users,
        Ragged.from_rows(ordered["user"].to_numpy(), ordered["item"].to_numpy(), len(users)),
        ordered["time"].to_numpy() if "time" in events.columns else None,
        Provenance(source, dropped=dropped),
    )


def _core(events: pl.DataFrame, least: int) -> Bools:
    """The rows left once rare users and items are dropped, again and again until none is rare."""
    users, items = (indices_in(events[name].unique(), events[name]) for name in ("user", "item"))
    rows = np.arange(events.height)
    while len(rows):
        common = (np.bincount(users)[users] >= least) & (np.bincount(items)[items] >= least)
        if common.all():
            break
        rows, users, items = rows[common], users[common], items[common]
    kept = np.zeros(events.height, dtype=np.bool_)
    kept[rows] = True
    return kept
