"""The command that repeats a run, however that was started."""

import json
import shlex
from collections.abc import Iterator
from typing import Any

from recsmith.core.dataset import Dataset
from recsmith.experiment.config import UNSET, RunConfig


def command_for(config: RunConfig, dataset: Dataset, seed: int) -> str:
    if dataset.provenance.generated:
        return "recsmith demo"
    flags = config.data.model_dump(exclude_defaults=True) | {"split": dataset.splitting.split, "seed": seed}
    flags |= config.run.model_dump(exclude_defaults=True, exclude={"logs", "seeds", "cold_control"})
    settings = config.shared | config.run.model_dump(include={"cold_control"}, exclude_defaults=True)
    settings |= {f"{name}.{key}": value for name, own in config.by_model.items() for key, value in own.items()}
    words = [word for name, value in flags.items() for word in _flag(name, value)]
    words += [word for key, value in settings.items() for word in ("--set", f"{key}={_toml(value)}")]
    return shlex.join(["recsmith", "run", dataset.provenance.source, *words])


def _flag(name: str, value: Any) -> Iterator[str]:
    flag = f"--{name.replace('_', '-')}"
    if value is True:
        yield flag
    elif name == "embeddings":
        yield from (word for file in value for word in (flag, file))
    else:
        yield from (flag, ",".join(value) if isinstance(value, tuple) else str(value))


def _toml(value: Any) -> str:
    return UNSET if value is None else json.dumps(value, ensure_ascii=False)
