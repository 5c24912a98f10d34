"""Which models a run trains, with which settings and in which order."""

import inspect
import re
from dataclasses import dataclass, field
from functools import cached_property

from recsmith.core.errors import InputError, unknown_name
from recsmith.core.plugins import import_object, is_import_path
from recsmith.core.split import Split
from recsmith.data.options import DataOptions
from recsmith.experiment.config import RawSettings, RunConfig, RunSettings, apply_unset
from recsmith.experiment.warm_start import COLD, WarmStart
from recsmith.models import rules
from recsmith.models.base import NO_BASE, Model
from recsmith.models.custom import CustomModel, hash_code, is_from_outside
from recsmith.models.hybrid.ranker import import_lightgbm
from recsmith.models.registry import DEFAULT_MODELS, KINDS, load_streamed_type, model_type
from recsmith.models.rules.base import Rule

_NO_CONTENT = "it needs item text or item vectors"
_CONTENT_ADVICE = "Load the data with `items=` or `embeddings=`."


@dataclass(frozen=True, eq=False)
class PlannedModel:
    """One model to train."""

    name: str
    model: Model
    """The untrained model, whose settings are final."""
    base: str | None
    """The name of the planned model that this one is built on."""
    key: str
    """The fingerprint of all that its weights will depend on."""
    warm: bool = False
    """Whether it goes back to an earlier run's model."""

    @property
    def is_custom(self) -> bool:
        """Whether it wraps a user's object, which is always fitted from scratch."""
        return isinstance(self.model, CustomModel)

    @property
    def is_rule_of_thumb(self) -> bool:
        """Whether it is one of the built-in models that only count."""
        return type(self.model).__module__.startswith(rules.__name__)

    @property
    def can_save(self) -> bool:
        """Whether it can be saved. If not, the run keeps its ranks alone."""
        return not isinstance(self.model, CustomModel) or self.model.can_save

    @property
    def is_from_outside(self) -> bool:
        """Whether its class is the user's, whose code may change between two runs."""
        return is_from_outside(self.model)

    @cached_property
    def code(self) -> str | None:
        """The fingerprint of a user's own class. None means that it cannot be told whether the class has changed."""
        return hash_code(self.model)


@dataclass
class Plan:
    """The models of one run."""

    models: dict[str, PlannedModel] = field(default_factory=dict)
    """The user's own come first, so that a fault shows early. Then cheap ones go first, and each after its base."""
    reported: list[str] = field(default_factory=list)
    """The models that were asked for. The others are trained only because these are built on them."""
    skipped: dict[str, str] = field(default_factory=dict)
    """The default models that the data cannot feed, each with the reason."""


def check_names(config: RunConfig) -> None:
    """Refuse unknown models and settings, which needs no data."""
    models = [build_model(name, config, config.run.seeds[0]) for name in (*config.by_model, *config.run.models)]
    unused = config.shared.keys() - {key for model in models for key in model.settings_type.model_fields}
    if not unused:
        return  # the classes of the other kinds would import torch
    known = {key for kind in KINDS.values() for key in kind.settings_type.model_fields}
    if unknown := sorted(unused - known):
        choices = sorted(known | {*RunSettings.model_fields, *DataOptions.model_fields})
        raise unknown_name("setting", unknown[0], choices)


def make_plan(
    config: RunConfig, split: Split, seed: int, earlier: Plan | None = None, warm: WarmStart | None = None
) -> Plan:
    """Plan the run of one split and seed. `earlier` is the plan of the stage that this one follows."""
    planner = _Planner(config, split, seed, earlier, warm)
    plan = planner.plan
    names = config.run.models or (*DEFAULT_MODELS, *(name for name in config.by_model if name not in KINDS))
    models = {name: build_model(name, config, seed) for name in names}
    if earlier is not None:  # each model continues from the stage before, so every stage has the same ones
        plan.skipped = earlier.skipped
    elif not config.run.models:
        reasons = {name: _explain_unsuited(model, split, config) for name, model in models.items()}
        plan.skipped = {name: reason for name, reason in reasons.items() if reason is not None}
    for name in sorted(models, key=lambda name: _rank_by_cost(models[name])):
        if name not in plan.skipped:
            plan.reported.append(planner.add(name).name)

    if warm is not None and not any(planned.warm for planned in plan.models.values()):
        raise InputError(f"{warm.folder.path} has trained weights for none of {', '.join(plan.models)}.")
    warmed = [name for name in plan.reported if plan.models[name].warm and config.run.cold_control]
    taken = [name + COLD for name in plan.models if name + COLD in plan.models]
    if warmed and taken:
        raise InputError(f"{taken[0]} is the name of a warm model's control. Give that variant another name.")
    plan.reported += [planner.add(name, cold=True).name for name in warmed]
    return plan


def can_stream(config: RunConfig) -> bool:
    """Tell whether all that a run asks for can be done on a streamed log."""
    models = [build_model(name, config, 0) for name in config.run.models]
    return bool(models) and not config.run.refit and all(map(_can_stream_model, models))


def _can_stream_model(model: Model) -> bool:
    is_generator = model.kind == "generator" and not is_from_outside(model)
    return is_generator and not model.settings.item_features and not model.settings.repeat_weight


def check_can_stream(config: RunConfig) -> None:
    """Refuse a run that a streamed log cannot feed."""
    if not can_stream(config):
        raise InputError(
            "A streamed log trains only generator, with item_features set to false and no repeat_weight. "
            "Name it alone with `models=`, and leave out `refit=True`."
        )


def _adapt_to_stream(generator: Model) -> Model:
    settings = {name: value for name, value in generator.given_settings.items() if name != "item_features"}
    return load_streamed_type()(device=generator.device_name, **settings)


def _explain_unsuited(model: Model, split: Split, config: RunConfig) -> str | None:
    if model.reads_content and not split.catalogue.has_content:
        return _NO_CONTENT
    if isinstance(model, Rule):
        return model.explain_unsuited(split, any(protocol.keep_seen for protocol in config.protocols))
    if model.uses_torch and not model.can_search and split.has_searches and split.train.lengths.max() < 2:
        return "it reads no query, and no user has two training events"
    if model.kind == "hybrid":
        try:
            import_lightgbm()
        except InputError as error:
            return str(error).removesuffix(".")
    return None


def _rank_by_cost(model: Model) -> int:
    return -1 if is_from_outside(model) else list(KINDS).index(model.kind)


@dataclass(frozen=True)
class _Start:
    """The model that a planned one continues from, if there is one."""

    model: Model | None = None
    key: str | None = None
    warm: bool = False


@dataclass
class _Planner:
    config: RunConfig
    split: Split
    seed: int
    earlier: Plan | None
    warm: WarmStart | None
    plan: Plan = field(default_factory=Plan)

    def add(self, name: str, dependants: tuple[str, ...] = (), cold: bool = False) -> PlannedModel:
        """Plan a model after its bases. With `cold`, plan the control of a warm model: the same, from scratch."""
        if name in dependants:
            raise InputError(f"The `base` settings form a cycle: {' -> '.join((*dependants, name))}. Change one.")
        label = name + COLD if cold else name
        if label in self.plan.models:
            return self.plan.models[label]
        model = build_model(name, self.config, self.seed)
        if self.split.stream is not None:
            model = _adapt_to_stream(model)
        if model.reads_content and not self.split.catalogue.has_content:
            raise InputError(f"{name} cannot be trained: {_NO_CONTENT}. {_CONTENT_ADVICE}")
        base = self._add_base(name, model, (*dependants, name), cold)
        start = self._find_start(label, model, cold)
        if start.warm and base is not None and not base.warm:
            raise InputError(f"The run to start from has {name}, but not its base, {base.name}. Give it the same base.")
        if cold:
            model = model.clone(**self.plan.models[name].model.settings.model_dump())

        model.resolve_settings(self.split, base.model if base else None, start.model)
        selector = self.config.protocols[0]
        key = model.cache_key(
            self.split, selector, self.config.run.negatives_seed, base.key if base else None, start.key
        )
        self.plan.models[label] = PlannedModel(label, model, base.name if base else None, key, start.warm)
        return self.plan.models[label]

    def _add_base(self, name: str, model: Model, dependants: tuple[str, ...], cold: bool) -> PlannedModel | None:
        base_name = self.config.by_model.get(name, {}).get("base")
        if base_name == NO_BASE and model.takes_any_base:
            return None
        if base_name is None:
            base_name = next((kind.kind for kind in model.base_types(self.split.catalogue)), None)
        if base_name is None:
            return None
        base = self.add(str(base_name), dependants)
        if model.takes_any_base and base.is_from_outside:
            raise InputError(f"{name} keeps a copy of its base, which must be built in. {base.name} is your own.")
        return self.add(base.name, dependants, cold=True) if cold and base.warm else base

    def _find_start(self, label: str, model: Model, cold: bool) -> _Start:
        if isinstance(model, CustomModel):
            return _Start()
        if self.earlier is not None:
            before = self.earlier.models[label]
            return _Start(before.model, before.key, before.warm)
        stored = None if cold or self.warm is None else self.warm.load(label, model)
        if stored is None:
            return _Start()
        stored.check_as_start(self.split, label)
        return _Start(stored, stored.record.key, warm=True)


def check_model_name(name: str) -> None:
    """Refuse a name that could not be a folder's on every system."""
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_-]{0,59}", name):
        raise InputError(f"The model name {name!r} will name a folder: use letters, digits, - and _.")


def build_model(name: str, config: RunConfig, seed: int) -> Model:
    """Make the untrained model that a name stands for in this config."""
    own_settings = config.by_model.get(name, {})
    if name not in config.objects and name not in KINDS and "kind" not in own_settings:
        variants = [other for other, settings in config.by_model.items() if "kind" in settings]
        raise unknown_name("model", name, [*KINDS, *variants, *config.objects])
    check_model_name(name)
    settings = apply_unset({key: value for key, value in own_settings.items() if key not in ("kind", "base")})
    if name in config.objects:
        return _adopt_object(name, config.objects[name], settings, config, seed)

    kind = str(own_settings.get("kind", name))
    model_class = import_object(kind) if is_import_path(kind) else model_type(kind)
    if not (isinstance(model_class, type) and issubclass(model_class, Model)):
        return CustomModel.wrap(_construct(name, model_class, settings), name, seed)
    # A variant starts from the settings of its kind.
    of_kind = {key: value for key, value in config.by_model.get(kind, {}).items() if key not in ("kind", "base")}
    settings = {"seed": seed} | _select_shared(model_class, config) | apply_unset(of_kind) | settings
    model_class.settings_type.checked(settings, name)  # so that a fault is reported under the variant's name
    return model_class(device=config.run.device, **settings)


def _adopt_object(name: str, given: object, settings: RawSettings, config: RunConfig, seed: int) -> Model:
    """What an object was given overrides the settings that are shared by all models."""
    if not isinstance(given, Model):
        if settings:
            raise InputError(f"{name} is an object of your own, so it brings its own settings. Set them on it.")
        return CustomModel.wrap(given, name, seed)
    settings = {"seed": seed} | _select_shared(type(given), config) | given.given_settings | settings
    given.settings_type.checked(settings, name)
    return given.clone(device=None if config.run.device == "auto" else config.run.device, **settings)


def _select_shared(model_class: type[Model], config: RunConfig) -> RawSettings:
    fields = model_class.settings_type.model_fields
    return apply_unset({key: value for key, value in config.shared.items() if key in fields})


def _construct(name: str, own_class: object, settings: RawSettings) -> object:
    """Call a user's class with its settings as keywords. An import path may also lead to a ready object."""
    if not isinstance(own_class, type):
        if settings:
            raise InputError(f"{name} is an object of your own, so it brings its own settings. Set them on it.")
        return own_class
    try:
        inspect.signature(own_class).bind(**settings)
    except TypeError as error:
        raise InputError(f"{name}: the settings do not fit {own_class.__name__}(): {error}.") from None
    if inspect.isabstract(own_class):
        raise InputError(f"{name}: {own_class.__name__} must define fit(split) and score(queries, candidates).")
    return own_class(**settings)
