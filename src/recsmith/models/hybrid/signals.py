"""What the hybrid knows about each item for a query: its base's score, and the rules' counts at fixed settings.

A signal's name is its family, such as `trend`, then a slash and its variant. No signal grows with the size of the log
or with the time since training faster than a logarithm, so a ranker stays valid when the counts are made again.

Under a split by time, every validation query has the same "now". If a few hits lead the log, a ranker would learn how
those few happened to fare in that one window, and carry it over to the next. So there, only one signal says how popular
an item is: a fixed mixture of the trends. The others have each item's average taken off, and say only how well it suits
this user.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self, TypeAlias

import numpy as np

from recsmith.core.arrays import Floats, Ints, Ragged, chunks
from recsmith.core.recommender import Recommender
from recsmith.core.split import Queries
from recsmith.models.base import TrainingData
from recsmith.models.hybrid.counts import CONTENT, CONTENT_NEIGHBOURS, count_links, describe_audiences
from recsmith.models.hybrid.searches import Searches
from recsmith.models.rules.decay import OwnCounts, Timeline, Trend
from recsmith.models.rules.links import ItemLinks
from recsmith.models.rules.neighbours import find_neighbours
from recsmith.models.rules.query_lookup import get_texts

_CELLS_AT_ONCE = 1 << 20
_MAX_LENGTH = 50
_RECENCIES = {"recent": 0.6, "all": 0.95}
_TREND_HALF_LIVES = {"fastest": 2**-9, "fast": 2**-7, "usual": 2**-5, "slow": 2**-3}
_OWN_HALF_LIVES = {"fast": 2**-5, "slow": 2**-2}
"""These and the trend's are shares of the time that the log covers."""
_OWN_HALF_LIVES_IN_EVENTS = {"last events": 3, "recent events": 30}
_TREND_MIXTURE = {"fast": 0.25, "usual": 0.5, "slow": 0.15}
"""All-time popularity makes up the rest."""
_REFERENCE_USERS = 500
_HITS = 10
_SHARE_OF_HITS = 0.1
"""A log is led by hits if that many items have this share of its recent events."""

_AVERAGE = "average."
_AUDIENCE = "audience/"
_USUAL_WEIGHTS = {
    "base model/score": 0.8,
    "popularity/events": 0.3,
    "transitions/recent": 1.0,
    "backward transitions/recent": 0.5,
    "co-occurrence/recent": 1.0,
    f"{CONTENT}/recent": 2.0,
    "trend/usual": 0.5,
    "trend/mixed": 1.0,
    "repeats/share": 0.5,
    "same query/clicks": 1.0,
    "similar queries/share": 0.5,
    "query match/trigrams": 3.0,
}
_NEVER_AGAIN = -100.0

Values: TypeAlias = dict[str, Floats]
"""Each signal by its name, as float32."""


@dataclass(frozen=True)
class Scales:
    """What the signals take from the log that the ranker was fitted on. A refit keeps these, so they mean the same."""

    has_repeats: bool
    span: float | None
    """The time that the log covers, or None if it has no times."""
    usual_gap: float
    """The mean time between a user's events, which stands in where a query has no times."""
    fixes_trend: bool
    """Whether validation is one window that a few hits lead, so that it cannot teach which items are popular."""

    @classmethod
    def measure(cls, data: TrainingData, timeline: Timeline) -> Self:
        """Measure a log's training events."""
        histories = data.histories
        times = data.times
        has_repeats = len(_list_distinct(histories).values) < len(histories.values)
        if times is None or times.min() == times.max():
            return cls(has_repeats, span=None, usual_gap=1.0, fixes_trend=False)
        gaps = np.diff(times.astype(np.float64))[histories.positions[1:] > 0]
        now = data.validation_queries.now
        is_one_window = now is not None and len(np.unique(now)) == 1
        usual_gap = float(gaps.mean()) if gaps.any() else 1.0
        return cls(has_repeats, timeline.span, usual_gap, is_one_window and _is_led_by_hits(timeline))


@dataclass(frozen=True, eq=False)
class Evidence:
    """The signals of some queries."""

    histories: Ragged
    of_items: Values
    """Those of shape (queries, items)."""
    of_queries: Values
    """Those of shape (queries,), which can only tell the trees how far to trust the others."""

    def gather(self, rows: Ints, items: Ints) -> Floats:
        """Lay out the signals of items as columns, with a row for each pair of a query and an item."""
        return np.column_stack([values[rows, items] for values in self.of_items.values()])


@dataclass(frozen=True, eq=False)
class Signals:
    """The counts that the signals are read from. Those that the log cannot feed are left out."""

    scales: Scales
    timeline: Timeline
    users: Floats
    """How many users have had each item."""
    links: Mapping[str, ItemLinks]
    """The links between items, by their family."""
    audiences: Values
    """Who has had each item. It is empty if `fixes_trend`, since it would let the ranker tell the hits apart."""
    base: Recommender | None
    averages: Values
    """What is taken off the signals of the base and of the links, for each item. It is empty unless `fixes_trend`."""
    searches: Searches | None = None
    """What followed each query, if the log has any."""

    @classmethod
    def count(cls, data: TrainingData, earlier: "Signals | None" = None) -> Self:
        """Count the training events. For a refit, `earlier` gives the scales, and says which signals there are."""
        histories = data.histories
        items = len(data.catalogue)
        timeline = Timeline.from_histories(histories, data.times, items)
        has_content = data.catalogue.has_content if earlier is None else CONTENT in earlier.links
        content = find_neighbours(data.catalogue, CONTENT_NEIGHBOURS) if has_content else None
        links = count_links(histories, data.count_events(), content)
        scales = Scales.measure(data, timeline) if earlier is None else earlier.scales
        users = np.bincount(_list_distinct(histories).values, minlength=items).astype(np.float32)
        audiences = {} if scales.fixes_trend else describe_audiences(histories, items)
        has_searches = data.is_search_log if earlier is None else earlier.searches is not None
        searches = Searches.count(data, scales.span) if has_searches else None
        signals = cls(scales, timeline, users, links, audiences, data.base, averages={}, searches=searches)
        if not scales.fixes_trend:
            return signals
        return replace(signals, averages=signals._measure_averages(_find_latest_users(data)))

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray], scales: Scales, families: list[str]) -> Self:
        """Take back what `to_arrays` returned. The result has no base."""
        users = arrays["users"]
        links = {family: ItemLinks.from_arrays(arrays, family) for family in families}
        averages = {key.removeprefix(_AVERAGE): array for key, array in arrays.items() if key.startswith(_AVERAGE)}
        audiences = {name: arrays[name] for name in sorted(arrays) if name.startswith(_AUDIENCE)}
        timeline = Timeline.from_arrays(arrays, len(users))
        searches = Searches.from_arrays(arrays, len(users))
        return cls(scales, timeline, users, links, audiences, base=None, averages=averages, searches=searches)

    def to_arrays(self) -> dict[str, np.ndarray]:
        """Return the arrays to store."""
        arrays = {"users": self.users, **self.timeline.to_arrays(), **self.audiences}
        for family, links in self.links.items():
            arrays |= links.to_arrays(family)
        if self.searches is not None:
            arrays |= self.searches.to_arrays()
        return arrays | {_AVERAGE + name: values for name, values in self.averages.items()}

    @cached_property
    def events(self) -> Floats:
        """Each item's number of training events."""
        return np.bincount(self.timeline.items, minlength=len(self.users)).astype(np.float32)

    def make_chunks(self, queries: int) -> Iterator[slice]:
        """Cut some queries into parts whose signals are small enough to hold at once."""
        return chunks(queries, _CELLS_AT_ONCE // len(self.users))

    def choose_prior(self, evidence: Evidence) -> dict[str, float]:
        """Give each signal of items the weight that suits most logs."""
        prior = {name: _USUAL_WEIGHTS.get(name, 0.0) for name in evidence.of_items}
        if not self.scales.has_repeats:
            prior["repeats/seen"] = _NEVER_AGAIN
        return prior

    def read(self, queries: Queries) -> Evidence:
        """Work out every signal for every item."""
        queries = self._fill_times(queries)
        matches = self._read_matches(queries)
        for name, averages in self.averages.items():
            matches[name] -= averages
        of_items = matches | self._read_popularity(queries) | self.audiences | self._read_repeats(queries)
        of_queries = self._describe_histories(queries)
        if self.searches is not None:
            search_of_items, search_of_queries = self.searches.read(get_texts(queries))
            of_items |= search_of_items
            of_queries |= search_of_queries
        shape = (len(queries), len(self.users))
        whole = {name: np.broadcast_to(values, shape) for name, values in of_items.items()}
        return Evidence(queries.histories, whole, of_queries)

    def score_newcomers(self, queries: Queries) -> Floats:
        """Score every item for queries with no history: by the trends or, if the log has no times, by popularity."""
        if not self._trends:
            return np.tile(self.events, (len(queries), 1))
        return self._mix_trends(queries)

    def _read_matches(self, queries: Queries) -> Values:
        """Read how well each item suits the history, by the base and by the links."""
        signals = {}
        if self.base is not None:
            signals["base model/score"] = _standardise(self.base.score(queries))
        last = queries.histories.tail(1)
        recent = queries.histories.tail(_MAX_LENGTH)
        for family, links in self.links.items():
            signals[f"{family}/last"] = links.score(last, 1.0)
            for variant, recency in _RECENCIES.items():
                signals[f"{family}/{variant}"] = links.score(recent, recency)
        return signals

    def _measure_averages(self, queries: Queries) -> Values:
        """Average each item's matches over the queries that have not had it, whose own events it did not learn from."""
        totals: Values = defaultdict(lambda: np.zeros(len(self.users), np.float32))
        for rows in self.make_chunks(len(queries)):
            part = queries.take(rows)
            for name, values in self._read_matches(part).items():
                values[part.histories.rows, part.histories.values] = 0
                totals[name] += values.sum(axis=0)
        owners = np.bincount(_list_distinct(queries.histories).values, minlength=len(self.users))
        others = np.maximum(len(queries) - owners, 1).astype(np.float32)
        return {name: total / others for name, total in totals.items()}

    def _read_popularity(self, queries: Queries) -> Values:
        if self.scales.fixes_trend:
            return {"trend/mixed": self._mix_trends(queries)}
        # An item with no event is in the catalogue only because it will have one, so it must not stand out.
        signals = {"popularity/events": np.log(np.maximum(self.events, 1))}
        for variant, trend in self._trends.items():
            signals[f"trend/{variant}"] = np.log1p(_compare_with_mean(trend, queries))
        return signals

    def _mix_trends(self, queries: Queries) -> Floats:
        mixture = (1 - sum(_TREND_MIXTURE.values())) * self.events / self.events.mean()
        for variant, share in _TREND_MIXTURE.items():
            mixture = mixture + share * _compare_with_mean(self._trends[variant], queries)
        return np.log1p(mixture)

    @cached_property
    def _trends(self) -> dict[str, Trend]:
        span = self.scales.span
        if span is None:
            return {}
        return {variant: Trend(self.timeline, span * share) for variant, share in _TREND_HALF_LIVES.items()}

    def _fill_times(self, queries: Queries) -> Queries:
        """Without times, take the events to have come at the usual pace up to `now`, or to the end of training."""
        if self.scales.span is None or (queries.times is not None and queries.now is not None):
            return queries
        histories = queries.histories
        now = np.full(len(queries), self.timeline.end + 1) if queries.now is None else queries.now
        if queries.times is not None:
            np.maximum.at(now, histories.rows, queries.times)
            return replace(queries, now=now)
        later_events = histories.lengths[histories.rows] - 1 - histories.positions
        ages = np.minimum(later_events * self.scales.usual_gap, self.scales.span).astype(np.int64)
        return replace(queries, times=now[histories.rows] - ages, now=now)

    def _read_repeats(self, queries: Queries) -> Values:
        histories = queries.histories
        own = OwnCounts.from_histories(histories, np.inf, None)
        rows = own.items.rows

        def spread(values: Floats | float) -> Floats:
            whole = np.zeros((len(queries), len(self.users)), np.float32)
            whole[rows, own.items.values] = values
            return whole

        signals = {"repeats/seen": spread(1.0)}
        if not self.scales.has_repeats:
            return signals
        shares = np.exp(own.log_counts) / histories.lengths[rows]
        signals["repeats/count"] = spread(own.log_counts)
        signals["repeats/share"] = spread(np.log1p(shares * len(self.users)))
        signals["repeats/item's rate"] = spread(np.log((self.events + 1) / (self.users + 1))[own.items.values])
        decayed = {
            variant: OwnCounts.from_histories(histories, half_life, None)
            for variant, half_life in _OWN_HALF_LIVES_IN_EVENTS.items()
        }
        if self.scales.span is not None:
            for variant, share in _OWN_HALF_LIVES.items():
                half_life = self.scales.span * share
                decayed[variant] = OwnCounts.from_histories(histories, half_life, queries.times, queries.now)
        for variant, counts in decayed.items():
            signals[f"repeats/{variant}"] = spread(np.log1p(np.exp(counts.log_counts)))
        return signals

    def _describe_histories(self, queries: Queries) -> Values:
        histories = queries.histories
        lengths = histories.lengths
        last = histories.tail(1)
        signals: dict[str, np.ndarray] = {
            "history/length": lengths,
            "history/last item's popularity": np.bincount(last.rows, self.events[last.values], len(queries)),
        }
        if self.scales.has_repeats:
            signals["history/variety"] = _list_distinct(histories).lengths / np.maximum(lengths, 1)
        if self.scales.span is not None and queries.times is not None and queries.now is not None:
            ages = queries.now[last.rows] - Ragged(queries.times, histories.offsets).tail(1).values
            signals["history/time away"] = np.bincount(last.rows, ages / self.scales.span, len(queries))
        return {name: values.astype(np.float32) for name, values in signals.items()}


def get_family(signal: str) -> str:
    """Return the part of a signal's name that it shares with its variants."""
    return signal.partition("/")[0]


def _list_distinct(histories: Ragged) -> Ragged:
    return Ragged.from_pairs(histories.rows, histories.values, len(histories))


def _is_led_by_hits(timeline: Timeline) -> bool:
    trend = Trend(timeline, timeline.span * _TREND_HALF_LIVES["usual"])
    counts = np.sort(_compare_with_mean(trend, Queries(Ragged.from_lists([[]])))[0])
    return bool(counts[-_HITS:].sum() > _SHARE_OF_HITS * counts.sum())


def _find_latest_users(data: TrainingData) -> Queries:
    """Make queries, as of the end of training, of the users who were active last."""
    assert data.times is not None
    users = np.flatnonzero(data.histories.lengths)
    last_times = data.times[data.histories.offsets[users + 1] - 1]
    latest = users[np.argsort(last_times, kind="stable")[-_REFERENCE_USERS:]]
    now = np.full(len(data.histories), last_times.max() + 1)
    return Queries(data.histories, times=data.times, now=now).take(latest)


def _standardise(scores: Floats) -> Floats:
    """Give each row a mean of 0 and a deviation of 1, so that any model's scores will do, infinite ones too."""
    scores = np.asarray(scores, np.float32)
    is_finite = np.isfinite(scores)
    if not is_finite.all():
        lowest = scores.min(axis=1, where=is_finite, initial=0, keepdims=True)
        highest = scores.max(axis=1, where=is_finite, initial=0, keepdims=True)
        scores = np.clip(scores, lowest - 1, highest + 1)
    centred = scores - scores.mean(axis=1, keepdims=True)
    deviations = np.sqrt(np.square(centred).mean(axis=1, keepdims=True))
    return centred / np.where(deviations == 0, 1, deviations)


def _compare_with_mean(trend: Trend, queries: Queries) -> Floats:
    """Divide each item's decayed count by the mean one, so that it stays as it is while no event is added."""
    now = np.full(len(queries), trend.timeline.end + 1) if queries.now is None else queries.now
    moments, rows = np.unique(now, return_inverse=True)
    log_counts = trend.log_counts(Queries(Ragged.from_lists([[]] * len(moments)), now=moments))
    peaks = np.nan_to_num(log_counts.max(axis=1, keepdims=True), neginf=0)
    counts = np.exp((log_counts - peaks).astype(np.float32))
    means = counts.mean(axis=1, keepdims=True)
    return (counts / np.where(means == 0, 1, means))[rows]
