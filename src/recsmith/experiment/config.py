"""A run's settings, from a TOML file, then `--set`, then flags."""

import re
import tomllib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from pydantic import Field, field_validator

from recsmith.core.errors import InputError
from recsmith.core.settings import Settings
from recsmith.data import amazon
from recsmith.data.options import DataOptions
from recsmith.evaluation.protocols import PROTOCOLS, protocol_named
from recsmith.io.tables.sources import file_of
from recsmith.io.tables.text_files import opened_text

UNSET = "none"
"""TOML has no null."""
_SINGULARS = {"log": "logs", "seed": "seeds"}
_LISTS = ("logs", "seeds", "models", "protocols", "embeddings", "text_columns", "cutoffs")
_PATHS = ("logs", "items", "embeddings", "sids", "validation", "test", "given_negatives", "warm_start")


class RunSettings(Settings):
    logs: tuple[str, ...] = ()
    models: tuple[str, ...] = ()
    """Empty for the default models and any variants that are defined."""
    protocols: tuple[str, ...] = Field(default=tuple(PROTOCOLS), min_length=1)
    keep_seen: bool = False
    seeds: tuple[int, ...] = Field(default=(0,), min_length=1)
    negatives_seed: int = 0
    test_users: int | None = Field(default=None, ge=1)
    device: str = "auto"
    warm_start: str | None = None
    """An earlier run, whose models are the starting points."""
    cold_control: bool = True
    """With a warm start, also train each of those models from scratch, to compare."""

    @field_validator("logs", "models", "protocols", "seeds")
    @classmethod
    def _each_once(cls, values: tuple[Any, ...]) -> tuple[Any, ...]:
        return tuple(dict.fromkeys(values))


class RunConfig(Settings):
    run: RunSettings = RunSettings()
    data: DataOptions = DataOptions()
    shared: dict[str, Any] = Field(default_factory=dict)
    """Settings for every model that has them."""
    by_model: dict[str, dict[str, Any]] = Field(default_factory=dict)


def build_config(
    file: Path | None = None, assignments: Sequence[str] = (), flags: Mapping[str, Any] | None = None
) -> RunConfig:
    """A table holds one model's settings. Any other key belongs to the run, to the data, or else to every model."""
    layers = [_read_toml(file)] if file else []
    layers += map(_with_lists, [*map(_assignment, assignments), flags or {}])
    run = dict[str, Any]()
    data = dict[str, Any]()
    shared = dict[str, Any]()
    by_model = dict[str, dict[str, Any]]()
    for key, value in (pair for layer in layers for pair in layer.items()):
        if isinstance(value, dict):
            by_model.setdefault(key, {}).update(value)
        elif key in RunSettings.model_fields:
            run[key] = value
        elif key in DataOptions.model_fields:
            data[key] = value
        else:
            shared[key] = value
    settings = RunSettings.checked(run, "run")
    for name in settings.protocols:
        protocol_named(name)
    return RunConfig(run=settings, data=DataOptions.checked(data, "data"), shared=shared, by_model=by_model)


def plain_settings(assignments: Sequence[str]) -> dict[str, Any]:
    """The `--set` flags of a command that has one group of settings. `none` unsets."""
    settings = {key: value for text in assignments for key, value in _assignment(text).items()}
    return {key: None if value == UNSET else value for key, value in settings.items()}


def settings_by_name(assignments: Sequence[str]) -> dict[str, dict[str, Any]]:
    """`--set` flags that each say whose setting they are."""
    settings: dict[str, dict[str, Any]] = {}
    for text in assignments:
        ((name, values),) = _assignment(text).items()
        if not isinstance(values, dict):
            raise InputError(f"--set {text!r} must say whose setting it is, as in rq-vae.latent_dim=32.")
        settings.setdefault(name, {}).update({key: None if value == UNSET else value for key, value in values.items()})
    return settings


def _with_lists(values: Mapping[str, Any]) -> dict[str, Any]:
    """One value may stand for a list of one, and `a,b` for a list of names."""
    result = {_SINGULARS.get(key, key): value for key, value in values.items()}
    for key in _LISTS:
        value = result.get(key)
        if isinstance(value, str) and key not in _PATHS:
            result[key] = [part.strip() for part in value.split(",") if part.strip()]
        elif value is not None and not isinstance(value, list | tuple):
            result[key] = [value]
    return result


def _read_toml(file: Path) -> dict[str, Any]:
    if not file.is_file():
        raise InputError(f"{file} does not exist. Check the path given to --config.")
    try:
        with opened_text(file, file_of(file).options.encoding) as text:
            values = _with_lists(tomllib.loads(text.read()))
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"{file} is not valid TOML: {error}.") from None

    def beside_file(path: Any) -> Any:
        if isinstance(path, list):
            return list(map(beside_file, path))
        is_path = isinstance(path, str) and not amazon.is_named(path)
        return str(file.parent / Path(path).expanduser()) if is_path else path

    return values | {key: beside_file(values[key]) for key in _PATHS if key in values}


def _assignment(text: str) -> dict[str, Any]:
    """`key=value` or `model.key=value`. The value is TOML if it can be, and otherwise plain text."""
    match = re.fullmatch(r"\s*(?:([\w.-]+)\.)?([\w-]+)\s*=(.*)", text, re.DOTALL)
    if match is None:
        raise InputError(f"--set {text!r} is not like max_epochs=5 or sasrec.dim=64.")
    model = match[1]
    key = match[2].replace("-", "_")
    written = match[3].strip()
    try:
        value = tomllib.loads(f"value = {written}")["value"]
    except tomllib.TOMLDecodeError:
        value = written
    return {model: {key: value}} if model else {key: value}
