"""What a dataset says about itself, as it is printed and stored in a run's results."""

from typing import NotRequired

from typing_extensions import TypedDict


class CutSummary(TypedDict):
    """The times, in the log's own unit, at which a split by time begins validation, begins the test and ends."""

    name: str
    validation: int
    test: int
    end: int


class GivenSummary(TypedDict):
    """The sizes of a split that was given with the log."""

    training_events: int
    test_targets: int
    test_users_without_history: int


class WindowSummary(TypedDict):
    """The sizes of a split by time, or of one stage."""

    training_events: int
    test_targets: int
    test_targets_new_to_training: int
    test_users_without_history: int


class HeldOutSummary(TypedDict):
    """What a split holds out. `given` describes a given split, and `cut` and `window` a split by time."""

    test_users: int
    validation_users: NotRequired[int]
    repeated_test_targets: int
    tied_test_target_share: float | None
    given: NotRequired[GivenSummary]
    cut: NotRequired[CutSummary]
    window: NotRequired[WindowSummary]


class DatasetSummary(HeldOutSummary):
    """A dataset's sizes, the rows dropped on the way, and what its split holds out.

    `dropped` counts rows of the log by reason, and `content` counts facts about the item table and the vectors.
    A stored run may lack `searches`.
    """

    source: str
    generated: bool
    users: int
    items: int
    interactions: int
    dropped: dict[str, int]
    content: dict[str, int]
    searches: NotRequired[int]
    fingerprint: str
