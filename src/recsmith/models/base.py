"""What every built-in model shares: settings, fitting, saving and loading."""

import shutil
import time
from abc import abstractmethod
from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Generic, Self, TypeVar, cast

import polars as pl
import torch
from safetensors.torch import load_file, save_file
from torch import Tensor

from recsmith.core.arrays import NO_ITEM, Ragged
from recsmith.core.catalogue import Catalogue, indices_in
from recsmith.core.errors import InputError
from recsmith.core.hashing import fingerprint
from recsmith.core.leaks import count_held_out, sample_training_events
from recsmith.core.recommender import Recommender
from recsmith.core.split import Queries, Split, present
from recsmith.evaluation.evaluator import Evaluator
from recsmith.evaluation.protocols import Protocol, protocol_named
from recsmith.io.folders import MODEL
from recsmith.io.manifest import reading_stored
from recsmith.nn.hardware import device_named
from recsmith.parallel.process_group import SINGLE_PROCESS, ProcessGroup, current_group
from recsmith.training.checkpoint import checkpoint_path
from recsmith.training.settings import ModelSettings

_ITEMS = "items.parquet"
_WEIGHTS = "weights.safetensors"

SettingsT = TypeVar("SettingsT", bound=ModelSettings, covariant=True)


@dataclass(frozen=True, eq=False)
class TrainingData:
    """All that a model sees while it learns. It holds no target: validation is a function that returns a score."""

    label: str
    catalogue: Catalogue
    histories: Ragged
    validate: Callable[[Recommender], float]
    validation_queries: Queries
    base: "Model[ModelSettings] | None"
    checkpoint: Path | None
    start: "Model[ModelSettings] | None"
    """The model of the stage before, or of an earlier run, to continue from."""
    texts: pl.Series | None = None
    """For a model that can search: the query beside each training event, if the log has any."""
    group: ProcessGroup = SINGLE_PROCESS


@dataclass
class FitRecord:
    """How a model came to be."""

    parameters: int = 0
    trained_parameters: int = 0
    training: dict[str, Any] | None = None
    """The loop's account, for a model that was trained by it."""
    train_seconds: float = 0.0
    base_train_seconds: float = 0.0
    """Of its base, that model's base, and so on."""
    peak_memory_bytes: int | None = None
    selected_by: str | None = None
    validation_score: float | None = None
    validation_users: int | None = None
    trained_on: str = ""
    """The fingerprint of the catalogue and the training histories."""
    events: str = field(default="", repr=False)
    """A sample of hashes of its training events, so that a warm start can be checked for leaks."""
    key: str = ""
    """The fingerprint of everything that the weights depend on."""
    recipe: str = ""
    """The same without seeds and data: equal for models that are repeats of one another."""
    details: dict[str, Any] = field(default_factory=dict)


class Model(Recommender, Generic[SettingsT]):
    kind: ClassVar[str]
    settings_type: ClassVar[type[ModelSettings]]
    reads_content: ClassVar[bool] = False
    can_search: ClassVar[bool] = False
    inherits: ClassVar[tuple[str, ...]] = ()
    """Settings that it takes from its base, unless it is given its own."""

    settings: SettingsT
    record: FitRecord

    def __init__(self, *, device: str = "auto", **settings: Any) -> None:
        self._given = self.settings = cast(SettingsT, self.settings_type.checked(settings, self.kind))
        self.device = device_named(device)

    if not TYPE_CHECKING:  # or mypy would accept any attribute

        def __getattr__(self, name: str) -> Any:
            if name in ("catalogue", "record", "network", "_counts", "_structure"):
                raise InputError(f"This {self.kind} model is not trained yet. Call fit(split) first.")
            raise AttributeError(name)

    def __repr__(self) -> str:
        changed = self._given.model_dump(exclude_unset=True)
        return f"{type(self).__name__}({', '.join(f'{key}={value!r}' for key, value in changed.items())})"

    def base_types(self, catalogue: Catalogue) -> "tuple[type[Model[ModelSettings]], ...]":
        """The kinds of trained model that this one can be built on, the default first. Empty if it needs none."""
        return ()

    def fit(
        self,
        split: Split,
        protocol: str = "slmrec",
        *,
        base: "Model[ModelSettings] | None" = None,
        start: "Model[ModelSettings] | None" = None,
        keep_seen: bool = False,
        negatives_seed: int = 0,
        workspace: str | Path | None = None,
        label: str | None = None,
    ) -> Self:
        """Learn from the training histories, selecting by `protocol` on the validation queries.

        A model that is built on another trains a default one first, unless `base` is given. Checkpoints and encoded
        text go into the `workspace` folder, if there is one, and the same call then carries on after an interruption.
        `start` is this model as it was trained on earlier events: its weights are the starting point.
        """
        group = current_group()
        selector = protocol_named(protocol, keep_seen)
        if base is None and (defaults := self.base_types(split.catalogue)):
            shared = {name for name in ("seed", *self.inherits) if name in defaults[0].settings_type.model_fields}
            base = defaults[0](device=str(self.device), **self._given.model_dump(include=shared, exclude_unset=True))
            base.fit(split, protocol, keep_seen=keep_seen, negatives_seed=negatives_seed, workspace=workspace)
        self.settle(split, base, start)
        if start is not None:
            start.check_as_start(split, label or self.kind)
        if base is not None and base.record.trained_on != split.training:
            raise InputError("The base model learned from other events, which may include held-out ones. Refit it.")

        holdout = split.validation.sample(getattr(self.settings, "validation_users", None), negatives_seed)
        evaluator = Evaluator(split.catalogue, holdout, selector, negatives_seed, group)
        key = self.key(split, selector, negatives_seed, *(each.record.key if each else None for each in (base, start)))
        folder = None if workspace is None else Path(workspace)
        with group.main_process_first():  # the others then find what it has downloaded or encoded
            catalogue = self._gather(split.catalogue, folder)
        data = TrainingData(
            label=label or self.kind,
            catalogue=catalogue,
            histories=split.train,
            validate=lambda model: float(evaluator(model).per_query(selector.selects_on).mean()),
            validation_queries=holdout.queries,
            base=base,
            checkpoint=None if folder is None else checkpoint_path(folder, key),
            start=start,
            texts=split.train_texts if self.can_search else None,
            group=group,
        )
        self.catalogue = split.catalogue
        started = time.perf_counter()
        record = self._fit(data)
        record.train_seconds += time.perf_counter() - started
        record.trained_on = split.training
        record.key = key
        if split.users is not None and record.training is not None:
            record.events = sample_training_events(split, split.users)
        recipe = self.settings.model_dump(mode="json", exclude={"seed"}), self._content_of(split), selector.name
        record.recipe = fingerprint(
            self.kind, recipe, None if base is None else base.record.recipe, *present(start and start.record.recipe)
        )
        if base is not None:
            record.base_train_seconds = base.record.train_seconds + base.record.base_train_seconds
        if record.validation_score is not None:
            record.selected_by = f"validation {selector.selects_on} under {selector.name}"
            record.validation_users = len(holdout)
        self.record = record
        return self

    def check_as_start(self, split: Split, owner: str) -> None:
        """Refuse to be the starting point on a split whose answers this model has learned."""
        if self.record.trained_on in (split.follows, split.training):
            return
        if not self.record.events or split.users is None:
            raise InputError(f"{owner}: the model to start from keeps no record of its events. Train it again.")
        if (indices_in(self.catalogue.ids, split.catalogue.ids) == NO_ITEM).all():
            raise InputError(
                f"{owner}: the model to start from knows none of these items. Check that ids are spelled alike."
            )
        if count_held_out(self.record.events, split, split.users):
            raise InputError(
                f"{owner}: the model to start from was trained on events that are held-out here. "
                "Start from a run on an earlier part of the log."
            )

    def settle(self, split: Split, base: "Model[ModelSettings] | None", start: "Model[ModelSettings] | None") -> None:
        """Fill in the settings that were left to the data, to the base model or to the model to start from."""
        if start is not None and type(start) is not type(self):
            raise InputError(f"{self.kind} cannot start from a {start.kind} model.")
        given = self._given.model_dump(exclude_unset=True)
        if base is not None:
            if type(base) not in (allowed := self.base_types(split.catalogue)):
                choices = " or ".join(each.kind for each in allowed) or "no other model"
                raise InputError(f"{self.kind} is built on {choices}, not on {base.kind}.")
            given = base.settings.model_dump(include=set(self.inherits)) | given
        defaults = self._given.suited_to(split.train) if start is None else start.settings.model_dump(exclude={"seed"})
        self.settings = self._given.checked(defaults | given, self.kind)

    def key(self, split: Split, selector: Protocol, negatives_seed: int, base: str | None, start: str | None) -> str:
        """Identifies a fit, so that its result can be used again. `base` and `start` are those models' keys."""
        selection = (selector.name, selector.keep_seen, negatives_seed)
        settings = self.settings.model_dump(mode="json")
        return fingerprint(
            self.kind, settings, split.fingerprint, self._content_of(split), selection, base, *filter(None, [start])
        )

    def _content_of(self, split: Split) -> str | None:
        return split.catalogue.content_fingerprint if self.reads_content else None

    def save(self, folder: str | Path, *, overwrite: bool = False) -> None:
        """Write a folder that `recsmith.load_model` opens without the training data, a base model or a download."""
        structure, tensors = self._state()
        items = {"item_id": self.catalogue.ids}
        if self.catalogue.titles is not None:
            items["title"] = self.catalogue.titles
        manifest = {
            "kind": self.kind,
            "settings": self.settings.model_dump(mode="json"),
            "structure": structure,
            "catalogue": self.catalogue.fingerprint,
            "record": asdict(self.record),
        }
        with MODEL.writing(Path(folder), manifest, overwrite) as draft:
            pl.DataFrame(items).write_parquet(draft / _ITEMS)
            save_file({name: value.detach().cpu().contiguous() for name, value in tensors.items()}, draft / _WEIGHTS)
            shutil.copymode(draft / _ITEMS, draft / _WEIGHTS)  # safetensors leaves it readable by its owner alone

    @classmethod
    def load(cls, folder: str | Path, device: str = "auto") -> Self:
        path = Path(folder)
        manifest = MODEL.read(path)
        with reading_stored(path):
            if manifest["kind"] != cls.kind:
                raise InputError(f"{path} holds a {manifest['kind']} model, not {cls.kind}. Use recsmith.load_model.")
            model = cls(device=device, **manifest["settings"])
            items = pl.read_parquet(path / _ITEMS, glob=False)
            model.catalogue = Catalogue(items["item_id"], items.get_column("title", default=None))
            if model.catalogue.fingerprint != manifest["catalogue"]:
                raise InputError(f"{path / _ITEMS} is not the item list that this model was trained on. Restore it.")
            model.record = FitRecord(**manifest["record"])
            # Copied out of the mapped file: it may be replaced, and its alignment would change the rounding.
            tensors = {name: value.clone() for name, value in load_file(path / _WEIGHTS).items()}
            with torch.random.fork_rng(devices=[]):  # building a network draws weights that are then replaced
                model._restore(manifest["structure"], tensors)
        return model

    def _gather(self, catalogue: Catalogue, workspace: Path | None) -> Catalogue:
        """Fetch or compute what does not depend on behaviour. It is not counted as training time."""
        return catalogue

    @abstractmethod
    def _fit(self, data: TrainingData) -> FitRecord: ...

    @abstractmethod
    def _state(self) -> tuple[dict[str, Any], dict[str, Tensor]]:
        """JSON values from which the network can be built, and its tensors."""

    @abstractmethod
    def _restore(self, structure: dict[str, Any], tensors: dict[str, Tensor]) -> None: ...
