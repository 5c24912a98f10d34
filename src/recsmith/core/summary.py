"""What a dataset says about itself, as it is printed and stored in a run's results."""

from typing import NotRequired

import numpy as np
from typing_extensions import TypedDict

from recsmith.core.arrays import Ints, Ragged
from recsmith.core.split import Holdout
from recsmith.core.splitting import Boundaries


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


def summarise_last_events(histories: Ragged, times: Ints | None, boundaries: Boundaries) -> HeldOutSummary:
    """Describe a leave-one-out split without building it, so that a log with nothing to hold out has a summary too."""
    users = np.flatnonzero(boundaries.end > boundaries.test)
    tested = histories.take(users)
    last_events = histories.offsets[1:][users] - 1
    is_target = tested.values == np.repeat(histories.values[last_events], tested.lengths)
    occurrences = np.bincount(tested.rows[is_target])
    tied_share = None
    if times is not None and len(users):
        tied_share = float(np.mean(times[last_events] == times[last_events - 1]))
    return {
        "test_users": len(users),
        "repeated_test_targets": int(np.count_nonzero(occurrences > 1)),
        "tied_test_target_share": tied_share,
    }


def summarise_holdouts(histories: Ragged, boundaries: Boundaries, validation: Holdout, test: Holdout) -> HeldOutSummary:
    """Describe a given split, a split by time or one stage."""
    summary: HeldOutSummary = {
        "test_users": len(test),
        "validation_users": len(validation),
        "repeated_test_targets": test.repeated_targets,
        "tied_test_target_share": None,
    }
    training_events = int(boundaries.training.sum())
    users_without_history = int(np.count_nonzero((boundaries.test == 0) & (boundaries.end > 0)))
    cut = boundaries.cut
    if cut is None:
        summary["given"] = {
            "training_events": training_events,
            "test_targets": len(test.targets.values),
            "test_users_without_history": users_without_history,
        }
        return summary
    is_new = ~np.isin(test.targets.values, histories.head(boundaries.training).values)
    summary["cut"] = {"name": cut.name, "validation": cut.validation, "test": cut.test, "end": cut.end}
    summary["window"] = {
        "training_events": training_events,
        "test_targets": len(test.targets.values),
        "test_targets_new_to_training": int(np.count_nonzero(is_new)),
        "test_users_without_history": users_without_history,
    }
    return summary
