"""What is added to a neural model's scores on a log with drift or repeats.

A network learns from all its training events alike, and reads only the end of a history. The trend prior favours the
items that everyone has had lately, and the repeat prior those that the user has had often, however long ago. Each is a
weight times log(1 + a count). Validation chooses the weights after training, and keeps a prior only for a clear gain.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Self

import numpy as np
import torch
from pydantic import Field
from torch.nn import functional

from recsmith.core.arrays import NO_ITEM, Floats, Ints, Ragged
from recsmith.core.errors import InputError
from recsmith.core.settings import Settings
from recsmith.core.split import Queries
from recsmith.models.base import TrainingData
from recsmith.models.rules.base import Axis, Choice, search_coordinates
from recsmith.models.rules.decay import OwnCounts, Timeline, Trend
from recsmith.models.rules.trending import HalfLife, convert_to_ticks

SWITCHED_OFF = {"trend_weight": 0.0, "repeat_weight": 0.0}
"""The settings of a model that is to have no prior."""
_TREND_WEIGHTS = Axis((0.25, 0.5, 1.0, 2.0, 4.0, 8.0, 16.0), start=1.0)
_REPEAT_WEIGHTS = Axis((0.5, 1.0, 2.0, 4.0, 8.0, 16.0, 32.0), start=2.0)
_SHARES_OF_SPAN = (2.0**-11, 2.0**-9, 2.0**-7, 2.0**-5, 2.0**-3)
"""The trend's half-lives to choose from, as shares of the time that the log covers."""
_USUAL_SHARE_OF_SPAN = 2.0**-5
_LEAST_SHARE_OF_REPEATS = 0.02
_LEAST_SHARE_IF_SAMPLED = 0.2
"""Sampled negatives are never in the history, so they show what a repeat prior gains and hide what it costs."""


class PriorSettings(Settings):
    """The priors that are added to a neural model's scores."""

    trend_weight: float | None = Field(
        default=None,
        ge=0,
        description="The weight of log(1 + an item's recent events). 0 turns it off. None lets validation choose.",
    )
    trend_half_life: HalfLife = Field(
        default=None,
        description="The age at which such an event counts half: a time such as `7d`, or a number in the log's own "
        "unit. None lets validation choose.",
    )
    repeat_weight: float | None = Field(
        default=None,
        ge=0,
        description="The weight of log(1 + an item's events in the user's whole history). 0 turns it off. None lets "
        "validation choose.",
    )

    def check_times(self, times: Ints | None, label: str) -> None:
        """Refuse a fixed trend that these training times cannot feed, before any training is spent on it."""
        if _has_distinct_times(times):
            self.convert_half_life(times, label)
        elif self.trend_weight:
            raise InputError(
                f"{label}: trend_weight needs to know when each event happened. "
                "Name the column with `time_column=`, or set trend_weight to 0."
            )

    def convert_half_life(self, times: Ints | None, label: str) -> float | None:
        """Return `trend_half_life` in the unit of these times."""
        return None if self.trend_half_life is None else convert_to_ticks(self.trend_half_life, times, label)


@dataclass(frozen=True, eq=False)
class Priors:
    """The priors of one trained model. By default there are none."""

    trend: Trend | None = None
    trend_weight: float = 0.0
    repeat_weight: float = 0.0

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray], item_count: int) -> Self:
        """Take back what `to_arrays` returned."""
        if not arrays:
            return cls()
        trend_weight, repeat_weight = arrays["weights"].tolist()
        return cls(Trend.from_arrays(arrays, item_count) if trend_weight else None, trend_weight, repeat_weight)

    @classmethod
    def from_details(cls, details: Mapping[str, float], data: TrainingData) -> Self:
        """Take back what `describe` returned, with the trend of other training events."""
        trend = Trend(_make_timeline(data), details["trend_half_life"]) if "trend_weight" in details else None
        return cls(trend, details.get("trend_weight", 0.0), details.get("repeat_weight", 0.0))

    def to_arrays(self) -> dict[str, np.ndarray]:
        """Return the arrays to store, of which there are none without a prior."""
        if self.is_empty:
            return {}
        weights = {"weights": np.array([self.trend_weight, self.repeat_weight])}
        return weights if self.trend is None else weights | self.trend.to_arrays()

    @property
    def is_empty(self) -> bool:
        """Whether there is nothing to add."""
        return self.trend is None and self.repeat_weight == 0

    def describe(self) -> dict[str, float]:
        """Return the values of the priors that there are, under their settings' names."""
        values = {"repeat_weight": self.repeat_weight} if self.repeat_weight else {}
        if self.trend is not None:
            values |= {"trend_weight": self.trend_weight, "trend_half_life": self.trend.half_life}
        return values

    def score(self, queries: Queries, candidates: Ints | None, item_count: int) -> Floats:
        """Return what to add to the scores of each query's candidates, or of every item."""
        width = item_count if candidates is None else candidates.shape[1]
        scores = np.zeros((len(queries), width), np.float32)
        if self.trend is not None and scores.size:
            scores += self.trend_weight * _score_trend(self.trend, queries, candidates)
        if self.repeat_weight and scores.size:
            own = OwnCounts.from_histories(queries.histories, math.inf, times=None)
            values = self.repeat_weight * _log_one_plus(own.log_counts)
            if candidates is None:
                scores[own.items.rows, own.items.values] += values
            else:
                scores += own.look_up(values, candidates, item_count)
        return scores

    def reindex(self, new_indices: Ints, item_count: int) -> Self:
        """Return the priors for another catalogue. `new_indices` holds each item's index there, or `NO_ITEM`."""
        if self.trend is None:
            return self
        items = new_indices[self.trend.timeline.items]
        is_kept = items != NO_ITEM
        if not is_kept.any():
            return replace(self, trend=None, trend_weight=0.0)
        timeline = Timeline(items[is_kept], self.trend.timeline.times[is_kept], item_count, has_times=True)
        return replace(self, trend=Trend(timeline, self.trend.half_life))


def _score_trend(trend: Trend, queries: Queries, candidates: Ints | None) -> Floats:
    # The trend stands still after the last training event: that no later one is known does not mean that none occurred.
    now = np.full(len(queries), trend.timeline.end + 1)
    if queries.now is not None:
        now = np.minimum(queries.now, now)
    if candidates is not None:
        return _log_one_plus(trend.log_counts(Queries(queries.histories, now=now), candidates))
    moments, first_rows, moment_of_row = np.unique(now, return_index=True, return_inverse=True)
    at_each_moment = Queries(queries.histories.take(first_rows), now=moments)
    return _log_one_plus(trend.log_counts(at_each_moment))[moment_of_row]


def _log_one_plus(log_counts: Floats) -> Floats:
    """Return log(1 + count) for the logs of some counts. NumPy's `logaddexp` would take many times longer."""
    return functional.softplus(torch.from_numpy(log_counts).float()).numpy()


def choose_priors(
    settings: PriorSettings, data: TrainingData, score: float, validate: Callable[[Priors], float]
) -> tuple[Priors, float]:
    """Choose the repeat prior and then the trend prior. A prior that the log cannot feed costs no validation.

    Args:
        settings: What was fixed or switched off.
        data: The training data.
        score: The validation score with no prior.
        validate: Returns the validation score with some priors.

    Returns:
        The priors to keep, and their validation score.
    """
    search = _Search(validate, len(data.validation_queries), Priors(), score)
    if settings.repeat_weight or (settings.repeat_weight is None and _can_choose_repeats(data)):
        search.try_prior(
            {"weight": _fix(_REPEAT_WEIGHTS, settings.repeat_weight)},
            lambda choice: replace(search.priors, repeat_weight=choice["weight"]),
            is_required=settings.repeat_weight is not None,
        )
    if settings.trend_weight != 0 and _has_distinct_times(data.times):
        timeline = _make_timeline(data)
        half_lives = Axis([timeline.span * share for share in _SHARES_OF_SPAN], timeline.span * _USUAL_SHARE_OF_SPAN)
        make_trend = lru_cache(maxsize=2)(lambda half_life: Trend(timeline, half_life))
        search.try_prior(
            {
                "half_life": _fix(half_lives, settings.convert_half_life(data.times, data.label)),
                "weight": _fix(_TREND_WEIGHTS, settings.trend_weight),
            },
            lambda choice: replace(search.priors, trend=make_trend(choice["half_life"]), trend_weight=choice["weight"]),
            is_required=settings.trend_weight is not None,
        )
    return search.priors, search.score


def _has_distinct_times(times: Ints | None) -> bool:
    """Tell whether the training events' times can show a trend."""
    return times is not None and bool(times.min() < times.max())


@dataclass
class _Search:
    """The priors that have been kept so far, and their validation score."""

    validate: Callable[[Priors], float]
    query_count: int
    priors: Priors
    score: float

    def try_prior(self, axes: Mapping[str, Axis], add: Callable[[Choice], Priors], is_required: bool) -> None:
        """Find the best values for one more prior, and keep it if it is required or clearly gains."""
        scores: dict[tuple[float, ...], float] = {}

        def measure(choice: Choice) -> float:
            values = tuple(choice.values())
            if values not in scores:
                scores[values] = self.validate(add(choice))
            return scores[values]

        choice = search_coordinates(axes, measure)
        if is_required or self._is_clear_gain(measure(choice)):
            self.priors = add(choice)
            self.score = measure(choice)

    def _is_clear_gain(self, score: float) -> bool:
        """The gain must exceed the largest standard error that a mean of values between 0 and 1 can have."""
        largest_variance = max(score * (1 - score), 0.0)
        return score - self.score > math.sqrt(largest_variance / self.query_count)


def _fix(axis: Axis, given: float | None) -> Axis:
    return axis if given is None else Axis((given,), given)


def _can_choose_repeats(data: TrainingData) -> bool:
    """Tell whether validation's protocol can reward repeats, and enough of the training events are repeats."""
    protocol = data.protocol
    if protocol is None or (protocol.negatives is None and not protocol.keep_seen):
        return False
    histories = data.histories
    distinct = Ragged.from_pairs(histories.rows, histories.values, len(histories))
    share = 1 - len(distinct.values) / len(histories.values)
    return share >= (_LEAST_SHARE_OF_REPEATS if protocol.negatives is None else _LEAST_SHARE_IF_SAMPLED)


def _make_timeline(data: TrainingData) -> Timeline:
    return Timeline.from_histories(data.histories, data.times, len(data.catalogue))
