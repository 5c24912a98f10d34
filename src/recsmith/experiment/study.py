"""`run` and `demo`: one run for each log, stage and seed that is asked for."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from recsmith.core.dataset import Dataset
from recsmith.core.errors import InputError
from recsmith.core.hashing import fingerprint
from recsmith.core.plugins import is_import_path
from recsmith.core.split import Split
from recsmith.core.streamed_dataset import StreamedDataset
from recsmith.data.generated import generate_shop
from recsmith.data.loading import load, load_with
from recsmith.data.options import DataOptions
from recsmith.evaluation.metrics import MetricLike, resolve_metrics
from recsmith.evaluation.protocols import PROTOCOLS, Protocol, ProtocolLike, resolve_protocol
from recsmith.evaluation.run_folder import WORK, RunFolder
from recsmith.evaluation.run_results import RunResults, StudyResults
from recsmith.experiment.config import (
    RawSettings,
    RunConfig,
    RunSettings,
    build_config,
    check_model_settings,
    merge_layers,
)
from recsmith.experiment.memory import explaining_run_memory
from recsmith.experiment.plan import build_model, can_stream, check_can_stream, check_names
from recsmith.experiment.runner import Run
from recsmith.experiment.streaming import load_stream_with, should_stream
from recsmith.experiment.verdict import choose
from recsmith.io.atomic import expand
from recsmith.io.outputs import OutputFolder, guarding, protect, scratch_folder
from recsmith.io.parts import RUN
from recsmith.io.tables.sources import TableLike
from recsmith.models.base import Model
from recsmith.parallel.process_group import ProcessGroup, current_group
from recsmith.parallel.scale import Scale

_RUNS = Path("runs")
_DEMO_SETTINGS = {
    "backbone": "tiny-random",
    "dim": 64,
    "max_epochs": 16,
    "teacher": {"layers": 4, "max_epochs": 6},
    "slmrec": {"layers": 2, "max_epochs": 6},
    "generator": {"max_epochs": 8},
}

Repeats = list[RunResults]
"""The runs of one log and one stage: one for each seed."""


def run(
    data: Dataset | StreamedDataset | TableLike,
    models: Mapping[str, object] | Sequence[object] | None = None,
    *,
    out: str | Path | None = None,
    protocols: ProtocolLike | Sequence[ProtocolLike] = tuple(PROTOCOLS),
    metrics: MetricLike | Iterable[MetricLike] = (),
    keep_seen: bool = False,
    refit: bool = False,
    seed: int | Sequence[int] = 0,
    negatives_seed: int = 0,
    test_users: int | None = None,
    warm_start: str | Path | None = None,
    settings: Mapping[str, Any] | None = None,
    device: str = "auto",
    overwrite: bool = False,
) -> RunResults | StudyResults:
    """Train models on a log, test them on the same users, and write their table, ranks and report to a folder.

    This is `recsmith run`. The same call resumes a run that was stopped, and a call with more models adds them.

    Args:
        data: What `load` or `load_stream` returned, or a log that `load` can read with no options.
        models: The models by the names that they get in the table, or a list of them. Each is a built-in kind such as
            `"sasrec"`, an untrained model such as `SASRec(dim=64)`, or your own object with `fit(split)` and `score`.
            Objects are copied, never changed. By default, the default models are run.
        out: The run folder. By default, one under `runs/`.
        protocols: The protocols to test under, as names or `Protocol` objects. The first one selects.
        metrics: Metrics to report besides those of each protocol, as names or `Metric` objects.
        keep_seen: Let items of the history compete, where a protocol would mask them.
        refit: Once validation has chosen each model's settings and length of training, train it on the validation
            events too, and test that.
        seed: The training seed, or several. A model that was given its own seed keeps it.
        negatives_seed: The seed of the negatives and of samples of users.
        test_users: Test on a seeded sample of this many users.
        warm_start: An earlier run's folder, whose models are the starting points.
        settings: Settings as in a config file. A plain key is for every model that has it, and a dict is for the model
            of that name, as in `{"max_epochs": 5, "teacher": {"base": "wide"}}`.
        device: `auto`, `cpu`, `cuda` or `cuda:N`.
        overwrite: Replace a different run or model that the folder holds, and fit your own models again.

    Returns:
        What the command prints with `--json`. `chosen` names the winner, and `results` has a row for each model and
        protocol. With several seeds or stages, `results` holds the rows of them all, and `runs` the results of each.

    Example:
        >>> models = {"popular": "popularity", "knn": recsmith.ItemKNN(window=5)}
        >>> result = recsmith.run(data, models, protocols="full", out="runs/shop")
        >>> [(row["model"], row["protocol"]) for row in result["results"]]
        [('popular', 'full'), ('knn', 'full')]
    """
    given_protocols = [protocols] if isinstance(protocols, str | Protocol) else protocols
    resolved_protocols = [resolve_protocol(protocol) for protocol in given_protocols]
    resolved_metrics = resolve_metrics(metrics)
    named_models = _name_models(models)
    arguments: RawSettings = {
        "models": list(named_models),
        "protocols": [protocol.name for protocol in resolved_protocols],
        "metrics": [metric.name for metric in resolved_metrics],
        "keep_seen": keep_seen,
        "refit": refit,
        "seeds": list(seed) if isinstance(seed, Iterable) else [seed],
        "negatives_seed": negatives_seed,
        "test_users": test_users,
        "warm_start": None if warm_start is None else str(warm_start),
        "device": device,
    }
    kinds = {name: {"kind": model} for name, model in named_models.items() if isinstance(model, str) and model != name}
    config = merge_layers(
        [check_model_settings(settings or {}), kinds, arguments], resolved_protocols, resolved_metrics
    )
    config = replace(config, objects={name: each for name, each in named_models.items() if not isinstance(each, str)})
    check_names(config)

    dataset = data if isinstance(data, Dataset | StreamedDataset) else load(data)
    if isinstance(dataset, StreamedDataset):
        check_can_stream(config)
    config = replace(config, run=config.run.model_copy(update={"logs": (dataset.provenance.source,)}))
    if isinstance(dataset.splitting, DataOptions):
        config = replace(config, data=dataset.splitting)
    config = replace(config, python_call=_format_call(named_models, config.run, settings))
    folder = _name_default_folder(dataset, config) if out is None else Path(out)
    return combine_runs(run_splits(dataset, config, folder, overwrite, current_group()))


def _name_models(models: Mapping[str, object] | Sequence[object] | None) -> dict[str, object]:
    if models is None:
        return {}
    if isinstance(models, Mapping):
        named = dict(models)
    else:
        named = {}
        for model in models if isinstance(models, list | tuple) else [models]:
            name = _name_model(model)
            if named.setdefault(name, model) != model:
                raise InputError(f"Two of the models would be called {name}. Give `models=` a dict of names.")
    if not named:
        raise InputError("`models=` is empty. Name a model, or leave it out for the default ones.")
    return named


def _name_model(model: object) -> str:
    if isinstance(model, str):
        return re.split(r"[:.]", model)[-1] if is_import_path(model) else model
    if isinstance(model, type):
        return model.__name__
    return model.kind if isinstance(model, Model) else type(model).__name__


def _format_call(models: Mapping[str, object], run: RunSettings, settings: Mapping[str, Any] | None) -> str:
    """Write the call out for the report. A user's own objects appear by their class or their name."""
    shown = [
        f"{name!r}: {model!r}" if isinstance(model, str | Model) else f"{name!r}: {type(model).__name__}(...)"
        for name, model in models.items()
    ]
    arguments = ["data", f"models={{{', '.join(shown)}}}"] if shown else ["data"]
    for name, value in run.model_dump(exclude_defaults=True, exclude={"logs", "models", "cold_control"}).items():
        arguments.append(f"{'seed' if name == 'seeds' else name}={value!r}")
    if settings:
        arguments.append(f"settings={dict(settings)!r}")
    return f"recsmith.run({', '.join(arguments)})"


def combine_runs(study: Sequence[Repeats]) -> RunResults | StudyResults:
    """Return a lone run as it is, and several with all their rows in one list."""
    runs = [each for repeats in study for each in repeats]
    if len(runs) == 1:
        return runs[0]
    last_stage = study[-1]
    names = dict.fromkeys(row["model"] for row in last_stage[0]["results"])
    is_one_log = len({each["identity"]["data"] for each in runs}) == 1
    chosen = choose((each["validation"] for each in last_stage), names) if is_one_log else None
    return StudyResults(results=[row for each in runs for row in each["results"]], runs=runs, chosen=chosen)


def run_logs(config: RunConfig, out: Path | None, overwrite: bool, scale: Scale, group: ProcessGroup) -> list[Repeats]:
    """Run each log that the config names. Several logs each get a folder under `out`."""
    logs = config.run.logs
    if not logs:
        raise InputError("Name a log: a file, a folder of shards, or a name such as amazon18:Gift_Cards.")
    if out is not None and len(set(map(_shorten, logs))) < len(logs):
        raise InputError("Two of the logs have the same name, and would share a folder. Run them apart.")
    check_names(config)
    study = []
    with guarding([scratch_folder(scale.scratch)], config.list_inputs()):
        if out is not None:
            protect(against=OutputFolder("out", out, RUN, overwrite))  # before a long log is read
        for log in logs:
            dataset = _open_log(log, config, scale, group)
            folder = out or _name_default_folder(dataset, config)
            if out is not None and len(logs) > 1:
                folder /= _shorten(log)
            study += run_splits(dataset, config, folder, overwrite, group)
    return study


def _open_log(log: str, config: RunConfig, scale: Scale, group: ProcessGroup) -> Dataset | StreamedDataset:
    """Stream the log if that was asked for, or if it is large and the run allows it."""
    if not scale.asked_for and not (can_stream(config) and should_stream(log, config.data)):
        return load_with(log, config.data)
    check_can_stream(config)
    return load_stream_with(log, config.data, scale, group)


def run_demo(out: Path | None, overwrite: bool, group: ProcessGroup) -> list[Repeats]:
    """Run the default models, made small, on a generated shop."""
    folder = out or _RUNS / "demo"
    protect(against=OutputFolder("out", folder, RUN, overwrite))
    return run_splits(generate_shop(), build_config(flags=_DEMO_SETTINGS), folder, overwrite, group)


def run_splits(
    dataset: Dataset | StreamedDataset, config: RunConfig, out: Path, overwrite: bool, group: ProcessGroup
) -> list[Repeats]:
    """Run each stage, or the one split, with each seed. Several of either each get a folder under `out`."""
    seeds = config.run.seeds
    out = expand(out)

    def locate(split: Split, seed: int) -> Path:
        folder = out / split.name if dataset.splitting.split == "stages" else out
        return folder / f"seed-{seed}" if len(seeds) > 1 else folder

    splits = dataset.splits()
    refit_splits = dataset.splits(refit=True) if config.run.refit else [None] * len(splits)
    workspace = locate(splits[0], seeds[0]) / WORK  # shared, so that text is encoded once
    latest: dict[int, Run] = {}
    stages = []
    for split, refit_split in zip(splits, refit_splits, strict=True):
        for seed in seeds:
            folder = RunFolder(locate(split, seed))
            earlier = latest.get(seed)
            latest[seed] = Run(
                dataset,
                split,
                config,
                seed,
                refit_split=refit_split,
                folder=folder,
                workspace=workspace,
                earlier=earlier,
                group=group,
            )
        stages.append(list(latest.values()))
    folders = [locate(split, seed) for split in splits for seed in seeds] if group.is_main_process else []
    with _holding_runs(folders, [dataset, *config.list_inputs()], overwrite), explaining_run_memory(out):
        return [[each.complete(overwrite) for each in repeats] for repeats in stages]


@contextmanager
def _holding_runs(folders: Sequence[Path], inputs: Sequence[object], overwrite: bool) -> Iterator[None]:
    """Hold all the folders of a study from its start to its end, since they share one workspace."""
    with ExitStack() as stack:
        stack.enter_context(guarding([OutputFolder("out", folder, RUN, overwrite) for folder in folders], inputs))
        for folder in folders:
            stack.enter_context(RunFolder(folder).claimed())
        yield


def _shorten(log: str) -> str:
    return re.sub(r"[^\w-]+", "-", Path(log).name.partition(".")[0]) or "log"


def _name_default_folder(dataset: Dataset | StreamedDataset, config: RunConfig) -> Path:
    """The same command finds its folder again, and one that would clash with it gets another."""
    catalogue = dataset.catalogue
    stored = config.to_json()
    run_settings = config.run.model_dump(include={"seeds", "negatives_seed", "keep_seen", "test_users"})
    parts: list[object] = [
        dataset.fingerprint,
        catalogue.content_fingerprint,
        None if catalogue.sids is None else catalogue.sids.fingerprint,
        dataset.splitting.model_dump(include={"split", "cutoffs", "window"}),
        (run_settings, config.protocols[0].identity),
        {"shared": stored["shared"], "by_model": stored["by_model"]},
    ]
    optional = (config.run.warm_start, config.data.validation, config.data.test, config.data.given_negatives)
    parts += [part for part in optional if part is not None]
    if config.run.refit:
        parts.append("refit")
    if dataset.splitting.new_items is not None:
        parts.append(dataset.splitting.model_dump(include={"new_items", "new_items_seed"}))
    parts += [(name, build_model(name, config, 0).settings.model_dump(mode="json")) for name in config.objects]
    return _RUNS / f"{_shorten(dataset.provenance.source)}-{fingerprint(*parts)[:6]}"
