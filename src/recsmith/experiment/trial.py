"""Training the generator on each table of a sweep, to confirm what the direct metrics say."""

from collections.abc import Mapping
from typing import Any

from recsmith.core.dataset import Dataset
from recsmith.core.errors import InputError
from recsmith.core.semantic_ids import SemanticIds
from recsmith.evaluation.evaluator import evaluate
from recsmith.models.priors import SWITCHED_OFF
from recsmith.models.registry import model_type
from recsmith.models.sequential.sasrec import SASRec
from recsmith.sid.results import TrialResult

_PROTOCOL = "forge"


class Trial:
    """Trains a generator of codes alone on each table. If they are given item features, they share one base."""

    def __init__(
        self, dataset: Dataset | None, seed: int, settings: Mapping[str, Mapping[str, Any]], kind: str
    ) -> None:
        if dataset is None:
            raise InputError("`train=True` needs a log to train on. Give it with `log=`.")
        self._split = dataset.splits()[0]
        codes_alone = {"item_features": False} if kind == "generator" else {}
        self._untrained = model_type(kind)(**{"seed": seed, **codes_alone, **SWITCHED_OFF, **settings.get(kind, {})})
        self._base = SASRec(**{"seed": seed, **settings.get("sasrec", {})})
        self._base_is_fitted = False

    def train_on(self, table: SemanticIds) -> TrialResult:
        """Train a generator, and return its validation metrics: a sweep chooses, so it never sees the test targets."""
        split = self._split.with_catalogue(self._split.catalogue.with_sids(table))
        model = self._untrained.clone()
        if model.base_types(split.catalogue) and not self._base_is_fitted:
            self._base = self._base.fit(self._split, _PROTOCOL)
            self._base_is_fitted = True
        model.fit(split, _PROTOCOL, base=self._base if self._base_is_fitted else None)
        result = evaluate(model, split, _PROTOCOL, on="validation")
        return TrialResult(metrics=result.metrics, intervals=result.intervals, train_seconds=model.record.train_seconds)
