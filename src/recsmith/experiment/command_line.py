"""The command that repeats a run, whether its settings came from flags or from a config file."""

import json
import shlex

from recsmith.core.dataset import Dataset
from recsmith.experiment.config import UNSET, RunConfig


def format_command(config: RunConfig, dataset: Dataset, seed: int) -> str:
    """Write out the command for one log and one seed."""
    if dataset.provenance.generated:
        return "recsmith demo"
    flags = config.data.model_dump(exclude_defaults=True) | {"split": dataset.splitting.split, "seed": seed}
    flags |= config.run.model_dump(exclude_defaults=True, exclude={"logs", "seeds", "cold_control"})
    settings = config.shared | config.run.model_dump(include={"cold_control"}, exclude_defaults=True)
    settings |= {f"{name}.{key}": value for name, own in config.by_model.items() for key, value in own.items()}

    words = ["recsmith", "run", dataset.provenance.source]
    for name, value in flags.items():
        words += _format_flag(name, value)
    for key, value in settings.items():
        written = UNSET if value is None else json.dumps(value, ensure_ascii=False)  # JSON values are TOML too
        words += ["--set", f"{key}={written}"]
    return shlex.join(words)


def _format_flag(name: str, value: object) -> list[str]:
    flag = f"--{name.replace('_', '-')}"
    if value is True:
        return [flag]
    if not isinstance(value, tuple):
        return [flag, str(value)]
    if name == "embeddings":  # a path may hold a comma
        return [word for path in value for word in (flag, path)]
    return [flag, ",".join(value)]
