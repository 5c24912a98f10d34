"""What a run writes down about one model under one protocol."""

from typing import Any

import numpy as np
import polars as pl

from recsmith.core.split import Holdout, Split
from recsmith.evaluation.evaluator import Evaluator
from recsmith.evaluation.result import Evaluation
from recsmith.experiment.plan import Stage
from recsmith.models.base import Model
from recsmith.training.settings import ModelSettings


class Recorder:
    def __init__(self, data: str, split: Split, holdout: Holdout) -> None:
        """`data` is the dataset's fingerprint, and `holdout` the users who are tested."""
        self._data = data
        self._split = split
        self._holdout = holdout
        self._popularity = np.bincount(split.train.values, minlength=len(split.catalogue))

    def ranks(self, evaluation: Evaluation) -> pl.DataFrame:
        """With what slices need, so that they can be made without the data."""
        return evaluation.to_frame().with_columns(
            history_length=self._holdout.queries.histories.lengths[evaluation.ranks.query],
            item_popularity=self._popularity[self._holdout.targets.values],
        )

    def row(
        self, stage: Stage, model: Model[ModelSettings], evaluator: Evaluator, evaluation: Evaluation
    ) -> dict[str, Any]:
        record = model.record
        return {
            "model": stage.name,
            "kind": model.kind,
            "protocol": evaluator.protocol.name,
            "split": self._split.name,
            "candidates": evaluator.candidates,
            "reads_query": model.reads_queries,
            "metrics": evaluation.metrics,
            "intervals": evaluation.intervals,
            "new_items": self._on_new_items(evaluation),
            "queries": len(self._holdout),
            "sampled": len(self._holdout) < len(self._split.test),
            "counts": evaluation.counts,
            "beam_width": evaluation.beam_width,
            "selected_by": record.selected_by,
            "validation_score": record.validation_score,
            "validation_users": record.validation_users,
            "train_seconds": record.train_seconds,
            "base": stage.base,
            "warm": stage.warm,
            "base_train_seconds": record.base_train_seconds,
            "inference_seconds": evaluation.inference_seconds,
            "parameters": record.parameters,
            "trained_parameters": record.trained_parameters,
            "peak_memory_bytes": record.peak_memory_bytes,
            "seed": model.settings.seed,
            "config": model.settings.model_dump(mode="json"),
            "training": record.training,
            "details": record.details,
            "fingerprints": {
                "data": self._data,
                "split": self._split.fingerprint,
                "model": record.key,
                "recipe": record.recipe,
            },
        }

    def _on_new_items(self, evaluation: Evaluation) -> dict[str, Any] | None:
        """The figures for the targets that training never saw."""
        new = self._popularity[self._holdout.targets.values] == 0
        if not new.any():
            return None
        part = evaluation.of_targets(new)
        return {"queries": len(part.query_ids), "metrics": part.metrics, "intervals": part.intervals}
