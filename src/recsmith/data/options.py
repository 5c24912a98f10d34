"""How to read, filter and split a log."""

from typing import Literal

from pydantic import Field

from recsmith.core.splitting import Splitting
from recsmith.data.times import DateOrder


class DataOptions(Splitting):
    items: str | None = None
    embeddings: tuple[str, ...] = ()
    sids: str | None = None
    validation: str | None = None
    test: str | None = None
    """With this file, the log is the training part of a given split."""
    given_negatives: str | None = None
    all_items: bool = False
    """Whether the catalogue takes in every item of the item and SID tables."""
    drop_uncoded: bool = False
    sid_levels: str | None = None
    min_interactions: int = Field(default=1, ge=0)
    min_rating: float | None = None
    user_column: str | None = None
    item_column: str | None = None
    time_column: str | None = None
    rating_column: str | None = None
    query_column: str | None = None
    text_columns: tuple[str, ...] = ()
    date_order: DateOrder | None = None
    format: Literal["amazon-ratings", "movielens", "pairs", "sequences"] | None = None
