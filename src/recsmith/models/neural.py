"""What every model on the training loop shares: training, choosing what is not trained, scoring and saving."""

from abc import abstractmethod
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, ClassVar, Generic, Self, cast, get_args

import numpy as np
import torch
from pydantic import JsonValue
from safetensors.torch import load_file, save_file
from torch import Tensor

from recsmith.core.arrays import Bools, Floats, Ints, Ragged
from recsmith.core.catalogue import Catalogue, find_indices
from recsmith.core.errors import InputError
from recsmith.core.hashing import derive_seed
from recsmith.core.progress import logger
from recsmith.core.ranking import Ranking, top_k
from recsmith.core.recommender import Signal
from recsmith.core.settings import Settings
from recsmith.core.split import Queries, Split
from recsmith.core.training_summary import TrainingSummary
from recsmith.models.base import Model, TrainingData, set_by_fit
from recsmith.models.network import NetworkT, Objective
from recsmith.models.new_items import NewItemSettings, choose_bias
from recsmith.models.priors import Priors, PriorSettings, choose_priors
from recsmith.models.records import BaseRecipe, Details, FitRecord, ModelState, Structure
from recsmith.models.settings import combine_settings
from recsmith.nn.hardware import Hardware, seeded, to_tensor
from recsmith.nn.packing import pack
from recsmith.nn.products import FasterLinears
from recsmith.nn.state_cache import StateCache
from recsmith.training.batches import Batch, Batches, StreamedBatches
from recsmith.training.loop import Task, Trainer
from recsmith.training.settings import TrainingSettings
from recsmith.training.warm_start import warm_start

_FEW_EVENTS = 128
"""With fewer, `FasterLinears` would cost more than it saves: it slows every other call of torch."""
_USUAL_NEW_ITEM_BIAS = -0.5
_LOWEST_NEW_ITEM_BIAS = -4.0
_CHOICES = ("content", "new_item_bias", "times", "untrained", "warm_start")
"""The keys of a structure that a refit reads."""
_PRIORS = "priors."
"""What the names of the priors' stored tensors start with."""


class NeuralModel(Model, Generic[NetworkT]):
    """A model whose network is trained by the training loop. It answers a query with no history by popularity.

    After training, validation may add priors for drift and repeats to its scores. Times stay out of the cache key, so
    that stored models stay usable. A run checks them for all of its models at once.

    Its `settings_type` is combined from `settings_groups` and the settings of its parts. `settings_groups` and
    `defaults` add to those of the base classes.

    Attributes:
        objective_type: What training minimises.
        settings_groups: The settings that belong to the model itself, and to none of its parts.
        defaults: The defaults that differ from those that the groups and the parts declare.
        target_shift: The `target_shift` of its objective.
        network: The trained network.
    """

    uses_torch = True
    objective_type: ClassVar[type[Objective[Any]]] = Objective
    settings_groups: ClassVar[tuple[type[Settings], ...]] = (TrainingSettings, PriorSettings, NewItemSettings)
    defaults: ClassVar[Mapping[str, JsonValue]] = {}
    target_shift: ClassVar[int]
    _trains_on_openings: ClassVar[bool] = False
    _trains_on_times: ClassVar[bool] = False

    network: NetworkT = set_by_fit()
    _structure: Structure = set_by_fit()
    _priors = Priors()
    _state_cache: StateCache | None = None

    def __init_subclass__(cls) -> None:
        if hasattr(cls, "kind"):
            cls._assemble()
        super().__init_subclass__()

    @classmethod
    def _assemble(cls, *groups_of_parts: type[Settings]) -> None:
        """Set the class attributes that follow from the parts. A subclass with more parts passes their settings."""
        groups: list[type[Settings]] = []
        defaults: dict[str, JsonValue] = {}
        for ancestor in reversed(cls.__mro__):
            groups += vars(ancestor).get("settings_groups", ())
            defaults |= vars(ancestor).get("defaults", {})
        groups += [*groups_of_parts, cls.objective_type.settings_type]
        if "settings_type" not in vars(cls):
            cls.settings_type = combine_settings(cls, groups, defaults)
        cls.target_shift = cls.objective_type.target_shift

    @property
    def time_budget(self) -> float | None:
        return self.settings.time_budget

    @property
    def reads(self) -> list[Signal]:
        signals: set[Signal] = {"ids", *self._content_signals, *self._list_own_signals()}
        if self.reads_queries:
            signals.add("query")
        if self._priors.trend is not None or self._structure.get("times"):
            signals.add("time")
        return [signal for signal in get_args(Signal) if signal in signals]

    def base_types(self, catalogue: Catalogue) -> tuple[type[Model], ...]:
        return self.objective_type.base_types(self.settings)

    def resolve_settings(self, split: Split, base: Model | None, start: Model | None) -> None:
        super().resolve_settings(split, base, start)
        self.settings.select(PriorSettings).check_times(split.train_times, self.kind)

    def score(self, queries: Queries, candidates: Ints | None = None) -> Floats:
        scores = self._score_without_priors(queries, candidates)
        if self._priors.is_empty:
            return scores
        return scores + self.score_priors(queries, candidates)

    def score_priors(self, queries: Queries, candidates: Ints | None = None) -> Floats:
        """Give the part of `score` that the priors for drift and repeats add.

        Args:
            queries: As for `score`.
            candidates: As for `score`.

        Returns:
            An array of the shape that `score` returns. It is all zeros for a model with no prior.
        """
        return self._priors.score(queries, candidates, len(self.catalogue))

    @property
    def is_untrained(self) -> bool:
        """Whether its log had no sequence to learn from, so that it ranks by popularity alone."""
        return bool(self._structure.get("untrained"))

    def _score_without_priors(self, queries: Queries, candidates: Ints | None) -> Floats:
        answerable = self._find_answerable(queries)
        if not len(queries):
            return np.empty((0, len(self.catalogue) if candidates is None else candidates.shape[1]), np.float32)
        if answerable.all():
            chosen = None if candidates is None else to_tensor(candidates, self.device).long()
            with torch.no_grad():
                return self._score(queries, chosen).float().cpu().numpy()
        popularity = self.network.counts.cpu().numpy()
        if self._priors.trend is not None:
            popularity = np.log1p(popularity)  # on the scale of the prior
        scores = np.tile(popularity, (len(queries), 1)) if candidates is None else popularity[candidates]
        if answerable.any():
            rows = np.flatnonzero(answerable)
            own_candidates = None if candidates is None else candidates[rows]
            scores[rows] = self._score_without_priors(queries.take(rows), own_candidates)
        return scores

    def _rank_similar(self, item: int, k: int, allowed: Bools | None) -> Ranking:
        cosines = self.network.measure_similarity(item)
        if cosines is None:
            return super()._rank_similar(item, k, allowed)
        return top_k(cosines.cpu().numpy()[None], k, Ragged.from_lists([[item]]), allowed)

    @torch.no_grad()
    def hidden_states(self, queries: Queries) -> Tensor:
        """Encode each query's history.

        Args:
            queries: The histories, none of which may be empty.

        Returns:
            The network's hidden state after each history, as a tensor of shape (queries, width).
        """
        histories = self._cut_histories(queries)
        times = self._cut_times(queries)
        if self._state_cache is None:
            return self._encode_histories(histories, times)
        return self._state_cache.fetch(histories, times)

    def _encode_histories(self, histories: Ragged, times: Ragged | None) -> Tensor:
        chunk_numbers = histories.offsets[:-1] // self.network.events_at_once
        parts = np.split(np.arange(len(histories)), np.flatnonzero(np.diff(chunk_numbers)) + 1)
        with FasterLinears() if len(histories.values) >= _FEW_EVENTS else nullcontext():
            if times is None:
                return torch.cat([self.network.last_hidden_states(histories.take(rows)).float() for rows in parts])
            batches = (pack(histories.take(rows), self.device, times.take(rows).values) for rows in parts)
            return torch.cat([self.network.hidden_states(packed)[packed.ends].float() for packed in batches])

    @contextmanager
    def reusing_states(self, queries: Queries) -> Iterator[None]:
        earlier = self._state_cache
        self._state_cache = StateCache(self._cut_histories(queries), self._cut_times(queries), self._encode_histories)
        try:
            yield
        finally:
            self._state_cache = earlier

    def read(self, queries: Queries) -> Tensor:
        """Call `hidden_states`, for which this is another name."""
        return self.hidden_states(queries)

    @property
    def _hardware(self) -> Hardware:
        return Hardware.detect(self.device, self.settings.precision)

    @property
    def _max_validation_users(self) -> int:
        return self.settings.validation_users

    @property
    def _content_signals(self) -> list[Signal]:
        """Whether the items' text or vectors have a part in the scores, directly or through a base."""
        return self._structure["content"] if "content" in self._structure else self._infer_content_signals()

    def _cut_histories(self, queries: Queries) -> Ragged:
        """Return the recent events of each query, which are all that the network reads."""
        return queries.histories.tail(self.settings.max_length)

    def _cut_times(self, queries: Queries) -> Ragged | None:
        """Return the times of those events, if there are any and the network reads them."""
        if queries.times is None or not self._structure.get("times"):
            return None
        return Ragged(queries.times, queries.histories.offsets).tail(self.settings.max_length)

    def _find_answerable(self, queries: Queries) -> Bools:
        """Mark the queries that give the network something to read."""
        if self.is_untrained:
            return np.zeros(len(queries), np.bool_)
        return queries.mark_informative(with_texts=self.reads_queries)

    def _get_start(self, data: TrainingData) -> Self | None:
        return cast(Self | None, data.start)  # `resolve_settings` has checked its class

    def _fit(self, data: TrainingData) -> FitRecord:
        if data.is_search_log and not self.can_search and data.histories.lengths.max() < 2:
            return self._leave_untrained(data)
        record = self._train(data)
        with self._tuning(data):
            record.validation_score = self._tune(data, cast(float, record.validation_score))
        return self._finish(record)

    def _refit(self, data: TrainingData, selected: Self) -> FitRecord:
        self._check_refit(data, selected)
        if selected.is_untrained:
            return self._leave_untrained(data)
        chosen = cast(TrainingSummary, selected.record.training)
        if selected.was_warm_started:  # its few epochs were chosen for weights that had a head start
            data = replace(data, start=selected)
        record = self._train(data, chosen["best_epoch"])
        self._copy_tuning(data, selected)
        # The curve is the one that the length was chosen on. A refit has its own reason to stop only if time ran out.
        training = cast(TrainingSummary, record.training)
        if training["stopped_by"] != "max_epochs":
            logger.warning("%s: its time_budget ended the refit before %.3g epochs.", data.label, chosen["best_epoch"])
        training["curve"] = chosen["curve"]
        training["best_epoch"] = chosen["best_epoch"]
        if training["stopped_by"] == "max_epochs":
            training["stopped_by"] = chosen["stopped_by"]
        return self._finish(record)

    def _leave_untrained(self, data: TrainingData) -> FitRecord:
        """In a log of single searches, only build the network. A model that reads queries may need it as a base."""
        logger.warning("%s ranks by popularity alone: it reads no query, and has no sequence to learn.", data.label)
        with seeded(derive_seed("weights", self.settings.seed), self.device):
            self._initialise_network(data)
        self._structure["untrained"] = True
        return self._finish(FitRecord(validation_score=data.validate(self)))

    def _check_refit(self, data: TrainingData, selected: Self) -> None:
        allowed = self.base_types(data.catalogue)
        if allowed and type(data.base) not in allowed:
            kinds = " or ".join(each.kind for each in allowed)
            raise InputError(f"{data.label} is built on {kinds}. Refit that model first, and give it with `base=`.")
        if "trend_weight" in selected.record.details and data.times is None:
            raise InputError(f"{data.label} follows trends, so it needs times. Name the column with `time_column=`.")

    def _list_needed_signals(self) -> list[Signal]:
        needed = list(self._content_signals)  # `reads` would need weights, which a recipe lacks
        if self._structure.get("times"):
            needed.append("time")
        return [*needed, "query"] if self.reads_queries else needed

    def _list_recipes(self) -> list[BaseRecipe]:
        training = self.record.training
        lean = replace(self.record, events="", bases=[], training=training and {**training, "curve": []})
        recipe: BaseRecipe = {
            "kind": self.kind,
            "settings": self.settings.model_dump(mode="json"),
            "choices": {key: value for key, value in self._structure.items() if key in _CHOICES},
            "record": asdict(lean),
        }
        return [recipe, *self.record.bases]

    @classmethod
    def from_recipe(cls, recipe: BaseRecipe, device: str = "auto") -> Self:
        """Make a model that has no weights, and can only be refitted.

        Args:
            recipe: One of the `bases` in the record of a model that was built on it.
            device: Where to refit it.

        Returns:
            The model.
        """
        model = cls(device=device, **recipe["settings"])
        model.record = FitRecord(**recipe["record"])
        model._structure = dict(recipe["choices"])
        return model

    @property
    def was_warm_started(self) -> bool:
        """Whether its training began from another model's weights. A refit then begins from its own."""
        return bool(self._structure.get("warm_start"))

    @contextmanager
    def _tuning(self, data: TrainingData) -> Iterator[None]:
        """Encode each history once during the block, so that validating many weights costs little more than one."""
        with self.reusing_states(data.validation_queries), self._hardware.autocast():
            yield

    def _tune(self, data: TrainingData, score: float) -> float:
        """Choose on validation whatever is not trained. It takes the score so far, and returns the final one."""

        def validate(priors: Priors) -> float:
            self._priors = priors
            return data.validate(self)

        score = self._tune_network(data, score)
        ranks_new_items = self.settings.rank_new_items and self._can_rank_new_items(data)
        if ranks_new_items:
            self._place_new_items(data)
            self._set_new_item_bias(_USUAL_NEW_ITEM_BIAS)
            if not self.network.counts.all():
                score = data.validate(self)
        self._priors, score = choose_priors(self.settings.select(PriorSettings), data, score, validate)
        if ranks_new_items and (chosen := choose_bias(self, data, self._set_new_item_bias, _LOWEST_NEW_ITEM_BIAS)):
            bias, score = chosen
            self._set_new_item_bias(bias)
        return score

    def _copy_tuning(self, data: TrainingData, selected: Self) -> None:
        """Take over what `_tune` chose for another model."""
        self.network.set_tuned_weights(selected.record.details)
        self._priors = Priors.from_details(selected.record.details, data)
        if "new_item_bias" in selected._structure:
            self._place_new_items(data)
            self._set_new_item_bias(selected._structure["new_item_bias"])

    def _place_new_items(self, data: TrainingData) -> None:
        self.network.eval()  # drops what was cached in reduced precision
        with torch.autocast(self.device.type, enabled=False):
            self.network.place_new_items()
        self.network.eval()
        is_new = (self.network.counts == 0).cpu().numpy()
        if self._state_cache is not None and is_new[data.validation_queries.histories.values].any():
            self._state_cache.clear()

    def _set_new_item_bias(self, bias: float) -> None:
        self._structure["new_item_bias"] = bias
        self.network.new_item_bias = bias

    def _train(self, data: TrainingData, epochs: float | None = None) -> FitRecord:
        """Build the network and run the loop: for `epochs` epochs, or else until validation stops it."""
        settings = self.settings.select(TrainingSettings)
        batches = self._make_batches(data, settings)
        with seeded(derive_seed("weights", settings.seed), self.device):
            self._initialise_network(data)
            objective = self.objective_type(self.network, self.settings, data, batches)
        if data.start is None and not data.group.broadcast(data.checkpoint is not None and data.checkpoint.exists()):
            self._pretrain(data)
        task = self._make_task(data, batches, objective)
        outcome = Trainer(task, settings, self._hardware, data.checkpoint, data.group, epochs).run()
        trained_parameters = sum(weight.numel() for weight in objective.trained.parameters() if weight.requires_grad)
        return FitRecord(
            trained_parameters=trained_parameters,
            training=TrainingSummary(**outcome.summary(), hardware=str(self._hardware)),
            train_seconds=outcome.earlier_seconds,
            validation_score=outcome.best_score if epochs is None else None,
        )

    def _make_batches(self, data: TrainingData, settings: TrainingSettings) -> Batches:
        if data.stream is not None:
            return StreamedBatches(data.stream, settings, self.device, data.group.size)
        return Batches(
            data.histories,
            settings,
            self.device,
            self.target_shift,
            data.texts,
            data.group.size,
            openings=self._trains_on_openings,
            times=data.times if self._trains_on_times else None,
        )

    def _finish(self, record: FitRecord) -> FitRecord:
        """Make the network ready to serve, and add what it then holds to the record."""
        self._prepare_to_serve()
        self.network.eval()  # drops what was cached in reduced precision
        parameters = sum(weight.numel() for weight in self.network.parameters())
        details = self._describe() | self._priors.describe()
        if self.network.new_item_bias is not None and not self.network.counts.all():
            details["new_item_bias"] = self.network.new_item_bias
        return replace(record, parameters=parameters, details=details)

    def _initialise_network(self, data: TrainingData) -> None:
        self._structure, self.network = self._build_network(data)
        self._priors = Priors()
        start = self._get_start(data)
        if start is not None:
            earlier_indices = find_indices(start.catalogue.ids, data.catalogue.ids)
            warm_start(self.network, start.network.state_dict(), earlier_indices, data.label)
            self._structure["warm_start"] = True
        self.network.counts.copy_(to_tensor(data.count_events()))
        self.network.to(self.device)

    def _make_task(self, data: TrainingData, batches: Batches, objective: Objective[NetworkT]) -> Task[Batch]:
        def validate() -> float:
            score = data.validate(self)
            if data.on_validation is not None:
                data.on_validation(score)
            return score

        to_train, to_read = self.network.operations_per_event()
        validation_events = len(self._cut_histories(data.validation_queries).values)
        return Task(
            label=data.label,
            network=objective.trained,
            loss=objective.loss,
            batches=batches,
            validate=validate,
            step_operations=(to_train + objective.extra_operations) * batches.input_events / batches.per_epoch,
            validation_operations=to_read * validation_events,
        )

    def _state(self) -> ModelState[Tensor]:
        priors = {_PRIORS + name: to_tensor(array) for name, array in self._priors.to_arrays().items()}
        return ModelState(self._structure, self.network.state_dict() | priors)

    def _restore(self, state: ModelState[Tensor]) -> None:
        self._structure = state.structure
        stored_priors = [name for name in state.tensors if name.startswith(_PRIORS)]
        arrays = {name.removeprefix(_PRIORS): state.tensors.pop(name).numpy() for name in stored_priors}
        self._priors = Priors.from_arrays(arrays, len(self.catalogue))
        with seeded(0, self.device):  # building draws weights, which must not disturb the caller's random numbers
            self.network = self._rebuild_network(state)
        self.network.load_state_dict(state.tensors, assign=True)
        self.network.new_item_bias = state.structure.get("new_item_bias")
        self.network.to(self.device).eval()

    def _write_tensors(self, state: ModelState[Tensor], path: Path) -> None:
        save_file({name: value.detach().cpu().contiguous() for name, value in state.tensors.items()}, path)

    def _read_tensors(self, structure: Structure, path: Path) -> ModelState[Tensor]:
        # Copied out of the mapped file: it may be replaced, and its alignment would change the rounding.
        return ModelState(structure, {name: value.clone() for name, value in load_file(path).items()})

    # What a subclass must write.

    @abstractmethod
    def _build_network(self, data: TrainingData) -> tuple[Structure, NetworkT]:
        """Return the JSON values that `_rebuild_network` will need, and an untrained network.

        Among the values, `content` lists which of `text` and `vectors` the network reads.
        The order in which modules are built decides which seeded weights each one gets.
        """

    @abstractmethod
    def _rebuild_network(self, state: ModelState[Tensor]) -> NetworkT:
        """Return a network of the shape of a saved one. The caller fills in its weights."""

    @abstractmethod
    def _score(self, queries: Queries, candidates: Tensor | None) -> Tensor:
        """Do the work of `score`, for queries that all give the network something to read."""

    # What a subclass may replace, to say what it reads or to pretrain.

    def _list_own_signals(self) -> list[Signal]:
        """List which of `content match` and `dense base` the scores depend on."""
        return []

    def _infer_content_signals(self) -> list[Signal]:
        """Tell from the weights which content a stored model reads, if its structure does not say."""
        return []

    def _pretrain(self, data: TrainingData) -> None:
        """Train the new network on another task first. A warm start or a checkpoint takes the place of this."""

    # What a subclass may replace. These run after the training loop, in this order.

    def _tune_network(self, data: TrainingData, score: float) -> float:
        """Choose on validation the network's weights that are not trained, and return its score with them."""
        return score

    def _can_rank_new_items(self, data: TrainingData) -> bool:
        """Tell whether the model knows anything of an item besides its events."""
        return bool(self._content_signals)

    def _prepare_to_serve(self) -> None:
        """Turn the trained network into the one that is saved."""

    def _describe(self) -> Details:
        """Return what the record's `details` should hold."""
        return {}
