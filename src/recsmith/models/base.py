"""The interface that every built-in model shares. Nothing here needs torch.

Its cache keys are made in identity.py, its record of the data in provenance.py, and its folder in storage.py.
"""

import time
from abc import abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from functools import cached_property
from inspect import Signature
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Final, Generic, Literal, Self, cast

import numpy as np
import polars as pl
import safetensors.numpy
from typing_extensions import TypeVar

from recsmith.core.arrays import Floats, Ints, Ragged
from recsmith.core.catalogue import Catalogue
from recsmith.core.errors import InputError
from recsmith.core.event_stream import EventStream
from recsmith.core.hashing import fingerprint
from recsmith.core.recommender import Recommender, Signal
from recsmith.core.split import Queries, Split
from recsmith.evaluation.evaluator import Evaluator
from recsmith.evaluation.protocols import Protocol, ProtocolLike, resolve_protocol
from recsmith.io.atomic import expand
from recsmith.io.outputs import open_workspace
from recsmith.io.stored import write_arrays
from recsmith.models.identity import hash_fit, hash_recipe
from recsmith.models.provenance import check_as_start, check_inputs, note_data, record_refit
from recsmith.models.records import BaseRecipe, FitRecord, ModelManifest, ModelState, StoredRecord, Structure
from recsmith.models.settings import ModelSettings, add_settings_to_docstring, make_signature
from recsmith.models.storage import SavedModel, reading_weights, writing_model
from recsmith.parallel.process_group import SINGLE_PROCESS, ProcessGroup, current_group
from recsmith.training.state import checkpoint_path

if TYPE_CHECKING:
    import torch

NO_BASE: Final = "none"

SettingsT = TypeVar("SettingsT", bound=ModelSettings, covariant=True, default=ModelSettings)


@dataclass(frozen=True, eq=False)
class TrainingData:
    """All that a model sees while it learns. It holds no target: validation is a function that returns a score."""

    label: str
    """The model's name in messages."""
    catalogue: Catalogue
    histories: Ragged
    validate: Callable[[Recommender], float]
    validation_queries: Queries
    base: "Model | None"
    """The trained model that this one is built on."""
    checkpoint: Path | None
    start: "Model | None"
    """The model of the stage before, or of an earlier run, to continue from. It is of the same class."""
    texts: pl.Series | None = None
    """For a model that can search: the query beside each training event, if the log has any."""
    group: ProcessGroup = SINGLE_PROCESS
    protocol: Protocol | None = None
    """The protocol that `validate` uses. A refit has none."""
    times: Ints | None = None
    """The time of each training event, in the log's own unit, if the log has times."""
    validation_targets: Ragged | None = None
    """The targets of `validation_queries`. Only a model that `learns_from_validation` is given them."""
    is_search_log: bool = False
    """Whether any training event has a query, whether or not this model can read it."""
    on_validation: Callable[[float], None] | None = None
    """What the training loop is to call with each of its validation scores."""
    stream: EventStream | None = None
    """For a model that `reads_streams`, what takes the place of `histories`."""

    def count_events(self) -> Floats:
        """Count each item's training events."""
        return np.bincount(self.histories.values, minlength=len(self.catalogue)).astype(np.float64)


class _SetByFit:
    """An instance attribute hides this descriptor, so it is only reached while the model is untrained."""

    def __get__(self, model: "Model | None", owner: type) -> Self:
        if model is None:
            return self
        raise InputError(f"This {model.kind} model is not trained yet. Call fit(split) first.")


def set_by_fit() -> Any:
    """Declare an attribute that training sets. Reading it earlier tells the user to call `fit`."""
    return _SetByFit()


class Model(Recommender, Generic[SettingsT]):
    """A recommender with settings, which can be fitted, saved and loaded.

    It is the base of the built-in models. A subclass sets `kind` and `settings_type`, and writes `score`, `_fit`,
    `_state` and `_restore`; `Popularity` is the shortest. For a model of your own, `Recommender` or `SequentialModel`
    asks for less.

    Args:
        device: Where to train and score: `auto`, `cpu`, `cuda` or `cuda:N`.
        **settings: Values for the fields of `settings_type`. `help` on a model's class lists them.

    Attributes:
        kind: The model's name in tables, in stored folders and on the command line.
        settings_type: The class that declares and checks its settings.
        reads_content: Whether it needs item text or vectors.
        reads_time: Whether its cache key covers the log's times.
        learns_from_validation: Whether it is fitted on validation targets. It must then write `for_validation`.
        takes_any_base: Whether its base may be of any built-in kind, or absent. `base_types` then gives the default.
        can_search: Whether it learns from search queries, where the log has them.
        reads_streams: Whether it trains on a split whose histories stay on disk, and on no other.
        uses_torch: Whether it runs on `device`. If not, torch is never imported for it.
        inherits: The settings that it takes from its base model, unless it is given its own.
        settings: The value of every setting. `fit` fills in those that follow from the data.
        device_name: The device as it was given, such as `auto`.
        record: How it was trained.

    Example:
        >>> model = recsmith.ItemKNN(window=5)
        >>> isinstance(model, recsmith.Model)
        True
        >>> model.given_settings
        {'window': 5}
    """

    kind: ClassVar[str]
    settings_type: ClassVar[type[ModelSettings]] = ModelSettings
    reads_content: ClassVar[bool] = False
    reads_time: ClassVar[bool] = False
    learns_from_validation: ClassVar[bool] = False
    takes_any_base: ClassVar[bool] = False
    can_search: ClassVar[bool] = False
    reads_streams: ClassVar[bool] = False
    uses_torch: ClassVar[bool] = False
    inherits: ClassVar[tuple[str, ...]] = ()
    __signature__: ClassVar[Signature | None] = None

    catalogue: Catalogue = set_by_fit()
    record: FitRecord = set_by_fit()

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        cls.__signature__ = None
        if hasattr(cls, "kind") and cls.__init__ is Model.__init__:
            cls.__signature__ = make_signature(cls.settings_type)
            cls.__doc__ = add_settings_to_docstring(cls.__doc__ or f"The {cls.kind} model.", cls.settings_type)

    def __init__(self, *, device: str = "auto", **settings: Any) -> None:
        self._given = self._check_settings(**settings)
        self.settings = self._given
        self.device_name = device
        if device not in ("auto", "cpu"):
            _find_device(device)  # refuses a bad name, or a GPU that is not there

    def __repr__(self) -> str:
        arguments = ", ".join(f"{name}={value!r}" for name, value in self.given_settings.items())
        return f"{type(self).__name__}({arguments})"

    @cached_property
    def device(self) -> "torch.device":
        """The torch device that `device_name` stands for. Reading it imports torch."""
        return _find_device(self.device_name)

    @property
    def given_settings(self) -> dict[str, Any]:
        """The settings that were passed to the constructor, without the defaults."""
        return self._given.model_dump(exclude_unset=True)

    @property
    def time_budget(self) -> float | None:
        """The most seconds that training may take, or None if there is no limit."""
        return None

    @property
    def reads(self) -> list[Signal]:
        """What this trained model's scores depend on."""
        return ["ids"]

    @property
    def last_training_time(self) -> int | None:
        return self.record.last_time

    def for_validation(self) -> Recommender:
        """Give the model as it is to be judged on the validation queries.

        Returns:
            This model or, if it `learns_from_validation`, one that answers each query without having seen its target.
        """
        return self

    @contextmanager
    def reusing_states(self, queries: Queries) -> Iterator[None]:
        """Let a neural model encode some histories once during a block, however many protocols it is tested under.

        Each evaluation's `inference_seconds` still includes the encoding. Do not train the model inside the block.

        Args:
            queries: Those that will be asked about. The states of the first 100,000 are kept.

        Example:
            >>> model = recsmith.SASRec(dim=16, max_epochs=1).fit(split)
            >>> with model.reusing_states(split.test.queries):
            ...     results = [recsmith.evaluate(model, split, protocol) for protocol in ("slmrec", "full")]
        """
        yield

    def clone(self, *, device: str | None = None, **settings: Any) -> Self:
        """Make an untrained model of the same class, with the settings that this one was given.

        Args:
            device: Another device for the copy.
            **settings: Settings to add or to replace.

        Returns:
            The new model. This one is unchanged.

        Example:
            >>> recsmith.ItemKNN(window=5).clone(seed=1)
            ItemKNN(seed=1, window=5)
        """
        return type(self)(device=device or self.device_name, **self.given_settings | settings)

    def base_types(self, catalogue: Catalogue) -> "tuple[type[Model], ...]":
        """List the kinds of trained model that this one can be built on.

        Args:
            catalogue: The items to train on. Their content and SIDs may decide which base suits.

        Returns:
            The classes, with the default first. It is empty if the model needs no base.
        """
        return ()

    def fit(
        self,
        split: Split,
        protocol: ProtocolLike = "slmrec",
        *,
        base: "Model | Literal['none'] | None" = None,
        start: "Model | None" = None,
        keep_seen: bool = False,
        negatives_seed: int = 0,
        workspace: str | Path | None = None,
        label: str | None = None,
        on_validation: Callable[[float], None] | None = None,
    ) -> Self:
        """Learn from the training histories, and keep what does best on the validation queries.

        Args:
            split: The data. Its test targets are never read.
            protocol: The protocol that validation uses, or its name.
            base: The trained model to build on. If one is needed and none is given, a default one is trained first.
                A model that `takes_any_base` goes without if it is given `"none"`.
            start: A model of the same class, trained on earlier events, whose weights are the starting point.
            keep_seen: Whether validation ranks the items of the user's history too.
            negatives_seed: The seed of validation's sampled negatives and users.
            workspace: A folder for checkpoints and encoded text. With one, the same call resumes after an interruption.
            label: The model's name in progress messages. By default it is the kind.
            on_validation: A neural model calls it with each validation score as it trains. It may raise to end the fit.

        Returns:
            This model, trained.

        Example:
            >>> model = recsmith.ItemKNN().fit(split, "full")
            >>> model.record.selected_by
            'validation NDCG@10 under full'
        """
        label = label or self.kind
        group = current_group()
        selector = resolve_protocol(protocol, keep_seen)
        if self.reads_streams != (split.stream is not None):
            raise InputError(f"{self.kind} cannot be trained on this split. A streamed log is for `run` alone.")
        if self.reads_content and not split.catalogue.has_content:
            raise InputError(f"{self.kind} needs item text or vectors. Give them with `items=` or `embeddings=`.")
        if isinstance(base, str):
            if base != NO_BASE or not self.takes_any_base:
                raise InputError(f"The base of {self.kind} must be a trained model, and not {base!r}.")
            base = None
        elif base is None and self.base_types(split.catalogue):
            base = self._make_default_base(split.catalogue)
            base.fit(split, protocol, keep_seen=keep_seen, negatives_seed=negatives_seed, workspace=workspace)
        self.resolve_settings(split, base, start)
        if start is not None:
            start.check_as_start(split, label)
        if base is not None and base.record.trained_on != split.training:
            raise InputError("The base model learned from other events, which may include held-out ones. Refit it.")

        holdout = split.validation.sample(self._max_validation_users, negatives_seed)
        evaluator = Evaluator(split.catalogue, holdout, selector, negatives_seed, group)
        key = self.cache_key(split, selector, negatives_seed, _get_key(base), _get_key(start))
        folder = open_workspace(workspace)
        with group.main_process_first():  # the others then find what it has downloaded or encoded
            catalogue = self._prepare_features(split.catalogue, folder)
        data = TrainingData(
            label=label,
            catalogue=catalogue,
            histories=split.train,
            validate=self._make_validation(evaluator),
            validation_queries=holdout.queries,
            base=base,
            checkpoint=None if folder is None else checkpoint_path(folder, key),
            start=start,
            texts=split.train_texts if self.can_search else None,
            group=group,
            protocol=selector,
            times=split.train_times,
            is_search_log=split.has_searches,
            on_validation=on_validation,
            stream=split.stream,
            validation_targets=holdout.targets if self.learns_from_validation else None,
        )
        self.catalogue = split.catalogue
        started = time.perf_counter()
        record = self._fit(data)
        record.train_seconds += time.perf_counter() - started

        note_data(record, split, key, _get_record(base))
        record.bases = [] if base is None else base._list_recipes()
        record.recipe = self._hash_recipe(split, selector, base, start)
        if record.validation_score is not None:
            record.selected_by = f"validation {selector.selects_on} under {selector.name}"
            record.validation_users = len(holdout)
        self.record = record
        return self

    def refit(
        self,
        split: Split,
        *,
        base: "Model | None" = None,
        workspace: str | Path | None = None,
        label: str | None = None,
    ) -> Self:
        """Train a new model on more events, with all that validation chose for this one. Nothing is validated.

        Args:
            split: The split to learn from, such as `data.leave_one_out(refit=True)`. It may have other items.
            base: This model's base, refitted on the same split. It is needed if this model has a base.
            workspace: A folder for checkpoints and encoded text. With one, the same call resumes after an interruption.
            label: The model's name in progress messages. By default it is the kind.

        Returns:
            The new model. Its validation score is this one's, and this one is unchanged.

        Example:
            >>> model = recsmith.ItemKNN().fit(split)
            >>> refitted = model.refit(data.leave_one_out(refit=True))
            >>> refitted.record.details == model.record.details
            True
        """
        self.check_refit(split)
        split = split.with_catalogue(self._complete_catalogue(split.catalogue))
        if base is not None and base.record.trained_on != split.training:
            raise InputError("The base model learned from other events. Refit it on this split first.")
        group = current_group()
        item_inputs = self._hash_item_inputs(split.catalogue)
        key = fingerprint("refit", self.record.key, split.training, split.time_fingerprint, item_inputs, _get_key(base))
        folder = open_workspace(workspace)
        model = self.clone(**self.settings.model_dump())
        with group.main_process_first():
            catalogue = model._prepare_features(split.catalogue, folder)
        data = TrainingData(
            label=label or self.kind,
            catalogue=catalogue,
            histories=split.train,
            validate=lambda _: 0.0,  # the validation targets are among the training events
            validation_queries=split.validation.queries.take(slice(0)),
            base=base,
            checkpoint=None if folder is None else checkpoint_path(folder, key),
            start=None,
            texts=split.train_texts if self.can_search else None,
            group=group,
            times=split.train_times,
            is_search_log=split.has_searches,
        )
        model.catalogue = split.catalogue
        started = time.perf_counter()
        record = model._refit(data, self)
        model.record = record_refit(record, self.record, time.perf_counter() - started)
        note_data(model.record, split, key, _get_record(base))
        model.record.bases = [] if base is None else base._list_recipes()
        return model

    def check_refit(self, split: Split) -> None:
        """Refuse a split that lacks something which this model reads, such as the items' text.

        Args:
            split: The data that it is to be refitted on.

        Raises:
            InputError: If so. The message names what to give.
        """
        check_inputs(self.kind, self._list_needed_signals(), split)

    def check_as_start(self, split: Split, owner: str) -> None:
        """Refuse to be the warm start on a split whose held-out events this model was trained on.

        Args:
            split: The data that the new model is to be trained on.
            owner: The new model's name, for the message.

        Raises:
            InputError: If this model has seen held-out events, or that cannot be ruled out.
        """
        check_as_start(self.record, self.catalogue, split, owner)

    def resolve_settings(self, split: Split, base: "Model | None", start: "Model | None") -> None:
        """Fill in `settings` as `fit` does, without training. A setting that was given is never replaced.

        Args:
            split: The data, from which some defaults follow.
            base: The model to build on. It supplies the settings named in `inherits`, and need not be trained.
            start: The model to continue from. Its settings replace the defaults, but for the seed.

        Raises:
            InputError: If `base` or `start` is of the wrong kind.
        """
        if start is not None and type(start) is not type(self):
            raise InputError(f"{self.kind} cannot start from a {start.kind} model.")
        inherited = {}
        if base is not None and not self.takes_any_base:
            allowed = self.base_types(split.catalogue)
            if type(base) not in allowed:
                choices = " or ".join(each.kind for each in allowed) or "no other model"
                raise InputError(f"{self.kind} is built on {choices}, not on {base.kind}.")
            inherited = base.settings.model_dump(include=set(self.inherits))
        histories = split.train if split.stream is None else split.validation.queries.histories
        defaults = self._choose_defaults(histories) if start is None else start.settings.model_dump(exclude={"seed"})
        self.settings = self._check_settings(**defaults | inherited | self.given_settings)

    def cache_key(
        self, split: Split, selector: Protocol, negatives_seed: int, base: str | None, start: str | None
    ) -> str:
        """Fingerprint all that a fit depends on, so that a stored result can be used again.

        Args:
            split: The data. Call `resolve_settings` with it first.
            selector: The protocol that validation uses.
            negatives_seed: The seed of validation's sampled negatives and users.
            base: The cache key of the model to build on, if there is one.
            start: The cache key of the model to continue from, if there is one.

        Returns:
            Sixteen hex digits. After `fit`, `record.key` holds the same.
        """
        item_inputs = self._hash_item_inputs(split.catalogue)
        times = split.time_fingerprint if self.reads_time else None
        selection = (selector.identity, selector.keep_seen, negatives_seed)
        return hash_fit(self.kind, self.settings, [split.fingerprint, item_inputs, selection, base], start, times)

    def settle(self, split: Split, base: "Model | None", start: "Model | None") -> None:
        """Call `resolve_settings`, for which this is another name."""
        self.resolve_settings(split, base, start)

    def key(self, split: Split, selector: Protocol, negatives_seed: int, base: str | None, start: str | None) -> str:
        """Call `cache_key`, for which this is another name."""
        return self.cache_key(split, selector, negatives_seed, base, start)

    def save(self, folder: str | Path, *, overwrite: bool = False) -> None:
        """Write a folder that can be loaded without the training data, a base model or a download.

        Args:
            folder: Where to write `model.json`, `items.parquet` and `weights.safetensors`.
            overwrite: Whether to replace a model that is already there.

        Example:
            >>> recsmith.Popularity().fit(split).save("saved-popularity")
            >>> recsmith.load_model("saved-popularity").kind
            'popularity'
        """
        state = self._state()
        manifest: ModelManifest = {
            "kind": self.kind,
            "settings": self.settings.model_dump(mode="json"),
            "structure": state.structure,
            "catalogue": self.catalogue.fingerprint,
            "record": cast(StoredRecord, asdict(self.record)),
        }
        with writing_model(folder, manifest, self.catalogue, overwrite) as weights:
            self._write_tensors(state, weights)

    @classmethod
    def load(cls, folder: str | Path, device: str = "auto") -> Self:
        """Open a saved model of this class. `recsmith.load_model` opens one of any built-in kind.

        Args:
            folder: What `save` wrote.
            device: Where to score: `auto`, `cpu`, `cuda` or `cuda:N`.

        Returns:
            The trained model.

        Example:
            >>> recsmith.ItemKNN(window=5).fit(split).save("saved-knn")
            >>> recsmith.ItemKNN.load("saved-knn").settings.window
            5
        """
        saved = SavedModel.open(expand(folder))
        manifest = saved.manifest.content
        kind = manifest["kind"]
        if kind != cls.kind:
            raise InputError(f"{folder} holds a {kind} model, not {cls.kind}. Use recsmith.load_model.")
        with saved.manifest.interpreting():
            cls.settings_type.checked(manifest["settings"], kind)
        model = cls(device=device, **manifest["settings"])
        model.catalogue = saved.catalogue
        model.record = saved.record
        with reading_weights(saved.weights):
            state = model._read_tensors(manifest["structure"], saved.weights)
            saved.check_tensors(state.tensors)
            model._restore(state)
        return model

    def _check_settings(self, /, **values: Any) -> SettingsT:
        return cast(SettingsT, self.settings_type.checked(values, self.kind))

    def _make_default_base(self, catalogue: Catalogue) -> "Model":
        base_type = self.base_types(catalogue)[0]
        shared = {"seed", *self.inherits} & base_type.settings_type.model_fields.keys()
        settings = {name: value for name, value in self.given_settings.items() if name in shared}
        return base_type(device=self.device_name, **settings)

    def _hash_recipe(self, split: Split, selector: Protocol, base: "Model | None", start: "Model | None") -> str:
        item_inputs = self._hash_item_inputs(split.catalogue)
        return hash_recipe(self.kind, self.settings, item_inputs, selector, _get_record(base), _get_record(start))

    def _list_recipes(self) -> list[BaseRecipe]:
        """Describe this model and its bases, for the record of one that is built on it."""
        return []

    # What a subclass must write, besides `score`.

    @abstractmethod
    def _fit(self, data: TrainingData) -> FitRecord:
        """Learn from the data. `fit` adds the times and the fingerprints to the record."""

    @abstractmethod
    def _state(self) -> ModelState[Any]:
        """Return what was learned, for saving. The tensors are NumPy arrays, unless `_write_tensors` takes others."""

    @abstractmethod
    def _restore(self, state: ModelState[Any]) -> None:
        """Take back what `_state` returned. The settings and the catalogue are already in place."""

    # What a subclass may replace.

    @property
    def _max_validation_users(self) -> int | None:
        """A validation set with more users is sampled. None means that it never is."""
        return None

    def _make_validation(self, evaluator: Evaluator) -> Callable[[Recommender], float]:
        """Return the function whose value chooses among checkpoints."""
        return lambda model: float(evaluator(model).per_query(evaluator.protocol.selects_on).mean())

    def _refit(self, data: TrainingData, selected: Self) -> FitRecord:
        """Learn from the data with what validation chose for `selected`, and without validating.

        This default suits a model whose record's `details` hold the chosen values under their settings' names.
        """
        settings = self.settings
        chosen = {name: value for name, value in selected.record.details.items() if name in settings.model_dump()}
        self.settings = settings.model_copy(update=chosen)
        record = self._fit(data)
        self.settings = settings
        return record

    def _list_needed_signals(self) -> list[Signal]:
        """List what a refit must be given again."""
        return self.reads

    def _complete_catalogue(self, catalogue: Catalogue) -> Catalogue:
        """Add to the catalogue of a refit what this trained model was given about the items, and has kept."""
        return catalogue

    def _choose_defaults(self, histories: Ragged) -> dict[str, float]:
        """Return the defaults that follow from the training histories. They never replace a setting that was given."""
        return {}

    def _prepare_features(self, catalogue: Catalogue, workspace: Path | None) -> Catalogue:
        """Download or encode what does not depend on behaviour. This is not counted as training time."""
        return catalogue

    def _hash_item_inputs(self, catalogue: Catalogue) -> str | None:
        """Fingerprint what the model reads about the items, besides their ids."""
        return catalogue.content_fingerprint if self.reads_content else None

    def _write_tensors(self, state: ModelState[Any], path: Path) -> None:
        write_arrays(path, state.tensors)

    def _read_tensors(self, structure: Structure, path: Path) -> ModelState[Any]:
        return ModelState(structure, safetensors.numpy.load_file(path))


def _get_record(model: Model | None) -> FitRecord | None:
    return None if model is None else model.record


def _get_key(model: Model | None) -> str | None:
    return None if model is None else model.record.key


def _find_device(name: str) -> "torch.device":
    from recsmith.nn.hardware import resolve_device  # imports torch

    return resolve_device(name)
