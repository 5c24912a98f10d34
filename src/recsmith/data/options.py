"""How to read, filter and split a log."""

from typing import Literal, Self

from pydantic import Field, field_validator, model_validator

from recsmith.core.splitting import Splitting
from recsmith.data.dates import DateOrder

NO_COLUMN = "none"
ONLY_FOR_HOLDING_OUT = ("cutoffs", "window", "new_items", "new_items_seed", "given_negatives", "segment_by")
"""The options that have no effect on training with every event."""


class DataOptions(Splitting):
    """The options of `load`, which are also the flags of `recsmith data` and keys of a config file."""

    items: str | None = Field(default=None, description="A table of items with their text.")
    embeddings: tuple[str, ...] = Field(
        default=(), description="Tables of item vectors, which are joined and used instead of the text."
    )
    sids: str | None = Field(default=None, description="A SID bundle or a table of Semantic IDs, for the generators.")
    validation: str | None = Field(default=None, description="The validation part of a given split. It needs `test`.")
    test: str | None = Field(
        default=None, description="The test part of a given split. The log is then the training part."
    )
    given_negatives: str | None = Field(
        default=None, description="A table of each user's negatives, which sampled protocols use instead of drawn ones."
    )
    all_items: bool = Field(
        default=False, description="Add to the catalogue the items of `sids`, or else of `items`, that the log lacks."
    )
    drop_uncoded: bool = Field(
        default=False, description="Drop the events of items that `sids` lacks, instead of refusing the log."
    )
    sid_levels: str | None = Field(
        default=None, description="The shape of the SIDs in FORGE's prompts. By default it is 3x8192."
    )
    min_interactions: int = Field(
        default=1, ge=0, description="Drop users and items with fewer events, until none is left: the k of a k-core."
    )
    min_rating: float | None = Field(default=None, description="Keep only the events with at least this rating.")
    events: tuple[str, ...] = Field(default=(), description="The event types to keep. By default all are kept.")
    target_events: tuple[str, ...] = Field(
        default=(),
        description="The event types that may be targets. The others are history only, and the events on a target's "
        "item just before it, which are its funnel, are dropped.",
    )
    collapse_repeats: bool = Field(
        default=False, description="Make one event of a user's consecutive events on the same item."
    )
    user_column: str | None = Field(
        default=None, description="The column of user ids: its name or, in a file with no header, its number from 1."
    )
    item_column: str | None = Field(
        default=None, description="The column of item ids: its name or, in a file with no header, its number from 1."
    )
    time_column: str | None = Field(
        default=None,
        description="The column of times, or `none` to take the order of the rows. Of several between commas, "
        "each later one gives the time of day, or else orders equal times.",
    )
    rating_column: str | None = Field(default=None, description="The column of ratings, which `min_rating` filters by.")
    query_column: str | None = Field(
        default=None, description="The column of search queries, or `none` to pass over such a column."
    )
    event_column: str | None = Field(
        default=None, description="The column of event types, or `none` to pass over such a column."
    )
    session_column: str | None = Field(
        default=None, description="The column of session ids. Each session is then a history, in the place of a user."
    )
    segment_by: str | None = Field(
        default=None,
        description="A column of the log, or else of `items`, for each of whose values a run gives metrics.",
    )
    text_columns: tuple[str, ...] = Field(
        default=(), description="The columns of `items` to join into an item's text. The first is its title."
    )
    date_order: DateOrder | None = Field(
        default=None,
        description="`day-first`, `month-first` or `year-first`, for dates such as 02/03/04 that could be either.",
    )
    format: Literal["amazon-ratings", "movielens", "pairs", "sequences"] | None = Field(
        default=None,
        description="The layout of a log that has no header, if it is not recognised. In a log with a header, `pairs` "
        "says that a cell is one item, and `sequences` that it holds several.",
    )

    @field_validator("events", "target_events", mode="before")
    @classmethod
    def _split_types(cls, values: object) -> object:
        if isinstance(values, str):
            return [name.strip() for name in values.split(",")]
        return [values] if isinstance(values, int) else values

    @model_validator(mode="after")
    def _check_events_and_sessions(self) -> Self:
        if self.event_column == NO_COLUMN and (self.events or self.target_events):
            raise ValueError("event types cannot be chosen with `event_column='none'`. Name their column instead")
        kept = {name.lower() for name in self.events}
        for name in self.target_events:
            if kept and name.lower() not in kept:
                raise ValueError(f"the target type {name!r} is not among the types to keep. Add it to `events=`")
        if self.cutoffs and self.split == "sessions" and self.test is not None:
            raise ValueError("the sessions to test are those of `test=`, so they take no `cutoffs=`")
        return self

    @property
    def reads_event_types(self) -> bool:
        """Whether the user asked for the column of event types, which the log must then have."""
        return self.event_column != NO_COLUMN and bool(self.event_column or self.events or self.target_events)

    @property
    def reads_sessions(self) -> bool:
        """Whether each session is a history, and not each user."""
        return self.session_column is not None or self.split == "sessions"

    @property
    def overrides_given_split(self) -> bool:
        """Whether the user asked for a split by name, so that one which comes with the log is passed over."""
        gives_test_sessions = self.split == "sessions" and self.test is not None
        return "split" in self.model_fields_set and self.split != "given" and not gives_test_sessions
