"""What a run is asked to do: from a TOML file, then `--set`, then flags; or from the arguments of `recsmith.run`."""

import re
import tomllib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, TypeAlias

from pydantic import Field, JsonValue, field_validator
from pydantic_core import to_jsonable_python

from recsmith.core.errors import InputError
from recsmith.core.plugins import is_import_path
from recsmith.core.settings import Settings
from recsmith.data import amazon
from recsmith.data.options import DataOptions
from recsmith.evaluation.metrics import Metric, resolve_metrics
from recsmith.evaluation.protocols import PROTOCOLS, Protocol, ProtocolLike, resolve_protocol
from recsmith.io.tables.sources import File, file_of
from recsmith.io.tables.text_files import open_text

UNSET = "none"
"""Stands for no value, since TOML has no null."""
_PLURALS = {"log": "logs", "seed": "seeds"}
_LISTS = ("logs", "seeds", "models", "protocols", "metrics", "embeddings", "text_columns", "cutoffs")
_PATHS = ("logs", "items", "embeddings", "sids", "validation", "test", "given_negatives", "warm_start")
_PRETRAINED = ("backbone", "text_encoder")

RawSettings: TypeAlias = dict[str, Any]
"""Settings by name, as the user gave them. They are checked once it is known whose they are."""


class RunSettings(Settings):
    """The settings of a run itself, as opposed to those of its data and its models."""

    logs: tuple[str, ...] = Field(default=(), description="The interaction logs. Each gets a run of its own.")
    models: tuple[str, ...] = Field(default=(), description="Empty for the default models and any defined variants.")
    protocols: tuple[str, ...] = Field(
        default=tuple(PROTOCOLS), min_length=1, description="The protocols to test under. The first one selects."
    )
    metrics: tuple[str, ...] = Field(default=(), description="Metrics to report besides those of each protocol.")
    keep_seen: bool = Field(default=False, description="Whether the history competes where it would be masked.")
    refit: bool = Field(default=False, description="Whether models learn from the validation events before the test.")
    seeds: tuple[int, ...] = Field(default=(0,), min_length=1, description="The training seeds. Each gets a run.")
    negatives_seed: int = Field(default=0, description="The seed of the negatives and of samples of users.")
    test_users: int | None = Field(default=None, ge=1, description="Test on a seeded sample of this many users.")
    device: str = Field(default="auto", description="auto, cpu, cuda or cuda:N.")
    warm_start: str | None = Field(default=None, description="An earlier run, whose models are the starting points.")
    cold_control: bool = Field(default=True, description="Whether each warm model is also trained from scratch.")

    @field_validator("logs", "models", "protocols", "metrics", "seeds")
    @classmethod
    def _drop_repeats(cls, values: tuple[Any, ...]) -> tuple[Any, ...]:
        return tuple(dict.fromkeys(values))


@dataclass(frozen=True)
class RunConfig:
    """Everything that a run needs besides its dataset and its folder."""

    run: RunSettings
    data: DataOptions
    shared: RawSettings
    """Settings for every model that has them."""
    by_model: dict[str, RawSettings]
    protocols: tuple[Protocol, ...]
    metrics: tuple[Metric, ...]
    objects: Mapping[str, object] = field(default_factory=dict)
    """The models that a Python caller gave as objects, by name."""
    python_call: str | None = None
    """For a run that was started from Python, that call."""
    file: Path | None = None
    """The config file, if there is one."""

    def list_inputs(self) -> list[object]:
        """List the config file, and the tables, folders and pretrained models that the settings may name."""
        named = self.run.model_dump() | self.data.model_dump()
        inputs: list[object] = [self.file]
        for key in _PATHS:
            inputs += named[key] if isinstance(named[key], tuple) else [named[key]]
        for settings in (self.shared, *self.by_model.values()):
            inputs += [settings.get(key) for key in _PRETRAINED]
        return inputs

    def to_json(self) -> dict[str, JsonValue]:
        """Return the settings as they are stored with the results."""
        return to_jsonable_python(
            {"run": self.run, "data": self.data, "shared": self.shared, "by_model": self.by_model}
        )


def build_config(
    file: File | Path | None = None, assignments: Sequence[str] = (), flags: Mapping[str, Any] | None = None
) -> RunConfig:
    """Combine a TOML file, `--set` assignments and flags. Each overrides the one before."""
    layers = [] if file is None else [_read_toml(file_of(file))]
    layers += [_expand_lists(_parse_assignment(text)) for text in assignments]
    layers.append(_expand_lists(flags or {}))
    return replace(merge_layers(layers), file=None if file is None else file_of(file).path)


def merge_layers(
    layers: Sequence[RawSettings], protocols: Sequence[ProtocolLike] | None = None, metrics: Sequence[Metric] = ()
) -> RunConfig:
    """Sort the keys of each layer by owner, and check those of the run and the data.

    A table holds one model's settings. Any other key belongs to the run, to the data, or else to every model.
    `protocols` and `metrics` are for a caller who holds them as objects, and not by name.
    """
    run: RawSettings = {}
    data: RawSettings = {}
    shared: RawSettings = {}
    by_model: dict[str, RawSettings] = {}
    for layer in layers:
        for key, value in layer.items():
            if isinstance(value, Mapping):
                by_model.setdefault(key, {}).update(value)
            elif key in RunSettings.model_fields:
                run[key] = value
            elif key in DataOptions.model_fields:
                data[key] = value
            else:
                shared[key] = value

    settings = RunSettings.checked(run, "run")
    names = dict.fromkeys(_name_model(model, by_model) for model in settings.models)
    return RunConfig(
        run=settings.model_copy(update={"models": tuple(names)}),
        data=DataOptions.checked(data, "data"),
        shared=shared,
        by_model=by_model,
        protocols=_resolve_protocols(protocols or settings.protocols, settings.keep_seen),
        metrics=resolve_metrics(metrics or settings.metrics),
    )


def check_model_settings(settings: Mapping[str, Any]) -> RawSettings:
    """Refuse a key that has a home elsewhere, where it would be passed over."""
    for key, value in settings.items():
        if isinstance(value, Mapping) or key == "cold_control":
            continue
        if key in DataOptions.model_fields:
            raise InputError(f"{key} says how to read the log. Pass it to `load()`, and not among the settings.")
        if key in (*RunSettings.model_fields, "seed"):
            raise InputError(f"{key} is not a setting of the models. Pass it as an argument of its own.")
    return dict(settings)


def _name_model(model: str, by_model: dict[str, RawSettings]) -> str:
    """Turn `my.module:MyClass` into a model called `MyClass`, which is of that kind."""
    if not is_import_path(model):
        return model
    name = re.split(r"[:.]", model)[-1]
    kind = by_model.setdefault(name, {}).setdefault("kind", model)
    if kind != model:
        raise InputError(
            f"{model} and {kind} would both be called {name}. Name one with the setting NAME.kind={model}."
        )
    return name


def _resolve_protocols(protocols: Sequence[ProtocolLike], keep_seen: bool) -> tuple[Protocol, ...]:
    by_name: dict[str, Protocol] = {}
    for given in protocols:
        protocol = resolve_protocol(given, keep_seen)
        if by_name.setdefault(protocol.name, protocol).definition != protocol.definition:
            raise InputError(f"Two different protocols are called {protocol.name}. Give each a name of its own.")
    return tuple(by_name.values())


def parse_settings(assignments: Sequence[str]) -> RawSettings:
    """Read the `--set` flags of a command that has one group of settings."""
    return apply_unset({key: value for text in assignments for key, value in _parse_assignment(text).items()})


def parse_settings_by_name(assignments: Sequence[str]) -> dict[str, RawSettings]:
    """Read `--set` flags that each say whose setting they are."""
    settings: dict[str, RawSettings] = {}
    for text in assignments:
        for name, values in _parse_assignment(text).items():
            if not isinstance(values, dict):
                raise InputError(f"The setting {text!r} must say whose it is, as in rq-vae.latent_dim=32.")
            settings.setdefault(name, {}).update(apply_unset(values))
    return settings


def apply_unset(settings: RawSettings) -> RawSettings:
    """Replace each `none` by None."""
    return {key: None if isinstance(value, str) and value == UNSET else value for key, value in settings.items()}


def _expand_lists(values: Mapping[str, Any]) -> RawSettings:
    """One value may stand for a list of one, and `a,b` for a list of names."""
    expanded = {_PLURALS.get(key, key): value for key, value in values.items()}
    for key in _LISTS:
        value = expanded.get(key)
        if isinstance(value, str) and key not in _PATHS:
            expanded[key] = [part.strip() for part in value.split(",") if part.strip()]
        elif value is not None and not isinstance(value, list | tuple):
            expanded[key] = [value]
    return expanded


def load_toml(file: File) -> RawSettings:
    """Read a config file as it is written."""
    if not file.path.is_file():
        raise InputError(f"{file} does not exist. Check the path of the config file.")
    try:
        with open_text(file.path, file.options.encoding) as text:
            return tomllib.loads(text.read())
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"{file} is not valid TOML: {error}.") from None


def _read_toml(file: File) -> RawSettings:
    """A path in the file is taken from the file's own folder."""
    values = _expand_lists(load_toml(file))

    def locate(path: Any) -> Any:
        if isinstance(path, list):
            return [locate(each) for each in path]
        if not isinstance(path, str) or amazon.is_named(path):
            return path
        return str(file.path.parent / Path(path).expanduser())

    return values | {key: locate(values[key]) for key in _PATHS if key in values}


def _parse_assignment(text: str) -> RawSettings:
    """Read `key=value` or `model.key=value`. The value is TOML if it can be, and otherwise plain text."""
    match = re.fullmatch(r"\s*(?:(?P<model>[\w.-]+)\.)?(?P<key>[\w-]+)\s*=(?P<value>.*)", text, re.DOTALL)
    if match is None:
        raise InputError(f"The setting {text!r} is not like max_epochs=5 or sasrec.dim=64.")
    written = match["value"].strip()
    try:
        value = tomllib.loads(f"value = {written}")["value"]
    except tomllib.TOMLDecodeError:
        value = written
    setting = {match["key"].replace("-", "_"): value}
    return {match["model"]: setting} if match["model"] else setting
