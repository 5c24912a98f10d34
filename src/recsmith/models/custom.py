"""A user's own model, which needs only `fit(split)` and `score`, wrapped so that a run treats it like any other."""

import inspect
import json
from copy import deepcopy
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

import numpy as np
from pydantic import Field, JsonValue

from recsmith.core.arrays import Floats, Ints, Ragged
from recsmith.core.errors import InputError
from recsmith.core.hashing import fingerprint
from recsmith.core.plugins import format_import_path
from recsmith.core.ranking import Ranking
from recsmith.core.recommender import Recommender, Signal
from recsmith.core.split import Queries, Split
from recsmith.evaluation.protocols import ProtocolLike
from recsmith.io.atomic import expand
from recsmith.models.base import Model, TrainingData
from recsmith.models.records import FitRecord, ModelState
from recsmith.models.settings import ModelSettings

OWN_FILES = "own"
"""The folder, inside the model's, that the user's `save` writes into."""


class CustomSettings(ModelSettings):
    """What is recorded about a user's own model."""

    model_class: str = Field(description="The class, as a label. It is never imported by this name.")
    attributes: dict[str, JsonValue] = Field(description="Its public attributes that are JSON values, before fitting.")


class CustomModel(Model[CustomSettings]):
    """Fits a copy of the user's object, so that seeds and stages share nothing and the object stays as it was."""

    kind = "custom"
    settings_type = CustomSettings
    reads_time = True

    own: Any
    """The user's object: untrained before `fit`, and its trained copy afterwards."""
    untrained: Any = None
    """The user's object as it was given. A model that `load_model` opened has none."""

    @classmethod
    def wrap(cls, own: object, name: str, seed: int = 0) -> Self:
        """Wrap an untrained object. `name` is for messages."""
        if isinstance(own, type):
            raise InputError(f"{name} is a class. Give an instance of it: {own.__name__}().")
        if lacking := [method for method in ("fit", "score") if not callable(getattr(own, method, None))]:
            raise InputError(
                f"{name} has no {' and no '.join(lacking)} method. "
                "A model of your own needs fit(split) and score(queries, candidates)."
            )
        if hasattr(own, "save") != hasattr(own, "load"):
            raise InputError(f"{name} must have both save(folder) and the class method load(folder), or neither.")
        attributes = {key: value for key, value in _list_json_attributes(own).items() if not key.startswith("_")}
        model = cls(seed=seed, model_class=format_import_path(type(own)), attributes=attributes)
        model.own = own
        model.untrained = own
        return model

    @classmethod
    def load_own(cls, folder: str | Path, own_class: Any) -> Self:
        """Open a saved model with the class that the caller names."""
        model = cls.load(folder)
        saved_as = model.settings.model_class.partition(":")[2]
        if saved_as != own_class.__qualname__ or not hasattr(own_class, "load"):
            raise InputError(f"{folder} was saved by the class {saved_as}, so {own_class.__qualname__} cannot load it.")
        model.own = own_class.load(expand(folder) / OWN_FILES)
        model._share_catalogue()
        return model

    @property
    def can_save(self) -> bool:
        """Whether the user's object can be saved. If not, a run keeps its ranks alone."""
        return hasattr(self.own, "save")

    def clone(self, *, device: str | None = None, **settings: Any) -> Self:
        model = super().clone(device=device, **settings)
        model.own = self.untrained
        model.untrained = self.untrained
        return model

    def fit(self, split: Split, protocol: ProtocolLike = "slmrec", **options: Any) -> Self:
        self._visible_split = withhold_test(split)
        return super().fit(split, protocol, **options)

    def _fit(self, data: TrainingData) -> FitRecord:
        self._fit_copy(self._visible_split)
        return replace(self._count_parameters(), validation_score=data.validate(self))

    def refit(self, split: Split, **options: Any) -> Self:
        if self.untrained is None:
            raise InputError("A loaded model of your own cannot be refitted. Call its own fit on `data.all_events()`.")
        self._visible_split = withhold_test(split)
        return super().refit(split, **options)

    def _refit(self, data: TrainingData, selected: Self) -> FitRecord:
        """An object whose `fit` takes `refit` is given its trained self, with whatever it chose on validation."""
        keeps_its_choices = "refit" in inspect.signature(selected.own.fit).parameters
        self.own = selected.own if keeps_its_choices else selected.untrained
        self._fit_copy(selected._visible_split, refit=True)
        return self._count_parameters()

    def _fit_copy(self, split: Split, refit: bool = False) -> None:
        self.own = deepcopy(self.own)
        self._share_catalogue()
        accepted = inspect.signature(self.own.fit).parameters
        offered = {"seed": self.settings.seed, "refit": refit}
        self.own.fit(split, **{name: value for name, value in offered.items() if name in accepted})

    def _list_needed_signals(self) -> list[Signal]:
        return []  # what a user's object says that it reads is a label, and no promise

    def _count_parameters(self) -> FitRecord:
        parameters = int(getattr(self.own, "parameter_count", 0))
        return FitRecord(parameters=parameters, trained_parameters=parameters)

    @property
    def reads(self) -> list[Signal]:
        return list(getattr(self.own, "reads", []))

    def _share_catalogue(self) -> None:
        if isinstance(self.own, Recommender):
            self.own.catalogue = self.catalogue

    @property
    def reads_queries(self) -> bool:
        return bool(getattr(self.own, "reads_queries", False))

    def score(self, queries: Queries, candidates: Ints | None = None) -> Floats:
        return np.asarray(self.own.score(queries, candidates))

    def beam_width(self, k: int) -> int | None:
        return self.own.beam_width(k) if isinstance(self.own, Recommender) else None

    def recommend(self, queries: Queries, k: int, *, keep_seen: bool = False) -> Ranking:
        if isinstance(self.own, Recommender):
            return self.own.recommend(queries, k, keep_seen=keep_seen)
        return super().recommend(queries, k, keep_seen=keep_seen)

    def _state(self) -> ModelState[Any]:
        return ModelState({}, {})

    def _write_tensors(self, state: ModelState[Any], path: Path) -> None:
        super()._write_tensors(state, path)
        folder = path.parent / OWN_FILES
        folder.mkdir()
        self.own.save(folder)

    def _restore(self, state: ModelState[Any]) -> None:
        """Do nothing: `load_own` reads the user's files, since only its caller knows their class."""


def withhold_test(split: Split) -> Split:
    """Return the split without its test queries, and without the trace that they leave among the touched items."""
    validation = split.validation
    seen = validation.queries.histories
    rows = np.concatenate([seen.rows, validation.targets.rows])
    items = np.concatenate([seen.values, validation.targets.values])
    order = np.argsort(rows, kind="stable")
    touched = Ragged.from_rows(rows[order], items[order], len(validation))
    no_test = split.test.take(slice(0))
    return replace(split, validation=replace(validation, touched=touched), test=no_test, new_users=None, withheld=None)


def load_like(model: Model, folder: Path) -> Model:
    """Open a saved model by the class of `model`, which the caller holds, and never by one that the folder names."""
    if isinstance(model, CustomModel):
        loaded = CustomModel.load_own(folder, type(model.own))
        loaded.untrained = model.untrained
        return loaded
    return type(model).load(folder, model.device_name)


def is_from_outside(model: Model) -> bool:
    """Tell whether a model runs code of the user's, which may change between two runs."""
    return isinstance(model, CustomModel) or not _is_ours(type(model))


def hash_code(model: Model) -> str | None:
    """Fingerprint the files that define a user's class and its bases, and a wrapped object's attributes.

    The result is None where that cannot be done: for a class with no file, or an attribute that is not a JSON value.
    """
    own = model.own if isinstance(model, CustomModel) else model
    attributes = _list_json_attributes(own) if isinstance(model, CustomModel) else {}
    if isinstance(model, CustomModel) and (not hasattr(own, "__dict__") or len(attributes) < len(vars(own))):
        return None
    classes = [each for each in type(own).__mro__ if each is not object and not _is_ours(each)]
    try:
        sources = [np.frombuffer(Path(inspect.getfile(each)).read_bytes(), np.uint8) for each in classes]
    except (TypeError, OSError):
        return None
    return fingerprint(attributes, *sources)


def _is_ours(kind: type) -> bool:
    return kind.__module__.partition(".")[0] == "recsmith"


def _list_json_attributes(own: object) -> dict[str, JsonValue]:
    attributes = {}
    for name, value in getattr(own, "__dict__", {}).items():
        try:
            attributes[name] = json.loads(json.dumps(value, allow_nan=False))
        except (TypeError, ValueError):
            continue
    return attributes
