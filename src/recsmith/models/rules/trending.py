"""The rules that count events by their age: what everyone has had lately, and what the user has had before."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Annotated

import numpy as np
from pydantic import Field, PositiveFloat, ValidationError, ValidatorFunctionWrapHandler, WrapValidator

from recsmith.core.arrays import NO_ITEM, Floats, Ints, Ragged
from recsmith.core.errors import InputError
from recsmith.core.ranking import Ranking
from recsmith.core.recommender import Signal
from recsmith.core.split import Queries, Split
from recsmith.core.times import SECONDS_IN, infer_ticks_per_second
from recsmith.models.base import TrainingData, set_by_fit
from recsmith.models.records import FitRecord, ModelState
from recsmith.models.rules.base import VALIDATION_USERS, Axis, Choice, Rule, SettingsT
from recsmith.models.rules.decay import OwnCounts, Timeline, Trend
from recsmith.models.rules.shortlists import rank_shortlists
from recsmith.models.settings import ModelSettings
from recsmith.training.settings import MaxValidationUsers

_SHARES_OF_SPAN = tuple(2.0**power for power in (*range(-14, 1), 2, 6))
"""The half-lives to choose from, as shares of the time that the log covers."""
_USUAL_TREND_SHARE = 2.0**-6
_USUAL_OWN_SHARE = 2.0**-1
_TREND_WEIGHTS = Axis((0.0, 0.1, 0.25, 0.5, 1.0), start=0.25)
_DURATION = r"^[1-9][0-9]{0,8}[smhdw]$"


def _check_half_life(value: object, check: ValidatorFunctionWrapHandler) -> object:
    """Give one message, where pydantic would give one for each type of the union."""
    try:
        return check(value)
    except ValidationError:
        raise ValueError("give a number above 0, or a time such as 12h, 7d or 2w") from None


HalfLife = Annotated[PositiveFloat | Annotated[str, Field(pattern=_DURATION)] | None, WrapValidator(_check_half_life)]


class _TrendRule(Rule[SettingsT]):
    """A rule that holds the trend of every item."""

    reads_time = True

    _trend: Trend = set_by_fit()

    @property
    def reads(self) -> list[Signal]:
        return ["ids", "time"] if self._trend.timeline.has_times else ["ids"]

    def _read_given(self, names: set[str], data: TrainingData) -> Choice:
        given = self.settings.model_dump(include=names, exclude_none=True)
        return {name: convert_to_ticks(half_life, data.times, data.label) for name, half_life in given.items()}

    def _score_trend(self, queries: Queries, candidates: Ints | None) -> Floats:
        return self._convert_to_scores(self._trend.log_counts(queries, candidates))

    def _rank_by_trend(self, queries: Queries, k: int, hidden: Ragged | None) -> Ranking:
        ranking = self._trend.rank(queries, k, hidden)
        scores = np.where(ranking.items == NO_ITEM, -np.inf, self._convert_to_scores(ranking.scores))
        return Ranking(ranking.items, scores)

    def _convert_to_scores(self, log_counts: Floats) -> Floats:
        """Give a count c of 1 or more as it is, and a lower one as 1 / (1 - ln c), which cannot round to zero."""
        scores = np.exp(np.maximum(log_counts, 0)) / (1 - np.minimum(log_counts, 0))
        return scores if self._trend.timeline.has_times else np.rint(scores)


class TrendingSettings(ModelSettings):
    """The settings of `Trending`."""

    half_life: HalfLife = Field(
        default=None,
        description="The age at which an event counts half: a time such as `7d`, or a number in the log's own unit. "
        "None lets validation choose.",
    )
    validation_users: MaxValidationUsers = VALIDATION_USERS


class Trending(_TrendRule[TrendingSettings]):
    """Scores an item by its training events before the query's `now`, each halved for every half-life of its age.

    On a log with no times, the scores are those of `Popularity`.

    Example:
        >>> model = recsmith.Trending(half_life="1d").fit(split)
        >>> model.reads
        ['ids', 'time']
    """

    kind = "trending"
    settings_type = TrendingSettings

    @classmethod
    def explain_unsuited(cls, split: Split, keeps_seen: bool) -> str | None:
        if split.train_times is None or split.train_times.min() == split.train_times.max():
            return "the log has no times, so it would equal popularity"
        return None

    def score(self, queries: Queries, candidates: Ints | None = None) -> Floats:
        return self._score_trend(queries, candidates)

    def _recommend(self, queries: Queries, k: int, keep_seen: bool) -> Ranking:
        return self._rank_by_trend(queries, k, None if keep_seen else queries.histories)

    def _fit(self, data: TrainingData) -> FitRecord:
        timeline = Timeline.from_histories(data.histories, data.times, len(data.catalogue))

        def apply(choice: Choice) -> None:
            self._trend = Trend(timeline, choice["half_life"])

        if not timeline.has_times:
            self._trend = Trend(timeline, np.inf)
            return FitRecord()
        return self._choose_settings(data, {"half_life": _make_axis(timeline.span, _USUAL_TREND_SHARE)}, apply)

    def _state(self) -> ModelState[np.ndarray]:
        return ModelState({}, self._trend.to_arrays())

    def _restore(self, state: ModelState[np.ndarray]) -> None:
        self._trend = Trend.from_arrays(state.tensors, len(self.catalogue))


class RepeatSettings(ModelSettings):
    """The settings of `Repeat`."""

    half_life: HalfLife = Field(
        default=None,
        description="The age at which one of the user's own events counts half: a time such as `7d`, or a number in "
        "the log's own unit, which is events if it has no times. None lets validation choose.",
    )
    trend_weight: float | None = Field(
        default=None,
        ge=0,
        le=1e9,
        description="The user's own count of an item is multiplied by (1 + its trend) to this power. At 0, the trend "
        "only breaks ties. None lets validation choose.",
    )
    trend_half_life: HalfLife = Field(
        default=None,
        description="The half-life of `trending`, which orders the other items. None lets validation choose.",
    )
    validation_users: MaxValidationUsers = VALIDATION_USERS


class Repeat(_TrendRule[RepeatSettings]):
    """Ranks the items of the user's whole history by their decayed count in it, and then the others as `Trending` does.

    Within the history, the trend settles close counts. Pass `keep_seen=True` to `fit` and `suggest`, or only the trend
    is left. Where validation masks the history it cannot choose `half_life` or `trend_weight`, which are then half of
    the log's span and 0.25.

    Example:
        >>> model = recsmith.Repeat().fit(split, "full", keep_seen=True)
        >>> model.suggest(["item-1", "item-1", "item-1", "item-2"], k=2, keep_seen=True).items
        ['item-1', 'item-2']
    """

    kind = "repeat"
    settings_type = RepeatSettings

    _half_life: float = set_by_fit()
    _trend_weight: float = set_by_fit()
    _usual_gap: float = set_by_fit()
    """The mean time between a user's events, which turns the half-life into events for a query without times."""

    @classmethod
    def explain_unsuited(cls, split: Split, keeps_seen: bool) -> str | None:
        train = split.train
        if len(Ragged.from_pairs(train.rows, train.values, len(train)).values) == len(train.values):
            return "no user has an item twice in training"
        if not keeps_seen:
            return "no protocol keeps the history among the candidates"
        return None

    def score(self, queries: Queries, candidates: Ints | None = None) -> Floats:
        scores = self._score_trend(queries, candidates)
        own = self._count_own_events(queries)
        own_scores = self._score_own_items(queries, own)
        if candidates is not None:
            return np.maximum(scores, own.look_up(own_scores, candidates, len(self.catalogue)))
        scores[own.items.rows, own.items.values] = own_scores
        return scores

    def _recommend(self, queries: Queries, k: int, keep_seen: bool) -> Ranking:
        others = self._rank_by_trend(queries, k, queries.histories)
        if not keep_seen:
            return others
        own = self._count_own_events(queries)
        own_scores = np.split(self._score_own_items(queries, own), own.items.offsets[1:-1])

        def make_shortlists() -> Iterator[tuple[int, Ints, Floats]]:
            for row in range(len(queries)):
                items = np.concatenate([own.items[row], others.items[row]])
                yield row, items, np.concatenate([own_scores[row], others.scores[row]])

        return rank_shortlists(make_shortlists(), len(queries), k)

    def _count_own_events(self, queries: Queries) -> OwnCounts:
        if self._trend.timeline.has_times and queries.times is not None:
            return OwnCounts.from_histories(queries.histories, self._half_life, queries.times)
        return OwnCounts.from_histories(queries.histories, self._half_life / self._usual_gap, None)

    def _score_own_items(self, queries: Queries, own: OwnCounts) -> Floats:
        """Number each history's items upwards by their count and then by their trend, from above any trend's score."""
        rows = own.items.rows
        if queries.now is not None:  # the trend must not fade merely because training has ended
            queries = replace(queries, now=np.minimum(queries.now - 1, self._trend.timeline.end) + 1)
        trends = self._trend.log_counts_of(queries, own.items)
        counts = own.log_counts + self._trend_weight * np.logaddexp(0, trends)
        order = np.lexsort((trends, counts, rows))
        counts = counts[order]
        trends = trends[order]
        is_higher = np.ones(len(order), np.bool_)
        is_higher[1:] = (counts[1:] != counts[:-1]) | (trends[1:] != trends[:-1])
        steps = np.cumsum(is_higher)
        scores = np.empty(len(order))
        scores[order] = len(self._trend.timeline.items) + 1 + steps - steps[own.items.offsets[rows]]
        return scores

    def _fit(self, data: TrainingData) -> FitRecord:
        timeline = Timeline.from_histories(data.histories, data.times, len(data.catalogue))
        self._usual_gap = _measure_usual_gap(data.histories, data.times)
        self._trend = Trend(timeline, np.inf)

        def apply(choice: Choice) -> None:
            self._half_life = choice["half_life"]
            self._trend_weight = choice["trend_weight"]
            trend_half_life = choice.get("trend_half_life", np.inf)
            if trend_half_life != self._trend.half_life:
                self._trend = Trend(timeline, trend_half_life)

        span = timeline.span if timeline.has_times else _measure_span_in_events(data.histories)
        axes = {"half_life": _make_axis(span, _USUAL_OWN_SHARE), "trend_weight": _TREND_WEIGHTS}
        if timeline.has_times:
            axes["trend_half_life"] = _make_axis(span, _USUAL_TREND_SHARE)
        return self._choose_settings(data, axes, apply)

    def _state(self) -> ModelState[np.ndarray]:
        structure = {"half_life": self._half_life, "trend_weight": self._trend_weight, "usual_gap": self._usual_gap}
        return ModelState(structure, self._trend.to_arrays())

    def _restore(self, state: ModelState[np.ndarray]) -> None:
        self._half_life = state.structure["half_life"]
        self._trend_weight = state.structure["trend_weight"]
        self._usual_gap = state.structure["usual_gap"]
        self._trend = Trend.from_arrays(state.tensors, len(self.catalogue))


def convert_to_ticks(half_life: float | str, times: Ints | None, label: str) -> float:
    """Bring a half-life such as `7d` into the log's unit of time."""
    if not isinstance(half_life, str):
        return half_life
    ticks_per_second = None if times is None else infer_ticks_per_second(int(np.median(times)))
    if ticks_per_second is None:
        raise InputError(f"{label}: a half-life of {half_life} needs times counted from 1970. Give a plain number.")
    return float(half_life[:-1]) * SECONDS_IN[half_life[-1]] * ticks_per_second


def _make_axis(span: float, usual_share: float) -> Axis:
    """Neighbouring half-lives differ little, so the search goes on past one that does no better."""
    return Axis([span * share for share in _SHARES_OF_SPAN], start=span * usual_share, patience=2)


def _measure_span_in_events(histories: Ragged) -> float:
    """Return the length of the history that the average event is in."""
    return float(np.average(histories.lengths, weights=histories.lengths))


def _measure_usual_gap(histories: Ragged, times: Ints | None) -> float:
    if times is None:
        return 1.0
    gaps = np.diff(times.astype(np.float64))[histories.positions[1:] > 0]
    return float(np.abs(gaps).mean()) if gaps.any() else 1.0
