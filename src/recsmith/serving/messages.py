"""The bodies of the server's requests and answers, and their limits. The OpenAPI description is made from them."""

from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field, StrictBool, StrictInt, StrictStr

MOST_BODY_BYTES = 1 << 20
LONGEST_HISTORY = 10_000
LARGEST_K = 1_000
MOST_FILTERED = 100_000
LONGEST_TEXT = 1_000

Text = Annotated[StrictStr, Field(max_length=LONGEST_TEXT)]
WholeNumber = Annotated[StrictInt, Field(ge=-(2**63), lt=2**63)]
ItemId = Text | WholeNumber
Time = Text | WholeNumber


class RecommendRequest(BaseModel):
    """What is known of one user, and which items may be shown."""

    model_config = ConfigDict(extra="forbid")

    history: list[ItemId] = Field(default=[], max_length=LONGEST_HISTORY, description="Item ids, oldest first.")
    k: StrictInt = Field(default=10, ge=1, le=LARGEST_K, description="How many items to list.")
    query: Text | None = Field(default=None, description="What the user searched for, if the model reads queries.")
    only: list[ItemId] | None = Field(
        default=None, max_length=MOST_FILTERED, description="The items that may be listed. By default, all may."
    )
    exclude: list[ItemId] = Field(default=[], max_length=MOST_FILTERED, description="Items that may not be listed.")
    keep_seen: StrictBool = Field(default=False, description="Whether the items of the history may be listed.")
    times: list[Time] | None = Field(
        default=None,
        max_length=LONGEST_HISTORY,
        description="When each event of the history happened: numbers as in the log, or ISO 8601 text.",
    )
    now: Time | None = Field(default=None, description="The moment to recommend for.")


class Recommendations(BaseModel):
    """A list for one user, best first. It is shorter than k only if fewer items are allowed."""

    items: list[str]
    scores: list[float | None] = Field(description="A score that is not finite is null.")
    titles: list[str | None]
    unknown: list[str] = Field(description="The ids in history, only and exclude that the model does not know.")
    model: str = Field(description="The fingerprint of the model that answered.")


class Health(BaseModel):
    """Which model is being served."""

    status: str = Field(description="Always `ok`.")
    kind: str
    model: str = Field(description="Its fingerprint, which changes when a new one is picked up.")
    items: int
    reload_error: str | None = Field(description="Why the model that is now in the folder could not be opened.")


class Problem(BaseModel):
    """Why a request was refused."""

    detail: str
