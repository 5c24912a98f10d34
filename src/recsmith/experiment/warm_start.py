"""A warm start: an earlier run's models as starting points, and how much sooner they converge than cold ones."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from recsmith.core.errors import InputError
from recsmith.evaluation.run_folder import RunFolder, runs_under
from recsmith.models.base import Model
from recsmith.models.neural import NeuralModel
from recsmith.models.registry import load_model
from recsmith.training.settings import ModelSettings

COLD = "-cold"
"""Ends the name of a warm model's control."""
_CONVERGED = 0.99


@dataclass(frozen=True)
class WarmStart:
    folder: RunFolder
    device: str

    @classmethod
    def at(cls, path: str, device: str) -> "WarmStart":
        runs = runs_under(Path(path).expanduser())
        if len(runs) > 1:
            raise InputError(f"{path} holds several runs. Give --warm-start one, such as {runs[-1].path}.")
        runs[0].read()
        return cls(runs[0], device)

    def model(self, name: str) -> Model[ModelSettings] | None:
        """None where the earlier run has no such model, or it has no weights to carry over."""
        model = load_model(self.folder.model(name), self.device) if self.folder.model(name).exists() else None
        return model if isinstance(model, NeuralModel) and model.record.training else None


def convergence(rows: Sequence[Mapping[str, Any]]) -> list[dict[str, Any]]:
    """For each warm model with a control: when each first had 99% of the control's best validation score."""
    curves = {row["model"]: row["training"]["curve"] for row in rows if row["training"]}
    figures = []
    for name in dict.fromkeys(row["model"] for row in rows if row.get("warm") and row["model"] + COLD in curves):
        level = _CONVERGED * max(point["validation"] for point in curves[name + COLD])
        warm, cold = (
            next((point for point in curves[each] if point["validation"] >= level), None)
            for each in (name, name + COLD)
        )
        figures.append({"model": name, "level": level, "warm": warm, "cold": cold})
    return figures
