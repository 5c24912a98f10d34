"""FORGE's prompts name SIDs where a log names items."""

import polars as pl

from recsmith.core.errors import InputError, listed
from recsmith.core.hashing import hash_ids
from recsmith.core.semantic_ids import SemanticIds, format_levels, parse_levels
from recsmith.data.sid_tables import level_starts


def with_items_for_sids(
    events: pl.DataFrame, table: SemanticIds | None, levels: str, source: object
) -> tuple[pl.DataFrame, SemanticIds]:
    """Each SID becomes one of its items, always the same. One that the table lacks becomes an item of that name."""
    sizes = parse_levels(levels)
    names = events["item"].unique().sort()
    spelled = names.filter(names.str.contains(rf"^(C\d{{1,9}}){{{len(sizes)}}}$"))
    if table is None and len(spelled) < len(names):
        others = listed(names.filter(~names.is_in(spelled.implode())), 3)
        raise InputError(f"{source}: answers such as {others} are items. Give the table of their SIDs with --sids.")
    if table is not None and len(table.levels) != len(sizes):
        raise InputError(f"{source}: the table's SIDs have {len(table.levels)} levels. Give them with --sid-levels.")
    tokens = spelled.str.extract_all(r"\d+").cast(pl.Array(pl.Int64, len(sizes))).to_numpy()
    try:
        prompted = SemanticIds(spelled, tokens.reshape(-1, len(sizes)) - level_starts(sizes), sizes)
        known = prompted if table is None else SemanticIds(table.ids, table.codes, sizes, table.lineage)
    except InputError as error:
        raise InputError(f"{source}: {error} If the shape is not {format_levels(sizes)}, give --sid-levels.") from None
    codes = [f"code_{level}" for level in range(len(sizes))]
    first = known.to_frame().with_columns(draw=hash_ids(known.ids)).sort("draw").unique(codes, keep="first")
    matched = prompted.to_frame().join(first, on=codes, how="left", maintain_order="left")["item_id_right"]
    unknown = prompted.take(matched.is_null().arg_true().to_numpy())
    whole = pl.concat([known.to_frame(), unknown.to_frame()])
    items = events["item"].replace(spelled, matched.fill_null(spelled))
    return events.with_columns(item=items), SemanticIds(whole["item_id"], whole[codes].to_numpy(), sizes, known.lineage)
