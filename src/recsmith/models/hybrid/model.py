"""`Hybrid`: a learned ranker over the best candidates of a base model and of the rules of thumb."""

from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Self

import numpy as np
from pydantic import Field

from recsmith.core.arrays import Floats, Ints, Ragged
from recsmith.core.catalogue import Catalogue
from recsmith.core.errors import InputError
from recsmith.core.progress import logger
from recsmith.core.recommender import Recommender, Signal
from recsmith.core.split import Queries, Split
from recsmith.models.base import Model, TrainingData, set_by_fit
from recsmith.models.custom import is_from_outside
from recsmith.models.hybrid.fitting import Fitted, RankerFitter, assign_folds
from recsmith.models.hybrid.ranker import FEWEST_QUERIES, Ranker, import_lightgbm
from recsmith.models.hybrid.signals import Scales, Signals
from recsmith.models.loading import load_model
from recsmith.models.new_items import RankNewItems, choose_bias
from recsmith.models.records import Details, FitRecord, ModelState
from recsmith.models.registry import KINDS
from recsmith.models.settings import ModelSettings
from recsmith.training.settings import MaxValidationUsers

_BASE_FOLDER = "base"
_VALIDATION_USERS = 25_000
_FEWEST_VALIDATION_USERS = 2_000
_VALIDATION_CELLS = 500_000_000
"""Every item is scored for each validation user, so by default a large catalogue gets fewer of them."""


class HybridSettings(ModelSettings):
    """The settings of `Hybrid`."""

    pool: int = Field(
        default=100,
        ge=1,
        le=5_000,  # LightGBM takes at most 10,000 rows for a query
        description="How many items outside the history the trees order. As many of the history's may join them.",
    )
    trees: int = Field(default=200, ge=0, description="How many trees to grow. With 0, the blend alone ranks.")
    validation_users: MaxValidationUsers = _VALIDATION_USERS
    rank_new_items: RankNewItems = True


class Hybrid(Model[HybridSettings]):
    """Pools the best candidates of a base model and of the rules of thumb, and orders them with LambdaRank.

    The base is any built-in model that is passed to `fit`, or none with `base="none"`. By default a `SASRecContent` is
    trained for it, or a `SASRec` if the items have no content. The ranker is fitted on the validation targets, so the
    validation score is out of fold. The record's `details["signals"]` says which signals it leaned on.

    Example:
        >>> model = recsmith.Hybrid(trees=10).fit(split, base="none")
        >>> "transitions" in model.record.details["signals"]
        True
    """

    kind = "hybrid"
    settings_type = HybridSettings
    reads_time = True
    learns_from_validation = True
    takes_any_base = True
    can_search = True

    _base: Model | None = set_by_fit()
    _signals: Signals = set_by_fit()
    _ranker: Ranker = set_by_fit()
    _without_fold: list[Ranker] = set_by_fit()
    """The rankers that judge it on validation. A refitted model has none."""
    _content: Signal | None = set_by_fit()
    """What the similarity of items was computed from."""
    _new_item_bias = 0.0
    """What is added to the score of an item with no training event."""
    _stored_base_key: str | None = None
    """In a loaded model, the cache key of the base that it was saved with."""

    @property
    def reads(self) -> list[Signal]:
        reads: list[Signal] = ["ids"]
        if self._content is not None:
            reads.append(self._content)
        if self._signals.scales.span is not None:
            reads.append("time")
        if self._signals.searches is not None:
            reads.append("query")
            if self._signals.searches.item_texts and "text" not in reads:
                reads.insert(1, "text")
        if self._base is not None:
            reads += [signal for signal in self._base.reads if signal not in reads]
        return reads

    @property
    def reads_queries(self) -> bool:
        return self._signals.searches is not None or (self._base is not None and self._base.reads_queries)

    @property
    def base(self) -> Model | None:
        """The trained model whose scores it reads, if it has one."""
        return self._base

    def base_types(self, catalogue: Catalogue) -> tuple[type[Model], ...]:
        return (KINDS["sasrec-content" if catalogue.has_content else "sasrec"],)

    def resolve_settings(self, split: Split, base: Model | None, start: Model | None) -> None:
        import_lightgbm()  # so that it fails before the base is trained
        if base is not None and is_from_outside(base):
            raise InputError(f"{self.kind} keeps a copy of its base, which must be a built-in model.")
        if base is not None and base.learns_from_validation:
            raise InputError(f"{self.kind} cannot be built on {base.kind}, which has seen the validation targets.")
        super().resolve_settings(split, base, start)

    def score(self, queries: Queries, candidates: Ints | None = None) -> Floats:
        return self._score_with(self._ranker, queries, candidates)

    def for_validation(self) -> Recommender:
        if not self._without_fold:
            raise InputError("A refitted model has trained on the validation events. Judge the one that it came from.")
        return _OutOfFold(self, self._without_fold)

    @classmethod
    def load(cls, folder: str | Path, device: str = "auto") -> Self:
        model = super().load(folder, device)
        if model._stored_base_key is not None:
            model._base = load_model(Path(folder) / _BASE_FOLDER, device)
            if model._base.record.key != model._stored_base_key:
                raise InputError(f"{Path(folder) / _BASE_FOLDER} is not the base of this model. Restore it.")
            model._signals = replace(model._signals, base=model._base)
        return model

    def _score_with(self, ranker: Ranker, queries: Queries, candidates: Ints | None) -> Floats:
        """Score the whole catalogue even for a few candidates, since the pool is drawn from all of it."""
        width = len(self.catalogue) if candidates is None else candidates.shape[1]
        scores = np.empty((len(queries), width), np.float32)
        is_answerable = queries.mark_informative(with_texts=self.reads_queries)

        def rank(part: Queries) -> Floats:
            ranked = ranker.score(self._signals.read(part), self.settings.pool)
            ranked[:, self._signals.events == 0] += self._new_item_bias
            return ranked

        for is_chosen, answer in ((is_answerable, rank), (~is_answerable, self._signals.score_newcomers)):
            chosen = np.flatnonzero(is_chosen)
            for chunk in self._signals.make_chunks(len(chosen)):
                rows = chosen[chunk]
                whole = answer(queries.take(rows))
                scores[rows] = whole if candidates is None else np.take_along_axis(whole, candidates[rows], axis=1)
        return scores

    @property
    def _max_validation_users(self) -> int:
        return self.settings.validation_users

    def _choose_defaults(self, histories: Ragged) -> dict[str, float]:
        affordable = _VALIDATION_CELLS // (int(histories.values.max(initial=0)) + 1)
        return {"validation_users": min(max(affordable, _FEWEST_VALIDATION_USERS), _VALIDATION_USERS)}

    def _hash_item_inputs(self, catalogue: Catalogue) -> str | None:
        return catalogue.content_fingerprint if catalogue.has_content else None

    def _fit(self, data: TrainingData) -> FitRecord:
        assert data.validation_targets is not None
        settings = self.settings
        self._base = data.base
        self._signals = Signals.count(data)
        self._content = None
        if data.catalogue.has_content:
            self._content = "text" if data.catalogue.vectors is None else "vectors"
        fitted = RankerFitter(
            signals=self._signals,
            queries=data.validation_queries,
            targets=data.validation_targets,
            pool_size=settings.pool,
            trees=settings.trees,
            seed=settings.seed,
            label=data.label,
        ).fit()
        self._ranker = fitted.ranker
        self._without_fold = fitted.without_fold
        self._new_item_bias = 0.0
        score = self._choose_new_item_bias(data)
        details: Details = {
            "base": None if data.base is None else data.base.kind,
            "fitted_on": self._describe_fit(fitted, data),
            "signals": fitted.gains,
        }
        if self._new_item_bias:
            details["new_item_bias"] = self._new_item_bias
        return FitRecord(
            parameters=self._count_parameters(),
            trained_parameters=self._ranker.count_parameters(),
            validation_score=score,
            details=details,
        )

    def _choose_new_item_bias(self, data: TrainingData) -> float:
        """Return the validation score. The ranker takes a new item for a rare one, so it needs no handicap."""

        def set_bias(bias: float) -> None:
            self._new_item_bias = bias

        chosen = None
        if self.settings.rank_new_items and data.catalogue.has_content:
            chosen = choose_bias(self.for_validation(), data, set_bias, lowest=0.0)
        if chosen is None:
            return data.validate(self.for_validation())
        self._new_item_bias, score = chosen
        return score

    def _describe_fit(self, fitted: Fitted, data: TrainingData) -> str:
        description = f"the validation targets of {len(data.validation_queries):,} users"
        if fitted.ranker.trees is not None or self.settings.trees == 0:
            return description
        shortage = f"trees need {FEWEST_QUERIES} users with a target in their pool, and it has {fitted.pooled_queries}"
        logger.info("%s: a weighted sum of the signals ranks alone, since %s.", data.label, shortage)
        return f"{description}, as a weighted sum alone: {shortage}"

    def _refit(self, data: TrainingData, selected: Self) -> FitRecord:
        base_kind = None if data.base is None else data.base.kind
        if base_kind != selected.record.details["base"]:
            needed = selected.record.details["base"] or "no other model"
            raise InputError(f"This {self.kind} is built on {needed}. Refit it with the same `base=`, refitted too.")
        self._base = data.base
        self._signals = Signals.count(data, selected._signals)
        self._content = selected._content
        self._ranker = selected._ranker
        self._new_item_bias = selected._new_item_bias
        self._without_fold = []
        return replace(selected.record, parameters=self._count_parameters(), train_seconds=0.0)

    def _count_parameters(self) -> int:
        links = sum(each.matrix.nnz for each in self._signals.links.values())
        return links + self._ranker.count_parameters() + (0 if self._base is None else self._base.record.parameters)

    def _state(self) -> ModelState[np.ndarray]:
        arrays = self._signals.to_arrays()
        rankers = []
        for number, ranker in enumerate([self._ranker, *self._without_fold]):
            stored, arrays[f"trees.{number}"] = ranker.to_stored()
            rankers.append(stored)
        structure = {
            "base": None if self._base is None else self._base.record.key,
            "scales": asdict(self._signals.scales),
            "links": list(self._signals.links),
            "content": self._content,
            "rankers": rankers,
            "new_item_bias": self._new_item_bias,
        }
        return ModelState(structure, arrays)

    def _write_tensors(self, state: ModelState[np.ndarray], path: Path) -> None:
        super()._write_tensors(state, path)
        if self._base is not None:
            self._base.save(path.parent / _BASE_FOLDER)

    def _restore(self, state: ModelState[np.ndarray]) -> None:
        """Take back all but the base, which `load` opens from its own folder."""
        structure, arrays = state
        self._base = None
        self._stored_base_key = structure["base"]
        self._signals = Signals.from_arrays(arrays, Scales(**structure["scales"]), structure["links"])
        self._content = structure["content"]
        self._new_item_bias = structure.get("new_item_bias", 0.0)
        self._ranker, *self._without_fold = (
            Ranker.from_stored(stored, arrays[f"trees.{number}"]) for number, stored in enumerate(structure["rankers"])
        )


class _OutOfFold(Recommender):
    """A hybrid that answers each query with the ranker that never saw the targets of the query's fold."""

    def __init__(self, hybrid: Hybrid, without_fold: Sequence[Ranker]) -> None:
        self.catalogue = hybrid.catalogue
        self._hybrid = hybrid
        self._without_fold = without_fold

    @property
    def reads_queries(self) -> bool:
        return self._hybrid.reads_queries

    def score(self, queries: Queries, candidates: Ints | None = None) -> Floats:
        width = len(self.catalogue) if candidates is None else candidates.shape[1]
        scores = np.empty((len(queries), width), np.float32)
        folds = assign_folds(queries, with_texts=self._hybrid._signals.searches is not None)
        for fold, ranker in enumerate(self._without_fold):
            rows = np.flatnonzero(folds == fold)
            chosen = None if candidates is None else candidates[rows]
            scores[rows] = self._hybrid._score_with(ranker, queries.take(rows), chosen)
        return scores
