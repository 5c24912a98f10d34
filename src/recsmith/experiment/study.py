"""`run` and `demo`: one run for each log and seed that the settings name."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from recsmith.core.dataset import Dataset
from recsmith.core.errors import InputError
from recsmith.core.hashing import fingerprint
from recsmith.core.split import Split, present
from recsmith.data.generated import generated_shop
from recsmith.data.loading import load_with
from recsmith.evaluation.run_folder import WORK, RunFolder
from recsmith.experiment.config import RunConfig
from recsmith.experiment.plan import check_names
from recsmith.experiment.runner import Run
from recsmith.nn.backbone import RANDOM_BACKBONE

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
    """For each log and stage, the results of each seed. Several of any of these each get a folder under `out`."""
    logs = config.run.logs
    if not logs:
        raise InputError("Name a log: a file, a folder of shards, or a name such as amazon18:Gift_Cards.")
    if out is not None and len(set(map(_short_name, logs))) < len(logs):
        raise InputError("Two of the logs have the same name, and would share a folder. Run them apart.")
    check_names(config)
    for log in logs:
        dataset = load_with(log, config.data)
        given = out / _short_name(log) if out and len(logs) > 1 else out
        yield from run_splits(dataset, config, given or _default_folder(dataset, config), overwrite)


def run_splits(dataset: Dataset, config: RunConfig, out: Path, overwrite: bool) -> list[list[dict[str, Any]]]:
    """For each stage, or for the one split: the results of each seed."""
    seeds = config.run.seeds
    staged = dataset.splitting.split == "stages"

    def folder(split: Split, seed: int) -> Path:
        return out.joinpath(*[split.name] * staged, *[f"seed-{seed}"] * (len(seeds) > 1))

    splits = dataset.splits()
    runs = dict[int, Run]()
    results = []
    workspace = folder(splits[0], seeds[0]) / WORK  # shared, so that text is encoded once
    for split in splits:
        for seed in seeds:
            runs[seed] = Run(dataset, split, config, seed, RunFolder(folder(split, seed)), workspace, runs.get(seed))
        results.append([run.complete(overwrite) for run in runs.values()])
    return results


def run_demo(out: Path | None, overwrite: bool) -> list[list[dict[str, Any]]]:
    return run_splits(generated_shop(), _DEMO, out or _RUNS / "demo", overwrite)


def _short_name(log: str) -> str:
    return re.sub(r"[^\w-]+", "-", Path(log).name.partition(".")[0]) or "log"


def _default_folder(dataset: Dataset, config: RunConfig) -> Path:
    """The same command finds its folder again, and one that would clash with it gets another."""
    run = config.run
    settings = run.model_dump(include={"seeds", "negatives_seed", "keep_seen", "test_users"}), run.protocols[0]
    models = config.model_dump(mode="json", include={"shared", "by_model"})
    catalogue = dataset.catalogue
    splitting = dataset.splitting.model_dump(include={"split", "cutoffs", "window"})
    sids = catalogue.sids and catalogue.sids.fingerprint
    others = present(
        run.warm_start, *config.data.model_dump(include={"validation", "test", "given_negatives"}).values()
    )
    mark = fingerprint(dataset.fingerprint, catalogue.content_fingerprint, sids, splitting, settings, models, *others)
    return _RUNS / f"{_short_name(dataset.provenance.source)}-{mark[:6]}"
