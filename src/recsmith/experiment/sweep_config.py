"""The config file of `sid sweep`: its options, and a table of settings for any quantizer or model."""

from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from pydantic import NonNegativeInt, PositiveInt

from recsmith.core.settings import Settings
from recsmith.experiment.config import apply_unset, load_toml
from recsmith.io.tables.sources import file_of


class _Options(Settings):
    """The keys of the file. Only those that it holds are used, so these defaults never are."""

    quantizers: tuple[str, ...] = ()
    levels: tuple[str, ...] = ()
    collisions: tuple[str, ...] = ()
    k: tuple[PositiveInt, ...] = ()
    seed: NonNegativeInt = 0
    rank_by: str = ""
    train: bool = False
    model: str = ""
    one_at_a_time: bool = False


def add_config_file(file: Path, options: Mapping[str, Any], typed: Collection[str]) -> dict[str, Any]:
    """Return the keywords of `sweep_sids`. The file replaces those of `options` that were not `typed` as flags."""
    values = load_toml(file_of(file))
    settings = {name: apply_unset(table) for name, table in values.items() if isinstance(table, dict)}
    from_file = _Options.checked({key: value for key, value in values.items() if key not in settings}, "sweep")
    for name, assigned in options["settings"].items():
        settings[name] = settings.get(name, {}) | assigned
    return {**options, **from_file.model_dump(exclude_unset=True, exclude=set(typed)), "settings": settings}
