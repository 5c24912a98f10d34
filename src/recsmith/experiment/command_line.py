"""The commands that repeat a run and that ship its winner, whether its settings came from flags or from a file."""

import json
import shlex
from pathlib import Path
from typing import Any, cast

from recsmith.core.dataset import Dataset
from recsmith.core.streamed_dataset import StreamedDataset
from recsmith.data.options import ONLY_FOR_HOLDING_OUT, DataOptions
from recsmith.evaluation.run_folder import RunFolder
from recsmith.evaluation.run_results import RunResults
from recsmith.experiment.config import UNSET, RunConfig
from recsmith.models.registry import KINDS


def format_command(config: RunConfig, dataset: Dataset | StreamedDataset, seed: int) -> str:
    """Write out the command for one log and one seed."""
    if dataset.provenance.generated:
        return "recsmith demo"
    flags = config.data.model_dump(exclude_defaults=True) | {"split": dataset.splitting.split, "seed": seed}
    flags |= config.run.model_dump(exclude_defaults=True, exclude={"logs", "seeds", "cold_control"})
    if isinstance(dataset, StreamedDataset) and dataset.shard_rows is not None:
        flags["shard_rows"] = dataset.shard_rows
    settings = config.shared | config.run.model_dump(include={"cold_control"}, exclude_defaults=True)
    settings |= {f"{name}.{key}": value for name, own in config.by_model.items() for key, value in own.items()}

    words = ["recsmith", "run", dataset.provenance.source]
    for name, value in flags.items():
        words += _format_flag(name, value)
    for key, value in settings.items():
        written = UNSET if value is None else json.dumps(value, ensure_ascii=False)  # JSON values are TOML too
        words += ["--set", f"{key}={written}"]
    return shlex.join(words)


def format_fit_command(run: RunResults, model: str) -> str | None:
    """Write out the command that trains one model of a run on every event of its log, if the log is a file."""
    folder = RunFolder(Path(run["folder"])).model(model)
    kind = next(row["kind"] for row in run["results"] if row["model"] == model)
    if run["data"]["generated"] or kind not in KINDS:
        return None
    options = DataOptions.checked(cast(dict[str, Any], run["config"]["data"]), "data")
    flags = options.model_dump(exclude_defaults=True, exclude=set(ONLY_FOR_HOLDING_OUT))
    if options.split != "sessions":  # which also says that each session is a history
        flags.pop("split", None)
    words = ["recsmith", "fit", str(folder), run["data"]["source"]]
    for name, value in flags.items():
        words += _format_flag(name, value)
    return shlex.join([*words, "--out", f"models/{model}"])


def _format_flag(name: str, value: object) -> list[str]:
    flag = f"--{name.replace('_', '-')}"
    if value is True:
        return [flag]
    if not isinstance(value, tuple):
        return [flag, str(value)]
    if name == "embeddings":  # a path may hold a comma
        return [word for path in value for word in (flag, path)]
    return [flag, ",".join(value)]
