"""`run` and `demo`: one run for each log and seed that the settings name."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from recsmith.core.dataset import Dataset
from recsmith.core.errors import InputError
from recsmith.core.hashing import fingerprint
from recsmith.data.generated import generated_shop
from recsmith.data.loading import load_with
from recsmith.distill.backbone import RANDOM_BACKBONE
from recsmith.experiment.config import RunConfig
from recsmith.experiment.plan import check_names
from recsmith.experiment.runner import Run
from recsmith.storage.run_folder import WORK, RunFolder

_RUNS = Path("runs")
_DEMO = RunConfig(
    shared={"backbone": RANDOM_BACKBONE, "dim": 64, "max_epochs": 16},
    by_model={
        "teacher": {"layers": 4, "max_epochs": 6},
        "slmrec": {"layers": 2, "max_epochs": 6},
        "generator": {"max_epochs": 8},
    },
)


def run_study(config: RunConfig, out: Path | None, overwrite: bool) -> Iterator[list[dict[str, Any]]]:
    """For each log, its runs' results: one for each seed. Several logs or seeds each get a folder under `out`."""
    logs = config.run.logs
    if not logs:
        raise InputError("Name a log: a file, a folder of shards, or a name such as amazon18:Gift_Cards.")
    if out is not None and len(set(map(_short_name, logs))) < len(logs):
        raise InputError("Two of the logs have the same name, and would share a folder. Run them apart.")
    check_names(config)
    for log in logs:
        dataset = load_with(log, config.data)
        given = out / _short_name(log) if out and len(logs) > 1 else out
        yield run_seeds(dataset, config, given or _default_folder(dataset, config), overwrite)


def run_seeds(dataset: Dataset, config: RunConfig, out: Path, overwrite: bool) -> list[dict[str, Any]]:
    seeds = config.run.seeds
    folders = [out / f"seed-{seed}" for seed in seeds] if len(seeds) > 1 else [out]
    workspace = folders[0] / WORK  # shared, so that text is encoded once
    return [
        Run(dataset, config, seed, RunFolder(folder), workspace).complete(overwrite)
        for seed, folder in zip(seeds, folders, strict=True)
    ]


def run_demo(out: Path | None, overwrite: bool) -> list[dict[str, Any]]:
    return run_seeds(generated_shop(), _DEMO, out or _RUNS / "demo", overwrite)


def _short_name(log: str) -> str:
    return re.sub(r"[^\w-]+", "-", Path(log).name.partition(".")[0]) or "log"


def _default_folder(dataset: Dataset, config: RunConfig) -> Path:
    """The same command finds its folder again, and one that would clash with it gets another."""
    run = config.run
    settings = run.model_dump(include={"seeds", "negatives_seed", "keep_seen", "test_users"}), run.protocols[0]
    models = config.model_dump(mode="json", include={"shared", "by_model"})
    catalogue = dataset.catalogue
    sids = catalogue.sids and catalogue.sids.fingerprint
    mark = fingerprint(dataset.fingerprint, catalogue.content_fingerprint, sids, settings, models)
    return _RUNS / f"{_short_name(dataset.provenance.source)}-{mark[:6]}"
