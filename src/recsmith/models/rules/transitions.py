"""The rules that follow links from the history's items: to what came next for others, and to what is alike."""

from functools import lru_cache
from typing import Annotated

import numpy as np
from pydantic import Field

from recsmith.core.arrays import Floats, Ints, Ragged
from recsmith.core.catalogue import Catalogue
from recsmith.core.ranking import Ranking
from recsmith.core.recommender import Signal
from recsmith.core.split import Queries
from recsmith.models.base import TrainingData, set_by_fit
from recsmith.models.records import FitRecord, ModelState
from recsmith.models.rules.base import VALIDATION_USERS, Axis, Choice, Rule, SettingsT
from recsmith.models.rules.links import ItemLinks, count_transitions
from recsmith.models.rules.neighbours import find_neighbours
from recsmith.models.settings import ModelSettings
from recsmith.training.settings import MaxLength, MaxValidationUsers

_TIE_BREAK = 1e-5
"""The weight of log popularity where it has none: just enough to order the items that no link reaches."""
_MARGIN = 0.01
"""A gain of less than this share on a sample of users seldom holds for the other users."""
_LONG_HISTORY = 30
_RECENCIES = (0.15, 0.3, 0.45, 0.6, 0.7, 0.8, 0.9, 0.95, 1.0)
_SMOOTHINGS = (0.01, 0.03, 0.1, 0.3, 1.0, 3.0, 10.0, 30.0)
_POPULARITY_WEIGHTS = (-0.8, -0.6, -0.4, -0.3, -0.2, -0.1, -0.05, 0.0, 0.03, 0.06, 0.1, 0.2, 0.4, 0.8)
_CONTENT_WEIGHTS = (0.0, 0.25, 0.5, 1.0, 2.0, 4.0, 8.0)
_GAP_POWERS = (0.0, 0.5, 1.0, 2.0)
_WINDOWS = (1, 3, 10, 20, 40)
_MOST_LINKS = 120_000_000
"""The search leaves out a window that could make more links than this, to bound its memory."""

_CHOSEN = "None lets validation choose."
Recency = Annotated[float | None, Field(gt=0, le=1, description=f"An event's weight, relative to the next. {_CHOSEN}")]
Window = Annotated[int | None, Field(ge=1, description=f"The most events that a transition may span. {_CHOSEN}")]
GapPower = Annotated[
    float | None, Field(ge=0, description=f"A transition over d events counts 1 / d to this power. {_CHOSEN}")
]
Smoothing = Annotated[
    float | None, Field(ge=1e-9, le=1e9, description=f"A count c scores log(1 + c / smoothing). {_CHOSEN}")
]
PopularityWeight = Annotated[
    float | None,
    Field(ge=-1e9, le=1e9, description=f"The weight of log popularity. Below 0, it favours rare items. {_CHOSEN}"),
]
Neighbours = Annotated[int, Field(ge=1, description="How many of the most similar items to keep for each item.")]


class _LinkRule(Rule[SettingsT]):
    """A rule that sums links over the recent events, and adds a multiple of log popularity.

    Where no link leaves the history, as when it is empty, items are ranked by popularity alone.
    """

    _links: ItemLinks = set_by_fit()
    _counts: Floats = set_by_fit()
    _recency: float = set_by_fit()
    _popularity_weight: float = set_by_fit()
    _reads: list[Signal] = set_by_fit()

    @property
    def reads(self) -> list[Signal]:
        return list(self._reads)

    def score(self, queries: Queries, candidates: Ints | None = None) -> Floats:
        recent = queries.histories.tail(self.settings.max_length)
        scores = self._links.score(recent, self._recency, candidates, self._make_prior())
        unlinked = self._links.find_unlinked(recent)
        popularity = self._make_popularity()
        scores[unlinked] = popularity if candidates is None else popularity[candidates[unlinked]]
        return scores

    def _recommend(self, queries: Queries, k: int, keep_seen: bool) -> Ranking:
        def rank(histories: Ragged, prior: Floats) -> Ranking:
            recent = histories.tail(self.settings.max_length)
            return self._links.rank(recent, self._recency, k, None if keep_seen else histories, prior)

        ranking = rank(queries.histories, self._make_prior())
        unlinked = self._links.find_unlinked(queries.histories.tail(self.settings.max_length))
        if len(unlinked):
            popular = rank(queries.histories.take(unlinked), self._make_popularity())
            ranking.items[unlinked] = popular.items
            ranking.scores[unlinked] = popular.scores
        return ranking

    def _make_popularity(self) -> Floats:
        return np.log1p(self._counts).astype(np.float32)

    def _make_prior(self) -> Floats:
        weight = _TIE_BREAK if self._popularity_weight == 0 else self._popularity_weight
        return np.float32(weight) * self._make_popularity()

    def _fit_transitions(self, data: TrainingData, neighbours: ItemLinks | None) -> FitRecord:
        """Learn `transitions` or, with the neighbours by content, `transitions-content`."""
        self._counts = data.count_events()
        count = lru_cache(2)(
            lambda window, power: count_transitions(data.histories, len(data.catalogue), window, power)
        )

        def apply(choice: Choice) -> None:
            self._recency = choice["recency"]
            self._popularity_weight = choice["popularity_weight"]
            self._links = count(choice["window"], choice["gap_power"]).damp(choice["smoothing"])
            if neighbours is not None:
                self._links = self._links.add(neighbours, choice["content_weight"])

        axes = _make_transition_axes(data.histories, len(data.catalogue))
        if neighbours is not None:
            axes = {"content_weight": Axis(_CONTENT_WEIGHTS, 2.0)} | axes
        record = self._choose_settings(data, axes, apply, _MARGIN)
        record.parameters = self._links.matrix.nnz
        return record

    def _state(self) -> ModelState[np.ndarray]:
        structure = {"recency": self._recency, "popularity_weight": self._popularity_weight, "reads": self._reads}
        return ModelState(structure, {"counts": self._counts, **self._links.to_arrays("links")})

    def _restore(self, state: ModelState[np.ndarray]) -> None:
        self._recency = state.structure["recency"]
        self._popularity_weight = state.structure["popularity_weight"]
        self._reads = state.structure["reads"]
        self._counts = state.tensors["counts"]
        self._links = ItemLinks.from_arrays(state.tensors, "links")


class TransitionsSettings(ModelSettings):
    """The settings of `Transitions`."""

    window: Window = None
    gap_power: GapPower = None
    smoothing: Smoothing = None
    recency: Recency = None
    popularity_weight: PopularityWeight = None
    max_length: MaxLength = 50
    validation_users: MaxValidationUsers = VALIDATION_USERS


class Transitions(_LinkRule[TransitionsSettings]):
    """Scores an item by how often it came soon after the history's items in training, as PCTM does.

    PCTM (Petrov et al., arXiv 2608.19833) calls `window` W and `popularity_weight` lambda. Its tau is `smoothing` times
    the number of items.

    Example:
        >>> model = recsmith.Transitions(window=5).fit(split, "full")
        >>> sorted(model.record.details)
        ['gap_power', 'popularity_weight', 'recency', 'smoothing', 'window']
    """

    kind = "transitions"
    settings_type = TransitionsSettings

    def _fit(self, data: TrainingData) -> FitRecord:
        self._reads = ["ids"]
        return self._fit_transitions(data, None)


class ContentKNNSettings(ModelSettings):
    """The settings of `ContentKNN`."""

    neighbours: Neighbours = 100
    recency: Recency = None
    max_length: MaxLength = 50
    validation_users: MaxValidationUsers = VALIDATION_USERS


class ContentKNN(_LinkRule[ContentKNNSettings]):
    """Scores an item by its similarity to the history's items: the cosine of their vectors, or else of their TF-IDF.

    An item is not its own neighbour. Popularity breaks ties, and orders the items that are no event's neighbour.

    Example:
        >>> model = recsmith.ContentKNN().fit(split)
        >>> model.reads
        ['ids', 'vectors']
    """

    kind = "content-knn"
    settings_type = ContentKNNSettings
    reads_content = True

    def _fit(self, data: TrainingData) -> FitRecord:
        self._reads = ["ids", _name_content(data.catalogue)]
        self._counts = data.count_events()
        self._popularity_weight = 0.0
        self._links = find_neighbours(data.catalogue, self.settings.neighbours)

        def apply(choice: Choice) -> None:
            self._recency = choice["recency"]

        record = self._choose_settings(data, {"recency": Axis(_RECENCIES, 0.7)}, apply)
        record.parameters = self._links.matrix.nnz
        return record


class TransitionsContentSettings(ModelSettings):
    """The settings of `TransitionsContent`."""

    content_weight: float | None = Field(
        default=None, ge=0, le=1e9, description=f"The weight of similarity by content. {_CHOSEN}"
    )
    neighbours: Neighbours = 100
    window: Window = None
    gap_power: GapPower = None
    smoothing: Smoothing = None
    recency: Recency = None
    popularity_weight: PopularityWeight = None
    max_length: MaxLength = 50
    validation_users: MaxValidationUsers = VALIDATION_USERS


class TransitionsContent(_LinkRule[TransitionsContentSettings]):
    """Scores an item as `Transitions` does, plus `content_weight` times its score under `ContentKNN`.

    Example:
        >>> model = recsmith.TransitionsContent(content_weight=1).fit(split, "full")
        >>> model.record.details["content_weight"]
        1.0
    """

    kind = "transitions-content"
    settings_type = TransitionsContentSettings
    reads_content = True

    def _fit(self, data: TrainingData) -> FitRecord:
        record = self._fit_transitions(data, find_neighbours(data.catalogue, self.settings.neighbours))
        self._reads = ["ids", _name_content(data.catalogue)] if record.details["content_weight"] > 0 else ["ids"]
        return record


def _make_transition_axes(histories: Ragged, items: int) -> dict[str, Axis]:
    """Start from PCTM's settings for Amazon's short histories, or from those for MovieLens's long ones."""
    is_long = histories.lengths[histories.lengths > 0].mean() > _LONG_HISTORY
    positions = histories.positions
    affordable = [window for window in _WINDOWS if min(items**2, np.minimum(positions, window).sum()) <= _MOST_LINKS]
    windows = affordable or _WINDOWS[:1]
    return {
        "popularity_weight": Axis(_POPULARITY_WEIGHTS, -0.2 if is_long else 0.0),
        "recency": Axis(_RECENCIES, 0.8 if is_long else 0.6),
        "smoothing": Axis(_SMOOTHINGS, 0.1 if is_long else 1.0),
        "gap_power": Axis(_GAP_POWERS, 1.0 if is_long else 0.5),
        "window": Axis(windows, min(20 if is_long else 10, windows[-1])),
    }


def _name_content(catalogue: Catalogue) -> Signal:
    return "text" if catalogue.vectors is None else "vectors"
