"""Which models a run trains, with which settings and in which order."""

import re
from dataclasses import dataclass, field
from typing import Any

from recsmith.core.errors import InputError, unknown_name
from recsmith.core.split import Split
from recsmith.data.options import DataOptions
from recsmith.evaluation.protocols import protocol_named
from recsmith.experiment.config import UNSET, RunConfig, RunSettings
from recsmith.experiment.warm_start import COLD, WarmStart
from recsmith.models.base import Model
from recsmith.models.registry import DEFAULT_MODELS, KINDS, model_type
from recsmith.training.settings import ModelSettings

_NO_CONTENT = "it needs item text (--items) or vectors (--embeddings)"


@dataclass(frozen=True, eq=False)
class Stage:
    """One model to train. It holds the untrained model, whose settings are final."""

    name: str
    model: Model[ModelSettings]
    base: str | None
    key: str
    warm: bool = False
    """Whether it goes back to an earlier run's model."""


@dataclass
class Plan:
    stages: dict[str, Stage] = field(default_factory=dict)
    """Cheap ones first, and each after its base."""
    reported: list[str] = field(default_factory=list)
    """The stages that were asked for; the others are trained only because these are built on them."""
    skipped: dict[str, str] = field(default_factory=dict)


def check_names(config: RunConfig) -> None:
    """Refuse unknown models and settings, which needs no data."""
    settings = {key for kind in KINDS.values() for key in kind.settings_type.model_fields}
    for key in config.shared.keys() - settings:
        raise unknown_name("setting", key, sorted(settings | {*RunSettings.model_fields, *DataOptions.model_fields}))
    for name in (*config.by_model, *config.run.models):
        _build(name, config, config.run.seeds[0])


def make_plan(
    config: RunConfig, split: Split, seed: int, earlier: Plan | None = None, warm: WarmStart | None = None
) -> Plan:
    """`earlier` is the plan of the split that this one follows."""
    plan = Plan()
    run = config.run
    selector = protocol_named(run.protocols[0], run.keep_seen)

    def add(name: str, waiting: tuple[str, ...], cold: bool = False) -> Stage:
        if name in waiting:
            raise InputError(f"These models are each built on the next: {', '.join((*waiting, name))}. Change a base.")
        if (label := name + COLD * cold) in plan.stages:
            return plan.stages[label]
        model = _build(name, config, seed)
        if model.reads_content and not split.catalogue.has_content:
            raise InputError(f"{name} cannot be trained: {_NO_CONTENT}.")
        usual = next((kind.kind for kind in model.base_types(split.catalogue)), None)
        base_name = config.by_model.get(name, {}).get("base", usual)
        base = None if base_name is None else add(str(base_name), (*waiting, name))
        if cold and base is not None and base.warm:
            base = add(base.name, (*waiting, name), cold=True)
        start: Model[ModelSettings] | None
        start_key: str | None
        if earlier is not None:
            before = earlier.stages[label]
            start = before.model
            start_key = before.key
            is_warm = before.warm
        elif cold or warm is None or (stored := warm.model(name)) is None:
            start = None
            start_key = None
            is_warm = False
        else:
            start = stored
            start_key = stored.record.key
            is_warm = True
            stored.check_as_start(split, name)
        if is_warm and base is not None and not base.warm:
            raise InputError(f"The run to start from has {name}, but not its base, {base.name}. Give it the same base.")
        if cold:  # the control has the warm model's settings
            model = type(model)(device=run.device, **plan.stages[name].model.settings.model_dump())
        model.settle(split, base.model if base else None, start)
        key = model.key(split, selector, run.negatives_seed, base.key if base else None, start_key)
        plan.stages[label] = Stage(label, model, base.name if base else None, key, is_warm)
        return plan.stages[label]

    names = list(run.models)
    if not names:
        names = [*DEFAULT_MODELS, *(name for name in config.by_model if name not in KINDS)]
        if not split.catalogue.has_content:
            plan.skipped = {name: _NO_CONTENT for name in names if _type_of(name, config).reads_content}
    for name in sorted(names, key=lambda name: list(KINDS).index(_type_of(name, config).kind)):
        if name not in plan.skipped:
            plan.reported.append(add(name, ()).name)
    if warm is not None and not any(stage.warm for stage in plan.stages.values()):
        raise InputError(f"{warm.folder.path} has trained weights for none of {', '.join(plan.stages)}.")
    warmed = [name for name in plan.reported if plan.stages[name].warm and run.cold_control]
    if taken := [name + COLD for name in plan.stages if warmed and name + COLD in plan.stages]:
        raise InputError(f"{taken[0]} is the name of a warm model's control. Give that variant another name.")
    plan.reported += [add(name, (), cold=True).name for name in warmed]
    return plan


def _type_of(name: str, config: RunConfig) -> type[Model[ModelSettings]]:
    kind = config.by_model.get(name, {}).get("kind")
    if kind is None and name not in KINDS:
        variants = [other for other, settings in config.by_model.items() if "kind" in settings]
        raise unknown_name("model", name, [*KINDS, *variants])
    if not re.fullmatch(r"[a-z0-9][a-z0-9_-]{0,59}", name):
        raise InputError(f"The model name {name!r} will name a folder: use lower-case letters, digits, - and _.")
    return model_type(str(kind or name))


def _build(name: str, config: RunConfig, seed: int) -> Model[ModelSettings]:
    """A variant starts from the settings of its kind."""
    kind = _type_of(name, config)
    settings: dict[str, Any] = {
        key: value for key, value in config.shared.items() if key in kind.settings_type.model_fields
    }
    settings |= config.by_model.get(kind.kind, {}) | config.by_model.get(name, {})
    own = {key: None if value == UNSET else value for key, value in settings.items() if key not in ("kind", "base")}
    kind.settings_type.checked(own, name)  # so that a fault is reported under the variant's name
    return kind(device=config.run.device, **{"seed": seed} | own)
